//! Copies a checkpoint's partitions to the driver's worker, where they can be lost only together
//! with the attempt. From there the journal writes them to the data root.

use std::sync::Arc;

use wisk_abi::{CacheKey, Fault};

use super::action::ActionRunner;
use crate::blocks::{Block, BlockKind, BlockManager, read_frame};
use crate::executor::{BlockFetcher, LocalExecutor};
use crate::fault::internal;
use crate::plan::{ActionPlan, malformed};
use crate::sandbox::MemoryLimiter;
use crate::scheduler::{
    BlockMove, BlockRef, ExecutorId, OutputId, OutputPartition, SchedulerEvent,
};

/// Returns the partitions in order, or `None` if one was lost first.
pub(super) fn copy_to_driver(
    runner: &mut ActionRunner,
    limiter: &Arc<MemoryLimiter>,
    plan: &ActionPlan,
) -> Result<Option<Vec<Arc<Block>>>, Fault> {
    let rdd = plan.last_rdd(plan.result_stage());
    if !rdd.cached {
        return Err(malformed("a checkpoint is not cached"));
    }
    let (pool, blocks) = (&runner.pool, Arc::clone(&runner.pool.local.attempt.blocks));
    let LocalExecutor { worker, attempt } = &pool.local;
    let fetcher =
        BlockFetcher::new(worker, attempt, &pool.workers_by_executor, ExecutorId::LOCAL, limiter);
    let mut partitions = Vec::new();
    for partition in 0..rdd.partitions {
        let key = CacheKey { rdd: rdd.id, partition };
        if !runner.scheduler.was_ever_cached(key) {
            return Err(malformed("a checkpoint's task did not cache its partition"));
        }
        let Some(from) = runner.scheduler.cached(key) else { return Ok(None) };
        if from.executor == ExecutorId::LOCAL {
            partitions.push(blocks.get(from.block).ok_or_else(|| internal("a block is gone"))?);
            continue;
        }
        let copy = match (copy(&fetcher, from, &blocks), fetcher.unreachable()) {
            (Ok(copy), _) => copy,
            (Err(_), Some(holder)) => {
                runner.send_to_scheduler(SchedulerEvent::ExecutorLost(holder), None);
                return Ok(None);
            }
            (Err(fault), None) => return Err(fault),
        };
        let part = OutputPartition {
            output_id: OutputId::Cache(rdd.id),
            partitions: rdd.partitions,
            partition,
        };
        let to =
            BlockRef { executor: ExecutorId::LOCAL, block: blocks.put(Arc::clone(&copy)).block };
        runner.send_to_scheduler(
            SchedulerEvent::BlocksMoved(vec![BlockMove { part, from, to }]),
            None,
        );
        partitions.push(copy);
    }
    Ok(Some(partitions))
}

fn copy(
    fetcher: &Arc<BlockFetcher>,
    from: BlockRef,
    blocks: &BlockManager,
) -> Result<Arc<Block>, Fault> {
    let mut source = fetcher.open(vec![from], 0, BlockKind::Cache)?;
    let (mut copy, mut buffer) = (blocks.create(BlockKind::Cache), Vec::new());
    while let Some(frame) = read_frame(&mut *source, &mut buffer)? {
        copy.write(0, frame)?;
    }
    copy.finish()
}
