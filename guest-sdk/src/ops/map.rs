//! Operators that look at one record at a time.

use std::sync::Arc;

use crate::failure::or_fail_task;
use crate::lineage::Lineage;
use crate::records::BatchSizer;
use crate::{Partition, Rdd, Records, Result};

impl<T: 'static> Records<T> {
    pub(crate) fn map_records<U>(mut self, mut f: impl FnMut(T) -> U + 'static) -> Records<U> {
        let mut sizer = BatchSizer::new::<U>();
        Records::new(move |want| {
            let want = sizer.limit(want);
            self.fill_buffer(want);
            Ok(sizer.measure(|| self.with_batch(|input| input.take(want).map(&mut f).collect())))
        })
    }

    pub(crate) fn flat_map_records_into<U>(
        mut self,
        mut f: impl FnMut(T, &mut Vec<U>) + 'static,
    ) -> Records<U> {
        let mut sizer = BatchSizer::new::<U>();
        let mut expected = 0;
        Records::new(move |want| {
            let mut batch = Vec::with_capacity(expected);
            while batch.is_empty() {
                let batch_limit = sizer.limit(want);
                let input = self.fill_buffer(want);
                if input.len() == 0 {
                    break;
                }
                sizer.measure(|| {
                    for record in input {
                        f(record, &mut batch);
                        if batch.len() >= batch_limit {
                            break;
                        }
                    }
                });
            }
            expected = (batch.len() + batch.len() / 8).min(2 * want);
            Ok(batch)
        })
    }

    pub(crate) fn filter_records(mut self, mut keep: impl FnMut(&T) -> bool + 'static) -> Self {
        #[inline(never)]
        fn retain<T>(batch: &mut Vec<T>, keep: impl FnMut(&T) -> bool) {
            batch.retain(keep);
        }
        Self::new(move |want| {
            loop {
                let mut batch = self.batch(want);
                let ended = batch.is_empty();
                retain(&mut batch, &mut keep);
                if ended || !batch.is_empty() {
                    return Ok(batch);
                }
            }
        })
    }

    /// Pulls from each of `f`'s iterators only as far as needed, since one may be endless.
    pub(crate) fn flat_map_records<I: IntoIterator<IntoIter: 'static>>(
        mut self,
        mut f: impl FnMut(T) -> I + 'static,
    ) -> Records<I::Item> {
        let mut sizer = BatchSizer::new::<I::Item>();
        let mut unfinished: Option<I::IntoIter> = None;
        Records::new(move |want| {
            let mut batch = Vec::new();
            while batch.is_empty() {
                let batch_limit = sizer.limit(want);
                // Do not read the parent while an iterator is unfinished, so that errors name the
                // right input.
                let mut none = Default::default();
                let input = if unfinished.is_some() { &mut none } else { self.fill_buffer(want) };
                if unfinished.is_none() && input.len() == 0 {
                    break;
                }
                sizer.measure(|| {
                    batch.reserve(batch_limit);
                    let fresh = input.map(|record| f(record).into_iter());
                    for mut items in unfinished.take().into_iter().chain(fresh) {
                        for item in items.by_ref() {
                            batch.push(item);
                            if batch.len() >= batch_limit {
                                unfinished = Some(items);
                                return;
                            }
                        }
                    }
                });
            }
            Ok(batch)
        })
    }
}

