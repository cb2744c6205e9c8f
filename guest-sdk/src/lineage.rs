//! What is known of an RDD apart from its record type, and the plan that the host is sent.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use wisk_abi::{Dependency, FaultCode, Narrow, Node, RddId, Request, ShuffleId};

use crate::partitioner::Layout;
use crate::task::Label;
use crate::{Error, Result, context, host};

pub(crate) struct Lineage {
    pub id: RddId,
    /// Counts the job's RDDs, to seed their generators. Natively, ids are shared by several jobs.
    pub ordinal: u64,
    pub label: Label,
    pub partitions: u32,
    pub layout: Option<Layout>,
    pub links: Vec<Link>,
    pub cached: AtomicBool,
    pub is_checkpoint: bool,
    /// Transformations return no `Result`, so their errors wait here for an action.
    pub failure: Option<Error>,
}

pub(crate) enum Link {
    Narrow(Arc<Lineage>, Narrow),
    Shuffle(Arc<Shuffle>),
}

pub(crate) struct Shuffle {
    pub id: ShuffleId,
    pub label: Label,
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

impl Link {
    fn parent(&self) -> &Arc<Lineage> {
        match self {
            Self::Narrow(parent, _) => parent,
            Self::Shuffle(shuffle) => &shuffle.parent,
        }
    }
}

impl Lineage {
    pub fn new(label: Label, partitions: usize, links: Vec<Link>) -> Self {
        thread_local!(static MADE: Cell<u64> = const { Cell::new(0) });
        let most = context::job().max_partitions;
        let failure = links.iter().find_map(|link| link.parent().failure.clone()).or_else(|| {
            (partitions > most as usize).then(|| {
                let message = format!("{label} has {partitions} partitions; the limit is {most}");
                Error::new(FaultCode::PartitionLimit, message)
            })
        });
        Self {
            id: RddId(next_id()),
            ordinal: MADE.replace(MADE.get() + 1),
            label,
            partitions: if failure.is_some() { 0 } else { partitions as u32 },
            layout: None,
            links,
            cached: AtomicBool::new(false),
            is_checkpoint: false,
            failure,
        }
    }

    /// For an RDD whose partition count the job chose.
    pub fn regrouped(label: Label, partitions: usize, links: Vec<Link>) -> Self {
        let no_input = !links.is_empty() && links.iter().all(|link| link.parent().partitions == 0);
        Self::new(label, partitions, links)
            .require(partitions > 0 || no_input, "it needs a partition")
    }

    pub fn with_layout(mut self, layout: Option<Layout>) -> Self {
        self.layout = layout;
        self
    }

    /// Makes every action on this RDD fail with `complaint`, unless `holds`.
    pub fn require(mut self, holds: bool, complaint: impl std::fmt::Display) -> Self {
        if !holds && self.failure.is_none() {
            self.failure = Some(Error::invalid(format!("{}: {complaint}", self.label)));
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
    pub fn ancestry(&self) -> Vec<&Self> {
        let mut seen = BTreeSet::from([self.id]);
        let mut found = vec![self];
        let mut visited = 0;
        while let Some(&lineage) = found.get(visited) {
            visited += 1;
            let parents = lineage.links.iter().map(|link| &**link.parent());
            found.extend(parents.filter(|parent| seen.insert(parent.id)));
        }
        // An RDD is made after its parents, so it has a greater id.
        found.sort_unstable_by_key(|lineage| lineage.id);
        found
    }

    pub fn node(&self) -> Node {
        let dependencies = self.links.iter().map(|link| {
            let parent = link.parent().id;
            match link {
                Link::Narrow(_, mapping) => Dependency::Narrow { parent, mapping: *mapping },
                Link::Shuffle(shuffle) => Dependency::Shuffle { parent, shuffle: shuffle.id },
            }
        });
        Node {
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
    // The job's end frees whatever this cannot.
    host::call::<()>(&Request::Release { rdds, shuffles }, &[]).ok();
}

impl Drop for Lineage {
    fn drop(&mut self) {
        self.uncache();
        drop_without_recursion(Box::new(std::mem::take(&mut self.links)));
    }
}

impl Drop for Shuffle {
    fn drop(&mut self) {
        release(Vec::new(), vec![self.id]);
    }
}

/// Drops `value`, but later if this is inside another such drop: a lineage may be far deeper than
/// the stack.
pub(crate) fn drop_without_recursion(value: Box<dyn Any>) {
    thread_local!(static WAITING: RefCell<Option<Vec<Box<dyn Any>>>> = const { RefCell::new(None) });
    let outermost = WAITING.try_with(|waiting| {
        let mut waiting = waiting.borrow_mut();
        let outermost = waiting.is_none();
        waiting.get_or_insert_default().push(value);
        outermost
    });
    if outermost == Ok(true) {
        while let Some(next) = WAITING.with_borrow_mut(|waiting| waiting.as_mut()?.pop()) {
            drop(next);
        }
        WAITING.set(None);
    }
}
