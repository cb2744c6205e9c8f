//! Operators on whole partitions, and those that change which partition a record is in.

use std::iter::once;

use wisk_abi::NarrowMapping;

use crate::action_runner::PartitionSelection;
use crate::hash::GOLDEN_RATIO;
use crate::lineage::Lineage;
use crate::shuffle::OperatorInput;
use crate::task::OperatorLabel;
use crate::{AnyPartitioner, Data, Partitioner, Rdd, Records, Result};

/// The position at which each partition starts, and then the one after the last.
pub(super) fn partition_offsets(sizes: &[u64]) -> Vec<u64> {
    let ends = sizes.iter().scan(0, |end, size| {
        *end += size;
        Some(*end)
    });
    once(0).chain(ends).collect()
}

impl<T: 'static> Rdd<T> {
    pub(crate) fn map_partitions_as<I: IntoIterator<Item: 'static, IntoIter: 'static>>(
        &self,
        lineage: Lineage,
        f: impl Fn(usize, Records<T>) -> I + Send + Sync + 'static,
    ) -> Rdd<I::Item> {
        self.derive(lineage, move |partition, records| {
            Records::from_iterator(f(partition as usize, records).into_iter())
        })
    }

    /// Replaces each partition, empty ones too, with what `f` gives for it. If `f` returns a lazy
    /// iterator, the partition streams through.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let sums = Context::new().range(1, 5, 1, 2).map_partitions(|part| [part.sum::<i64>()]);
    /// assert_eq!(sums.collect()?, [3, 7]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn map_partitions<I: IntoIterator<Item: 'static, IntoIter: 'static>>(
        &self,
        f: impl Fn(Records<T>) -> I + Send + Sync + 'static,
    ) -> Rdd<I::Item> {
        self.map_partitions_as(self.child_lineage("map_partitions"), move |_, records| f(records))
    }

    /// As [`map_partitions`](Self::map_partitions), and `f` is also given the partition's index.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let letters = Context::new().parallelize(['a', 'b'], 2);
    /// let placed = letters.map_partitions_with_index(|index, part| part.map(move |c| (index, c)));
    /// assert_eq!(placed.collect()?, [(0, 'a'), (1, 'b')]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn map_partitions_with_index<I: IntoIterator<Item: 'static, IntoIter: 'static>>(
        &self,
        f: impl Fn(usize, Records<T>) -> I + Send + Sync + 'static,
    ) -> Rdd<I::Item> {
        self.map_partitions_as(self.child_lineage("map_partitions_with_index"), f)
    }

    /// Makes each partition one record.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// assert_eq!(Context::new().range(0, 3, 1, 2).glom().collect()?, [vec![0], vec![1, 2]]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn glom(&self) -> Rdd<Vec<T>> {
        self.map_partitions_as(self.child_lineage("glom"), |_, records| once(records.collect()))
    }

    /// Joins neighbouring partitions, with no shuffle, until there are at most `partitions`.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let fewer = Context::new().range(0, 4, 1, 4).coalesce(2);
    /// assert_eq!(fewer.glom().collect()?, [[0, 1], [2, 3]]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn coalesce(&self, partitions: usize) -> Self {
        let (parent, dependencies) = (self.clone(), vec![self.dependency(NarrowMapping::Grouped)]);
        let lineage = Lineage::with_requested_partitions(
            OperatorLabel::here("coalesce"),
            partitions.min(self.partition_count()),
            dependencies,
        );
        let (children, parents) = (lineage.partitions, self.lineage().partitions);
        Self::new(lineage, move |partition| {
            let mut group = NarrowMapping::Grouped.parent_partitions(partition, children, parents);
            let parent = parent.clone();
            Ok(Records::concat_lazily(move || Ok(group.next().map(|member| parent.open(member)))))
        })
    }

    /// Numbers the records from 0, in order. With several partitions this runs an action at once,
    /// to count them.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let numbered = Context::new().parallelize(['a', 'b', 'c'], 2).zip_with_index();
    /// assert_eq!(numbered.collect()?, [('a', 0), ('b', 1), ('c', 2)]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn zip_with_index(&self) -> Rdd<(T, u64)> {
        let label = OperatorLabel::here("zip_with_index");
        let counts = match self.lineage().partitions {
            0 | 1 => Ok(Vec::new()),
            partitions => {
                self.partition_sizes(label, PartitionSelection::Only((0..partitions - 1).collect()))
            }
        };
        let starts = match counts {
            Ok(counts) => partition_offsets(&counts),
            Err(error) => return Rdd::failed(label.operator, error),
        };
        self.map_partitions_as(self.child_lineage(label.operator), move |index, records| {
            records.zip(starts[index]..)
        })
    }

    /// Gives record `i` of partition `p` out of `n` the id `i * n + p`, which needs no action.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let numbered = Context::new().parallelize(['a', 'b', 'c'], 2).zip_with_unique_id();
    /// assert_eq!(numbered.collect()?, [('a', 0), ('b', 1), ('c', 3)]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn zip_with_unique_id(&self) -> Rdd<(T, u64)> {
        let partitions = self.partition_count();
        self.map_partitions_as(self.child_lineage("zip_with_unique_id"), move |index, records| {
            records.zip((index as u64..).step_by(partitions))
        })
    }

    pub(crate) fn partition_sizes(
        &self,
        label: OperatorLabel,
        scope: PartitionSelection,
    ) -> Result<Vec<u64>> {
        self.run_action_on(label, scope, |_, records| Ok([records.count_records()]))
    }
}

