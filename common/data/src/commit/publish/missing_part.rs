//! What a publisher does when somebody has removed a part of the output.

use std::io;

use wisk_abi::{Fault, FaultCode};

use crate::commit::intent::CommitHandle;
use crate::path;

/// Handles a part that is neither staged nor published. If the whole output folder has been
/// removed, the commit is abandoned. Otherwise this fails and the intent stays, so that no job
/// reads an incomplete output.
pub(super) fn abandon_or_fail(commit: &CommitHandle, file: &str) -> io::Result<()> {
    let folder = &commit.intent.key;
    if !commit.store.exists(folder)? {
        return Ok(());
    }
    let message = format!(
        "a save to `{folder}` stopped half way and cannot be finished, because `{}` has been \
         removed; to give it up, remove that folder, or the file `{}` in its root",
        path::join(folder, file),
        commit.intent_key()
    );
    Err(io::Error::other(Fault::new(FaultCode::BadFile, message)))
}
