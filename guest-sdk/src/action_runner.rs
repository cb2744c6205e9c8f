//! Running an action: the plan goes to the host, and the tasks' results come back.

use std::sync::Arc;

use wisk_abi::{Action, FaultCode, Request, ShuffleId, TASK_OUTPUT, TaskMetrics};

use crate::failure::or_fail_task;
use crate::frames::{self, FRAME_BYTES, RecordFrameWriter};
use crate::host::{self, HostStream};
use crate::lineage::{self, Lineage, LineageDependency, ShuffleDependency};
use crate::shuffle::OperatorInput;
use crate::task::{self, OperatorLabel};
use crate::{Data, Error, Rdd, Records, Result, accumulator, context, error};

/// Which partitions an action runs.
pub(crate) enum PartitionSelection {
    All,
    Only(Vec<u32>),
    /// All partitions, which the host then keeps as a checkpoint.
    Checkpoint,
}

impl<T: 'static> Rdd<T> {
    /// Runs `task` on every partition, and returns the tasks' results in partition order.
    #[track_caller]
    pub(crate) fn run_action<R: Data, I: IntoIterator<Item = R>>(
        &self,
        name: &'static str,
        task: impl Fn(u32, Records<T>) -> Result<I>,
    ) -> Result<Vec<R>> {
        self.run_action_on(OperatorLabel::here(name), PartitionSelection::All, task)
    }

    pub(crate) fn run_action_on<R: Data, I: IntoIterator<Item = R>>(
        &self,
        label: OperatorLabel,
        scope: PartitionSelection,
        task: impl Fn(u32, Records<T>) -> Result<I>,
    ) -> Result<Vec<R>> {
        let results = submit_action(label, self.lineage(), scope, &|_, partition| {
            write_output(0, task(partition, self.open(partition))?)
        })?;
        frames::read_all(&results)
    }

    /// Runs `reduce_partition` on every partition. Then `groups` more tasks each run it again, on
    /// the results of some neighbouring partitions. Returns those tasks' results in order.
    pub(crate) fn run_action_in_two_levels(
        &self,
        label: OperatorLabel,
        groups: usize,
        reduce_partition: impl Fn(Records<T>) -> Vec<T>,
    ) -> Result<Vec<T>>
    where
        T: Data,
    {
        let (id, parent) = (ShuffleId(lineage::next_id()), self.lineage().clone());
        let input =
            OperatorInput::Shuffled(Arc::new(ShuffleDependency { id, label, parent, write: None }));
        let merged = Lineage::new(label, groups, vec![input.dependency()]);
        let results = submit_action(
            label,
            &merged,
            PartitionSelection::All,
            &|stage, partition| match stage {
                StageKind::Map => {
                    let group =
                        u64::from(partition) * groups as u64 / self.partition_count() as u64;
                    write_output(group as u32, reduce_partition(self.open(partition)))
                }
                StageKind::Result => write_output(0, reduce_partition(input.open(partition)?)),
            },
        )?;
        frames::read_all(&results)
    }
}

fn write_output<R: Data>(channel: u32, records: impl IntoIterator<Item = R>) -> Result<()> {
    let mut output = RecordFrameWriter::for_channel(TASK_OUTPUT, channel, FRAME_BYTES);
    for record in records {
        output.push(&record)?;
    }
    output.flush().map(task::add_records_out)
}

/// The stages whose tasks an action supplies itself, so that they may borrow from the driver.
#[derive(Clone, Copy)]
enum StageKind {
    /// The map stage of a shuffle whose `write` is absent.
    Map,
    Result,
}

fn submit_action(
    label: OperatorLabel,
    target: &Lineage,
    scope: PartitionSelection,
    own_task: &dyn Fn(StageKind, u32) -> Result<()>,
) -> Result<HostStream> {
    if task::is_running() {
        let message = format!(
            "{label} is an action, and a task cannot start one: run it in `main` and capture its \
             result, or join the two RDDs"
        );
        return or_fail_task(Err(Error::new(FaultCode::NestedAction, message)));
    }
    target.check()?;
    let with_ancestors = target.with_ancestors();
    let mut shuffles: Vec<&ShuffleDependency> = Vec::new();
    let find_shuffle =
        |shuffles: &[&ShuffleDependency], id: u32| shuffles.binary_search_by_key(&id, |it| it.id.0);
    for dependency in with_ancestors.iter().flat_map(|lineage| &lineage.dependencies) {
        if let LineageDependency::Shuffle(shuffle) = dependency
            && let Err(index) = find_shuffle(&shuffles, shuffle.id.0)
        {
            shuffles.insert(index, shuffle);
        }
    }
    let action = Action {
        name: label.operator.to_owned(),
        site: label.site(),
        nodes: with_ancestors.iter().map(|lineage| lineage.to_plan_node()).collect(),
        checkpoint: matches!(scope, PartitionSelection::Checkpoint),
        partitions: if let PartitionSelection::Only(partitions) = scope {
            Some(partitions)
        } else {
            None
        },
    };
    let hooks = context::task_start_hooks();

    task::flush_stdout();
    let done = host::run_action(action, &|shuffle, partition| {
        let shuffle = find_shuffle(&shuffles, shuffle).ok().map(|index| shuffles[index]);
        let (label, last) = shuffle.map_or((label, target), |it| (it.label, &*it.parent));
        run_task(label, &|| {
            hooks.iter().for_each(|hook| hook(&crate::Partition::for_task_start(last, partition)));
            match shuffle.map(|shuffle| &shuffle.write) {
                Some(Some(write)) => write(partition),
                Some(None) => own_task(StageKind::Map, partition),
                None => own_task(StageKind::Result, partition),
            }
        });
    })?;
    let results = HostStream::from_id(done.results);
    accumulator::merge_updates(done.updates.map(HostStream::from_id), done.counters)?;
    Ok(results)
}

/// Runs one task, and then reports its accumulator updates and metrics to the host.
fn run_task(label: OperatorLabel, work: &dyn Fn() -> Result<()>) {
    task::start(label);
    error::reset_backtrace_budget();
    or_fail_task(accumulator::with_accumulator_scope(None, work));
    let metrics = task::metrics();
    if metrics != TaskMetrics::default() {
        or_fail_task(host::call::<()>(&Request::Measure(metrics), &[]));
    }
    task::flush_stdout();
}
