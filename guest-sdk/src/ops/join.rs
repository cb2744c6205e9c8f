//! Operators that match the keys of two RDDs.
//!
//! A side is shuffled unless it already has the result's partitioner. If the job gives no
//! partitioner, the result takes the inputs' own that has the most partitions, unless an input has
//! ten times as many.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::blocking::aggregate::{WhenFull, aggregate};
use crate::blocking::hash_table::HashTable;
use crate::blocking::join::{JoinType, MakeJoinRow, join};
use crate::shuffle::{OperatorInput, partitioned_lineage};
use crate::task::OperatorLabel;
use crate::{AnyPartitioner, Data, Key, Partitioner, Rdd, Records};

/// A value from either input.
#[derive(Serialize, Deserialize)]
pub(crate) enum Side<V, W> {
    Left(V),
    Right(W),
}

type Groups<V, W> = (Vec<V>, Vec<W>);
type ThreeGroups<V, W, X> = (Vec<V>, Vec<W>, Vec<X>);
type EitherOrBoth<V, W> = (Option<V>, Option<W>);

fn expect_side<T>(side: Option<T>) -> T {
    side.expect("this kind of join gives no row without this side")
}

impl<K: Key, V: Data> Rdd<(K, V)> {
    fn default_partitioner_with<W: 'static>(&self, other: &Rdd<(K, W)>) -> AnyPartitioner<K> {
        AnyPartitioner::default_for(&[self.lineage(), other.lineage()])
    }

    /// Combines each key's values from both RDDs, the left's first.
    pub(crate) fn cogroup_with_aggregator<W: Data, C: Data + Default>(
        &self,
        label: OperatorLabel,
        other: &Rdd<(K, W)>,
        partitioner: &AnyPartitioner<K>,
        add: impl Fn(C, Side<V, W>) -> C + Copy + Send + Sync + 'static,
    ) -> Rdd<(K, C)> {
        let left = OperatorInput::partitioned_by(label, self, partitioner);
        let right = Arc::new(OperatorInput::partitioned_by(label, other, partitioner));
        let combine = Arc::new((move |value| add(C::default(), value), add));
        let lineage =
            partitioned_lineage(label, partitioner, vec![left.dependency(), right.dependency()]);
        Rdd::new(lineage, move |partition| {
            let mut left =
                Some(left.open(partition)?.map_records(|(key, it)| (key, Side::Left(it))));
            let mut right = Some(right.clone());
            let both = Records::concat_lazily(move || {
                let Some(right) = right.take_if(|_| left.is_none()) else { return Ok(left.take()) };
                Ok(Some(right.open(partition)?.map_records(|(key, it)| (key, Side::Right(it)))))
            });
            Ok(aggregate(both, combine.clone(), WhenFull::Spill))
        })
    }

    /// Gathers each key's values from both RDDs. One key's must fit in a fifth of the sandbox.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let sc = Context::new();
    /// let both = sc.parallelize([(1, 'a'), (1, 'b')], 1).cogroup(&sc.parallelize([(2, 0.5)], 1));
    /// assert_eq!(both.collect()?, [(1, (vec!['a', 'b'], vec![])), (2, (vec![], vec![0.5]))]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn cogroup<W: Data>(&self, other: &Rdd<(K, W)>) -> Rdd<(K, Groups<V, W>)> {
        self.cogroup_with(self.default_partitioner_with(other), other)
    }

    /// As [`cogroup`](Self::cogroup), with a partitioner or a partition count.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let pairs = Context::new().parallelize([(1, 'a')], 1);
    /// assert_eq!(pairs.cogroup_with(3, &pairs).collect()?, [(1, (vec!['a'], vec!['a']))]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn cogroup_with<W: Data>(
        &self,
        partitioner: impl Partitioner<K>,
        other: &Rdd<(K, W)>,
    ) -> Rdd<(K, Groups<V, W>)> {
        let partitioner = AnyPartitioner::new(partitioner);
        self.cogroup_with_aggregator(
            OperatorLabel::here("cogroup"),
            other,
            &partitioner,
            |mut groups: Groups<V, W>, value| {
                match value {
                    Side::Left(value) => groups.0.push(value),
                    Side::Right(value) => groups.1.push(value),
                }
                groups
            },
        )
    }

    /// As [`cogroup`](Self::cogroup), of three RDDs.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let one = |value| Context::new().parallelize([('k', value)], 1);
    /// assert_eq!(one(1).cogroup3(&one(2), &one(3)).values().collect()?, [(vec![1], vec![2], vec![3])]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn cogroup3<W: Data, X: Data>(
        &self,
        second: &Rdd<(K, W)>,
        third: &Rdd<(K, X)>,
    ) -> Rdd<(K, ThreeGroups<V, W, X>)> {
        let shared =
            AnyPartitioner::default_for(&[self.lineage(), second.lineage(), third.lineage()]);
        let nested = self.cogroup_with(shared.clone(), second).cogroup_with(shared, third);
        nested.map_values(|(mut first_two, thirds)| {
            let (firsts, seconds) = first_two.pop().unwrap_or_default();
            (firsts, seconds, thirds)
        })
    }
}

