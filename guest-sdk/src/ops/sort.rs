//! Sorting. Every sort is stable: records with equal keys keep their order.

use std::sync::Arc;

use crate::action_runner::PartitionSelection;
use crate::blocking::sort::sort;
use crate::order::Direction::{self, Ascending, Descending};
use crate::shuffle::OperatorInput;
use crate::task::OperatorLabel;
use crate::{AnyPartitioner, Data, Key, Partitioner, Rdd, Records, Result, Rng, SortKey};

/// Gives each partition a range of keys.
#[derive(Clone, Debug)]
pub struct RangePartitioner<K> {
    /// The greatest key of each range but the last, in ascending order.
    bounds: Vec<K>,
    direction: Direction,
}

impl<K: SortKey> RangePartitioner<K> {
    /// Runs an action that samples the keys, and picks ranges of about equal size. There are fewer
    /// than `partitions` if there are too few distinct keys.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let pairs = Context::new().parallelize([(4, ()), (1, ()), (3, ()), (2, ())], 2);
    /// let ranges = pairs.partition_by(RangePartitioner::new(2, &pairs)?);
    /// assert_eq!(ranges.keys().glom().collect()?, [[1, 2], [4, 3]]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn new<V: 'static>(partitions: usize, pairs: &Rdd<(K, V)>) -> Result<Self> {
        Self::from_sample(OperatorLabel::here("range_partitioner"), partitions, pairs, Ascending)
    }

    /// With these as the greatest keys of all partitions but the last.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let ages = RangePartitioner::from_bounds(vec![17, 64]);
    /// assert_eq!([17, 18, 65].map(|age| ages.partition(&age)), [0, 1, 2]);
    /// ```
    pub fn from_bounds(mut bounds: Vec<K>) -> Self {
        bounds.sort_by(|a, b| Ascending.compare(a, b));
        Self { bounds, direction: Ascending }
    }

    fn from_sample<V: 'static>(
        label: OperatorLabel,
        partitions: usize,
        pairs: &Rdd<(K, V)>,
        direction: Direction,
    ) -> Result<Self> {
        if partitions == 0 && pairs.num_partitions()? > 0 {
            return Err(crate::Error::invalid(format!("{label}: it needs a partition")));
        }
        let mut bounds = Vec::new();
        if partitions > 1 {
            let sample_size =
                partitions.saturating_mul(200).min(200_000.max(partitions.saturating_mul(3)));
            let per_partition = sample_size.div_ceil(pairs.partition_count().max(1));
            let samples =
                pairs.run_action_on(label, PartitionSelection::All, |partition, pairs| {
                    Ok(weighted_sample(pairs, per_partition, Rng::for_partition(0, partition)))
                })?;
            bounds = even_bounds(samples, partitions);
        }
        Ok(Self { bounds, direction })
    }
}

/// At most `size` keys, each with the number of keys that it stands for.
fn weighted_sample<K, V>(
    pairs: Records<(K, V)>,
    size: usize,
    mut rng: Rng,
) -> impl Iterator<Item = (K, f64)> {
    let (mut sample, mut seen) = (Vec::new(), 0);
    pairs.for_each(|(key, _)| {
        seen += 1;
        if sample.len() < size {
            sample.push(key);
        } else if let Some(kept) = sample.get_mut((rng.next_f64() * seen as f64) as usize) {
            *kept = key;
        }
    });
    let weight = u64::max(seen, 1) as f64 / sample.len() as f64;
    sample.into_iter().map(move |key| (key, weight))
}

fn even_bounds<K: SortKey>(mut samples: Vec<(K, f64)>, partitions: usize) -> Vec<K> {
    samples.sort_by(|(a, _), (b, _)| Ascending.compare(a, b));
    let partitions = partitions.min(samples.len());
    let step = samples.iter().map(|(_, weight)| weight).sum::<f64>() / partitions as f64;
    let (mut bounds, mut passed, mut target) = (Vec::new(), 0.0, step);
    for (key, weight) in samples {
        passed += weight;
        let is_new = bounds.last().is_none_or(|last| Ascending.compare(last, &key).is_lt());
        if passed >= target && is_new && bounds.len() + 1 < partitions {
            bounds.push(key);
            target += step;
        }
    }
    bounds
}

impl<K: SortKey> PartialEq for RangePartitioner<K> {
    fn eq(&self, other: &Self) -> bool {
        (self.direction, self.bounds.len()) == (other.direction, other.bounds.len())
            && self.bounds.iter().zip(&other.bounds).all(|(a, b)| Ascending.compare(a, b).is_eq())
    }
}

impl<K: SortKey + Send + Sync> Partitioner<K> for RangePartitioner<K> {
    fn num_partitions(&self) -> usize {
        self.bounds.len() + 1
    }

    fn partition(&self, key: &K) -> usize {
        let below = self.bounds.partition_point(|bound| Ascending.compare(bound, key).is_lt());
        if self.direction == Ascending { below } else { self.bounds.len() - below }
    }
}

fn direction(ascending: bool) -> Direction {
    if ascending { Ascending } else { Descending }
}

