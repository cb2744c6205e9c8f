//! Shows waiting processes that a commit is making progress, so that they do not take it over.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::intent::CommitHandle;
use crate::clock::ClockAndRandom;
use crate::error::Result;
use crate::meter::unmetered;
use crate::store::STAGING_FOLDER;
use crate::{ResourceMeter, Roots};

const INTERVAL_MILLIS: u64 = 500;
const HEARTBEAT_FILE: &str = "heartbeat";

/// Wraps a meter and writes a heartbeat from its `check`, which long work and slow requests call
/// often. A commit that ends quickly never writes one.
pub(super) struct CommitHeartbeat {
    commit: CommitHandle,
    clock: Arc<dyn ClockAndRandom>,
    inner: Arc<dyn ResourceMeter>,
    last_millis: AtomicU64,
    has_written: AtomicBool,
}

impl CommitHeartbeat {
    pub fn new(roots: &Roots, commit: &CommitHandle, inner: &Arc<dyn ResourceMeter>) -> Arc<Self> {
        Arc::new(Self {
            commit: commit.with_meter(inner),
            clock: Arc::clone(&roots.clock),
            inner: Arc::clone(inner),
            last_millis: AtomicU64::new(roots.clock.now().as_millis() as u64),
            has_written: AtomicBool::new(false),
        })
    }

    pub fn beat(&self) {
        self.has_written.store(true, Relaxed);
        // If the write fails, a waiting process takes over, which is safe.
        let _ = self.commit.store.put(
            &self.commit.commit_folder_key(HEARTBEAT_FILE),
            &self.clock.random().to_le_bytes(),
        );
        self.last_millis.store(self.clock.now().as_millis() as u64, Relaxed);
    }
}

impl ResourceMeter for CommitHeartbeat {
    fn check(&self) -> Result<()> {
        self.inner.check()?;
        let now = self.clock.now().as_millis() as u64;
        if now.abs_diff(self.last_millis.load(Relaxed)) >= INTERVAL_MILLIS {
            self.beat();
        }
        Ok(())
    }

    fn reserve(&self, bytes: u64) -> Result<()> {
        self.inner.reserve(bytes)
    }

    fn release(&self, bytes: u64) {
        self.inner.release(bytes);
    }

    fn count_written(&self, bytes: u64) -> Result<()> {
        self.inner.count_written(bytes)
    }
}

impl Drop for CommitHeartbeat {
    /// A stalled process may have written a heartbeat after its staging folder was removed.
    fn drop(&mut self) {
        if *self.has_written.get_mut() {
            let commit = self.commit.with_meter(&unmetered());
            let _ = commit.store.delete(&[commit.commit_folder_key(HEARTBEAT_FILE)]);
            for folder in [&commit.commit_folder_key(""), &commit.staged_key(""), STAGING_FOLDER] {
                commit.store.remove_if_empty(folder);
            }
        }
    }
}
