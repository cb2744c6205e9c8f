//! The handle that every operator takes and returns.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};

use wisk_abi::NarrowMapping;

use crate::failure::or_fail_task;
use crate::lineage::{Lineage, LineageDependency, drop_without_recursion};
use crate::task::OperatorLabel;
use crate::{Error, Records, Result};

/// A lazy collection of records in partitions.
///
/// Transformations describe a new RDD and compute nothing; an error in one, such as a missing
/// file, is returned by the first action on it. A clone is another handle to the same RDD. When the
/// last handle and the last descendant are dropped, its cached and shuffled data are freed.
#[must_use = "operators return a new RDD, which computes nothing until an action runs on it"]
pub struct Rdd<T>(pub(crate) Arc<RddNode>, PhantomData<fn(T) -> T>);

/// A [`Records`] of any type. An [`RddNode`] knows no record type, so that its code is compiled
/// once, and not again for each operator of a job.
pub(crate) type UntypedRecords = Box<dyn AnyRecords>;

pub(crate) trait AnyRecords: Any {
    fn label(&mut self, label: OperatorLabel);
}

impl<T: 'static> AnyRecords for Records<T> {
    fn label(&mut self, label: OperatorLabel) {
        self.set_label(label);
    }
}

pub(crate) fn untyped<T: 'static>(records: Records<T>) -> UntypedRecords {
    Box::new(records)
}

pub(crate) fn typed<T: 'static>(records: UntypedRecords) -> Records<T> {
    match <Box<dyn Any>>::downcast(records) {
        Ok(records) => *records,
        Err(_) => unreachable!("an RDD's node makes records of its type"),
    }
}

type Compute = Box<dyn Fn(u32) -> Result<UntypedRecords> + Send + Sync>;

type Transform = Box<dyn Fn(u32, UntypedRecords) -> UntypedRecords + Send + Sync>;

type OpenPartition = fn(&RddNode, u32) -> Result<UntypedRecords>;

type FastCount = Box<dyn Fn(u32) -> Result<Option<u64>> + Send + Sync>;

pub(crate) struct RddNode {
    pub lineage: Arc<Lineage>,
    compute: Computation,
    /// Set by `cache`, which alone knows that the records can be encoded.
    pub read_through_cache: OnceLock<OpenPartition>,
    /// Counts a partition without making its records. Returns `None` if it cannot.
    fast_count: OnceLock<FastCount>,
}

/// Holds the parents' handles, so dropping it must not recurse.
struct Computation(Option<Compute>);

impl Drop for Computation {
    fn drop(&mut self) {
        drop_without_recursion(Box::new(self.0.take()));
    }
}

impl RddNode {
    fn new(lineage: Lineage, compute: Compute) -> Arc<Self> {
        Arc::new(Self {
            lineage: Arc::new(lineage),
            compute: Computation(Some(compute)),
            read_through_cache: OnceLock::new(),
            fast_count: OnceLock::new(),
        })
    }

    fn derive(self: &Arc<Self>, lineage: Lineage, transform: Transform) -> Arc<Self> {
        let parent = self.clone();
        let compute = move |partition| Ok(transform(partition, parent.open(partition)));
        Self::new(lineage, Box::new(compute))
    }

    #[track_caller]
    fn child_lineage(&self, operator: &'static str) -> Lineage {
        let dependency = LineageDependency::Narrow(self.lineage.clone(), NarrowMapping::OneToOne);
        Lineage::new(
            OperatorLabel::here(operator),
            self.lineage.partitions as usize,
            vec![dependency],
        )
    }

    /// Computes a partition, whether or not it is cached.
    pub fn compute(&self, partition: u32) -> Result<UntypedRecords> {
        self.compute.0.as_ref().expect("taken only when dropped")(partition)
    }

    /// A lineage recurses through here once for each RDD. For 10,000 to fit Rust's default stack of
    /// 1 MiB, the records stay in their box on the way.
    #[inline(never)]
    fn open(&self, partition: u32) -> UntypedRecords {
        let cached = self.read_through_cache.get().filter(|_| self.lineage.is_cached());
        let open = cached.copied().unwrap_or(Self::compute);
        let label = &self.lineage.label;
        label.in_scope(|| label_or_fail(open(self, partition), label))
    }
}