impl<T: Data> Rdd<T> {
    /// Shuffles the records evenly into `partitions` partitions.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let spread = Context::new().range(0, 6, 1, 1).repartition(3);
    /// assert_eq!(spread.map_partitions(|part| [part.count()]).collect()?, [2, 2, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn repartition(&self, partitions: usize) -> Self {
        let label = OperatorLabel::here("repartition");
        let input = OperatorInput::shuffled(label, self, partitions, move |partition| {
            // Each input partition starts its round robin at a multiple of the golden ratio. Those
            // are evenly spread, so many small partitions balance as well as a few large ones.
            let fraction = u64::from(partition).wrapping_mul(GOLDEN_RATIO) >> 32;
            let first = (fraction * partitions as u64) >> 32;
            let mut reducers = (first as usize..partitions).chain((0..partitions).cycle());
            move |_: &T| reducers.next().unwrap_or(0)
        });
        let lineage =
            Lineage::with_requested_partitions(label, partitions, vec![input.dependency()]);
        Self::new(lineage, move |partition| input.open(partition))
    }
}

impl<K: 'static, V: 'static> Rdd<(K, V)> {
    /// As [`map_partitions`](Self::map_partitions), but keeps the partitioner, so `f` must give
    /// only keys that belong in the partition.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let placed = Context::new().parallelize([(1, 1), (1, 2)], 1).partition_by(2);
    /// let firsts = placed.map_partitions_preserving(|part| part.take(1));
    /// assert!(firsts.partitioner() == placed.partitioner() && firsts.count()? == 1);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn map_partitions_preserving<
        W: 'static,
        I: IntoIterator<Item = (K, W), IntoIter: 'static>,
    >(
        &self,
        f: impl Fn(Records<(K, V)>) -> I + Send + Sync + 'static,
    ) -> Rdd<(K, W)> {
        self.map_partitions_as(
            self.child_lineage_keeping_partitioner("map_partitions_preserving"),
            move |_, all| f(all),
        )
    }
}

impl<K: Data, V: Data> Rdd<(K, V)> {
    /// Shuffles each pair to its key's partition, unless an equal partitioner has put it there.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let placed = Context::new().parallelize([(1, 'a'), (1, 'b')], 2).partition_by(4);
    /// assert!(placed.glom().collect()?.contains(&vec![(1, 'a'), (1, 'b')]));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn partition_by(&self, partitioner: impl Partitioner<K>) -> Self {
        let (label, partitioner) =
            (OperatorLabel::here("partition_by"), AnyPartitioner::new(partitioner));
        match OperatorInput::partitioned_by(label, self, &partitioner) {
            OperatorInput::InPlace(same) => same,
            shuffled => shuffled.into_rdd(label, &partitioner, Ok),
        }
    }
}
