//! Copies blocks off the workers that are draining, so that they need not be recomputed.

use std::collections::HashMap;

use tokio_util::task::AbortOnDropHandle;
use wisk_abi::Fault;

use super::fleet::{Fleet, Signal};
use crate::blocks::{BlockId, Kind};
use crate::peer::CopyBlocks;
use crate::scheduler::{BlockMove, BlockRef, ExecutorId, Owner, Part, Scheduler};

const BLOCKS_AT_ONCE: usize = 256;

/// The copies that are under way, one for each source.
#[derive(Default)]
pub(super) struct Migrations {
    by_source: HashMap<ExecutorId, Migration>,
    begun: usize,
}

struct Migration {
    target: ExecutorId,
    blocks: Vec<(Part, BlockId)>,
    _call: AbortOnDropHandle<()>,
}

impl Migrations {
    pub fn start_due(&mut self, scheduler: &Scheduler, fleet: &Fleet) {
        for source in scheduler.draining_executors() {
            let targets = fleet.staying_executors();
            if self.by_source.contains_key(&source) || targets.is_empty() {
                continue;
            }
            let blocks = scheduler.blocks_on(source, BLOCKS_AT_ONCE);
            let target = targets[self.begun % targets.len()];
            let Some(peer) = fleet.peer(target).filter(|_| !blocks.is_empty()) else { continue };
            let with_kind = |(part, block): &(Part, BlockId)| match part.owner {
                Owner::Shuffle(_) => (*block, Kind::Shuffle),
                Owner::Cache(_) => (*block, Kind::Cache),
            };
            let request = CopyBlocks {
                from: fleet.directory[source.0 as usize].clone(),
                blocks: blocks.iter().map(with_kind).collect(),
            };
            let signals = fleet.signals.clone();
            let call = peer.spawn(request, move |copies| {
                _ = signals.send(Signal::Copied { source, target, copies });
            });
            self.by_source.insert(source, Migration { target, blocks, _call: call });
            self.begun += 1;
        }
    }

    /// `copies` are those of the first blocks that were asked for. The others are asked for again.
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

    /// For an executor that is lost.
    pub fn cancel_copies_to(&mut self, executor: ExecutorId) {
        self.by_source.retain(|_, migration| migration.target != executor);
    }
}