impl<K: Key + Clone, V: Data + Clone> Rdd<(K, V)> {
    pub(crate) fn join_as<W: Data + Clone, R: 'static>(
        &self,
        label: OperatorLabel,
        other: &Rdd<(K, W)>,
        partitioner: AnyPartitioner<K>,
        kind: JoinType<impl MakeJoinRow<V, W, R>>,
    ) -> Rdd<(K, R)> {
        let left = OperatorInput::partitioned_by(label, self, &partitioner);
        let right = OperatorInput::partitioned_by(label, other, &partitioner);
        Rdd::new(
            partitioned_lineage(label, &partitioner, vec![left.dependency(), right.dependency()]),
            move |partition| join(|| left.open(partition), right.open(partition)?, kind),
        )
    }

    /// Pairs each value with each of `other`'s that has the same key. `other` is held in memory
    /// where it fits, so the smaller RDD is best put there.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let sc = Context::new();
    /// let joined = sc.parallelize([(1, 'a'), (2, 'b')], 2).join(&sc.parallelize([(1, true)], 1));
    /// assert_eq!(joined.collect()?, [(1, ('a', true))]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn join<W: Data + Clone>(&self, other: &Rdd<(K, W)>) -> Rdd<(K, (V, W))> {
        self.join_with(self.default_partitioner_with(other), other)
    }

    /// As [`join`](Self::join), with a partitioner or a partition count.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let pairs = Context::new().parallelize([(1, 'a'), (1, 'b')], 1);
    /// assert_eq!(pairs.join_with(4, &pairs).count()?, 4);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn join_with<W: Data + Clone>(
        &self,
        partitioner: impl Partitioner<K>,
        other: &Rdd<(K, W)>,
    ) -> Rdd<(K, (V, W))> {
        self.join_as(
            OperatorLabel::here("join"),
            other,
            AnyPartitioner::new(partitioner),
            inner_join(),
        )
    }

    /// As [`join`](Self::join), and a value of this RDD with no match is paired with `None`.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let sc = Context::new();
    /// let joined = sc.parallelize([(1, 'a')], 1).left_outer_join(&sc.parallelize([(2, 'b')], 1));
    /// assert_eq!(joined.collect()?, [(1, ('a', None))]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn left_outer_join<W: Data + Clone>(
        &self,
        other: &Rdd<(K, W)>,
    ) -> Rdd<(K, (V, Option<W>))> {
        self.left_outer_join_with(self.default_partitioner_with(other), other)
    }

    /// As [`left_outer_join`](Self::left_outer_join), with a partitioner or a partition count.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let pairs = Context::new().parallelize([(1, 'a')], 1);
    /// assert_eq!(pairs.left_outer_join_with(2, &pairs).collect()?, [(1, ('a', Some('a')))]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn left_outer_join_with<W: Data + Clone>(
        &self,
        partitioner: impl Partitioner<K>,
        other: &Rdd<(K, W)>,
    ) -> Rdd<(K, (V, Option<W>))> {
        let make_row = |left, right| (expect_side(left), right);
        let kind = JoinType {
            matches: true,
            keeps_unmatched_left: true,
            keeps_unmatched_right: false,
            make_row,
        };
        self.join_as(
            OperatorLabel::here("left_outer_join"),
            other,
            AnyPartitioner::new(partitioner),
            kind,
        )
    }

    /// As [`join`](Self::join), and a value of `other` with no match is paired with `None`.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let sc = Context::new();
    /// let joined = sc.parallelize([(1, 'a')], 1).right_outer_join(&sc.parallelize([(2, 'b')], 1));
    /// assert_eq!(joined.collect()?, [(2, (None, 'b'))]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn right_outer_join<W: Data + Clone>(
        &self,
        other: &Rdd<(K, W)>,
    ) -> Rdd<(K, (Option<V>, W))> {
        self.right_outer_join_with(self.default_partitioner_with(other), other)
    }

    /// As [`right_outer_join`](Self::right_outer_join), with a partitioner or a partition count.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let pairs = Context::new().parallelize([(1, 'a')], 1);
    /// assert_eq!(pairs.right_outer_join_with(2, &pairs).collect()?, [(1, (Some('a'), 'a'))]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn right_outer_join_with<W: Data + Clone>(
        &self,
        partitioner: impl Partitioner<K>,
        other: &Rdd<(K, W)>,
    ) -> Rdd<(K, (Option<V>, W))> {
        let make_row = |left, right| (left, expect_side(right));
        let kind = JoinType {
            matches: true,
            keeps_unmatched_left: false,
            keeps_unmatched_right: true,
            make_row,
        };
        self.join_as(
            OperatorLabel::here("right_outer_join"),
            other,
            AnyPartitioner::new(partitioner),
            kind,
        )
    }

    /// As [`join`](Self::join), and any value with no match is paired with `None`.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let sc = Context::new();
    /// let joined = sc.parallelize([(1, 'a')], 1).full_outer_join(&sc.parallelize([(2, 'b')], 1));
    /// assert_eq!(joined.collect()?, [(1, (Some('a'), None)), (2, (None, Some('b')))]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn full_outer_join<W: Data + Clone>(
        &self,
        other: &Rdd<(K, W)>,
    ) -> Rdd<(K, EitherOrBoth<V, W>)> {
        self.full_outer_join_with(self.default_partitioner_with(other), other)
    }

    /// As [`full_outer_join`](Self::full_outer_join), with a partitioner or a partition count.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let pairs = Context::new().parallelize([(1, 'a')], 1);
    /// assert_eq!(pairs.full_outer_join_with(2, &pairs).collect()?, [(1, (Some('a'), Some('a')))]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn full_outer_join_with<W: Data + Clone>(
        &self,
        partitioner: impl Partitioner<K>,
        other: &Rdd<(K, W)>,
    ) -> Rdd<(K, EitherOrBoth<V, W>)> {
        let make_row = |left, right| (left, right);
        let kind = JoinType {
            matches: true,
            keeps_unmatched_left: true,
            keeps_unmatched_right: true,
            make_row,
        };
        self.join_as(
            OperatorLabel::here("full_outer_join"),
            other,
            AnyPartitioner::new(partitioner),
            kind,
        )
    }

    /// The pairs whose key is not in `other`. Keeps this RDD's partitioner or partition count.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let sc = Context::new();
    /// let rest = sc.parallelize([(1, 'a'), (2, 'b')], 1).subtract_by_key(&sc.parallelize([(1, 0)], 1));
    /// assert_eq!(rest.collect()?, [(2, 'b')]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn subtract_by_key<W: 'static>(&self, other: &Rdd<(K, W)>) -> Self {
        self.subtract_by_key_with(self.partitioner_for_subtract(other.partition_count()), other)
    }

    /// As [`subtract_by_key`](Self::subtract_by_key), with a partitioner or a partition count.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let pairs = Context::new().parallelize([(1, 'a')], 1);
    /// assert!(pairs.subtract_by_key_with(2, &pairs).is_empty()?);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn subtract_by_key_with<W: 'static>(
        &self,
        partitioner: impl Partitioner<K>,
        other: &Rdd<(K, W)>,
    ) -> Self {
        self.subtract_by_key_as(
            OperatorLabel::here("subtract_by_key"),
            &other.map_values(drop),
            AnyPartitioner::new(partitioner),
        )
    }

    /// This RDD's default partitioner. If this RDD has no partitions, the other side's records
    /// still need some.
    pub(crate) fn partitioner_for_subtract(&self, other_width: usize) -> AnyPartitioner<K> {
        if self.partition_count() == 0 {
            AnyPartitioner::new(other_width)
        } else {
            self.default_partitioner()
        }
    }

    pub(crate) fn subtract_by_key_as(
        &self,
        label: OperatorLabel,
        keys: &Rdd<(K, ())>,
        by: AnyPartitioner<K>,
    ) -> Self {
        let make_row = |left, _| expect_side(left);
        self.join_as(
            label,
            keys,
            by,
            JoinType {
                matches: false,
                keeps_unmatched_left: true,
                keeps_unmatched_right: false,
                make_row,
            },
        )
    }
}

