//! Operators that give one value for each key.
//!
//! Each has a `_with` form that takes a partitioner or a partition count. The plain form keeps the
//! input's partitioner, or else its partition count.

use std::convert::identity;
use std::sync::Arc;

use crate::blocking::aggregate::{Aggregator, WhenFull, aggregate};
use crate::lineage::Lineage;
use crate::shuffle::OperatorInput;
use crate::task::OperatorLabel;
use crate::{AnyPartitioner, Data, Key, Partitioner, Rdd};

impl<K: Key, V: Data> Rdd<(K, V)> {
    pub(crate) fn default_partitioner(&self) -> AnyPartitioner<K> {
        AnyPartitioner::default_for(&[self.lineage()])
    }

    /// Combines within each partition first, so that less is shuffled.
    fn combine_by_key_as<F: Aggregator<V>, G: Aggregator<F::Combined, Combined = F::Combined>>(
        &self,
        label: OperatorLabel,
        partitioner: AnyPartitioner<K>,
        (values, when_full): (Arc<F>, WhenFull),
        combiners: Arc<G>,
    ) -> Rdd<(K, F::Combined)> {
        if self.partitioner().as_ref() == Some(&partitioner) {
            return self.combine_after_shuffle(label, &partitioner, values);
        }
        let lineage = Lineage::new(
            label,
            self.partition_count(),
            vec![self.dependency(wisk_abi::NarrowMapping::OneToOne)],
        );
        let partial = self.derive(lineage, move |_, all| aggregate(all, values.clone(), when_full));
        partial.combine_after_shuffle(label, &partitioner, combiners)
    }

    /// Brings each key's values together and only then combines them.
    fn combine_after_shuffle<F: Aggregator<V>>(
        &self,
        label: OperatorLabel,
        partitioner: &AnyPartitioner<K>,
        combine: Arc<F>,
    ) -> Rdd<(K, F::Combined)> {
        OperatorInput::partitioned_by(label, self, partitioner).into_rdd(
            label,
            partitioner,
            move |pairs| Ok(aggregate(pairs, combine.clone(), WhenFull::Spill)),
        )
    }

    pub(crate) fn reduce_by_key_as(
        &self,
        label: OperatorLabel,
        partitioner: AnyPartitioner<K>,
        f: impl Fn(V, V) -> V + Send + Sync + 'static,
    ) -> Self {
        let reduce = Arc::new((identity, f));
        self.combine_by_key_as(label, partitioner, (reduce.clone(), WhenFull::Emit), reduce)
    }

    /// Merges each key's values with `f`, which must be associative. Values meet in their order.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let pairs = Context::new().parallelize([('a', 1), ('b', 2), ('a', 3)], 2);
    /// assert_eq!(pairs.reduce_by_key(|a, b| a + b).collect_as_map()?, [('a', 4), ('b', 2)].into());
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn reduce_by_key(&self, f: impl Fn(V, V) -> V + Send + Sync + 'static) -> Self {
        self.reduce_by_key_with(self.default_partitioner(), f)
    }

