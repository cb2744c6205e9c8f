//! Gathers a checkpoint's partitions on the driver's worker, which only the attempt itself can lose.
//! From there the journal writes them to the data root.

use std::sync::Arc;

use wisk_abi::{CacheKey, Fault};

use super::action::Runner;
use crate::blocks::{Block, Blocks, Kind};
use crate::executor::Fetcher;
use crate::fault::internal;
use crate::plan::{Plan, malformed};
use crate::sandbox::Allowance;
use crate::scheduler::{BlockMove, BlockRef, Event, ExecutorId, Owner, Part};

/// Returns the partitions in order, or `None` if one was lost first.
pub(super) fn copy_to_driver(
    runner: &mut Runner,
    allowance: &Arc<Allowance>,
    plan: &Plan,
) -> Result<Option<Vec<Arc<Block>>>, Fault> {
    let rdd = plan.last_rdd(plan.result_stage());
    if !rdd.cached {
        return Err(malformed("a checkpoint is not cached"));
    }
    let (fleet, blocks) = (&runner.fleet, Arc::clone(&runner.fleet.local.attempt.blocks));
    let fetcher = Fetcher::new(&fleet.local, &fleet.directory, ExecutorId::LOCAL, allowance);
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
                runner.feed(Event::Lost(holder), None);
                return Ok(None);
            }
            (Err(fault), None) => return Err(fault),
        };
        let part = Part { owner: Owner::Cache(rdd.id), partitions: rdd.partitions, partition };
        let to =
            BlockRef { executor: ExecutorId::LOCAL, block: blocks.keep(Arc::clone(&copy)).block };
        runner.feed(Event::Moved(vec![BlockMove { part, from, to }]), None);
        partitions.push(copy);
    }
    Ok(Some(partitions))
}

fn copy(fetcher: &Arc<Fetcher>, from: BlockRef, blocks: &Blocks) -> Result<Arc<Block>, Fault> {
    let mut source = fetcher.open(vec![from], 0, Kind::Cache)?;
    let (mut copy, mut frame) = (blocks.create(Kind::Cache), Vec::new());
    while let len @ 1.. = source.read(&mut frame)? {
        match frame.get(..len) {
            Some(frame) => copy.write(0, frame)?,
            None => frame.resize(len, 0),
        }
    }
    copy.finish()
}
