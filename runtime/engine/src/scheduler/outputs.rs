//! Where an attempt's shuffle and cache blocks are, and what they hashed to.

use std::collections::HashMap;

use wisk_abi::{CacheKey, RddId, ShuffleId};

use super::{BlockRef, ExecutorId};
use crate::blocks::Made;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Owner {
    Shuffle(ShuffleId),
    Cache(RddId),
}

#[derive(Default)]
pub(super) struct Outputs(HashMap<Owner, Partitions>);

struct Partitions {
    count: u32,
    present: u32,
    made: HashMap<u32, Output>,
}

struct Output {
    /// Absent once lost. The checksum stays, to judge the block that replaces it.
    at: Option<BlockRef>,
    checksum: u64,
}

impl Outputs {
    /// Whether `count` agrees with what earlier actions said.
    pub fn agrees(&self, owner: Owner, count: u32) -> bool {
        self.0.get(&owner).is_none_or(|partitions| partitions.count == count)
    }

    pub fn present(&self, owner: Owner) -> u32 {
        self.0.get(&owner).map_or(0, |partitions| partitions.present)
    }

    pub fn locate(&self, owner: Owner, partition: u32) -> Option<BlockRef> {
        self.output(owner, partition)?.at
    }

    pub fn cached(&self, key: CacheKey) -> Option<BlockRef> {
        self.locate(Owner::Cache(key.rdd), key.partition)
    }

    /// Whether the partition was ever made, lost since or not.
    pub fn was_made(&self, owner: Owner, partition: u32) -> bool {
        self.output(owner, partition).is_some()
    }

    /// Whether the partition was made before, with other contents.
    pub fn differs(&self, owner: Owner, partition: u32, made: Made) -> bool {
        self.output(owner, partition).is_some_and(|output| output.checksum != made.checksum)
    }

    /// Whether the block was wanted, which it is not if the partition has one.
    pub fn record(
        &mut self,
        (owner, count): (Owner, u32),
        partition: u32,
        executor: ExecutorId,
        made: Made,
    ) -> bool {
        let empty = || Partitions { count, present: 0, made: HashMap::new() };
        let partitions = self.0.entry(owner).or_insert_with(empty);
        let unplaced = Output { at: None, checksum: made.checksum };
        let output = partitions.made.entry(partition).or_insert(unplaced);
        let wanted = output.at.is_none();
        if wanted {
            output.at = Some(BlockRef { executor, block: made.block });
            partitions.present += 1;
        }
        wanted
    }

    /// Returns the block that is no longer wanted.
    pub fn relocate(&mut self, key: CacheKey, to: BlockRef) -> Option<BlockRef> {
        let output = self.0.get_mut(&Owner::Cache(key.rdd))?.made.get_mut(&key.partition)?;
        Some(output.at.as_mut().map_or(to, |at| std::mem::replace(at, to)))
    }

    pub fn lose(&mut self, executor: ExecutorId) {
        for partitions in self.0.values_mut() {
            for output in partitions.made.values_mut() {
                if output.at.take_if(|at| at.executor == executor).is_some() {
                    partitions.present -= 1;
                }
            }
        }
    }

    pub fn release(&mut self, owner: Owner) -> Vec<BlockRef> {
        let outputs = self.0.remove(&owner).into_iter().flat_map(|gone| gone.made.into_values());
        outputs.filter_map(|output| output.at).collect()
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn output(&self, owner: Owner, partition: u32) -> Option<&Output> {
        self.0.get(&owner)?.made.get(&partition)
    }
}
