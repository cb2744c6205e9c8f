//! Running an action: the plan goes to the host, and the tasks' results come back.

use std::sync::Arc;

use wisk_abi::{Action, FaultCode, ShuffleId, TASK_OUTPUT};

use crate::frames::{self, FRAME_BYTES, Writer};
use crate::host::{self, Stream};
use crate::lineage::{self, Lineage, Link, Shuffle};
use crate::shuffle::Feed;
use crate::task::{self, Label};
use crate::{Data, Error, Rdd, Records, Result, accumulator, context};

/// Which partitions an action runs.
pub(crate) enum Scope {
    All,
    Only(Vec<u32>),
    /// All, and the host keeps the RDD's cached partitions for good.
    Checkpoint,
}

impl<T: 'static> Rdd<T> {
    /// Runs `task` on every partition, and returns all that the tasks gave, in partition order.
    #[track_caller]
    pub(crate) fn run<R: Data, I: IntoIterator<Item = R>>(
        &self,
        name: &'static str,
        task: impl Fn(u32, Records<T>) -> Result<I>,
    ) -> Result<Vec<R>> {
        self.run_on(Label::here(name), Scope::All, task)
    }

    pub(crate) fn run_on<R: Data, I: IntoIterator<Item = R>>(
        &self,
        label: Label,
        scope: Scope,
        task: impl Fn(u32, Records<T>) -> Result<I>,
    ) -> Result<Vec<R>> {
        let results = run_action(label, self.lineage(), scope, &|_, partition| {
            write_output(0, task(partition, self.open(partition))?)
        })?;
        frames::read_all(&results)
    }

    /// Runs `condense` on every partition, and then, in `groups` more tasks, on what it gave for each
    /// run of neighbouring partitions. Returns all that those gave, in order.
    pub(crate) fn run_in_two_levels(
        &self,
        label: Label,
        groups: usize,
        condense: impl Fn(Records<T>) -> Vec<T>,
    ) -> Result<Vec<T>>
    where
        T: Data,
    {
        let (id, parent) = (ShuffleId(lineage::next_id()), self.lineage().clone());
        let feed = Feed::Shuffled(Arc::new(Shuffle { id, label, parent, write: None }));
        let merged = Lineage::new(label, groups, vec![feed.link()]);
        let results = run_action(label, &merged, Scope::All, &|stage, partition| match stage {
            Stage::Map => {
                let group = u64::from(partition) * groups as u64 / self.width() as u64;
                write_output(group as u32, condense(self.open(partition)))
            }
            Stage::Result => write_output(0, condense(feed.open(partition)?)),
        })?;
        frames::read_all(&results)
    }
}

fn write_output<R: Data>(channel: u32, records: impl IntoIterator<Item = R>) -> Result<()> {
    let mut output = Writer::for_channel(TASK_OUTPUT, channel, FRAME_BYTES);
    for record in records {
        output.push(&record)?;
    }
    output.flush().map(task::count_out)
}

/// The stages whose tasks an action supplies itself, so that they may borrow from the driver.
#[derive(Clone, Copy)]
enum Stage {
    /// Of a shuffle that has no map task of its own.
    Map,
    Result,
}

fn run_action(
    label: Label,
    target: &Lineage,
    scope: Scope,
    own_task: &dyn Fn(Stage, u32) -> Result<()>,
) -> Result<Stream> {
    if task::is_running() {
        let message = format!(
            "{label} is an action, and a task cannot start one: run it in `main` and capture its \
             result, or join the two RDDs"
        );
        return task::or_fail(Err(Error::new(FaultCode::NestedAction, message)));
    }
    target.check()?;
    let ancestry = target.ancestry();
    let mut shuffles: Vec<&Shuffle> = Vec::new();
    let place = |shuffles: &[&Shuffle], id: u32| shuffles.binary_search_by_key(&id, |it| it.id.0);
    for link in ancestry.iter().flat_map(|lineage| &lineage.links) {
        if let Link::Shuffle(shuffle) = link
            && let Err(index) = place(&shuffles, shuffle.id.0)
        {
            shuffles.insert(index, shuffle);
        }
    }
    let action = Action {
        name: label.operator.to_owned(),
        site: label.site(),
        nodes: ancestry.iter().map(|lineage| lineage.node()).collect(),
        checkpoint: matches!(scope, Scope::Checkpoint),
        partitions: if let Scope::Only(partitions) = scope { Some(partitions) } else { None },
    };
    let hooks = context::task_start_hooks();

    task::flush_prints();
    let done = host::run_action(action, &|shuffle, partition| {
        let shuffle = place(&shuffles, shuffle).ok().map(|index| shuffles[index]);
        let (label, last) = shuffle.map_or((label, target), |it| (it.label, &*it.parent));
        task::run(label, &|| {
            hooks.iter().for_each(|hook| hook(&crate::Partition::at_start(last, partition)));
            match shuffle.map(|shuffle| &shuffle.write) {
                Some(Some(write)) => write(partition),
                Some(None) => own_task(Stage::Map, partition),
                None => own_task(Stage::Result, partition),
            }
        });
    })?;
    let results = Stream::adopt(done.results);
    accumulator::absorb(done.updates.map(Stream::adopt), done.counters)?;
    Ok(results)
}