impl<T: 'static> Rdd<T> {
    pub(crate) fn map_as<U: 'static>(
        &self,
        lineage: Lineage,
        f: impl Fn(T) -> U + Send + Sync + 'static,
    ) -> Rdd<U> {
        self.derive_with(lineage, f, |records, f| records.map_records(move |record| f(record)))
    }

    pub(crate) fn flat_map_as<I: IntoIterator<Item: 'static, IntoIter: 'static>>(
        &self,
        lineage: Lineage,
        f: impl Fn(T) -> I + Send + Sync + 'static,
    ) -> Rdd<I::Item> {
        self.derive_with(lineage, f, |records, f| records.flat_map_records(move |record| f(record)))
    }

    pub(crate) fn filter_as(
        &self,
        lineage: Lineage,
        keep: impl Fn(&T) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.derive_with(lineage, keep, |records, keep| {
            records.filter_records(move |record| keep(record))
        })
    }

    /// As `derive`, and passes `transform` a shared reference to `closure` for each partition.
    pub(crate) fn derive_with<F: Send + Sync + 'static, U: 'static>(
        &self,
        lineage: Lineage,
        closure: F,
        transform: impl Fn(Records<T>, Arc<F>) -> Records<U> + Send + Sync + 'static,
    ) -> Rdd<U> {
        let closure = Arc::new(closure);
        self.derive(lineage, move |_, records| transform(records, closure.clone()))
    }

    /// Applies `f` to each record.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// assert_eq!(Context::new().parallelize([1, 2, 3], 2).map(|n| n * n).collect()?, [1, 4, 9]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn map<U: 'static>(&self, f: impl Fn(T) -> U + Send + Sync + 'static) -> Rdd<U> {
        self.map_as(self.child_lineage("map"), f)
    }

    /// As [`map`](Self::map), but `?` works in `f`. An error fails the action. To see its
    /// record or to leave that out, see [`show_bad`](Self::show_bad) and [`skip_bad`](Self::skip_bad).
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let numbers = Context::new().parallelize(["1", "x"], 1).try_map(|s| Ok(s.parse::<u8>()?));
    /// assert!(numbers.collect().unwrap_err().message().contains("invalid digit"));
    /// ```
    #[track_caller]
    pub fn try_map<U: 'static>(
        &self,
        f: impl Fn(T) -> Result<U> + Send + Sync + 'static,
    ) -> Rdd<U> {
        self.map_as(self.child_lineage("try_map"), move |record| or_fail_task(f(record)))
    }

    /// As [`map`](Self::map), with state that `start` makes once for each partition: a buffer, a
    /// parser or the partition's random generator.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let dice = Context::new().range(0, 100, 1, 4).map_with(Partition::rng, |rng, _| rng.below(6));
    /// assert_eq!(dice.collect()?, dice.collect()?);
    /// assert_eq!(dice.distinct().count()?, 6);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn map_with<S: 'static, U: 'static>(
        &self,
        start: impl Fn(&Partition) -> S + Send + Sync + 'static,
        f: impl Fn(&mut S, T) -> U + Send + Sync + 'static,
    ) -> Rdd<U> {
        let lineage = self.child_lineage("map_with");
        let (ordinal, f) = (lineage.ordinal, Arc::new(f));
        self.derive(lineage, move |partition, records| {
            let (mut state, f) = (start(&Partition::new(ordinal, partition)), f.clone());
            records.map_records(move |record| f(&mut state, record))
        })
    }

    /// Replaces each record with all that `f` gives for it: a `Vec`, an `Option` or any iterator,
    /// however long. For items that borrow from the record, see [`flat_map_into`](Self::flat_map_into).
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// assert_eq!(Context::new().parallelize([2, 3], 1).flat_map(|n| 0..n).collect()?, [0, 1, 0, 1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn flat_map<I: IntoIterator<Item: 'static, IntoIter: 'static>>(
        &self,
        f: impl Fn(T) -> I + Send + Sync + 'static,
    ) -> Rdd<I::Item> {
        self.flat_map_as(self.child_lineage("flat_map"), f)
    }

    /// As [`flat_map`](Self::flat_map), but `?` works in `f`. An error fails the action.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let counts = Context::new().parallelize(["2", "1"], 1);
    /// assert_eq!(counts.try_flat_map(|s| Ok(0..s.parse::<u8>()?)).collect()?, [0, 1, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn try_flat_map<I: IntoIterator<Item: 'static, IntoIter: 'static>>(
        &self,
        f: impl Fn(T) -> Result<I> + Send + Sync + 'static,
    ) -> Rdd<I::Item> {
        self.flat_map_as(self.child_lineage("try_flat_map"), move |record| or_fail_task(f(record)))
    }

    /// Replaces each record with all that `f` appends to the vector. This needs no collection for
    /// each record, so it is the fast way to split one. The vector may hold earlier records'
    /// output: only append to it.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let lines = Context::new().parallelize(["a b", "c"], 1);
    /// let words = lines.flat_map_into(|line, out| out.extend(line.split(' ').map(Text::from)));
    /// assert_eq!(words.collect()?, ["a", "b", "c"]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn flat_map_into<U: 'static>(
        &self,
        f: impl Fn(T, &mut Vec<U>) + Send + Sync + 'static,
    ) -> Rdd<U> {
        self.derive_with(self.child_lineage("flat_map_into"), f, |records, f| {
            records.flat_map_records_into(move |record, batch| f(record, batch))
        })
    }

    /// Keeps the records for which `keep` is true, and the partitioner.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// assert_eq!(Context::new().range(0, 6, 1, 2).filter(|n| n % 2 == 1).collect()?, [1, 3, 5]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn filter(&self, keep: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.filter_as(self.child_lineage_keeping_partitioner("filter"), keep)
    }

    /// As [`filter`](Self::filter), but `?` works in `keep`. An error fails the action.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let numbers = Context::new().parallelize(["7", "70"], 1);
    /// assert_eq!(numbers.try_filter(|s| Ok(s.parse::<u8>()? > 9)).count()?, 1);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn try_filter(&self, keep: impl Fn(&T) -> Result<bool> + Send + Sync + 'static) -> Self {
        self.filter_as(self.child_lineage_keeping_partitioner("try_filter"), move |record| {
            or_fail_task(keep(record))
        })
    }

    /// Pairs each record with the key that `key` gives for it.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let words = Context::new().parallelize([Text::from("ox")], 1);
    /// assert_eq!(words.key_by(|word| word.len()).collect()?, [(2, "ox".into())]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn key_by<K: 'static>(&self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> Rdd<(K, T)> {
        self.map_as(self.child_lineage("key_by"), move |record| (key(&record), record))
    }
}

