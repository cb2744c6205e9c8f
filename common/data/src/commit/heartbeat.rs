//! Shows waiters that a commit is being worked on, so that they leave it alone.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::intent::Commit;
use crate::clock::Clock;
use crate::error::Result;
use crate::memory::unmetered;
use crate::roots::STAGING;
use crate::{Meter, Roots};

const INTERVAL_MILLIS: u64 = 500;
const FILE: &str = "heartbeat";

/// A meter, since long work and slow requests check theirs often. Quick work never beats.
pub(super) struct Heartbeat {
    commit: Commit,
    clock: Arc<dyn Clock>,
    inner: Arc<dyn Meter>,
    last_millis: AtomicU64,
    has_written: AtomicBool,
}

impl Heartbeat {
    pub fn new(roots: &Roots, commit: &Commit, inner: &Arc<dyn Meter>) -> Arc<Self> {
        Arc::new(Self {
            commit: commit.watched(inner),
            clock: Arc::clone(&roots.clock),
            inner: Arc::clone(inner),
            last_millis: AtomicU64::new(roots.clock.now().as_millis() as u64),
            has_written: AtomicBool::new(false),
        })
    }

    pub fn beat(&self) {
        self.has_written.store(true, Relaxed);
        // If this fails, a waiter takes over, which is safe.
        let _ = self.commit.store.put(&self.commit.own(FILE), &self.clock.random().to_le_bytes());
        self.last_millis.store(self.clock.now().as_millis() as u64, Relaxed);
    }
}

impl Meter for Heartbeat {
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

    fn wrote(&self, bytes: u64) -> Result<()> {
        self.inner.wrote(bytes)
    }
}

impl Drop for Heartbeat {
    /// A process that stalled may have beaten after the attempt's staging folder was removed.
    fn drop(&mut self) {
        if *self.has_written.get_mut() {
            let commit = self.commit.watched(&unmetered());
            let _ = commit.store.delete(&[commit.own(FILE)]);
            for folder in [&commit.own(""), &commit.staged(""), STAGING] {
                commit.store.prune(folder);
            }
        }
    }
}
