//! Actions that fetch or visit records.

use std::collections::HashMap;

use crate::action_runner::PartitionSelection;
use crate::records::BATCH_SIZE;
use crate::task::OperatorLabel;
use crate::{Data, Key, Partitioner, Rdd, Records, Result};

impl<T> Records<T> {
    /// At most `wanted` records, asking the parents for no more than that.
    fn take_at_most(mut self, wanted: usize) -> Vec<T> {
        let mut found = Vec::new();
        while found.len() < wanted {
            let missing = wanted - found.len();
            let batch = self.batch(missing.min(BATCH_SIZE));
            if batch.is_empty() {
                break;
            }
            found.extend(batch.into_iter().take(missing));
        }
        found
    }

    pub(crate) fn count_records(self) -> u64 {
        self.batches().map(|batch| batch.len() as u64).sum()
    }
}

impl<T: 'static> Rdd<T> {
    /// The number of records.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// assert_eq!(Context::new().range(0, 1000, 1, 4).count()?, 1000);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn count(&self) -> Result<u64> {
        let counts = self.run_action("count", |partition, records| {
            let count = self.fast_count(partition).unwrap_or_else(|| records.count_records());
            Ok(Some(count).filter(|&n| n > 0))
        })?;
        Ok(counts.into_iter().sum())
    }

    /// Whether there are no records. Stops at the first that it finds.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// assert!(Context::new().range(0, 9, 1, 3).filter(|&n| n > 9).is_empty()?);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.take_as(OperatorLabel::here("is_empty"), 1, drop)?.is_empty())
    }

    /// Calls `f` on each record, in the tasks. What it changes stays in its sandbox, so it is of
    /// use only for printing and with counters and accumulators.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let sc = Context::new();
    /// let total = sc.counter("total");
    /// sc.range(1, 5, 1, 2).for_each(|n| total.add(n))?;
    /// assert_eq!(total.value(), 10);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn for_each(&self, f: impl Fn(T) + Sync) -> Result<()> {
        self.for_each_partition_as(
            OperatorLabel::here("for_each"),
            PartitionSelection::All,
            |records| records.for_each(&f),
        )
    }

    /// Calls `f` on each partition, empty ones too, in the tasks.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let sc = Context::new();
    /// let partitions = sc.counter("partitions");
    /// sc.range(0, 1, 1, 3).for_each_partition(|_| partitions.add(1))?;
    /// assert_eq!(partitions.value(), 3);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn for_each_partition(&self, f: impl Fn(Records<T>) + Sync) -> Result<()> {
        self.for_each_partition_as(
            OperatorLabel::here("for_each_partition"),
            PartitionSelection::All,
            f,
        )
    }

    pub(crate) fn for_each_partition_as(
        &self,
        label: OperatorLabel,
        scope: PartitionSelection,
        f: impl Fn(Records<T>),
    ) -> Result<()> {
        let nothing = self.run_action_on(label, scope, |_, records| {
            f(records);
            Ok(None::<()>)
        });
        nothing.map(drop)
    }

    /// The first `wanted` records, from one partition and then from more and more, as in Spark.
    fn take_as<R: Data>(
        &self,
        label: OperatorLabel,
        wanted: usize,
        convert: impl Fn(T) -> R,
    ) -> Result<Vec<R>> {
        let partitions = self.num_partitions()? as u32;
        let (mut found, mut scanned) = (Vec::new(), 0);
        while found.len() < wanted && scanned < partitions {
            let missing = wanted - found.len();
            // Scan 1.5 times the partitions that the records found so far suggest. The estimate is
            // infinite if none were found.
            let estimate = 1.5 * missing as f64 * f64::from(scanned) / found.len() as f64;
            let more = (estimate.ceil() as u32).min(scanned.saturating_mul(4)).max(1);
            let end = scanned.saturating_add(more).min(partitions);
            let records = self.run_action_on(
                label,
                PartitionSelection::Only((scanned..end).collect()),
                |_, records| Ok(records.take_at_most(missing).into_iter().map(&convert)),
            )?;
            found.extend(records.into_iter().take(missing));
            scanned = end;
        }
        Ok(found)
    }
}

impl<T: Data> Rdd<T> {
    /// All the records, in order. They must fit in the driver's memory.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// assert_eq!(Context::new().range(0, 4, 1, 3).collect()?, [0, 1, 2, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn collect(&self) -> Result<Vec<T>> {
        self.run_action("collect", |_, records| Ok(records))
    }

    /// The first `count` records, or all if there are fewer. Runs as few partitions as it can.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// assert_eq!(Context::new().range(0, i64::MAX, 1, 100).take(3)?, [0, 1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn take(&self, count: usize) -> Result<Vec<T>> {
        self.take_as(OperatorLabel::here("take"), count, |record| record)
    }

    /// The first record. Fails with the code `empty_rdd` if there is none.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// assert_eq!(Context::new().range(5, 9, 1, 8).first()?, 5);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn first(&self) -> Result<T> {
        let label = OperatorLabel::here("first");
        self.take_as(label, 1, |record| record)?.pop().ok_or_else(|| super::empty_rdd_error(label))
    }

    /// All the records, in order, with one action for each partition, so that only one at a time
    /// must fit in the driver. It ends after an error.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let mut total = 0;
    /// for number in Context::new().range(1, 5, 1, 2).to_local_iterator() {
    ///     total += number?;
    /// }
    /// assert_eq!(total, 10);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn to_local_iterator(&self) -> impl Iterator<Item = Result<T>> + use<T> {
        let (label, rdd) = (OperatorLabel::here("to_local_iterator"), self.clone());
        // A failed RDD may have no partitions, but one action must still run to return its error.
        let actions = self.num_partitions().unwrap_or(1) as u32;
        let partitions = (0..actions).scan(false, move |failed, partition| {
            let only = PartitionSelection::Only(vec![partition]);
            (!*failed).then(|| {
                rdd.run_action_on(label, only, |_, all| Ok(all)).inspect_err(|_| *failed = true)
            })
        });
        partitions.flat_map(|outcome| {
            let (records, error) =
                outcome.map_or_else(|e| (Vec::new(), Some(e)), |all| (all, None));
            records.into_iter().map(Ok).chain(error.map(Err))
        })
    }
}

impl<K: Key, V: Data> Rdd<(K, V)> {
    /// All the pairs as a map. Of a key's values, the last wins.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let map = Context::new().parallelize([('a', 1), ('a', 2)], 2).collect_as_map()?;
    /// assert_eq!(map, [('a', 2)].into());
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn collect_as_map(&self) -> Result<HashMap<K, V>> {
        Ok(self.run_action("collect_as_map", |_, pairs| Ok(pairs))?.into_iter().collect())
    }

    /// The values of `key`. With a partitioner, only the key's partition is computed.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let pairs = Context::new().parallelize([('a', 1), ('b', 2), ('a', 3)], 2);
    /// assert_eq!(pairs.lookup(&'a')?, [1, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn lookup(&self, key: &K) -> Result<Vec<V>> {
        let key_partition = self.partitioner().map(|partitioner| partitioner.partition(key));
        let scope =
            match key_partition.filter(|&key_partition| key_partition < self.partition_count()) {
                Some(key_partition) => PartitionSelection::Only(vec![key_partition as u32]),
                None => PartitionSelection::All,
            };
        self.run_action_on(OperatorLabel::here("lookup"), scope, |_, pairs| {
            Ok(pairs.filter(|(found, _)| found == key).map(|(_, value)| value))
        })
    }
}
