//! Placing ready tasks on executors.

use std::sync::Arc;
use std::time::Duration;

use wisk_abi::{CacheKey, Fault};

use super::{Action, Running};
use crate::RunState;
use crate::scheduler::{ExecutorId, Inputs, Instruction, Run, RunId, TaskId, Turn};

/// Each slot is given about this much work ahead, so that it does not idle between very short tasks.
const WORK_AHEAD: Duration = Duration::from_millis(4);
const MOST_TASKS_PER_SLOT: u32 = 16;

/// A run that was sent ahead and has waited this long goes to an executor with a free slot.
const LONG_WAIT: Duration = Duration::from_millis(50);

/// Once half of its stage is done, a run is a straggler after this many times their mean time…
const STRAGGLER_FACTOR: u32 = 3;
/// …and no sooner than this.
const STRAGGLER_FLOOR: Duration = Duration::from_secs(1);

impl Action {
    /// Queues a task, unless it is finished or running or its stage cannot run.
    pub(super) fn enqueue(&mut self, turn: &mut Turn, task: TaskId) -> Result<(), Fault> {
        let outputs = &turn.cluster.outputs;
        let is_stored = |(owner, _)| outputs.locate(owner, task.partition).is_some();
        if self.stages[task.stage].state != RunState::Running
            || self.tasks.get(&task).is_some_and(|task| task.has_result || !task.runs.is_empty())
            || self.shuffle_of(task.stage).is_some_and(is_stored)
        {
            return Ok(());
        }
        let mut preferred = None;
        self.plan.walk_cached(task.stage, task.partition, &mut turn.steps, |key| {
            preferred = preferred.or(outputs.cached(key).map(|at| at.executor));
            preferred.is_some()
        })?;
        self.queue.push(task, preferred);
        Ok(())
    }

    pub fn dispatch(&mut self, turn: &mut Turn) -> Result<(), Fault> {
        while let Some((executor, task)) = self.next_placement(turn) {
            let (inputs, computes) = self.inputs(turn, task)?;
            let rival = computes.iter().find_map(|key| self.computing.get(key));
            match rival.and_then(|rival| self.runs.get_mut(rival)) {
                Some(rival) => rival.waiters.push(task),
                None => self.launch(turn, executor, task, inputs, computes),
            }
        }
        Ok(())
    }

    fn next_placement(&mut self, turn: &Turn) -> Option<(ExecutorId, TaskId)> {
        let executors = &turn.cluster.executors;
        let fits = |executor, task: TaskId| {
            let depth = self.stages[task.stage].mean_time().map_or(1, |mean| {
                let depth = WORK_AHEAD.as_nanos() / mean.as_nanos().max(1);
                depth.clamp(1, MOST_TASKS_PER_SLOT.into()) as u32
            });
            executors.has_room(executor, depth)
        };
        if let Some(placement) = self.queue.pop_preferred(fits) {
            return Some(placement);
        }
        let executor = executors.least_loaded().next()?;
        let task = match self.queue.pop_anywhere(|task| fits(executor, task)) {
            None if executors.has_room(executor, 1) => self.queue.steal(),
            task => task,
        };
        Some((executor, task?))
    }

    /// Short tasks are sent ahead. If the next ones turn out long, they must not queue on one
    /// executor while another is idle.
    pub fn move_waiting_runs(&mut self, turn: &mut Turn) -> Result<(), Fault> {
        // An executor starts its runs in order, so those that wait are the latest.
        for id in self.runs.keys().rev().copied().collect::<Vec<_>>() {
            let executors = &turn.cluster.executors;
            let Some(idle) =
                executors.least_loaded().next().filter(|it| executors.has_room(*it, 1))
            else {
                break;
            };
            let Running { run, started, computes, .. } = &self.runs[&id];
            if executors.has_waiting_run(run.executor)
                && turn.now.saturating_sub(*started) >= LONG_WAIT
                && computes.is_empty()
                && self.stages[run.task.stage].state == RunState::Running
                && self.tasks.get(&run.task).is_some_and(|task| task.runs.len() == 1)
            {
                let task = run.task;
                let (inputs, computes) = self.inputs(turn, task)?;
                if computes.is_empty() {
                    self.retire(turn, id, RunState::Cancelled);
                    self.launch(turn, idle, task, inputs, computes);
                }
            }
        }
        Ok(())
    }

    /// Gives stragglers a copy on another executor that has an idle slot.
    pub fn speculate(&mut self, turn: &mut Turn) -> Result<(), Fault> {
        if self.is_backlogged() {
            return Ok(());
        }
        let stragglers = self.runs.values().filter(|running| self.is_straggler(turn, running));
        for straggler in stragglers.map(|running| running.run).collect::<Vec<_>>() {
            let executors = &turn.cluster.executors;
            let other = executors.least_loaded().find(|other| *other != straggler.executor);
            if let Some(other) = other.filter(|other| executors.has_room(*other, 1)) {
                let (inputs, computes) = self.inputs(turn, straggler.task)?;
                self.launch(turn, other, straggler.task, inputs, computes);
            }
        }
        Ok(())
    }

    fn is_straggler(&self, turn: &Turn, running: &Running) -> bool {
        let task = running.run.task;
        let stage = &self.stages[task.stage];
        let done = self.tasks_done(&turn.cluster.outputs, task.stage);
        let is_slow = |mean: Duration| {
            turn.now.saturating_sub(running.started) > STRAGGLER_FLOOR.max(mean * STRAGGLER_FACTOR)
        };
        stage.state == RunState::Running
            && done >= self.plan.stages[task.stage].tasks.div_ceil(2)
            && stage.mean_time().is_some_and(is_slow)
            && !running.run.speculative
            && self.tasks.get(&task).is_some_and(|task| task.runs.len() == 1)
    }

    /// What the task can read, and the cached partitions that it must compute.
    fn inputs(&self, turn: &mut Turn, task: TaskId) -> Result<(Inputs, Vec<CacheKey>), Fault> {
        let (mut cached, mut computes) = (Vec::new(), Vec::new());
        self.plan.walk_cached(task.stage, task.partition, &mut turn.steps, |key| {
            let at = turn.cluster.outputs.cached(key);
            match at {
                Some(at) => cached.push((key, at)),
                None => computes.push(key),
            }
            at.is_some()
        })?;
        cached.sort_unstable();
        computes.sort_unstable();
        Ok((Inputs { shuffles: Arc::clone(&self.stages[task.stage].shuffles), cached }, computes))
    }

    fn launch(
        &mut self,
        turn: &mut Turn,
        executor: ExecutorId,
        task: TaskId,
        inputs: Inputs,
        computes: Vec<CacheKey>,
    ) {
        turn.cluster.runs_started += 1;
        turn.cluster.executors.run_started(executor);
        let id = RunId(turn.cluster.runs_started);
        let history = self.tasks.entry(task).or_default();
        let speculative = !history.runs.is_empty();
        history.launches += 1;
        history.runs.push(id);
        self.computing.extend(computes.iter().map(|key| (*key, id)));

        let run = Run { id, task, executor, attempt: history.launches, speculative };
        self.runs.insert(id, Running { run, started: turn.now, computes, waiters: Vec::new() });
        turn.instructions.push(Instruction::Launch(run, inputs));
    }
}

impl super::Stage {
    fn mean_time(&self) -> Option<Duration> {
        self.total_time.checked_div(self.timed_runs)
    }
}
