//! Where a job starts.

use std::cell::RefCell;
use std::ops::{Deref, Range};
use std::rc::Rc;
use std::sync::Arc;

use serde::Serialize;
use wisk_abi::JOB_ROWS;

use crate::failure::or_fail_task;
use crate::lineage::Lineage;
use crate::task::{self, OperatorLabel};
use crate::{Error, Partition, Rdd, Records, Result, host, job};

type TaskStartHook = Rc<dyn Fn(&Partition)>;

thread_local! {
    static TASK_START_HOOKS: RefCell<Vec<TaskStartHook>> = const { RefCell::new(Vec::new()) };
}

pub(crate) fn task_start_hooks() -> Vec<TaskStartHook> {
    TASK_START_HOOKS.with_borrow(Vec::clone)
}

/// Makes RDDs and shared variables, and takes the job's result. All of a job's contexts are alike.
#[derive(Clone, Copy, Debug)]
pub struct Context(());

impl Default for Context {
    fn default() -> Self {
        Self::new()
    }
}

impl Context {
    /// Connects to the host, or natively to a stand-in that runs tasks on this thread.
    pub fn new() -> Self {
        job::info();
        Self(())
    }

    /// The job's seed, which is the same in every attempt.
    pub fn seed(&self) -> u64 {
        job::info().seed
    }

    /// The partition count of a source that is given none.
    pub fn default_parallelism(&self) -> usize {
        job::info().default_parallelism as usize
    }

    /// Adds one row, as JSON, to the job's result.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let rows = wisk_sdk::testing::emitted(|| Context::new().emit(&[1, 2]))?;
    /// assert_eq!(rows[0].to_string(), "[1,2]");
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn emit<R: Serialize + ?Sized>(&self, row: &R) -> Result<()> {
        if task::is_running() {
            let message = "a task cannot emit rows: collect them, and emit them in `main`";
            return or_fail_task(Err(Error::invalid(message)));
        }
        let row = serde_json::to_vec(&crate::io::for_json(row)).map_err(|error| {
            Error::invalid(format!(
                "{}: the row cannot be JSON: {error}",
                OperatorLabel::here("emit")
            ))
        })?;
        host::write(JOB_ROWS, 0, &row)
    }

    /// Shares `records` out in order over `partitions` partitions. They need no serde.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let rdd = Context::new().parallelize(vec![1, 2, 3, 4, 5], 2);
    /// assert_eq!(rdd.glom().collect()?, [vec![1, 2], vec![3, 4, 5]]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn parallelize<T: Clone + Send + Sync + 'static>(
        &self,
        records: impl IntoIterator<Item = T>,
        partitions: usize,
    ) -> Rdd<T> {
        let records = Arc::new(Vec::from_iter(records));
        let lineage = Lineage::with_requested_partitions(
            OperatorLabel::here("parallelize"),
            partitions,
            Vec::new(),
        );
        sliced_rdd(lineage, records.len() as u64, move |part| {
            records[part.start as usize..part.end as usize].to_vec()
        })
    }

    /// The numbers from `start` up or down to, but not including, `end`.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// assert_eq!(Context::new().range(10, 0, -4, 2).collect()?, [10, 6, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn range(&self, start: i64, end: i64, step: i64, partitions: usize) -> Rdd<i64> {
        let lineage = Lineage::with_requested_partitions(
            OperatorLabel::here("range"),
            partitions,
            Vec::new(),
        )
        .require(step != 0, "the step is 0");
        let heads_for_end = end.cmp(&start) == step.cmp(&0) && step != 0;
        let len = if heads_for_end { end.abs_diff(start).div_ceil(step.unsigned_abs()) } else { 0 };
        sliced_rdd(lineage, len, move |part| {
            part.map(|index| start.wrapping_add(step.wrapping_mul(index as i64))).collect()
        })
    }

    /// An RDD with no partitions.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// assert_eq!(Context::new().empty::<u8>().count()?, 0);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn empty<T: 'static>(&self) -> Rdd<T> {
        Rdd::source("empty", 0, |_| Ok(Records::default()))
    }

    /// Shares a value among several closures without copying it. A value that only one closure
    /// needs can simply be moved into it.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let sc = Context::new();
    /// let names = sc.broadcast(["zero", "one", "two"]);
    /// let lengths = sc.parallelize([0, 2], 2).map(move |n: usize| names[n].len());
    /// assert_eq!(lengths.collect()?, [4, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn broadcast<V>(&self, value: V) -> Broadcast<V> {
        Broadcast(Arc::new(value))
    }

    /// Runs `hook` at the start of every later task. Each task begins with a copy of the driver's
    /// memory, so this is the place to seed a global generator afresh.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    /// static PARTITION: AtomicUsize = AtomicUsize::new(0);
    ///
    /// let sc = Context::new();
    /// sc.on_task_start(|partition| PARTITION.store(partition.index(), Relaxed));
    /// assert_eq!(sc.range(0, 3, 1, 3).map(|_| PARTITION.load(Relaxed)).collect()?, [0, 1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn on_task_start(&self, hook: impl Fn(&Partition) + Send + Sync + 'static) {
        TASK_START_HOOKS.with_borrow_mut(|hooks| hooks.push(Rc::new(hook)));
    }
}

/// An RDD that divides the positions below `len` evenly among its partitions. `read` returns the
/// records at a range of positions.
fn sliced_rdd<T: 'static>(
    lineage: Lineage,
    len: u64,
    read: impl Fn(Range<u64>) -> Vec<T> + Send + Sync + 'static,
) -> Rdd<T> {
    let partitions = u128::from(lineage.partitions);
    let read = Arc::new(read);
    Rdd::new(lineage, move |partition| {
        let boundary = |index: u32| (u128::from(index) * u128::from(len) / partitions) as u64;
        let (mut next, end) = (boundary(partition), boundary(partition + 1));
        if next == end {
            return Ok(Records::default());
        }
        let read = read.clone();
        Ok(Records::new(move |want| {
            let start = next;
            next += (end - start).min(want as u64);
            task::add_non_file_input((next - start) as usize);
            Ok(read(start..next))
        }))
    })
}

/// A read-only value that closures share. Cloning it is cheap. Made by [`Context::broadcast`].
#[derive(Debug)]
pub struct Broadcast<V>(Arc<V>);

impl<V> Broadcast<V> {
    /// The value, which is also reached by dereferencing.
    pub fn value(&self) -> &V {
        &self.0
    }
}

impl<V> Clone for Broadcast<V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<V> Deref for Broadcast<V> {
    type Target = V;

    fn deref(&self) -> &V {
        &self.0
    }
}
