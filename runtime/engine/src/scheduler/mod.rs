//! Decides which task runs where, for one attempt of a job.
//!
//! A state machine with no I/O and no clock: [`Event`]s and the time go in, [`Instruction`]s come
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

use action::Action;
use executors::Executors;
pub(crate) use messages::*;
use outputs::Outputs;

use crate::blocks::{BlockId, Made};
use crate::plan::Steps;

#[derive(Default)]
pub(crate) struct Scheduler {
    cluster: Cluster,
    action: Option<Action>,
}

/// What outlasts an action.
#[derive(Default)]
struct Cluster {
    executors: Executors,
    outputs: Outputs,
    runs_started: u64,
    /// Blocks that copies have replaced, each list with the last run that may still read them.
    replaced: VecDeque<(RunId, Vec<BlockRef>)>,
}

/// All that handling one event may touch, apart from the action.
struct Turn<'a> {
    now: Duration,
    cluster: &'a mut Cluster,
    steps: Steps,
    instructions: Vec<Instruction>,
}

impl Scheduler {
    /// `now` counts from any fixed moment.
    pub fn handle(&mut self, now: Duration, event: Event) -> Vec<Instruction> {
        let cluster = &mut self.cluster;
        let mut turn = Turn { now, cluster, steps: Steps::default(), instructions: Vec::new() };
        let mut result = turn.apply(&mut self.action, event);
        if let (Ok(()), Some(action)) = (&result, &mut self.action) {
            result = action.dispatch(&mut turn);
        }
        if let Some(action) = self.action.take_if(|action| result.is_err() || action.is_done()) {
            action.cancel_runs(&mut turn);
            turn.instructions.push(Instruction::Finish(result));
        }
        let oldest = self.action.as_ref().and_then(Action::oldest_run);
        let is_unread = |(last, _): &mut (RunId, _)| oldest.is_none_or(|oldest| oldest > *last);
        while let Some((_, blocks)) = turn.cluster.replaced.pop_front_if(is_unread) {
            turn.free(blocks);
        }
        turn.instructions
    }

    pub fn draining_executors(&self) -> impl Iterator<Item = ExecutorId> {
        self.cluster.executors.draining()
    }

    pub fn blocks_on(&self, executor: ExecutorId, most: usize) -> Vec<(Part, BlockId)> {
        self.cluster.outputs.blocks_on(executor).take(most).collect()
    }

    /// Whether any task waits for a slot.
    pub fn is_backlogged(&self) -> bool {
        self.action.as_ref().is_some_and(Action::is_backlogged)
    }

    pub fn was_ever_cached(&self, key: CacheKey) -> bool {
        self.cluster.outputs.was_made(Owner::Cache(key.rdd), key.partition)
    }

    pub fn cached(&self, key: CacheKey) -> Option<BlockRef> {
        self.cluster.outputs.cached(key)
    }
}

impl Turn<'_> {
    fn apply(&mut self, action: &mut Option<Action>, event: Event) -> Result<(), Fault> {
        match (event, action.as_mut()) {
            (Event::Start(plan), _) => return action.insert(Action::new(plan, &[])).start(self),
            (Event::Resume(plan, finished), _) => {
                return action.insert(Action::new(plan, &finished)).start(self);
            }
            (Event::Restored(blocks), _) => {
                for mut block in blocks {
                    block.at.take_if(|at| !self.cluster.executors.contains(at.executor));
                    self.cluster.outputs.restore(block);
                }
            }
            (Event::Abort(fault), _) => return Err(fault),
            (Event::Tick, Some(action)) => {
                action.move_waiting_runs(self)?;
                return action.speculate(self);
            }
            (Event::Tick, None) => {}
            (Event::Joined { executor, slots, other_tasks }, _) => {
                self.cluster.executors.join(executor, slots, other_tasks);
            }
            (Event::OtherTasks { executor, tasks }, _) => {
                self.cluster.executors.set_other_tasks(executor, tasks);
            }
            (Event::Draining(executor), _) => self.cluster.executors.drain(executor),
            (Event::Lost(executor), Some(action)) => return action.lose(self, executor),
            (Event::Lost(executor), None) => self.forget(executor),
            (Event::Ended { run, ending, .. }, Some(action)) if action.knows(run) => {
                return action.end_run(self, run, ending);
            }
            (Event::Ended { executor, ending, .. }, _) => {
                self.free(ending.blocks().map(|block| BlockRef { executor, block }).collect());
            }
            (Event::Moved(moves), action) => {
                self.relocate(moves);
                // The stages that are running have lists of their input blocks.
                return action.map_or(Ok(()), |action| action.replan(self));
            }
            (Event::Release { rdds, shuffles }, _) => {
                let owners = rdds.into_iter().map(Owner::Cache);
                let owners = owners.chain(shuffles.into_iter().map(Owner::Shuffle));
                let blocks = owners.flat_map(|owner| self.cluster.outputs.release(owner)).collect();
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
            let block = Made { block, checksum };
            self.instructions.push(Instruction::Placed { part, executor, block, is_first: false });
        }
        self.cluster.replaced.push_back((RunId(self.cluster.runs_started), replaced));
        self.free(unwanted);
    }

    fn forget(&mut self, executor: ExecutorId) {
        if self.cluster.executors.remove(executor) {
            self.cluster.outputs.lose(executor);
            self.instructions.push(Instruction::Dismiss(executor));
        }
    }

    fn free(&mut self, mut blocks: Vec<BlockRef>) {
        blocks.sort_unstable();
        for group in blocks.chunk_by(|a, b| a.executor == b.executor) {
            let blocks = group.iter().map(|at| at.block).collect();
            self.instructions.push(Instruction::Free { executor: group[0].executor, blocks });
        }
    }
}
