//! Placing ready tasks on executors.

use std::sync::Arc;
use std::time::Duration;

use wisk_abi::{CacheKey, Fault};

use super::{ActionScheduler, ActiveRun};
use crate::RunState;
use crate::scheduler::{
    EventContext, ExecutorId, Instruction, TaskId, TaskInputs, TaskRun, TaskRunId,
};

/// Each slot is given about this much work ahead, so that it does not idle between very short tasks.
const WORK_AHEAD: Duration = Duration::from_millis(4);
const MAX_TASKS_PER_SLOT: u32 = 16;

/// A run that was queued on a busy executor moves to one with a free slot after this long.
const MAX_SLOT_WAIT: Duration = Duration::from_millis(50);

/// Once half of a stage's tasks are done, a run that takes this many times their mean is a straggler.
const SPECULATION_MULTIPLIER: u32 = 3;
/// A run that has taken less than this is never a straggler.
const MIN_STRAGGLER_TIME: Duration = Duration::from_secs(1);

impl ActionScheduler {
    /// Queues a task, unless it is finished or running or its stage cannot run.
    pub(super) fn enqueue(
        &mut self,
        context: &mut EventContext,
        task: TaskId,
    ) -> Result<(), Fault> {
        let outputs = &context.cluster.outputs;
        let is_stored = |(output_id, _)| outputs.locate(output_id, task.partition).is_some();
        if self.stages[task.stage].state != RunState::Running
            || self.tasks.get(&task).is_some_and(|task| task.has_result || !task.runs.is_empty())
            || self.shuffle_output(task.stage).is_some_and(is_stored)
        {
            return Ok(());
        }
        let mut preferred = None;
        self.plan.walk_cached(task.stage, task.partition, &mut context.steps, |key| {
            preferred = preferred.or(outputs.cached(key).map(|at| at.executor));
            preferred.is_some()
        })?;
        self.queue.push(task, preferred);
        Ok(())
    }

    pub fn dispatch(&mut self, context: &mut EventContext) -> Result<(), Fault> {
        while let Some((executor, task)) = self.next_placement(context) {
            let (inputs, computes) = self.inputs(context, task)?;
            let computing_run = computes.iter().find_map(|key| self.computing.get(key));
            match computing_run.and_then(|computing_run| self.runs.get_mut(computing_run)) {
                Some(computing_run) => computing_run.waiters.push(task),
                None => self.launch(context, executor, task, inputs, computes),
            }
        }
        Ok(())
    }

    fn next_placement(&mut self, context: &EventContext) -> Option<(ExecutorId, TaskId)> {
        let executors = &context.cluster.executors;
        let fits = |executor, task: TaskId| {
            let depth = self.stages[task.stage].mean_time().map_or(1, |mean| {
                let depth = WORK_AHEAD.as_nanos() / mean.as_nanos().max(1);
                depth.clamp(1, MAX_TASKS_PER_SLOT.into()) as u32
            });
            executors.has_capacity(executor, depth)
        };
        if let Some(placement) = self.queue.pop_preferred(fits) {
            return Some(placement);
        }
        let executor = executors.least_loaded().next()?;
        let task = match self.queue.pop_anywhere(|task| fits(executor, task)) {
            None if executors.has_capacity(executor, 1) => self.queue.steal(),
            task => task,
        };
        Some((executor, task?))
    }

