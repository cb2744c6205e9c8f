//! Decides which task runs where, for one attempt of a job.
//!
//! A state machine with no I/O and no clock: [`SchedulerEvent`]s and the time go in, [`Instruction`]s come
//! out. Between actions it keeps only the executors and where the blocks are.

mod action;
mod executors;
mod messages;
mod outputs;
mod queue;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::Duration;

use wisk_abi::{CacheKey, Fault};

use action::ActionScheduler;
use executors::ExecutorLoads;
pub(crate) use messages::*;
use outputs::OutputTracker;

use crate::blocks::{BlockId, StoredBlock};
use crate::plan::StepBudget;

#[derive(Default)]
pub(crate) struct Scheduler {
    cluster: ClusterState,
    action: Option<ActionScheduler>,
}

/// The scheduler's state that outlasts an action.
#[derive(Default)]
struct ClusterState {
    executors: ExecutorLoads,
    outputs: OutputTracker,
    runs_started: u64,
    /// Blocks that copies have replaced, each list with the last run that may still read them.
    replaced: VecDeque<(TaskRunId, Vec<BlockRef>)>,
}

/// Everything that the handling of one event reads or changes, apart from the action.
struct EventContext<'a> {
    now: Duration,
    cluster: &'a mut ClusterState,
    steps: StepBudget,
    instructions: Vec<Instruction>,
}

impl Scheduler {
    /// `now` counts from any fixed moment.
    pub fn handle(&mut self, now: Duration, event: SchedulerEvent) -> Vec<Instruction> {
        let cluster = &mut self.cluster;
        let mut context =
            EventContext { now, cluster, steps: StepBudget::default(), instructions: Vec::new() };
        let mut result = context.apply(&mut self.action, event);
        if let (Ok(()), Some(action)) = (&result, &mut self.action) {
            result = action.dispatch(&mut context);
        }
        if let Some(action) = self.action.take_if(|action| result.is_err() || action.is_done()) {
            action.cancel_runs(&mut context);
            context.instructions.push(Instruction::FinishAction(result));
        }
        let oldest = self.action.as_ref().and_then(ActionScheduler::oldest_run);
        let is_unread = |(last, _): &mut (TaskRunId, _)| oldest.is_none_or(|oldest| oldest > *last);
        while let Some((_, blocks)) = context.cluster.replaced.pop_front_if(is_unread) {
            context.free(blocks);
        }
        context.instructions
    }

    pub fn draining_executors(&self) -> impl Iterator<Item = ExecutorId> {
        self.cluster.executors.draining()
    }

    pub fn blocks_on(&self, executor: ExecutorId, max: usize) -> Vec<(OutputPartition, BlockId)> {
        self.cluster.outputs.blocks_on(executor).take(max).collect()
    }

    /// Whether any task waits for a slot.
    pub fn is_backlogged(&self) -> bool {
        self.action.as_ref().is_some_and(ActionScheduler::is_backlogged)
    }

    pub fn was_ever_cached(&self, key: CacheKey) -> bool {
        self.cluster.outputs.was_ever_stored(OutputId::Cache(key.rdd), key.partition)
    }

    pub fn cached(&self, key: CacheKey) -> Option<BlockRef> {
        self.cluster.outputs.cached(key)
    }
}

impl EventContext<'_> {
    fn apply(
        &mut self,
        action: &mut Option<ActionScheduler>,
        event: SchedulerEvent,
    ) -> Result<(), Fault> {
        match (event, action.as_mut()) {
            (SchedulerEvent::StartAction(plan), _) => {
                return action.insert(ActionScheduler::new(plan, &[])).start(self);
            }
            (SchedulerEvent::ResumeAction(plan, finished), _) => {
                return action.insert(ActionScheduler::new(plan, &finished)).start(self);
            }
            (SchedulerEvent::BlocksRestored(blocks), _) => {
                for mut block in blocks {
                    block.at.take_if(|at| !self.cluster.executors.contains(at.executor));
                    self.cluster.outputs.restore(block);
                }
            }
            (SchedulerEvent::AbortAction(fault), _) => return Err(fault),
            (SchedulerEvent::Tick, Some(action)) => {
                action.move_waiting_runs(self)?;
                return action.speculate(self);
            }
            (SchedulerEvent::Tick, None) => {}
            (SchedulerEvent::ExecutorAdded { executor, slots, other_tasks }, _) => {
                self.cluster.executors.join(executor, slots, other_tasks);
            }
            (SchedulerEvent::OtherJobsTasksChanged { executor, tasks }, _) => {
                self.cluster.executors.set_other_tasks(executor, tasks);
            }
            (SchedulerEvent::ExecutorDraining(executor), _) => {
                self.cluster.executors.drain(executor)
            }
            (SchedulerEvent::ExecutorLost(executor), Some(action)) => {
                return action.handle_executor_lost(self, executor);
            }
            (SchedulerEvent::ExecutorLost(executor), None) => self.remove_executor(executor),
            (SchedulerEvent::RunEnded { run, end_reason, .. }, Some(action))
                if action.is_running(run) =>
            {
                return action.handle_run_ended(self, run, end_reason);
            }
            (SchedulerEvent::RunEnded { executor, end_reason, .. }, _) => {
                self.free(end_reason.blocks().map(|block| BlockRef { executor, block }).collect());
            }
            (SchedulerEvent::BlocksMoved(moves), action) => {
                self.relocate(moves);
                // Running stages hold lists of their input blocks, which must be rebuilt.
                return action.map_or(Ok(()), |action| action.replan(self));
            }
            (SchedulerEvent::Release { rdds, shuffles }, _) => {
                let output_ids = rdds.into_iter().map(OutputId::Cache);
                let output_ids = output_ids.chain(shuffles.into_iter().map(OutputId::Shuffle));
                let blocks = output_ids
                    .flat_map(|output_id| self.cluster.outputs.release(output_id))
                    .collect();
                self.free(blocks);
            }
        }
        Ok(())
    }

    fn relocate(&mut self, moves: Vec<BlockMove>) {
        let (mut replaced, mut unwanted) = (Vec::new(), Vec::new());
        for moved in moves.iter().filter(|it| self.cluster.executors.contains(it.to.executor)) {
            let Some(checksum) = self.cluster.outputs.relocate(moved) else {
                unwanted.push(moved.to);
                continue;
            };
            replaced.push(moved.from);
            let (part, BlockRef { executor, block }) = (moved.part, moved.to);
            let block = StoredBlock { block, checksum };
            self.instructions.push(Instruction::BlockPlaced {
                part,
                executor,
                block,
                is_first: false,
            });
        }
        self.cluster.replaced.push_back((TaskRunId(self.cluster.runs_started), replaced));
        self.free(unwanted);
    }

    fn remove_executor(&mut self, executor: ExecutorId) {
        if self.cluster.executors.remove(executor) {
            self.cluster.outputs.handle_executor_lost(executor);
            self.instructions.push(Instruction::RemoveExecutor(executor));
        }
    }

    fn free(&mut self, mut blocks: Vec<BlockRef>) {
        blocks.sort_unstable();
        for group in blocks.chunk_by(|a, b| a.executor == b.executor) {
            let blocks = group.iter().map(|at| at.block).collect();
            self.instructions.push(Instruction::FreeBlocks { executor: group[0].executor, blocks });
        }
    }
}
