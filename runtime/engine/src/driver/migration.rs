//! Copies blocks off the workers that are draining, so that they need not be recomputed.

use std::collections::HashMap;

use tokio_util::task::AbortOnDropHandle;
use wisk_abi::Fault;

use super::executor_pool::{ExecutorEvent, ExecutorPool};
use crate::blocks::{BlockId, BlockKind};
use crate::peer::wire::CopyBlocks;
use crate::scheduler::{BlockMove, BlockRef, ExecutorId, OutputId, OutputPartition, Scheduler};

const MAX_BLOCKS_PER_COPY: usize = 256;

/// The copies that are under way, one for each source.
#[derive(Default)]
pub(super) struct BlockMigrations {
    by_source: HashMap<ExecutorId, BlockMigration>,
    copies_started: usize,
}

struct BlockMigration {
    target: ExecutorId,
    blocks: Vec<(OutputPartition, BlockId)>,
    _call: AbortOnDropHandle<()>,
}

impl BlockMigrations {
    pub fn start_due(&mut self, scheduler: &Scheduler, pool: &ExecutorPool) {
        for source in scheduler.draining_executors() {
            let targets = pool.non_draining_executors();
            if self.by_source.contains_key(&source) || targets.is_empty() {
                continue;
            }
            let blocks = scheduler.blocks_on(source, MAX_BLOCKS_PER_COPY);
            let target = targets[self.copies_started % targets.len()];
            let Some(peer) = pool.peer(target).filter(|_| !blocks.is_empty()) else {
                continue;
            };
            let with_kind = |(part, block): &(OutputPartition, BlockId)| match part.output_id {
                OutputId::Shuffle(_) => (*block, BlockKind::Shuffle),
                OutputId::Cache(_) => (*block, BlockKind::Cache),
            };
            let request = CopyBlocks {
                from: pool.workers_by_executor[source.0 as usize].clone(),
                blocks: blocks.iter().map(with_kind).collect(),
            };
            let event_sender = pool.event_sender.clone();
            let call = peer.spawn(request, move |copies| {
                _ = event_sender.send(ExecutorEvent::BlocksCopied { source, target, copies });
            });
            self.by_source.insert(source, BlockMigration { target, blocks, _call: call });
            self.copies_started += 1;
        }
    }

    /// `copies` has the ids of the first few blocks' copies. The other blocks are requested again later.
    pub fn finish(
        &mut self,
        (source, target): (ExecutorId, ExecutorId),
        copies: Result<Vec<BlockId>, Fault>,
    ) -> Vec<BlockMove> {
        if self.by_source.get(&source).is_none_or(|migration| migration.target != target) {
            return Vec::new();
        }
        let blocks = self.by_source.remove(&source).into_iter().flat_map(|it| it.blocks);
        let moved = |((part, block), copy)| BlockMove {
            part,
            from: BlockRef { executor: source, block },
            to: BlockRef { executor: target, block: copy },
        };
        blocks.zip(copies.unwrap_or_default()).map(moved).collect()
    }

    /// Abandons the copies to an executor that is lost.
    pub fn cancel_copies_to(&mut self, executor: ExecutorId) {
        self.by_source.retain(|_, migration| migration.target != executor);
    }
}
