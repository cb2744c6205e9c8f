//! Where an attempt's shuffle and cache blocks are, and what they hashed to.

use std::collections::HashMap;

use wisk_abi::CacheKey;

use super::{BlockMove, BlockRef, ExecutorId, Owner, Part, RestoredBlock};
use crate::blocks::{BlockId, Made};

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
    pub fn record(&mut self, part: Part, executor: ExecutorId, made: Made) -> bool {
        let at = Some(BlockRef { executor, block: made.block });
        self.restore(RestoredBlock { part, checksum: made.checksum, at })
    }

    /// As [`Self::record`], for a block that may be lost.
    pub fn restore(&mut self, RestoredBlock { part, checksum, at }: RestoredBlock) -> bool {
        let empty = || Partitions { count: part.partitions, present: 0, made: HashMap::new() };
        let partitions = self.0.entry(part.owner).or_insert_with(empty);
        let output = partitions.made.entry(part.partition).or_insert(Output { at: None, checksum });
        let wanted = output.at.is_none() && at.is_some();
        if wanted {
            output.at = at;
            partitions.present += 1;
        }
        wanted
    }

    /// Returns the block's checksum, unless the original has been lost or freed meanwhile.
    pub fn relocate(&mut self, BlockMove { part, from, to }: &BlockMove) -> Option<u64> {
        let output = self.0.get_mut(&part.owner)?.made.get_mut(&part.partition)?;
        *output.at.as_mut().filter(|at| *at == from)? = *to;
        Some(output.checksum)
    }

    /// Cached partitions first, and then the latest shuffles, since those would be missed soonest.
    pub fn blocks_on(&self, executor: ExecutorId) -> impl Iterator<Item = (Part, BlockId)> {
        let mut owners: Vec<_> = self.0.iter().collect();
        owners.sort_unstable_by_key(|(owner, _)| std::cmp::Reverse(**owner));
        owners.into_iter().flat_map(move |(&owner, Partitions { count, made, .. })| {
            made.iter().filter_map(move |(&partition, output)| {
                let at = output.at.filter(|at| at.executor == executor)?;
                Some((Part { owner, partitions: *count, partition }, at.block))
            })
        })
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
