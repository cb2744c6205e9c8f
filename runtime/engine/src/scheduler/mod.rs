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

use std::time::Duration;

use wisk_abi::{CacheKey, Fault};

use action::Action;
use executors::Executors;
pub(crate) use messages::*;
use outputs::{Outputs, Owner};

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
        turn.instructions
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
            (Event::Start(plan), _) => return action.insert(Action::new(plan)).start(self),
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
            (Event::Moved { key, to }, _) => {
                let from = self.cluster.outputs.relocate(key, to);
                self.free(from.into_iter().collect());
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