    /// Moves runs that wait for a slot to an idle executor. Short tasks are queued on executors in
    /// advance, and the ones ahead of them may turn out to be long.
    pub fn move_waiting_runs(&mut self, context: &mut EventContext) -> Result<(), Fault> {
        // An executor starts its runs in order, so those that wait are the latest.
        for id in self.runs.keys().rev().copied().collect::<Vec<_>>() {
            let executors = &context.cluster.executors;
            let Some(idle) =
                executors.least_loaded().next().filter(|it| executors.has_capacity(*it, 1))
            else {
                break;
            };
            let ActiveRun { run, started, computes, .. } = &self.runs[&id];
            if executors.has_waiting_run(run.executor)
                && context.now.saturating_sub(*started) >= MAX_SLOT_WAIT
                && computes.is_empty()
                && self.stages[run.task.stage].state == RunState::Running
                && self.tasks.get(&run.task).is_some_and(|task| task.runs.len() == 1)
            {
                let task = run.task;
                let (inputs, computes) = self.inputs(context, task)?;
                if computes.is_empty() {
                    self.retire(context, id, RunState::Cancelled);
                    self.launch(context, idle, task, inputs, computes);
                }
            }
        }
        Ok(())
    }

    /// Gives stragglers a copy on another executor that has an idle slot.
    pub fn speculate(&mut self, context: &mut EventContext) -> Result<(), Fault> {
        if self.is_backlogged() {
            return Ok(());
        }
        let stragglers = self.runs.values().filter(|running| self.is_straggler(context, running));
        for straggler in stragglers.map(|running| running.run).collect::<Vec<_>>() {
            let executors = &context.cluster.executors;
            let other = executors.least_loaded().find(|other| *other != straggler.executor);
            if let Some(other) = other.filter(|other| executors.has_capacity(*other, 1)) {
                let (inputs, computes) = self.inputs(context, straggler.task)?;
                self.launch(context, other, straggler.task, inputs, computes);
            }
        }
        Ok(())
    }

    fn is_straggler(&self, context: &EventContext, running: &ActiveRun) -> bool {
        let task = running.run.task;
        let stage = &self.stages[task.stage];
        let done = self.tasks_done(&context.cluster.outputs, task.stage);
        let is_slow = |mean: Duration| {
            context.now.saturating_sub(running.started)
                > MIN_STRAGGLER_TIME.max(mean * SPECULATION_MULTIPLIER)
        };
        stage.state == RunState::Running
            && done >= self.plan.stages[task.stage].tasks.div_ceil(2)
            && stage.mean_time().is_some_and(is_slow)
            && !running.run.speculative
            && self.tasks.get(&task).is_some_and(|task| task.runs.len() == 1)
    }

    /// What the task can read, and the cached partitions that it must compute.
    fn inputs(
        &self,
        context: &mut EventContext,
        task: TaskId,
    ) -> Result<(TaskInputs, Vec<CacheKey>), Fault> {
        let (mut cached, mut computes) = (Vec::new(), Vec::new());
        self.plan.walk_cached(task.stage, task.partition, &mut context.steps, |key| {
            let at = context.cluster.outputs.cached(key);
            match at {
                Some(at) => cached.push((key, at)),
                None => computes.push(key),
            }
            at.is_some()
        })?;
        cached.sort_unstable();
        computes.sort_unstable();
        Ok((
            TaskInputs { shuffles: Arc::clone(&self.stages[task.stage].shuffles), cached },
            computes,
        ))
    }

    fn launch(
        &mut self,
        context: &mut EventContext,
        executor: ExecutorId,
        task: TaskId,
        inputs: TaskInputs,
        computes: Vec<CacheKey>,
    ) {
        context.cluster.runs_started += 1;
        context.cluster.executors.run_started(executor);
        let id = TaskRunId(context.cluster.runs_started);
        let history = self.tasks.entry(task).or_default();
        let speculative = !history.runs.is_empty();
        history.launches += 1;
        history.runs.push(id);
        self.computing.extend(computes.iter().map(|key| (*key, id)));

        let run = TaskRun { id, task, executor, attempt: history.launches, speculative };
        self.runs
            .insert(id, ActiveRun { run, started: context.now, computes, waiters: Vec::new() });
        context.instructions.push(Instruction::LaunchRun(run, inputs));
    }
}

impl super::StageState {
    fn mean_time(&self) -> Option<Duration> {
        self.total_time.checked_div(self.timed_runs)
    }
}