fn inner_join<V: 'static, W: 'static>() -> JoinType<impl MakeJoinRow<V, W, (V, W)>> {
    let make_row = |left, right| (expect_side(left), expect_side(right));
    JoinType { matches: true, keeps_unmatched_left: false, keeps_unmatched_right: false, make_row }
}

impl<K: Key + Clone + Send + Sync, V: Clone + 'static> Rdd<(K, V)> {
    /// As [`join`](Self::join), with no shuffle: `small` is collected at once and must fit in the
    /// driver. Keeps this RDD's order and partitioner.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let sc = Context::new();
    /// let names = sc.parallelize([(1, 'a'), (2, 'b')], 1);
    /// let named = sc.parallelize([(2, 20), (3, 30), (1, 10)], 2).broadcast_join(&names);
    /// assert_eq!(named.collect()?, [(2, (20, 'b')), (1, (10, 'a'))]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn broadcast_join<W: Data + Clone + Send + Sync>(
        &self,
        small: &Rdd<(K, W)>,
    ) -> Rdd<(K, (V, W))> {
        let pairs = match small.run_action("broadcast_join", |_, pairs| Ok(pairs)) {
            Ok(pairs) => pairs,
            Err(error) => return Rdd::failed("broadcast_join", error),
        };
        let mut table = HashTable::<K, Vec<W>>::new();
        for (key, value) in pairs {
            match table.find(&key) {
                Ok(entry) => table.entries[entry].1.push(value),
                Err(vacancy) => table.insert(vacancy, key, vec![value]),
            }
        }
        self.derive_with(
            self.child_lineage_keeping_partitioner("broadcast_join"),
            table,
            |pairs, table| {
                pairs.flat_map_records_into(move |pair, rows| {
                    let others =
                        table.find(&pair.0).map_or(&[][..], |entry| &table.entries[entry].1);
                    let copies = std::iter::repeat_n(pair, others.len()).zip(others);
                    rows.extend(copies.map(|((key, value), other)| (key, (value, other.clone()))));
                })
            },
        )
    }
}