    /// As [`reduce_by_key`](Self::reduce_by_key), with a partitioner or a partition count.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let most = Context::new().parallelize([('a', 1), ('a', 3)], 2).reduce_by_key_with(5, i32::max);
    /// assert_eq!((most.num_partitions()?, most.collect()?), (5, vec![('a', 3)]));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn reduce_by_key_with(
        &self,
        partitioner: impl Partitioner<K>,
        f: impl Fn(V, V) -> V + Send + Sync + 'static,
    ) -> Self {
        self.reduce_by_key_as(
            OperatorLabel::here("reduce_by_key"),
            AnyPartitioner::new(partitioner),
            f,
        )
    }

    /// Keeps the first pair of each key.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let pairs = Context::new().parallelize([('a', 1), ('a', 2)], 2);
    /// assert_eq!(pairs.distinct_by_key().collect()?, [('a', 1)]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn distinct_by_key(&self) -> Self {
        self.reduce_by_key_as(
            OperatorLabel::here("distinct_by_key"),
            self.default_partitioner(),
            |first, _| first,
        )
    }

    /// Folds each key's values with `f`, starting from `zero` in each input partition that has the key.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let pairs = Context::new().parallelize([('a', 2), ('a', 3)], 2);
    /// assert_eq!(pairs.fold_by_key(1, |a, b| a * b).collect()?, [('a', 6)]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn fold_by_key(&self, zero: V, f: impl Fn(V, V) -> V + Send + Sync + 'static) -> Self
    where
        V: Clone + Send + Sync,
    {
        self.fold_by_key_with(self.default_partitioner(), zero, f)
    }

    /// As [`fold_by_key`](Self::fold_by_key), with a partitioner or a partition count.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let pairs = Context::new().parallelize([('a', 2), ('a', 3)], 2);
    /// assert_eq!(pairs.fold_by_key_with(1, 100, |a, b| a + b).collect()?, [('a', 205)]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn fold_by_key_with(
        &self,
        partitioner: impl Partitioner<K>,
        zero: V,
        f: impl Fn(V, V) -> V + Send + Sync + 'static,
    ) -> Self
    where
        V: Clone + Send + Sync,
    {
        let f = Arc::new(f);
        let (add, merge) = (f.clone(), move |a, b| f(a, b));
        let label = OperatorLabel::here("fold_by_key");
        self.aggregate_by_key_as(
            label,
            AnyPartitioner::new(partitioner),
            zero,
            move |a, b| add(a, b),
            merge,
        )
    }

    /// Adds each key's values to a copy of `zero` in each input partition that has the key, and
    /// merges those results.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let pairs = Context::new().parallelize([('a', 2), ('a', 4)], 2);
    /// let sum_and_count =
    ///     pairs.aggregate_by_key((0, 0), |(sum, n), v| (sum + v, n + 1), |a, b| (a.0 + b.0, a.1 + b.1));
    /// assert_eq!(sum_and_count.collect()?, [('a', (6, 2))]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn aggregate_by_key<A: Data + Clone + Send + Sync>(
        &self,
        zero: A,
        add: impl Fn(A, V) -> A + Send + Sync + 'static,
        merge: impl Fn(A, A) -> A + Send + Sync + 'static,
    ) -> Rdd<(K, A)> {
        self.aggregate_by_key_with(self.default_partitioner(), zero, add, merge)
    }

    /// As [`aggregate_by_key`](Self::aggregate_by_key), with a partitioner or a partition count.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let pairs = Context::new().parallelize([('a', 'x'), ('a', 'y')], 2);
    /// let counts = pairs.aggregate_by_key_with(1, 0, |n, _| n + 1, |a, b| a + b);
    /// assert_eq!(counts.collect()?, [('a', 2)]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn aggregate_by_key_with<A: Data + Clone + Send + Sync>(
        &self,
        partitioner: impl Partitioner<K>,
        zero: A,
        add: impl Fn(A, V) -> A + Send + Sync + 'static,
        merge: impl Fn(A, A) -> A + Send + Sync + 'static,
    ) -> Rdd<(K, A)> {
        let label = OperatorLabel::here("aggregate_by_key");
        self.aggregate_by_key_as(label, AnyPartitioner::new(partitioner), zero, add, merge)
    }

    fn aggregate_by_key_as<A: Data + Clone + Send + Sync>(
        &self,
        label: OperatorLabel,
        partitioner: AnyPartitioner<K>,
        zero: A,
        add: impl Fn(A, V) -> A + Send + Sync + 'static,
        merge: impl Fn(A, A) -> A + Send + Sync + 'static,
    ) -> Rdd<(K, A)> {
        let add = Arc::new(add);
        let first = add.clone();
        let values = (move |value| first(zero.clone(), value), move |sum, value| add(sum, value));
        let values = (Arc::new(values), WhenFull::Spill);
        self.combine_by_key_as(label, partitioner, values, Arc::new((identity, merge)))
    }

    /// In each input partition, `create` makes a combiner of a key's first value and `add` adds the
    /// others; `merge` then merges the key's combiners.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let pairs = Context::new().parallelize([(1, 'a'), (1, 'b'), (1, 'c')], 2);
    /// let joined = pairs.combine_by_key(String::from, |s, c| format!("{s}{c}"), |a, b| a + "|" + &b);
    /// assert_eq!(joined.values().collect()?, ["a|bc"]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn combine_by_key<C: Data>(
        &self,
        create: impl Fn(V) -> C + Send + Sync + 'static,
        add: impl Fn(C, V) -> C + Send + Sync + 'static,
        merge: impl Fn(C, C) -> C + Send + Sync + 'static,
    ) -> Rdd<(K, C)> {
        self.combine_by_key_with(self.default_partitioner(), create, add, merge)
    }

    /// As [`combine_by_key`](Self::combine_by_key), with a partitioner or a partition count.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let pairs = Context::new().parallelize([(1, 'a'), (1, 'b')], 2);
    /// let counts = pairs.combine_by_key_with(3, |_| 1, |n, _| n + 1, |a, b| a + b);
    /// assert_eq!(counts.collect()?, [(1, 2)]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn combine_by_key_with<C: Data>(
        &self,
        partitioner: impl Partitioner<K>,
        create: impl Fn(V) -> C + Send + Sync + 'static,
        add: impl Fn(C, V) -> C + Send + Sync + 'static,
        merge: impl Fn(C, C) -> C + Send + Sync + 'static,
    ) -> Rdd<(K, C)> {
        let (label, partitioner) =
            (OperatorLabel::here("combine_by_key"), AnyPartitioner::new(partitioner));
        let values = (Arc::new((create, add)), WhenFull::Spill);
        self.combine_by_key_as(label, partitioner, values, Arc::new((identity, merge)))
    }

    /// Gathers each key's values, in their order. One key's must fit in a fifth of the sandbox; for
    /// larger groups see [`map_sorted_groups`](Self::map_sorted_groups).
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let pairs = Context::new().parallelize([('a', 1), ('b', 2), ('a', 3)], 2);
    /// assert_eq!(pairs.group_by_key().lookup(&'a')?, [[1, 3]]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn group_by_key(&self) -> Rdd<(K, Vec<V>)> {
        self.group_by_key_with(self.default_partitioner())
    }

    /// As [`group_by_key`](Self::group_by_key), with a partitioner or a partition count.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let pairs = Context::new().parallelize([('a', 1), ('a', 3)], 2);
    /// assert_eq!(pairs.group_by_key_with(1).collect()?, [('a', vec![1, 3])]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn group_by_key_with(&self, partitioner: impl Partitioner<K>) -> Rdd<(K, Vec<V>)> {
        self.group_by_key_as(OperatorLabel::here("group_by_key"), &AnyPartitioner::new(partitioner))
    }

    fn group_by_key_as(
        &self,
        label: OperatorLabel,
        partitioner: &AnyPartitioner<K>,
    ) -> Rdd<(K, Vec<V>)> {
        let push = |mut group: Vec<V>, value| {
            group.push(value);
            group
        };
        self.combine_after_shuffle(label, partitioner, Arc::new((|value| vec![value], push)))
    }
}

impl<T: Data> Rdd<T> {
    /// Gathers the records for which `key` gives the same key.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// assert_eq!(Context::new().range(0, 5, 1, 2).group_by(|n| n % 2).lookup(&1)?, [[1, 3]]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn group_by<K: Key>(
        &self,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Rdd<(K, Vec<T>)> {
        self.group_by_with(self.partition_count(), key)
    }

    /// As [`group_by`](Self::group_by), with a partitioner or a partition count.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let groups = Context::new().range(0, 3, 1, 2).group_by_with(1, |n| n % 2);
    /// assert_eq!(groups.collect()?, [(0, vec![0, 2]), (1, vec![1])]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn group_by_with<K: Key>(
        &self,
        partitioner: impl Partitioner<K>,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Rdd<(K, Vec<T>)> {
        self.key_by(key)
            .group_by_key_as(OperatorLabel::here("group_by"), &AnyPartitioner::new(partitioner))
    }
}
