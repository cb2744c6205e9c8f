//! The attempts that have a driver, tasks or blocks on this worker.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::AttemptId;
use crate::attempt::Attempt;
use crate::blocks::{BlockManager, RetainedBlocks};
use crate::peer::relay::UnacknowledgedLog;
use crate::peer::{CachedLocations, PeerClient};

/// How long the end of an attempt waits for its cancelled tasks to stop.
const TASK_STOP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct AttemptRegistry {
    attempts: Mutex<HashMap<AttemptId, RegisteredAttempt>>,
    pub retained: RetainedBlocks,
}

/// An attempt that has tasks or blocks on this worker.
#[derive(Clone)]
pub(crate) struct RegisteredAttempt {
    pub attempt: Arc<Attempt>,
    /// Absent if the driver is here.
    pub driver: Option<Arc<RemoteDriver>>,
}

pub(crate) struct RemoteDriver {
    pub peer: PeerClient,
    pub log: Mutex<UnacknowledgedLog>,
    pub locations: CachedLocations,
    /// Held while a snapshot is fetched. The lock is async so that waiting tasks hold no thread:
    /// two workers whose threads all waited could not serve each other.
    pub snapshot_fetch_lock: Arc<futures::lock::Mutex<()>>,
}

impl AttemptRegistry {
    /// Does nothing if the attempt is already registered.
    pub fn register(&self, registered: RegisteredAttempt) {
        self.attempts.lock().entry(registered.attempt.id()).or_insert(registered);
    }

    pub fn get(&self, id: AttemptId) -> Option<RegisteredAttempt> {
        self.attempts.lock().get(&id).cloned()
    }

    pub fn ids_with_remote_driver(&self) -> Vec<AttemptId> {
        let attempts = self.attempts.lock();
        attempts
            .iter()
            .filter(|(_, registered)| registered.driver.is_some())
            .map(|(id, _)| *id)
            .collect()
    }

    /// Returns the blocks that an earlier attempt of the job left here. Ends that attempt if it still runs.
    pub fn take_over_blocks(&self, id: AttemptId) -> Option<Arc<BlockManager>> {
        if id.attempt <= 1 {
            return None;
        }
        let is_earlier = |other: &AttemptId| other.job == id.job && other.attempt < id.attempt;
        let earlier: Vec<_> = self.attempts.lock().keys().copied().filter(is_earlier).collect();
        earlier.into_iter().for_each(|earlier| drop(self.end_attempt(earlier, true)));
        self.retained.take_for(id)
    }

    /// Cancels the attempt's tasks on this worker and waits for them to stop. Unless they are
    /// retained, its blocks are freed when the last reference to the attempt is dropped.
    pub fn end_attempt(&self, id: AttemptId, retain_blocks: bool) -> Option<Arc<Attempt>> {
        let mut attempts = self.attempts.lock();
        let attempt = attempts.remove(&id)?.attempt;
        // This happens under the lock, so that the next attempt finds the blocks either registered
        // or retained.
        if retain_blocks {
            self.retained.insert(id, Arc::clone(&attempt.blocks));
        }
        drop(attempts);
        attempt.cancel_token.cancel();
        attempt.resources.end(TASK_STOP_TIMEOUT);
        *attempt.snapshot.lock() = None;
        Some(attempt)
    }
}
