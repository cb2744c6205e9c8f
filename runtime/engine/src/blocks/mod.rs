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

pub(crate) use block::{Block, BlockReader, BlockWriter, read_frame};
pub(crate) use pages::BlockBudget;
use pages::ScratchSpace;
pub(crate) use quota::BlockKind;
use quota::BlockQuotas;
pub(crate) use retained::RetainedBlocks;

use crate::Limits;

/// Unique among all the blocks that this process ever makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct BlockId(pub u64);

/// The id and checksum of a block in a [`BlockManager`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct StoredBlock {
    pub block: BlockId,
    pub checksum: u64,
}

/// One attempt's blocks on one worker. Dropping it frees them. The job's next attempt may take it over.
pub(crate) struct BlockManager {
    scratch: Arc<ScratchSpace>,
    quotas: Arc<BlockQuotas>,
    blocks_by_id: RwLock<HashMap<BlockId, Arc<Block>>>,
}

impl BlockManager {
    /// `index_bytes` bounds the memory for the blocks' frame indexes, which cannot go to disk.
    pub fn new(scratch: ScratchSpace, limits: &Limits, index_bytes: u64) -> Self {
        Self {
            scratch: Arc::new(scratch),
            quotas: Arc::new(BlockQuotas::new(limits, index_bytes)),
            blocks_by_id: RwLock::default(),
        }
    }

    pub fn create(&self, kind: BlockKind) -> BlockWriter {
        BlockWriter::new(Arc::clone(&self.scratch), BlockQuotas::new_charge(&self.quotas, kind))
    }

    /// Stores a block for other tasks to read, until it is freed.
    pub fn put(&self, block: Arc<Block>) -> StoredBlock {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = BlockId(NEXT.fetch_add(1, Ordering::Relaxed));
        let stored = StoredBlock { block: id, checksum: block.checksum };
        self.blocks_by_id.write().insert(id, block);
        stored
    }

    pub fn get(&self, id: BlockId) -> Option<Arc<Block>> {
        self.blocks_by_id.read().get(&id).cloned()
    }

    /// Frees every block except the `wanted` ones whose checksums match, and returns the ids of those.
    pub fn retain_only(&self, wanted: &[StoredBlock]) -> HashSet<BlockId> {
        let blocks_by_id = self.blocks_by_id.read();
        let is_here = |stored: &&StoredBlock| {
            blocks_by_id.get(&stored.block).is_some_and(|it| it.checksum == stored.checksum)
        };
        let found: HashSet<_> = wanted.iter().filter(is_here).map(|stored| stored.block).collect();
        let others: Vec<_> =
            blocks_by_id.keys().copied().filter(|id| !found.contains(id)).collect();
        drop(blocks_by_id);
        self.free(&others);
        found
    }

    pub fn free(&self, ids: &[BlockId]) {
        let mut blocks_by_id = self.blocks_by_id.write();
        let freed: Vec<_> = ids.iter().filter_map(|id| blocks_by_id.remove(id)).collect();
        // Giving memory and disk back is slow, and readers need not wait for it.
        drop(blocks_by_id);
        drop(freed);
    }
}

impl Drop for BlockManager {
    fn drop(&mut self) {
        self.scratch.disk.mark_closing();
    }
}
