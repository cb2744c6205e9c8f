//! The blocks of attempts that are over, kept for their jobs' next attempts.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::BlockManager;
use crate::AttemptId;

/// A job that waits longer in the queue must not go on holding a worker's memory and disk.
const MAX_RETENTION: Duration = Duration::from_mins(10);

#[derive(Default)]
pub(crate) struct RetainedBlocks(Mutex<HashMap<i64, RetainedEntry>>);

struct RetainedEntry {
    attempt: AttemptId,
    blocks: Arc<BlockManager>,
    since: Instant,
}

impl RetainedBlocks {
    pub fn insert(&self, attempt: AttemptId, blocks: Arc<BlockManager>) {
        let mut all = self.0.lock();
        if all.get(&attempt.job).is_none_or(|other| other.attempt.attempt <= attempt.attempt) {
            all.insert(attempt.job, RetainedEntry { attempt, blocks, since: Instant::now() });
        }
    }

    /// Takes the blocks that an earlier attempt of the same job left.
    pub fn take_for(&self, id: AttemptId) -> Option<Arc<BlockManager>> {
        let mut all = self.0.lock();
        all.get(&id.job).filter(|retained| retained.attempt.attempt < id.attempt)?;
        all.remove(&id.job).map(|retained| retained.blocks)
    }

    pub fn attempts(&self) -> Vec<AttemptId> {
        self.0.lock().values().map(|retained| retained.attempt).collect()
    }

    /// Removes and returns the blocks of these attempts, and any that have been kept too long.
    pub fn remove(&self, attempts: &[AttemptId]) -> Vec<Arc<BlockManager>> {
        let mut all = self.0.lock();
        let removed = all.extract_if(|_, retained| {
            attempts.contains(&retained.attempt) || retained.since.elapsed() > MAX_RETENTION
        });
        removed.map(|(_, retained)| retained.blocks).collect()
    }
}
