//! What follows when a run ends or an executor is lost.

use wisk_abi::{CacheKey, Fault, FaultCode};

use super::{Action, Running};
use crate::RunState;
use crate::blocks::Made;
use crate::scheduler::{
    BlockRef, Ending, ExecutorId, Instruction, Owner, Part, RunId, TaskId, Turn,
};

/// A task is given up at this many lost workers and I/O errors, so that one which kills its host
/// cannot tour the cluster.
const MOST_FAILURES: u32 = 4;
/// Counted apart, since one lost worker fails the fetches of many blameless tasks.
const MOST_FETCH_FAILURES: u32 = 10;

impl Action {
    pub fn end_run(&mut self, turn: &mut Turn, id: RunId, ending: Ending) -> Result<(), Fault> {
        let run = self.runs[&id].run;
        let task = self.tasks.entry(run.task).or_default();
        match ending {
            Ending::Succeeded { shuffle, cached, took } => {
                let stage = &mut self.stages[run.task.stage];
                stage.timed_runs += 1;
                stage.total_time = stage.total_time.saturating_add(took);
                self.succeed(turn, id, shuffle, cached)
            }
            Ending::Failed(fault) => {
                task.failures += 1;
                let may_retry = fault.code == FaultCode::Io && task.failures < MOST_FAILURES;
                let orphans = self.retire(turn, id, RunState::Failed);
                if !may_retry {
                    return Err(fault);
                }
                self.requeue(turn, orphans)
            }
            Ending::FetchFailed(holder) => {
                task.fetch_failures += 1;
                let may_retry = task.fetch_failures < MOST_FETCH_FAILURES;
                let orphans = self.retire(turn, id, RunState::Lost);
                // The driver's worker is plainly alive, so whoever cannot reach it is the one cut off.
                let blamed = if holder == ExecutorId::LOCAL { run.executor } else { holder };
                if !may_retry || blamed == ExecutorId::LOCAL {
                    return Err(self.given_up(run.task, "could not fetch its input"));
                }
                self.requeue(turn, orphans)?;
                self.lose(turn, blamed)
            }
        }
    }

    pub fn lose(&mut self, turn: &mut Turn, executor: ExecutorId) -> Result<(), Fault> {
        if !turn.cluster.executors.contains(executor) {
            return Ok(());
        }
        let is_blameless = turn.cluster.executors.is_draining(executor);
        let there = self.runs.values().map(|running| running.run);
        let mut exhausted = None;
        for run in there.filter(|run| run.executor == executor).collect::<Vec<_>>() {
            self.retire(turn, run.id, RunState::Lost);
            let task = self.tasks.entry(run.task).or_default();
            task.failures += u32::from(!is_blameless);
            if task.failures >= MOST_FAILURES {
                exhausted = Some(run.task);
            }
        }
        turn.forget(executor);
        if let Some(task) = exhausted {
            return Err(self.given_up(task, "lost its worker"));
        }
        self.recovering = true;
        self.replan(turn)
    }

    pub fn cancel_runs(mut self, turn: &mut Turn) {
        while let Some(&id) = self.runs.keys().next() {
            self.retire(turn, id, RunState::Cancelled);
        }
    }

    fn succeed(
        &mut self,
        turn: &mut Turn,
        id: RunId,
        shuffle: Option<Made>,
        cached: Vec<(CacheKey, Made)>,
    ) -> Result<(), Fault> {
        let Running { run, computes, .. } = &self.runs[&id];
        let (task, executor) = (run.task, run.executor);
        // A guest chooses which keys it writes, so only those that it was due to compute are kept.
        let cached = cached.into_iter().map(|(key, made)| {
            let count = computes.binary_search(&key).ok().and(self.cached.get(&key.rdd));
            (count.map(|count| (Owner::Cache(key.rdd), *count)), key.partition, made)
        });
        let shuffle = shuffle.map(|made| (self.shuffle_of(task.stage), task.partition, made));
        let blocks: Vec<_> = cached.chain(shuffle).collect();

        let outputs = &mut turn.cluster.outputs;
        let differs = blocks.iter().any(|(owner, partition, made)| {
            owner.is_some_and(|(owner, _)| outputs.differs(owner, *partition, *made))
        });
        let mut unwanted = Vec::new();
        for (owner, partition, block) in blocks {
            if let Some((owner, partitions)) = owner.filter(|_| !differs) {
                let (part, is_first) =
                    (Part { owner, partitions, partition }, !outputs.was_made(owner, partition));
                if outputs.record(part, executor, block) {
                    turn.instructions.push(Instruction::Placed { part, executor, block, is_first });
                    continue;
                }
            }
            unwanted.push(BlockRef { executor, block: block.block });
        }
        turn.free(unwanted);
        if differs {
            self.retire(turn, id, RunState::Failed);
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
        let mut orphans = self.retire(turn, id, RunState::Succeeded);
        if let Some(copy) = copy {
            orphans.extend(self.retire(turn, copy, RunState::Cancelled));
        }
        self.requeue(turn, orphans)?;
        self.advance(turn, task.stage)
    }

    /// Returns the tasks that may now need queueing: the run's own, and those that waited for it.
    pub(super) fn retire(&mut self, turn: &mut Turn, id: RunId, state: RunState) -> Vec<TaskId> {
        let Some(Running { run, computes, mut waiters, .. }) = self.runs.remove(&id) else {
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
        turn.cluster.executors.run_ended(run.executor);
        self.queue.slot_freed(run.executor);
        turn.instructions.push(Instruction::Retire(run, state));
        waiters.push(run.task);
        waiters
    }

    fn requeue(&mut self, turn: &mut Turn, tasks: Vec<TaskId>) -> Result<(), Fault> {
        tasks.into_iter().try_for_each(|task| self.enqueue(turn, task))
    }

    fn given_up(&self, task: TaskId, what: &str) -> Fault {
        Fault::new(FaultCode::WorkerLost, format!("{} {what} too many times", self.describe(task)))
    }

    fn describe(&self, task: TaskId) -> String {
        let rdd = self.plan.last_rdd(task.stage);
        format!("partition {} of `{}` at {}", task.partition, rdd.operator, rdd.site)
    }
}
