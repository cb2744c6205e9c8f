//! Operators that compare whole records.

use std::convert::identity;
use std::sync::Arc;

use super::join::Side;
use crate::blocking::aggregate::{WhenFull, aggregate};
use crate::task::OperatorLabel;
use crate::{AnyPartitioner, Key, Rdd};

impl<T: Key> Rdd<T> {
    #[track_caller]
    fn as_keys(&self, operator: &'static str) -> Rdd<(T, ())> {
        self.map_as(self.child_lineage(operator), |record| (record, ()))
    }

    /// Each record once. An RDD with a partitioner needs no shuffle for this, and keeps it.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// assert_eq!(Context::new().parallelize([3, 1, 3, 1], 1).distinct().collect()?, [3, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn distinct(&self) -> Self {
        self.distinct_with(self.partition_count())
    }

    /// As [`distinct`](Self::distinct), into this many partitions.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// assert_eq!(Context::new().parallelize([7, 7], 2).distinct_with(1).glom().collect()?, [[7]]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn distinct_with(&self, partitions: usize) -> Self {
        let label = OperatorLabel::here("distinct");
        let nothing = |(), ()| ();
        if self.lineage().erased_partitioner.is_some() && partitions == self.partition_count() {
            return self.derive(
                self.child_lineage_keeping_partitioner(label.operator),
                move |_, records| {
                    let keys = records.map_records(|record| (record, ()));
                    aggregate(keys, Arc::new((identity, nothing)), WhenFull::Spill)
                        .map_records(|(it, ())| it)
                },
            );
        }
        self.as_keys(label.operator)
            .reduce_by_key_as(label, AnyPartitioner::new(partitions), nothing)
            .keys()
    }

    /// The records that are in both RDDs, each once.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let sc = Context::new();
    /// assert_eq!(sc.parallelize([1, 2, 2], 2).intersection(&sc.parallelize([2, 3], 1)).collect()?, [2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn intersection(&self, other: &Self) -> Self {
        self.intersection_with(self.partition_count().max(other.partition_count()), other)
    }

    /// As [`intersection`](Self::intersection), into this many partitions.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let numbers = Context::new().parallelize([7, 7], 2);
    /// assert_eq!(numbers.intersection_with(1, &numbers).glom().collect()?, [[7]]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn intersection_with(&self, partitions: usize, other: &Self) -> Self {
        let label = OperatorLabel::here("intersection");
        let (ours, theirs) = (self.as_keys(label.operator), other.as_keys(label.operator));
        let mark_side = |(in_left, in_right), side| match side {
            Side::Left(()) => (true, in_right),
            Side::Right(()) => (in_left, true),
        };
        let found = ours.cogroup_with_aggregator(
            label,
            &theirs,
            &AnyPartitioner::new(partitions),
            mark_side,
        );
        found.filter(|(_, sides)| *sides == (true, true)).keys()
    }

    /// The records that are not in `other`, with duplicates kept, in as many partitions as this has.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let sc = Context::new();
    /// assert_eq!(sc.parallelize([1, 1, 2], 2).subtract(&sc.parallelize([2], 1)).collect()?, [1, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn subtract(&self, other: &Self) -> Self
    where
        T: Clone,
    {
        self.subtract_with(
            if self.partition_count() == 0 {
                other.partition_count()
            } else {
                self.partition_count()
            },
            other,
        )
    }

    /// As [`subtract`](Self::subtract), into this many partitions.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let sc = Context::new();
    /// assert_eq!(sc.range(0, 3, 1, 3).subtract_with(1, &sc.range(1, 2, 1, 1)).collect()?, [0, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn subtract_with(&self, partitions: usize, other: &Self) -> Self
    where
        T: Clone,
    {
        let label = OperatorLabel::here("subtract");
        let (ours, theirs) = (self.as_keys(label.operator), other.as_keys(label.operator));
        ours.subtract_by_key_as(label, &theirs, AnyPartitioner::new(partitions)).keys()
    }
}
