//! Random numbers that a retry repeats.

use crate::hash::{GOLDEN_RATIO, hash, mix};
use crate::job;
use crate::lineage::Lineage;

/// A small, fast generator. Not for secrets.
///
/// ```
/// # use wisk_sdk::Rng;
/// let mut rng = Rng::new(7);
/// assert!(rng.below(6) < 6 && (0.0..1.0).contains(&rng.next_f64()));
/// assert_eq!(Rng::new(7).next_u64(), Rng::new(7).next_u64());
/// ```
#[derive(Clone, Debug)]
pub struct Rng(u64);

impl Rng {
    /// Equal seeds give equal numbers, in a sandbox and natively.
    pub fn new(seed: u64) -> Self {
        Self(mix(seed))
    }

    pub(crate) fn for_partition(seed: u64, partition: u32) -> Self {
        Self(hash(&(seed, partition)))
    }

    /// 64 random bits, which can also seed another library's generator.
    #[inline]
    pub fn next_u64(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(GOLDEN_RATIO);
        mix(self.0)
    }

    /// From 0 up to, but not including, 1.
    #[inline]
    pub fn next_f64(&mut self) -> f64 {
        (self.next_u64() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// From 0 up to, but not including, `bound`; 0 if `bound` is.
    #[inline]
    pub fn below(&mut self, bound: u64) -> u64 {
        ((u128::from(self.next_u64()) * u128::from(bound)) >> 64) as u64
    }
}

/// The partition that a closure is about to work on.
#[derive(Clone, Copy, Debug)]
pub struct Partition {
    index: u32,
    seed: u64,
}

impl Partition {
    /// Partition `index` of the job's RDD number `ordinal`.
    pub(crate) fn new(ordinal: u64, index: u32) -> Self {
        Self { index, seed: hash(&(job::info().seed, ordinal)) }
    }

    /// The partition as a task's start hooks see it. Its random numbers differ from those of
    /// `last`, the task's last RDD.
    pub(crate) fn for_task_start(last: &Lineage, index: u32) -> Self {
        Self::new(!last.ordinal, index)
    }

    /// Its position, from 0.
    pub fn index(&self) -> usize {
        self.index as usize
    }

    /// A generator seeded from the job's seed, the RDD and the partition: different in each
    /// partition, and the same whenever this one is computed again.
    pub fn rng(&self) -> Rng {
        Rng::for_partition(self.seed, self.index)
    }
}
