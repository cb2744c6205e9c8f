//! What is known of an RDD apart from its record type, and the plan that the host is sent.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use wisk_abi::{Dependency, FaultCode, NarrowMapping, PlanNode, RddId, Request, ShuffleId};

use crate::task::OperatorLabel;
use crate::{Error, Result, host, job};

pub(crate) struct Lineage {
    pub id: RddId,
    /// The RDD's number within its job, which seeds its random generator. `id` cannot, since native
    /// jobs in one process share the ids.
    pub ordinal: u64,
    pub label: OperatorLabel,
    pub partitions: u32,
    pub erased_partitioner: Option<ErasedPartitioner>,
    pub dependencies: Vec<LineageDependency>,
    pub cached: AtomicBool,
    pub is_checkpoint: bool,
    /// Transformations return no `Result`, so their errors wait here for an action.
    pub failure: Option<Error>,
}

/// An [`AnyPartitioner`](crate::AnyPartitioner) with its key type erased too, since most operators
/// know nothing of keys.
pub(crate) type ErasedPartitioner = Arc<dyn PartitionerEq>;

pub(crate) trait PartitionerEq: Any + Send + Sync {
    fn equals_erased(&self, other: &ErasedPartitioner) -> bool;
}

pub(crate) enum LineageDependency {
    Narrow(Arc<Lineage>, NarrowMapping),
    Shuffle(Arc<ShuffleDependency>),
}

pub(crate) struct ShuffleDependency {
    pub id: ShuffleId,
    pub label: OperatorLabel,
    pub parent: Arc<Lineage>,
    /// Absent if the shuffle serves one action, whose own closure does the work.
    pub write: Option<MapTask>,
}

/// Writes the output for one of the parent's partitions.
type MapTask = Box<dyn Fn(u32) -> Result<()> + Send + Sync>;

pub(crate) fn next_id() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl LineageDependency {
    fn parent(&self) -> &Arc<Lineage> {
        match self {
            Self::Narrow(parent, _) => parent,
            Self::Shuffle(shuffle) => &shuffle.parent,
        }
    }
}

impl Lineage {
    pub fn new(
        label: OperatorLabel,
        partitions: usize,
        dependencies: Vec<LineageDependency>,
    ) -> Self {
        thread_local!(static RDDS_CREATED: Cell<u64> = const { Cell::new(0) });
        let max_partitions = job::info().max_partitions;
        let failure = dependencies
            .iter()
            .find_map(|dependency| dependency.parent().failure.clone())
            .or_else(|| {
                (partitions > max_partitions as usize).then(|| {
                    let message = format!(
                        "{label} has {partitions} partitions; the limit is {max_partitions}"
                    );
                    Error::new(FaultCode::PartitionLimit, message)
                })
            });
        Self {
            id: RddId(next_id()),
            ordinal: RDDS_CREATED.replace(RDDS_CREATED.get() + 1),
            label,
            partitions: if failure.is_some() { 0 } else { partitions as u32 },
            erased_partitioner: None,
            dependencies,
            cached: AtomicBool::new(false),
            is_checkpoint: false,
            failure,
        }
    }

    /// As `new`, for a partition count that the job chose, which must not be 0 if there is any
    /// input.
    pub fn with_requested_partitions(
        label: OperatorLabel,
        partitions: usize,
        dependencies: Vec<LineageDependency>,
    ) -> Self {
        let no_input = !dependencies.is_empty()
            && dependencies.iter().all(|dependency| dependency.parent().partitions == 0);
        Self::new(label, partitions, dependencies)
            .require(partitions > 0 || no_input, "it needs a partition")
    }

    pub fn with_partitioner(mut self, erased_partitioner: Option<ErasedPartitioner>) -> Self {
        self.erased_partitioner = erased_partitioner;
        self
    }

    /// Makes every action on this RDD fail with `message`, unless `condition` is true.
    pub fn require(mut self, condition: bool, message: impl std::fmt::Display) -> Self {
        if !condition && self.failure.is_none() {
            self.failure = Some(Error::invalid(format!("{}: {message}", self.label)));
        }
        self
    }

    pub fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    pub fn is_cached(&self) -> bool {
        self.cached.load(Ordering::Relaxed)
    }

    pub fn uncache(&self) {
        if self.cached.swap(false, Ordering::Relaxed) {
            release(vec![self.id], Vec::new());
        }
    }

    /// This RDD and its ancestors, each once, parents first.
    pub fn with_ancestors(&self) -> Vec<&Self> {
        let mut seen = BTreeSet::from([self.id]);
        let mut found = vec![self];
        let mut visited = 0;
        while let Some(&lineage) = found.get(visited) {
            visited += 1;
            let parents = lineage.dependencies.iter().map(|dependency| &**dependency.parent());
            found.extend(parents.filter(|parent| seen.insert(parent.id)));
        }
        // An RDD is made after its parents, so it has a greater id.
        found.sort_unstable_by_key(|lineage| lineage.id);
        found
    }

    pub fn to_plan_node(&self) -> PlanNode {
        let dependencies = self.dependencies.iter().map(|dependency| {
            let parent = dependency.parent().id;
            match dependency {
                LineageDependency::Narrow(_, mapping) => {
                    Dependency::Narrow { parent, mapping: *mapping }
                }
                LineageDependency::Shuffle(shuffle) => {
                    Dependency::Shuffle { parent, shuffle: shuffle.id }
                }
            }
        });
        PlanNode {
            id: self.id,
            operator: self.label.operator.to_owned(),
            site: self.label.site(),
            partitions: self.partitions,
            cached: self.is_cached(),
            dependencies: dependencies.collect(),
        }
    }
}

fn release(rdds: Vec<RddId>, shuffles: Vec<ShuffleId>) {
    // If this fails, the host still frees the blocks when the job ends.
    host::call::<()>(&Request::Release { rdds, shuffles }, &[]).ok();
}

impl Drop for Lineage {
    fn drop(&mut self) {
        self.uncache();
        drop_without_recursion(Box::new(std::mem::take(&mut self.dependencies)));
    }
}

impl Drop for ShuffleDependency {
    fn drop(&mut self) {
        release(Vec::new(), vec![self.id]);
    }
}

/// Drops `value`. Inside another such drop it is queued instead, since a lineage may be far deeper
/// than the stack.
pub(crate) fn drop_without_recursion(value: Box<dyn Any>) {
    thread_local!(static DEFERRED_DROPS: RefCell<Option<Vec<Box<dyn Any>>>> = const { RefCell::new(None) });
    let outermost = DEFERRED_DROPS.try_with(|waiting| {
        let mut waiting = waiting.borrow_mut();
        let outermost = waiting.is_none();
        waiting.get_or_insert_default().push(value);
        outermost
    });
    if outermost == Ok(true) {
        while let Some(next) = DEFERRED_DROPS.with_borrow_mut(|waiting| waiting.as_mut()?.pop()) {
            drop(next);
        }
        DEFERRED_DROPS.set(None);
    }
}