impl<K: SortKey + Send + Sync, V: Data> Rdd<(K, V)> {
    /// Sorts by key, ascending, into at most as many partitions as there are. With several, this
    /// runs an action at once, to sample the keys.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let pairs = Context::new().parallelize([(2, 'a'), (1, 'b'), (2, 'c')], 2);
    /// assert_eq!(pairs.sort_by_key().collect()?, [(1, 'b'), (2, 'a'), (2, 'c')]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn sort_by_key(&self) -> Self {
        self.sort_by_key_with(self.partition_count(), true)
    }

    /// As [`sort_by_key`](Self::sort_by_key), with a partition count and a direction.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let pairs = Context::new().parallelize([(1, 'a'), (2, 'b')], 2);
    /// assert_eq!(pairs.sort_by_key_with(1, false).collect()?, [(2, 'b'), (1, 'a')]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn sort_by_key_with(&self, partitions: usize, ascending: bool) -> Self {
        self.sort_by_key_as("sort_by_key", partitions, direction(ascending))
    }

    #[track_caller]
    fn sort_by_key_as(
        &self,
        operator: &'static str,
        partitions: usize,
        direction: Direction,
    ) -> Self {
        let label = OperatorLabel::here(operator);
        let ranges = match RangePartitioner::from_sample(label, partitions, self, direction) {
            Ok(ranges) => AnyPartitioner::new(ranges),
            Err(error) => return Self::failed(operator, error),
        };
        OperatorInput::by_key(label, self, &ranges)
            .into_rdd(label, &ranges, move |all| sort(all, direction))
    }
}

impl<K: SortKey, V: Data> Rdd<(K, V)> {
    /// Places the pairs with `partitioner`, and sorts each partition by key.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let pairs = Context::new().parallelize([(8, ()), (1, ()), (7, ()), (0, ())], 2);
    /// let sorted = pairs.repartition_and_sort_within_partitions(RangePartitioner::from_bounds(vec![5]));
    /// assert_eq!(sorted.keys().glom().collect()?, [[0, 1], [7, 8]]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn repartition_and_sort_within_partitions(&self, partitioner: impl Partitioner<K>) -> Self {
        let label = OperatorLabel::here("repartition_and_sort_within_partitions");
        let by = AnyPartitioner::new(partitioner);
        OperatorInput::partitioned_by(label, self, &by)
            .into_rdd(label, &by, |pairs| sort(pairs, Ascending))
    }
}

impl<K: Key + Ord, V: Data> Rdd<(K, V)> {
    /// Streams each key's values through `f`, sorted by `order`: a secondary sort. A group may be
    /// far larger than the sandbox, and `f` need not read it all.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let visits = Context::new().parallelize([('a', (9, 'z')), ('a', (1, 'x')), ('a', (5, 'y'))], 2);
    /// let paths = visits.map_sorted_groups(
    ///     |&(time, _)| time,
    ///     |_user, visits| visits.map(|(_, page)| page).collect::<String>(),
    /// );
    /// assert_eq!(paths.collect()?, [('a', "xyz".to_owned())]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn map_sorted_groups<S: SortKey, U: 'static>(
        &self,
        order: impl Fn(&V) -> S + Send + Sync + 'static,
        f: impl Fn(&K, &mut dyn Iterator<Item = V>) -> U + Send + Sync + 'static,
    ) -> Rdd<(K, U)> {
        let (label, by) = (OperatorLabel::here("map_sorted_groups"), self.default_partitioner());
        let (order, f) = (Arc::new(order), Arc::new(f));
        OperatorInput::partitioned_by(label, self, &by).into_rdd(label, &by, move |pairs| {
            let (order, f) = (order.clone(), f.clone());
            let ranked = pairs.map_records(move |(key, value)| ((key, order(&value)), value));
            let mut sorted = sort(ranked, Ascending)?.peekable();
            Ok(Records::from_iterator(std::iter::from_fn(move || {
                let ((key, _), first) = sorted.next()?;
                let rest = std::iter::from_fn(|| sorted.next_if(|((next, _), _)| *next == key));
                let mut values = std::iter::once(first).chain(rest.map(|(_, value)| value));
                let result = f(&key, &mut values);
                values.for_each(drop);
                Some((key, result))
            })))
        })
    }
}

impl<T: Data> Rdd<T> {
    /// Sorts by what `key` gives, ascending, into at most as many partitions as there are. With
    /// several, this runs an action at once, to sample the keys.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let numbers = Context::new().parallelize([2.5, -3.0, 1.0], 2);
    /// assert_eq!(numbers.sort_by(|n: &f64| n.abs()).collect()?, [1.0, 2.5, -3.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn sort_by<K: SortKey + Send + Sync>(
        &self,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Self {
        self.sort_by_with(self.partition_count(), true, key)
    }

    /// As [`sort_by`](Self::sort_by), with a partition count and a direction.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// assert_eq!(Context::new().range(0, 3, 1, 3).sort_by_with(2, false, |&n| n).collect()?, [2, 1, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn sort_by_with<K: SortKey + Send + Sync>(
        &self,
        partitions: usize,
        ascending: bool,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Self {
        self.key_by(key).sort_by_key_as("sort_by", partitions, direction(ascending)).values()
    }
}
