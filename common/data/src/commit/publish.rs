//! Makes a committed plan visible: deletes `_SUCCESS`, moves the new files in, deletes the old ones
//! and puts `_SUCCESS` back. Any number of processes may try, and any may stall or die at any step.

mod bucket;
mod file_system;
mod missing_part;

use std::io;
use std::sync::Arc;

use super::heartbeat::CommitHeartbeat;
use super::intent::CommitHandle;
use super::plan::PublishPlan;
use crate::store::StoreBackend;
use crate::{ResourceMeter, Roots};

/// Returns early, with the intent still there, if another publisher takes over.
pub(super) fn publish(
    roots: &Roots,
    commit: &CommitHandle,
    plan: &PublishPlan,
    meter: &Arc<dyn ResourceMeter>,
    is_takeover: bool,
) -> io::Result<()> {
    let heartbeat = CommitHeartbeat::new(roots, commit, meter);
    if is_takeover {
        // Beat at once, so that the other waiting processes do not all take over too.
        heartbeat.beat();
    }
    let meter: Arc<dyn ResourceMeter> = heartbeat;
    let commit = &commit.with_meter(&meter);
    match commit.store.backend() {
        StoreBackend::FileSystem(files) => {
            file_system::publish(roots, files, commit, plan, &*meter)
        }
        StoreBackend::Bucket(bucket) => bucket::publish(roots, bucket, commit, plan),
    }
}
