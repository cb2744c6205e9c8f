//! Random subsets. Equal seeds give equal samples.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::sync::Arc;

use crate::action_runner::PartitionSelection;
use crate::task::OperatorLabel;
use crate::{Data, Rdd, Result, Rng};

/// How many times to include a record, which is `fraction` on average.
fn draw_count(rng: &mut Rng, with_replacement: bool, fraction: f64) -> usize {
    if !with_replacement {
        return usize::from(rng.next_f64() < fraction);
    }
    // Samples a Poisson distribution by counting the exponential waits that fit in its mean.
    let mut waited = 0.0;
    let arrivals = std::iter::repeat_with(|| {
        waited -= (1.0 - rng.next_f64()).ln();
        waited
    });
    arrivals.take_while(|&time| time < fraction).count()
}

fn is_fraction(with_replacement: bool, fraction: f64) -> bool {
    (0.0..=if with_replacement { f64::MAX } else { 1.0 }).contains(&fraction)
}

const BAD_FRACTION: &str = "a fraction must be from 0 to 1, or with replacement from 0 up";

impl<T: Clone + 'static> Rdd<T> {
    /// Keeps each record with the probability `fraction` or, with replacement, that many times on
    /// average. Keeps the partitioner.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let tenth = Context::new().range(0, 10_000, 1, 4).sample(false, 0.1, 42);
    /// assert!((900..1100).contains(&tenth.count()?));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn sample(&self, with_replacement: bool, fraction: f64, seed: u64) -> Self {
        let valid = is_fraction(with_replacement, fraction);
        self.sample_as("sample", valid, seed, move |rng, _| {
            draw_count(rng, with_replacement, fraction)
        })
    }

    #[track_caller]
    fn sample_as(
        &self,
        operator: &'static str,
        valid: bool,
        seed: u64,
        copies: impl Fn(&mut Rng, &T) -> usize + Send + Sync + 'static,
    ) -> Self {
        let copies = Arc::new(copies);
        self.derive(
            self.child_lineage_keeping_partitioner(operator).require(valid, BAD_FRACTION),
            move |index, records| {
                let (mut rng, copies) = (Rng::for_partition(seed, index), copies.clone());
                records.flat_map_records(move |record| {
                    let copies = copies(&mut rng, &record);
                    std::iter::repeat_n(record, copies)
                })
            },
        )
    }
}

impl<K: Clone + Hash + Eq + Send + Sync + 'static, V: Clone + 'static> Rdd<(K, V)> {
    /// As [`sample`](Self::sample), with a fraction for each key. A key that has none is dropped.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let pairs = Context::new().parallelize([('a', 1), ('b', 2)], 1);
    /// assert_eq!(pairs.sample_by_key(false, [('a', 1.0)].into(), 7).collect()?, [('a', 1)]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn sample_by_key(
        &self,
        with_replacement: bool,
        fractions: HashMap<K, f64>,
        seed: u64,
    ) -> Self {
        let valid = fractions.values().all(|&fraction| is_fraction(with_replacement, fraction));
        self.sample_as("sample_by_key", valid, seed, move |rng, (key, _)| {
            draw_count(rng, with_replacement, fractions.get(key).copied().unwrap_or(0.0))
        })
    }
}

impl<T: 'static> Rdd<T> {
    /// Shares the records out at random, in proportion to `weights`. Each is in exactly one part.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let parts = Context::new().range(0, 1000, 1, 4).random_split(&[4.0, 1.0], 42);
    /// let (train, test) = (parts[0].count()?, parts[1].count()?);
    /// assert!(train + test == 1000 && train > 3 * test);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn random_split(&self, weights: &[f64], seed: u64) -> Vec<Self> {
        let total: f64 = weights.iter().sum();
        let valid = weights.iter().all(|&weight| weight >= 0.0) && total > 0.0 && total.is_finite();
        let (mut parts, mut passed) = (Vec::new(), 0.0);
        for weight in weights {
            let share = passed / total..(passed + weight) / total;
            passed += weight;
            let lineage = (self.child_lineage_keeping_partitioner("random_split"))
                .require(valid, "the weights must be finite, not negative and not all 0");
            parts.push(self.derive(lineage, move |partition, records| {
                let (mut rng, share) = (Rng::for_partition(seed, partition), share.clone());
                records.filter_records(move |_| share.contains(&rng.next_f64()))
            }));
        }
        parts
    }
}

impl<T: Data + Clone> Rdd<T> {
    /// Exactly `count` records, chosen uniformly and in random order; fewer only if there are no
    /// more to choose. It runs two actions.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let numbers = Context::new().range(0, 5, 1, 2);
    /// assert_eq!(numbers.take_sample(false, 9, 42)?.len(), 5);
    /// assert_eq!(numbers.take_sample(true, 9, 42)?.len(), 9);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn take_sample(&self, with_replacement: bool, count: usize, seed: u64) -> Result<Vec<T>> {
        let label = OperatorLabel::here("take_sample");
        let starts = super::partitions::partition_offsets(
            &self.partition_sizes(label, PartitionSelection::All)?,
        );
        let total = starts[starts.len() - 1];
        let mut rng = Rng::new(seed);
        // For each chosen position, how often it was chosen.
        let mut chosen = BTreeMap::<u64, usize>::new();
        if with_replacement && total > 0 {
            (0..count).for_each(|_| *chosen.entry(rng.below(total)).or_default() += 1);
        } else {
            // Floyd's algorithm.
            for limit in total.saturating_sub(count as u64)..total {
                let position = rng.below(limit + 1);
                chosen.insert(if chosen.contains_key(&position) { limit } else { position }, 1);
            }
        }
        let mut sample =
            self.run_action_on(label, PartitionSelection::All, |partition, records| {
                let numbered = records.zip(starts[partition as usize]..);
                Ok(numbered.flat_map(|(record, position)| {
                    std::iter::repeat_n(record, chosen.get(&position).copied().unwrap_or(0))
                }))
            })?;
        for last in (1..sample.len()).rev() {
            sample.swap(last, rng.below(last as u64 + 1) as usize);
        }
        Ok(sample)
    }
}
