//! Actions that find the least or greatest records. Of equal ones, the earlier wins.

use std::cmp::Ordering;

use crate::action_runner::PartitionSelection;
use crate::order::Direction::{self, Ascending, Descending};
use crate::task::OperatorLabel;
use crate::{Data, Rdd, Result, SortKey};

/// If the partitions' candidates could be more than this, tasks merge them before the driver does.
const MAX_DRIVER_CANDIDATES: usize = 16_384;

/// The first `count` items in `order`, sorted. It holds at most twice that many at a time.
fn select_first<E>(
    all: impl Iterator<Item = E>,
    count: usize,
    order: impl Fn(&E, &E) -> Ordering,
) -> Vec<E> {
    let trim = |best: &mut Vec<E>| {
        best.sort_by(&order);
        best.truncate(count);
    };
    let (mut best, mut trimmed) = (Vec::new(), false);
    all.for_each(|candidate| {
        if !trimmed || order(&candidate, &best[count - 1]).is_lt() {
            best.push(candidate);
            if best.len() / 2 >= count {
                trim(&mut best);
                trimmed = true;
            }
        }
    });
    trim(&mut best);
    best
}

impl<T: Data> Rdd<T> {
    fn top_with(
        &self,
        label: OperatorLabel,
        count: usize,
        pick: impl Fn(&mut dyn Iterator<Item = T>) -> Vec<T>,
    ) -> Result<Vec<T>> {
        if count == 0 {
            return self.lineage().check().map(|()| Vec::new());
        }
        let (partitions, max_groups) =
            (self.partition_count(), (MAX_DRIVER_CANDIDATES / count).max(1));
        let candidates = if partitions <= max_groups {
            self.run_action_on(label, PartitionSelection::All, |_, mut records| {
                Ok(pick(&mut records))
            })?
        } else {
            let groups = max_groups.min(partitions.isqrt());
            self.run_action_in_two_levels(label, groups, |mut records| pick(&mut records))?
        };
        Ok(pick(&mut candidates.into_iter()))
    }

    fn top_by_key<K: SortKey>(
        &self,
        label: OperatorLabel,
        count: usize,
        direction: Direction,
        key: impl Fn(&T) -> K,
    ) -> Result<Vec<T>> {
        self.top_with(label, count, |records| {
            let keyed = records.map(|record| (key(&record), record));
            let best = select_first(keyed, count, |(a, _), (b, _)| direction.compare(a, b));
            best.into_iter().map(|(_, record)| record).collect()
        })
    }

    /// The `count` records with the least keys, least first.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let numbers = Context::new().parallelize([-5, 2, -1], 2);
    /// assert_eq!(numbers.take_ordered_by(2, |n: &i32| n.abs())?, [-1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn take_ordered_by<K: SortKey>(
        &self,
        count: usize,
        key: impl Fn(&T) -> K + Sync,
    ) -> Result<Vec<T>> {
        self.top_by_key(OperatorLabel::here("take_ordered_by"), count, Ascending, key)
    }

    /// The `count` records with the greatest keys, greatest first.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let scores = Context::new().parallelize([('a', 0.5), ('b', 2.0), ('c', 1.0)], 2);
    /// assert_eq!(scores.top_by(2, |&(_, score)| score)?, [('b', 2.0), ('c', 1.0)]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn top_by<K: SortKey>(&self, count: usize, key: impl Fn(&T) -> K + Sync) -> Result<Vec<T>> {
        self.top_by_key(OperatorLabel::here("top_by"), count, Descending, key)
    }

    /// The record with the least key. Fails with the code `empty_rdd` if there is none.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let scores = Context::new().parallelize([('a', f64::NAN), ('b', 2.0)], 2);
    /// assert_eq!(scores.min_by(|&(_, score)| score)?.0, 'b');
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn min_by<K: SortKey>(&self, key: impl Fn(&T) -> K + Sync) -> Result<T> {
        single_record(OperatorLabel::here("min_by"), |label| {
            self.top_by_key(label, 1, Ascending, key)
        })
    }

    /// The record with the greatest key. Fails with the code `empty_rdd` if there is none.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let scores = Context::new().parallelize([('a', f64::NAN), ('b', 2.0)], 2);
    /// assert_eq!(scores.max_by(|&(_, score)| score)?.0, 'a');
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn max_by<K: SortKey>(&self, key: impl Fn(&T) -> K + Sync) -> Result<T> {
        single_record(OperatorLabel::here("max_by"), |label| {
            self.top_by_key(label, 1, Descending, key)
        })
    }
}

fn single_record<T>(
    label: OperatorLabel,
    find: impl FnOnce(OperatorLabel) -> Result<Vec<T>>,
) -> Result<T> {
    find(label)?.pop().ok_or_else(|| super::empty_rdd_error(label))
}

impl<T: SortKey> Rdd<T> {
    fn top_in_direction(
        &self,
        label: OperatorLabel,
        count: usize,
        direction: Direction,
    ) -> Result<Vec<T>> {
        self.top_with(label, count, |records| {
            select_first(records, count, |a, b| direction.compare(a, b))
        })
    }

    /// The `count` least records, least first.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// assert_eq!(Context::new().parallelize([5, 1, 3], 2).take_ordered(2)?, [1, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn take_ordered(&self, count: usize) -> Result<Vec<T>> {
        self.top_in_direction(OperatorLabel::here("take_ordered"), count, Ascending)
    }

    /// The `count` greatest records, greatest first.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// assert_eq!(Context::new().parallelize([5, 1, 3], 2).top(2)?, [5, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn top(&self, count: usize) -> Result<Vec<T>> {
        self.top_in_direction(OperatorLabel::here("top"), count, Descending)
    }

    /// The least record. Fails with the code `empty_rdd` if there is none.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// assert_eq!(Context::new().parallelize([2.5, -1.0], 3).min()?, -1.0);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn min(&self) -> Result<T> {
        single_record(OperatorLabel::here("min"), |label| {
            self.top_in_direction(label, 1, Ascending)
        })
    }

    /// The greatest record. Fails with the code `empty_rdd` if there is none.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// assert_eq!(Context::new().parallelize([2.5, -1.0], 3).max()?, 2.5);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn max(&self) -> Result<T> {
        single_record(OperatorLabel::here("max"), |label| {
            self.top_in_direction(label, 1, Descending)
        })
    }
}
