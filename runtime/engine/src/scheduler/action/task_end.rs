//! Handles the end of a task's run and the loss of an executor: retries, recomputation and failure.

use wisk_abi::{CacheKey, Fault, FaultCode};

use super::{ActionScheduler, ActiveRun};
use crate::RunState;
use crate::blocks::StoredBlock;
use crate::scheduler::{
    BlockRef, EventContext, ExecutorId, Instruction, OutputId, OutputPartition, TaskEndReason,
    TaskId, TaskRunId,
};

/// A task fails the action after this many lost workers and I/O errors, so that a task which kills
/// its worker cannot kill them all.
const MAX_FAILURES: u32 = 4;
/// Failed fetches are counted separately, since one lost worker fails the fetches of many healthy tasks.
const MAX_FETCH_FAILURES: u32 = 10;

impl ActionScheduler {
    pub fn handle_run_ended(
        &mut self,
        context: &mut EventContext,
        id: TaskRunId,
        end_reason: TaskEndReason,
    ) -> Result<(), Fault> {
        let run = self.runs[&id].run;
        let task = self.tasks.entry(run.task).or_default();
        match end_reason {
            TaskEndReason::Succeeded { shuffle, cached, took } => {
                let stage = &mut self.stages[run.task.stage];
                stage.timed_runs += 1;
                stage.total_time = stage.total_time.saturating_add(took);
                self.handle_success(context, id, shuffle, cached)
            }
            TaskEndReason::Failed(fault) => {
                task.failures += 1;
                let may_retry = fault.code == FaultCode::Io && task.failures < MAX_FAILURES;
                let tasks_to_requeue = self.retire(context, id, RunState::Failed);
                if !may_retry {
                    return Err(fault);
                }
                self.requeue(context, tasks_to_requeue)
            }
            TaskEndReason::FetchFailed(holder) => {
                task.fetch_failures += 1;
                let may_retry = task.fetch_failures < MAX_FETCH_FAILURES;
                let tasks_to_requeue = self.retire(context, id, RunState::Lost);
                // The driver's worker is alive, so an executor that cannot reach it is itself cut off.
                let blamed = if holder == ExecutorId::LOCAL { run.executor } else { holder };
                if !may_retry || blamed == ExecutorId::LOCAL {
                    return Err(self.too_many_failures(run.task, "could not fetch its input"));
                }
                self.requeue(context, tasks_to_requeue)?;
                self.handle_executor_lost(context, blamed)
            }
        }
    }

    pub fn handle_executor_lost(
        &mut self,
        context: &mut EventContext,
        executor: ExecutorId,
    ) -> Result<(), Fault> {
        if !context.cluster.executors.contains(executor) {
            return Ok(());
        }
        let was_draining = context.cluster.executors.is_draining(executor);
        let there = self.runs.values().map(|running| running.run);
        let mut exhausted = None;
        for run in there.filter(|run| run.executor == executor).collect::<Vec<_>>() {
            self.retire(context, run.id, RunState::Lost);
            let task = self.tasks.entry(run.task).or_default();
            task.failures += u32::from(!was_draining);
            if task.failures >= MAX_FAILURES {
                exhausted = Some(run.task);
            }
        }
        context.remove_executor(executor);
        if let Some(task) = exhausted {
            return Err(self.too_many_failures(task, "lost its worker"));
        }
        self.recovering = true;
        self.replan(context)
    }

    pub fn cancel_runs(mut self, context: &mut EventContext) {
        while let Some(&id) = self.runs.keys().next() {
            self.retire(context, id, RunState::Cancelled);
        }
    }

    fn handle_success(
        &mut self,
        context: &mut EventContext,
        id: TaskRunId,
        shuffle: Option<StoredBlock>,
        cached: Vec<(CacheKey, StoredBlock)>,
    ) -> Result<(), Fault> {
        let ActiveRun { run, computes, .. } = &self.runs[&id];
        let (task, executor) = (run.task, run.executor);
        // A guest chooses which keys it writes, so only those that it was due to compute are kept.
        let cached = cached.into_iter().map(|(key, stored)| {
            let count = computes.binary_search(&key).ok().and(self.cached.get(&key.rdd));
            (count.map(|count| (OutputId::Cache(key.rdd), *count)), key.partition, stored)
        });
        let shuffle =
            shuffle.map(|stored| (self.shuffle_output(task.stage), task.partition, stored));
        let blocks: Vec<_> = cached.chain(shuffle).collect();

        let outputs = &mut context.cluster.outputs;
        let checksum_differs = blocks.iter().any(|(output_id, partition, stored)| {
            output_id.is_some_and(|(output_id, _)| {
                outputs.checksum_differs(output_id, *partition, *stored)
            })
        });
        let mut unwanted = Vec::new();
        for (output_id, partition, block) in blocks {
            if let Some((output_id, partitions)) = output_id.filter(|_| !checksum_differs) {
                let (part, is_first) = (
                    OutputPartition { output_id, partitions, partition },
                    !outputs.was_ever_stored(output_id, partition),
                );
                if outputs.record(part, executor, block) {
                    context.instructions.push(Instruction::BlockPlaced {
                        part,
                        executor,
                        block,
                        is_first,
                    });
                    continue;
                }
            }
            unwanted.push(BlockRef { executor, block: block.block });
        }
        context.free(unwanted);
        if checksum_differs {
            self.retire(context, id, RunState::Failed);
            let message = format!(
                "{} came out differently when it was recomputed after a worker was lost; \
                 its code depends on something that changes, such as the clock",
                self.describe(task)
            );
            return Err(Fault::new(FaultCode::Nondeterministic, message));
        }

        let history = self.tasks.entry(task).or_default();
        if task.stage == self.plan.result_stage() {
            history.has_result = true;
            self.results += 1;
        }
        let copy = history.runs.iter().copied().find(|other| *other != id);
        let mut tasks_to_requeue = self.retire(context, id, RunState::Succeeded);
        if let Some(copy) = copy {
            tasks_to_requeue.extend(self.retire(context, copy, RunState::Cancelled));
        }
        self.requeue(context, tasks_to_requeue)?;
        self.advance_stage(context, task.stage)
    }

    /// Returns the tasks that may now need queueing: the run's own, and those that waited for it.
    pub(super) fn retire(
        &mut self,
        context: &mut EventContext,
        id: TaskRunId,
        state: RunState,
    ) -> Vec<TaskId> {
        let Some(ActiveRun { run, computes, mut waiters, .. }) = self.runs.remove(&id) else {
            return Vec::new();
        };
        let runs = &mut self.tasks.entry(run.task).or_default().runs;
        runs.retain(|other| *other != id);
        runs.shrink_to_fit();
        for key in computes {
            if self.computing.get(&key) == Some(&id) {
                self.computing.remove(&key);
            }
        }
        context.cluster.executors.run_ended(run.executor);
        self.queue.slot_freed(run.executor);
        context.instructions.push(Instruction::RetireRun(run, state));
        waiters.push(run.task);
        waiters
    }

    fn requeue(&mut self, context: &mut EventContext, tasks: Vec<TaskId>) -> Result<(), Fault> {
        tasks.into_iter().try_for_each(|task| self.enqueue(context, task))
    }

    fn too_many_failures(&self, task: TaskId, what: &str) -> Fault {
        Fault::new(FaultCode::WorkerLost, format!("{} {what} too many times", self.describe(task)))
    }

    fn describe(&self, task: TaskId) -> String {
        let rdd = self.plan.last_rdd(task.stage);
        format!("partition {} of `{}` at {}", task.partition, rdd.operator, rdd.site)
    }
}
