//! The handle that every operator takes and returns.

use std::sync::{Arc, OnceLock};

use wisk_abi::Narrow;

use crate::lineage::{Lineage, Link, drop_without_recursion};
use crate::task::{self, Label};
use crate::{Error, Records, Result};

/// A lazy collection of records in partitions.
///
/// Transformations describe a new RDD and compute nothing; an error in one, such as a missing
/// file, is returned by the first action on it. A clone is another handle to the same RDD. When the
/// last handle and the last descendant are dropped, its cached and shuffled data are freed.
#[must_use = "operators return a new RDD, which computes nothing until an action runs on it"]
pub struct Rdd<T>(pub(crate) Arc<Node<T>>);

type Compute<T> = Box<dyn Fn(u32) -> Result<Records<T>> + Send + Sync>;

type Open<T> = fn(&Node<T>, u32) -> Result<Records<T>>;

type QuickCount = Box<dyn Fn(u32) -> Result<Option<u64>> + Send + Sync>;

pub(crate) struct Node<T> {
    pub lineage: Arc<Lineage>,
    compute: Computation<T>,
    /// Set by `cache`, which alone knows that the records can be encoded.
    pub read_through_cache: OnceLock<Open<T>>,
    /// Counts a partition without making its records, or says that it cannot.
    quick_count: OnceLock<QuickCount>,
}

/// Holds the parents' handles, so dropping it must not recurse.
struct Computation<T> {
    run: Option<Compute<T>>,
    discard: fn(Option<Compute<T>>),
}

impl<T> Drop for Computation<T> {
    fn drop(&mut self) {
        (self.discard)(self.run.take());
    }
}

impl<T> Node<T> {
    /// Computes a partition, whether or not it is cached.
    pub fn compute(&self, partition: u32) -> Result<Records<T>> {
        self.compute.run.as_ref().expect("taken only when dropped")(partition)
    }
}

impl<T> Clone for Rdd<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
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
        self.lineage().check().map(|()| self.width())
    }

    /// `compute` opens one partition, in a task.
    pub(crate) fn new(
        lineage: Lineage,
        compute: impl Fn(u32) -> Result<Records<T>> + Send + Sync + 'static,
    ) -> Self {
        Self::boxed(lineage, Box::new(compute))
    }

    fn boxed(lineage: Lineage, compute: Compute<T>) -> Self {
        let discard = |compute| drop_without_recursion(Box::new(compute));
        Self(Arc::new(Node {
            lineage: Arc::new(lineage),
            compute: Computation { run: Some(compute), discard },
            read_through_cache: OnceLock::new(),
            quick_count: OnceLock::new(),
        }))
    }

    /// An RDD with no parents.
    #[track_caller]
    pub(crate) fn source(
        operator: &'static str,
        partitions: usize,
        compute: impl Fn(u32) -> Result<Records<T>> + Send + Sync + 'static,
    ) -> Self {
        Self::new(Lineage::new(Label::here(operator), partitions, Vec::new()), compute)
    }

    /// An RDD on which every action returns `error`.
    #[track_caller]
    pub(crate) fn failed(operator: &'static str, error: Error) -> Self {
        let mut lineage = Lineage::new(Label::here(operator), 0, Vec::new());
        lineage.failure = Some(error.clone());
        Self::new(lineage, move |_| Err(error.clone()))
    }

    /// The lineage of an RDD that is made from this one partition by partition.
    #[track_caller]
    pub(crate) fn child(&self, operator: &'static str) -> Lineage {
        Lineage::new(Label::here(operator), self.width(), vec![self.link(Narrow::OneToOne)])
    }

    /// Likewise, for one in which every key stays in its partition.
    #[track_caller]
    pub(crate) fn keyed_child(&self, operator: &'static str) -> Lineage {
        self.child(operator).with_layout(self.lineage().layout.clone())
    }

    /// Makes the RDD that `lineage`, a child of this one, describes.
    pub(crate) fn derive<U: 'static>(
        &self,
        lineage: Lineage,
        transform: impl Fn(u32, Records<T>) -> Records<U> + Send + Sync + 'static,
    ) -> Rdd<U> {
        let parent = self.clone();
        let finish = move |partition, input: Box<Records<T>>| Ok(transform(partition, *input));
        Rdd::new(lineage, move |partition| apart(&finish, partition, parent.open_boxed(partition)))
    }

    pub(crate) fn set_quick_count(
        &self,
        count: impl Fn(u32) -> Result<Option<u64>> + Send + Sync + 'static,
    ) {
        self.0.quick_count.get_or_init(|| Box::new(count));
    }

    /// Never for an RDD that is cached, since `count` is the usual way to fill a cache.
    pub(crate) fn quick_count(&self, partition: u32) -> Option<u64> {
        let count = self.0.quick_count.get().filter(|_| !self.lineage().is_cached());
        self.lineage().label.during(|| task::or_fail(count?(partition)))
    }

    pub(crate) fn lineage(&self) -> &Arc<Lineage> {
        &self.0.lineage
    }

    pub(crate) fn link(&self, mapping: Narrow) -> Link {
        Link::Narrow(self.lineage().clone(), mapping)
    }

    /// The partition count; meaningless if the RDD has failed.
    pub(crate) fn width(&self) -> usize {
        self.lineage().partitions as usize
    }

    /// Starts on one partition, in a task.
    pub(crate) fn open(&self, partition: u32) -> Records<T> {
        *self.open_boxed(partition)
    }

    /// A lineage recurses through here once for each RDD. For 10,000 to fit Rust's default stack of
    /// 1 MiB, the records are kept out of the frames on the way.
    #[inline(never)]
    fn open_boxed(&self, partition: u32) -> Box<Records<T>> {
        let node = &*self.0;
        let cached = node.read_through_cache.get().filter(|_| node.lineage.is_cached());
        let open = cached.copied().unwrap_or(Node::compute);
        let label = &node.lineage.label;
        let finish = |label: &Label, opened: Result<Records<T>>| {
            Box::new(task::or_fail(opened).labelled(*label))
        };
        label.during(|| apart(&finish, label, open(node, partition)))
    }
}

/// Keeps the locals of `work` out of its caller's frame.
#[inline(never)]
fn apart<A, B, R>(work: &impl Fn(A, B) -> R, first: A, second: B) -> R {
    work(first, second)
}
