//! Making a committed plan visible: `_SUCCESS` goes, the new files come, the old ones go, and
//! `_SUCCESS` comes back. Any number of processes may try, and any may stall or die at any step.

mod bucket;
mod file_system;

use std::io;
use std::sync::Arc;

use wisk_abi::{Fault, FaultCode};

use super::heartbeat::Heartbeat;
use super::intent::Commit;
use super::plan::Plan;
use crate::store::Backend;
use crate::{Meter, Roots, path};

/// Returns early, with the intent still there, if another publisher takes over.
pub(super) fn publish(
    roots: &Roots,
    commit: &Commit,
    plan: &Plan,
    meter: &Arc<dyn Meter>,
    is_takeover: bool,
) -> io::Result<()> {
    let heartbeat = Heartbeat::new(roots, commit, meter);
    if is_takeover {
        // At once, so that the other waiters do not all take over too.
        heartbeat.beat();
    }
    let meter: Arc<dyn Meter> = heartbeat;
    let commit = &commit.watched(&meter);
    match commit.store.backend() {
        Backend::FileSystem(files) => file_system::publish(roots, files, commit, plan, &*meter),
        Backend::Bucket(bucket) => bucket::publish(roots, bucket, commit, plan),
    }
}

/// For a file that is neither staged nor published. If the whole folder has been removed, the commit
/// is given up. Otherwise it stays, so that no job takes the rest for the whole.
fn give_up_or_fail(commit: &Commit, file: &str) -> io::Result<()> {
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