impl<K: 'static, V: 'static> Rdd<(K, V)> {
    /// The first of each pair.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// assert_eq!(Context::new().parallelize([(1, 'a'), (2, 'b')], 2).keys().collect()?, [1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn keys(&self) -> Rdd<K> {
        self.map_as(self.child_lineage("keys"), |(key, _)| key)
    }

    /// The second of each pair.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// assert_eq!(Context::new().parallelize([(1, 'a')], 2).values().collect()?, ['a']);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn values(&self) -> Rdd<V> {
        self.map_as(self.child_lineage("values"), |(_, value)| value)
    }

    /// Applies `f` to each value. Keeps the partitioner.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let pairs = Context::new().parallelize([('a', 1)], 1);
    /// assert_eq!(pairs.map_values(|n| n + 1).collect()?, [('a', 2)]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn map_values<W: 'static>(
        &self,
        f: impl Fn(V) -> W + Send + Sync + 'static,
    ) -> Rdd<(K, W)> {
        self.map_as(self.child_lineage_keeping_partitioner("map_values"), move |(key, value)| {
            (key, f(value))
        })
    }

    /// Pairs each key with all that `f` gives for its value. Keeps the partitioner.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let pairs = Context::new().parallelize([('a', 2)], 1);
    /// assert_eq!(pairs.flat_map_values(|n| 0..n).collect()?, [('a', 0), ('a', 1)]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn flat_map_values<I: IntoIterator<Item: 'static, IntoIter: 'static>>(
        &self,
        f: impl Fn(V) -> I + Send + Sync + 'static,
    ) -> Rdd<(K, I::Item)>
    where
        K: Clone,
    {
        self.flat_map_as(
            self.child_lineage_keeping_partitioner("flat_map_values"),
            move |(key, value)| std::iter::repeat(key).zip(f(value)),
        )
    }
}
