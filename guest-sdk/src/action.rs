//! Running an action: the plan goes to the host, and the tasks' results come back.

use std::collections::BTreeMap;

use wisk_abi::{Action, TASK_OUTPUT, code};

use crate::frames::{self, Writer};
use crate::host::{self, Stream};
use crate::lineage::{Lineage, Link, Shuffle};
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
        let results = run_action(label, self.lineage(), scope, &|partition| {
            let mut output = Writer::new(TASK_OUTPUT);
            for result in task(partition, self.open(partition))? {
                output.push(&result)?;
            }
            output.flush().map(task::count_out)
        })?;
        frames::read_all(&results)
    }
}

fn run_action(
    label: Label,
    target: &Lineage,
    scope: Scope,
    result_task: &dyn Fn(u32) -> Result<()>,
) -> Result<Stream> {
    if task::is_running() {
        let message = format!(
            "{label} is an action, and a task cannot start one: run it in `main` and capture its \
             result, or join the two RDDs"
        );
        return task::or_fail(Err(Error::new(code::NESTED_ACTION, message)));
    }
    target.check()?;
    let ancestry = target.ancestry();
    let shuffles: BTreeMap<u32, &Shuffle> = (ancestry.iter().flat_map(|lineage| &lineage.links))
        .filter_map(|link| match link {
            Link::Shuffle(shuffle) => Some((shuffle.id.0, &**shuffle)),
            Link::Narrow(..) => None,
        })
        .collect();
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
        let (label, last, work): (_, _, &dyn Fn(u32) -> Result<()>) = match shuffles.get(&shuffle) {
            Some(shuffle) => (shuffle.label, &*shuffle.parent, &shuffle.write),
            None => (label, target, result_task),
        };
        task::run(label, &|| {
            hooks.iter().for_each(|hook| hook(&crate::Partition::at_start(last, partition)));
            work(partition)
        });
    })?;
    let results = Stream::adopt(done.results);
    accumulator::absorb(done.updates.map(Stream::adopt), done.counters)?;
    Ok(results)
}
