//! The block store: shuffle output, cached partitions, spills and results, as frames that the host
//! never decodes. Blocks stay in memory while the worker's budget lasts, then go to disk.

mod block;
mod disk;
mod pages;
mod quota;
mod retained;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

pub(crate) use block::{Block, BlockWriter, Frames};
use pages::Scratch;
pub(crate) use pages::Space;
pub(crate) use quota::Kind;
use quota::Quotas;
pub(crate) use retained::RetainedBlocks;

use crate::Limits;

/// Unique among all the blocks that this process ever makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct BlockId(pub u64);

/// A block that a task left behind.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Made {
    pub block: BlockId,
    pub checksum: u64,
}

/// One attempt's blocks on one worker. Dropping it frees them. The job's next attempt may take it over.
pub(crate) struct Blocks {
    scratch: Arc<Scratch>,
    quotas: Arc<Quotas>,
    kept: RwLock<HashMap<BlockId, Arc<Block>>>,
}

impl Blocks {
    /// `index_bytes` bounds the memory that says where frames are, which cannot go to disk.
    pub fn new(scratch: Scratch, limits: &Limits, index_bytes: u64) -> Self {
        Self {
            scratch: Arc::new(scratch),
            quotas: Arc::new(Quotas::new(limits, index_bytes)),
            kept: RwLock::default(),
        }
    }

    pub fn create(&self, kind: Kind) -> BlockWriter {
        BlockWriter::new(Arc::clone(&self.scratch), Quotas::open(&self.quotas, kind))
    }

    /// Keeps a block for other tasks, until it is freed.
    pub fn keep(&self, block: Arc<Block>) -> Made {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = BlockId(NEXT.fetch_add(1, Ordering::Relaxed));
        let made = Made { block: id, checksum: block.checksum };
        self.kept.write().insert(id, block);
        made
    }

    pub fn get(&self, id: BlockId) -> Option<Arc<Block>> {
        self.kept.read().get(&id).cloned()
    }

    /// Frees all but those of `wanted` that are here with the same checksum, and returns their ids.
    pub fn keep_only(&self, wanted: &[Made]) -> HashSet<BlockId> {
        let kept = self.kept.read();
        let is_here =
            |made: &&Made| kept.get(&made.block).is_some_and(|it| it.checksum == made.checksum);
        let found: HashSet<_> = wanted.iter().filter(is_here).map(|made| made.block).collect();
        let others: Vec<_> = kept.keys().copied().filter(|id| !found.contains(id)).collect();
        drop(kept);
        self.free(&others);
        found
    }

    pub fn free(&self, ids: &[BlockId]) {
        let mut kept = self.kept.write();
        let freed: Vec<_> = ids.iter().filter_map(|id| kept.remove(id)).collect();
        // Giving memory and disk back is slow, and readers need not wait for it.
        drop(kept);
        drop(freed);
    }
}

impl Drop for Blocks {
    fn drop(&mut self) {
        self.scratch.disk.retire();
    }
}
