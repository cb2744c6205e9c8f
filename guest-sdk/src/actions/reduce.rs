//! Actions that combine all the records into one value. Partitions' results are merged in order.

use std::collections::HashMap;
use std::sync::Arc;

use crate::action_runner::PartitionSelection;
use crate::task::OperatorLabel;
use crate::{AnyPartitioner, Data, Error, Key, Rdd, Result};

impl<T: 'static> Rdd<T> {
    /// Adds each partition's records to a copy of `zero`, and merges those results into one more copy.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let words = Context::new().parallelize(["ox", "hen"], 2);
    /// assert_eq!(words.aggregate(0, |sum, word| sum + word.len(), |a, b| a + b)?, 5);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn aggregate<A: Data + Clone>(
        &self,
        zero: A,
        add: impl Fn(A, T) -> A + Sync,
        merge: impl FnMut(A, A) -> A,
    ) -> Result<A> {
        self.aggregate_as(OperatorLabel::here("aggregate"), zero, add, merge)
    }

    pub(super) fn aggregate_as<A: Data + Clone>(
        &self,
        label: OperatorLabel,
        zero: A,
        add: impl Fn(A, T) -> A,
        merge: impl FnMut(A, A) -> A,
    ) -> Result<A> {
        let parts = self.run_action_on(label, PartitionSelection::All, |_, all| {
            Ok([all.fold(zero.clone(), &add)])
        })?;
        Ok(parts.into_iter().fold(zero, merge))
    }

    /// As [`aggregate`](Self::aggregate), but tasks merge the results in up to `depth` levels, so
    /// that the driver gets few of them. Each level starts from `zero` again.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let numbers = Context::new().range(1, 11, 1, 16);
    /// assert_eq!(numbers.tree_aggregate(2, 0, |sum, n| sum + n * n, |a, b| a + b)?, 385);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn tree_aggregate<A: Data + Clone + Send + Sync>(
        &self,
        depth: u32,
        zero: A,
        add: impl Fn(A, T) -> A + Send + Sync + 'static,
        merge: impl Fn(A, A) -> A + Send + Sync + 'static,
    ) -> Result<A> {
        self.tree_aggregate_as("tree_aggregate", depth, zero, add, merge)
    }

    #[track_caller]
    fn tree_aggregate_as<A: Data + Clone + Send + Sync>(
        &self,
        operator: &'static str,
        depth: u32,
        zero: A,
        add: impl Fn(A, T) -> A + Send + Sync + 'static,
        merge: impl Fn(A, A) -> A + Send + Sync + 'static,
    ) -> Result<A> {
        let label = OperatorLabel::here(operator);
        if depth == 0 {
            return Err(Error::invalid(format!("{label}: the depth must be at least 1")));
        }
        let (start, merge) = (zero.clone(), Arc::new(merge));
        let mut level = self.map_partitions_as(self.child_lineage(operator), move |_, all| {
            [all.fold(start.clone(), &add)]
        });
        let mut width = self.partition_count();
        let scale = ((width as f64).powf(1.0 / f64::from(depth)).ceil() as usize).max(2);
        // Another level is worth its shuffle only if it leaves the driver far fewer results to
        // merge.
        while width > scale + width.div_ceil(scale) {
            let (before, merge) = (width as u64, merge.clone());
            width /= scale;
            let grouped =
                level.map_partitions_as(level.child_lineage(operator), move |index, results| {
                    results.map(move |result| {
                        ((index as u64 * width as u64 / before) as usize, result)
                    })
                });
            let neighbours = crate::RangePartitioner::from_bounds((0..width - 1).collect());
            level = grouped
                .fold_by_key_with(neighbours, zero.clone(), move |a, b| merge(a, b))
                .values();
        }
        level.aggregate_as(label, zero, &*merge, &*merge)
    }
}

impl<T: Data> Rdd<T> {
    /// Merges all the records with `f`, which must be associative. Fails with the code `empty_rdd`
    /// if there are none.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// assert_eq!(Context::new().range(1, 5, 1, 8).reduce(|a, b| a * b)?, 24);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn reduce(&self, f: impl Fn(T, T) -> T + Sync) -> Result<T> {
        let label = OperatorLabel::here("reduce");
        let parts = self
            .run_action_on(label, PartitionSelection::All, |_, records| Ok(records.reduce(&f)))?;
        parts.into_iter().reduce(&f).ok_or_else(|| super::empty_rdd_error(label))
    }

    /// As [`reduce`](Self::reduce), but tasks merge the results in up to `depth` levels.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// assert_eq!(Context::new().range(1, 101, 1, 16).tree_reduce(2, |a, b| a + b)?, 5050);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn tree_reduce(
        &self,
        depth: u32,
        f: impl Fn(T, T) -> T + Send + Sync + 'static,
    ) -> Result<T>
    where
        T: Clone + Send + Sync,
    {
        let merge = Arc::new(move |a: Option<T>, b| a.into_iter().chain(b).reduce(&f));
        let (add, label) = (merge.clone(), OperatorLabel::here("tree_reduce"));
        let add = move |sum, record| add(sum, Some(record));
        let result =
            self.tree_aggregate_as(label.operator, depth, None, add, move |a, b| merge(a, b))?;
        result.ok_or_else(|| super::empty_rdd_error(label))
    }

    /// Folds each partition from `zero`, empty ones too, and then their results from `zero` again.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// assert_eq!(Context::new().range(1, 4, 1, 2).fold(0, |a, b| a + b)?, 6);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn fold(&self, zero: T, f: impl Fn(T, T) -> T + Sync) -> Result<T>
    where
        T: Clone,
    {
        self.aggregate_as(OperatorLabel::here("fold"), zero, &f, &f)
    }
}

impl<T: Key> Rdd<T> {
    /// How often each record occurs.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let counts = Context::new().parallelize(['x', 'y', 'x'], 2).count_by_value()?;
    /// assert_eq!(counts, [('x', 2), ('y', 1)].into());
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn count_by_value(&self) -> Result<HashMap<T, u64>> {
        sum_counts(OperatorLabel::here("count_by_value"), &self.map(|record| (record, 1)))
    }
}

impl<K: Key, V: 'static> Rdd<(K, V)> {
    /// How many pairs each key has.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let counts = Context::new().parallelize([('x', 7), ('x', 8)], 2).count_by_key()?;
    /// assert_eq!(counts, [('x', 2)].into());
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn count_by_key(&self) -> Result<HashMap<K, u64>> {
        sum_counts(OperatorLabel::here("count_by_key"), &self.map_values(|_| 1))
    }
}

fn sum_counts<K: Key>(label: OperatorLabel, ones: &Rdd<(K, u64)>) -> Result<HashMap<K, u64>> {
    let partitioner: AnyPartitioner<K> = ones.default_partitioner();
    let sums = ones.reduce_by_key_as(label, partitioner, |a, b| a + b);
    Ok(sums
        .run_action_on(label, PartitionSelection::All, |_, sums| Ok(sums))?
        .into_iter()
        .collect())
}
