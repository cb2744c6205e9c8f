//! The blocks that earlier attempts made, and getting back those that still exist.

use std::collections::{BTreeMap, HashMap};

use wisk_abi::{Fault, RddId};

use super::action::ActionRunner;
use super::entries::BlockLocation;
use crate::blocks::StoredBlock;
use crate::journal::Journal;
use crate::scheduler::{BlockRef, ExecutorId, OutputId, RestoredBlock, SchedulerEvent};

/// The latest location of each block, collected while the journal is replayed.
#[derive(Default)]
pub(super) struct EarlierBlocks(HashMap<OutputId, BTreeMap<u32, BlockLocation>>);

impl EarlierBlocks {
    pub fn add(&mut self, locations: Vec<BlockLocation>) {
        for location in locations {
            self.0
                .entry(location.part.output_id)
                .or_default()
                .insert(location.part.partition, location);
        }
    }

    pub fn release(&mut self, output_id: OutputId) {
        self.0.remove(&output_id);
    }

    /// Tells the scheduler of all these blocks. It recomputes those that are lost and needed, and
    /// checks them against their checksums. `checkpoints` names the file of each checkpointed RDD,
    /// which has no lineage to recompute from.
    pub fn restore(
        mut self,
        checkpoints: &HashMap<RddId, String>,
        journal: &Journal,
        runner: &mut ActionRunner,
    ) -> Result<(), Fault> {
        let attempt = runner.pool.local.attempt.clone();
        let take_partitions =
            |(rdd, file)| (self.0.remove(&OutputId::Cache(rdd)).unwrap_or_default(), file);
        let checkpoints: Vec<_> =
            checkpoints.iter().map(|(rdd, file)| (*rdd, file)).map(take_partitions).collect();
        let locations: Vec<_> = self.0.into_values().flat_map(BTreeMap::into_values).collect();

        let mut by_worker: HashMap<String, Vec<StoredBlock>> = HashMap::new();
        for BlockLocation { worker, block, .. } in &locations {
            by_worker.entry(worker.clone()).or_default().push(*block);
        }
        let found = runner.adopt_blocks(by_worker)?;
        let restore = |BlockLocation { part, worker, block }| {
            let holder = found.get(&worker).filter(|(_, blocks)| blocks.contains(&block.block));
            let at =
                holder.map(|(executor, _)| BlockRef { executor: *executor, block: block.block });
            RestoredBlock { part, checksum: block.checksum, at }
        };
        let mut restored: Vec<_> = locations.into_iter().map(restore).collect();

        for (partitions, file) in checkpoints {
            let checksums: Vec<_> = partitions.values().map(|it| it.block.checksum).collect();
            let blocks = journal.read_checkpoint(file, &checksums, &attempt.blocks)?;
            for (location, block) in partitions.into_values().zip(blocks) {
                let StoredBlock { block, checksum } = attempt.blocks.put(block);
                let at = Some(BlockRef { executor: ExecutorId::LOCAL, block });
                restored.push(RestoredBlock { part: location.part, checksum, at });
            }
        }
        if !restored.is_empty() {
            let kept = restored.iter().filter(|block| block.at.is_some()).count();
            let all = restored.len();
            attempt
                .job
                .log(&format!(
                    "wisk: {kept} of the {all} blocks of earlier attempts are still there\n"
                ))
                .ok();
        }
        runner.send_to_scheduler(SchedulerEvent::BlocksRestored(restored), None);
        Ok(())
    }
}
