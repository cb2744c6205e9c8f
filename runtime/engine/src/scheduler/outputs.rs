//! The locations and checksums of an attempt's shuffle and cache blocks, like Spark's `MapOutputTracker`.

use std::collections::HashMap;

use wisk_abi::CacheKey;

use super::{BlockMove, BlockRef, ExecutorId, OutputId, OutputPartition, RestoredBlock};
use crate::blocks::{BlockId, StoredBlock};

#[derive(Default)]
pub(super) struct OutputTracker(HashMap<OutputId, TrackedPartitions>);

struct TrackedPartitions {
    count: u32,
    available_count: u32,
    stored: HashMap<u32, TrackedBlock>,
}

struct TrackedBlock {
    /// `None` once the block is lost. The checksum stays, to verify the block that replaces it.
    at: Option<BlockRef>,
    checksum: u64,
}

impl OutputTracker {
    /// Whether `count` agrees with what earlier actions said.
    pub fn has_partition_count(&self, output_id: OutputId, count: u32) -> bool {
        self.0.get(&output_id).is_none_or(|partitions| partitions.count == count)
    }

    pub fn available_count(&self, output_id: OutputId) -> u32 {
        self.0.get(&output_id).map_or(0, |partitions| partitions.available_count)
    }

    pub fn locate(&self, output_id: OutputId, partition: u32) -> Option<BlockRef> {
        self.output(output_id, partition)?.at
    }

    pub fn cached(&self, key: CacheKey) -> Option<BlockRef> {
        self.locate(OutputId::Cache(key.rdd), key.partition)
    }

    /// Whether the partition was ever computed, even if it has been lost since.
    pub fn was_ever_stored(&self, output_id: OutputId, partition: u32) -> bool {
        self.output(output_id, partition).is_some()
    }

    /// Whether the partition was computed before, with other contents.
    pub fn checksum_differs(
        &self,
        output_id: OutputId,
        partition: u32,
        stored: StoredBlock,
    ) -> bool {
        self.output(output_id, partition).is_some_and(|output| output.checksum != stored.checksum)
    }

    /// Returns false, and records nothing, if the partition already has a block.
    pub fn record(
        &mut self,
        part: OutputPartition,
        executor: ExecutorId,
        stored: StoredBlock,
    ) -> bool {
        let at = Some(BlockRef { executor, block: stored.block });
        self.restore(RestoredBlock { part, checksum: stored.checksum, at })
    }

    /// As [`Self::record`], for a block that may be lost.
    pub fn restore(&mut self, RestoredBlock { part, checksum, at }: RestoredBlock) -> bool {
        let empty = || TrackedPartitions {
            count: part.partitions,
            available_count: 0,
            stored: HashMap::new(),
        };
        let partitions = self.0.entry(part.output_id).or_insert_with(empty);
        let output =
            partitions.stored.entry(part.partition).or_insert(TrackedBlock { at: None, checksum });
        let wanted = output.at.is_none() && at.is_some();
        if wanted {
            output.at = at;
            partitions.available_count += 1;
        }
        wanted
    }

    /// Returns the block's checksum, unless the original has been lost or freed meanwhile.
    pub fn relocate(&mut self, BlockMove { part, from, to }: &BlockMove) -> Option<u64> {
        let output = self.0.get_mut(&part.output_id)?.stored.get_mut(&part.partition)?;
        *output.at.as_mut().filter(|at| *at == from)? = *to;
        Some(output.checksum)
    }

    /// Yields cached partitions first, and then the latest shuffles, since those would be missed soonest.
    pub fn blocks_on(
        &self,
        executor: ExecutorId,
    ) -> impl Iterator<Item = (OutputPartition, BlockId)> {
        let mut output_ids: Vec<_> = self.0.iter().collect();
        output_ids.sort_unstable_by_key(|(output_id, _)| std::cmp::Reverse(**output_id));
        output_ids.into_iter().flat_map(
            move |(&output_id, TrackedPartitions { count, stored, .. })| {
                stored.iter().filter_map(move |(&partition, output)| {
                    let at = output.at.filter(|at| at.executor == executor)?;
                    Some((OutputPartition { output_id, partitions: *count, partition }, at.block))
                })
            },
        )
    }

    pub fn handle_executor_lost(&mut self, executor: ExecutorId) {
        for partitions in self.0.values_mut() {
            for output in partitions.stored.values_mut() {
                if output.at.take_if(|at| at.executor == executor).is_some() {
                    partitions.available_count -= 1;
                }
            }
        }
    }

    pub fn release(&mut self, output_id: OutputId) -> Vec<BlockRef> {
        let outputs =
            self.0.remove(&output_id).into_iter().flat_map(|gone| gone.stored.into_values());
        outputs.filter_map(|output| output.at).collect()
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn output(&self, output_id: OutputId, partition: u32) -> Option<&TrackedBlock> {
        self.0.get(&output_id)?.stored.get(&partition)
    }
}