/// Never inlined, to keep its locals out of the frames that a deep lineage stacks up.
#[inline(never)]
fn label_or_fail(opened: Result<UntypedRecords>, label: &OperatorLabel) -> UntypedRecords {
    let mut records = or_fail_task(opened);
    records.label(*label);
    records
}

impl<T> Clone for Rdd<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<T> std::fmt::Debug for Rdd<T> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Lineage { label, partitions, .. } = &*self.0.lineage;
        write!(formatter, "Rdd({label}, {partitions} partitions)")
    }
}

impl<T: 'static> Rdd<T> {
    /// How many partitions there are, or the error that prevents knowing.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// assert_eq!(Context::new().parallelize(1..=10, 4).num_partitions()?, 4);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn num_partitions(&self) -> Result<usize> {
        self.lineage().check().map(|()| self.partition_count())
    }

    /// `compute` opens one partition, in a task.
    pub(crate) fn new(
        lineage: Lineage,
        compute: impl Fn(u32) -> Result<Records<T>> + Send + Sync + 'static,
    ) -> Self {
        let compute = move |partition| compute(partition).map(untyped);
        Self(RddNode::new(lineage, Box::new(compute)), PhantomData)
    }

    /// An RDD with no parents.
    #[track_caller]
    pub(crate) fn source(
        operator: &'static str,
        partitions: usize,
        compute: impl Fn(u32) -> Result<Records<T>> + Send + Sync + 'static,
    ) -> Self {
        Self::new(Lineage::new(OperatorLabel::here(operator), partitions, Vec::new()), compute)
    }

    /// An RDD on which every action returns `error`.
    #[track_caller]
    pub(crate) fn failed(operator: &'static str, error: Error) -> Self {
        let mut lineage = Lineage::new(OperatorLabel::here(operator), 0, Vec::new());
        lineage.failure = Some(error.clone());
        Self::new(lineage, move |_| Err(error.clone()))
    }

    /// The lineage of an RDD that is made from this one partition by partition.
    #[track_caller]
    pub(crate) fn child_lineage(&self, operator: &'static str) -> Lineage {
        self.0.child_lineage(operator)
    }

    /// As `child_lineage`, for an operator that leaves every key in its partition.
    #[track_caller]
    pub(crate) fn child_lineage_keeping_partitioner(&self, operator: &'static str) -> Lineage {
        self.child_lineage(operator).with_partitioner(self.lineage().erased_partitioner.clone())
    }

    /// Makes the RDD that `lineage`, a child of this one, describes.
    pub(crate) fn derive<U: 'static>(
        &self,
        lineage: Lineage,
        transform: impl Fn(u32, Records<T>) -> Records<U> + Send + Sync + 'static,
    ) -> Rdd<U> {
        let transform = move |partition, input| untyped(transform(partition, typed(input)));
        Rdd(self.0.derive(lineage, Box::new(transform)), PhantomData)
    }

    pub(crate) fn set_fast_count(
        &self,
        count: impl Fn(u32) -> Result<Option<u64>> + Send + Sync + 'static,
    ) {
        self.0.fast_count.get_or_init(|| Box::new(count));
    }

    /// Returns `None` for a cached RDD, since `count` is the usual way to fill a cache.
    pub(crate) fn fast_count(&self, partition: u32) -> Option<u64> {
        let count = self.0.fast_count.get().filter(|_| !self.lineage().is_cached());
        self.lineage().label.in_scope(|| or_fail_task(count?(partition)))
    }

    pub(crate) fn lineage(&self) -> &Arc<Lineage> {
        &self.0.lineage
    }

    pub(crate) fn dependency(&self, mapping: NarrowMapping) -> LineageDependency {
        LineageDependency::Narrow(self.lineage().clone(), mapping)
    }

    /// The partition count; meaningless if the RDD has failed.
    pub(crate) fn partition_count(&self) -> usize {
        self.lineage().partitions as usize
    }

    /// Starts computing one partition, in a task.
    pub(crate) fn open(&self, partition: u32) -> Records<T> {
        typed(self.0.open(partition))
    }
}
