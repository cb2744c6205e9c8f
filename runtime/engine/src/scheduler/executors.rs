//! The executors of an attempt, ordered by how busy they are.

use std::collections::{BTreeSet, HashMap};

use super::ExecutorId;

#[derive(Default)]
pub(super) struct ExecutorLoads {
    all: HashMap<ExecutorId, ExecutorSlots>,
    /// The executors that take tasks, the least loaded first.
    by_load: BTreeSet<(LoadRank, ExecutorId)>,
}

#[derive(Clone, Copy)]
struct ExecutorSlots {
    slots: u32,
    runs: u32,
    /// The tasks of other jobs on the same worker.
    other_tasks: u32,
    draining: bool,
}

/// Orders executors by their tasks for each slot, in fixed point with 32 bits of fraction.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum LoadRank {
    /// The job has fewer runs there than there are slots. Every job's tasks count.
    HasSlot(u64),
    /// Only the job's own runs count, since they decide how many more may wait there.
    Full(u64),
}

impl ExecutorSlots {
    fn load(self) -> LoadRank {
        let per_slot = |tasks: u32| (u64::from(tasks) << 32) / u64::from(self.slots);
        if self.runs < self.slots {
            LoadRank::HasSlot(per_slot(self.runs.saturating_add(self.other_tasks)))
        } else {
            LoadRank::Full(per_slot(self.runs))
        }
    }
}

impl ExecutorLoads {
    pub fn join(&mut self, id: ExecutorId, slots: u32, other_tasks: u32) {
        let executor = ExecutorSlots { slots: slots.max(1), runs: 0, other_tasks, draining: false };
        self.all.insert(id, executor);
        self.by_load.insert((executor.load(), id));
    }

    pub fn set_other_tasks(&mut self, id: ExecutorId, tasks: u32) {
        self.update(id, |executor| executor.other_tasks = tasks);
    }

    /// The driver's own worker never drains, since it must serve the attempt to the end.
    pub fn drain(&mut self, id: ExecutorId) {
        self.update(id, |executor| executor.draining = id != ExecutorId::LOCAL);
    }

    /// Returns whether the executor was known.
    pub fn remove(&mut self, id: ExecutorId) -> bool {
        self.all.remove(&id).inspect(|gone| _ = self.by_load.remove(&(gone.load(), id))).is_some()
    }

    pub fn run_started(&mut self, id: ExecutorId) {
        self.update(id, |executor| executor.runs += 1);
    }

    pub fn run_ended(&mut self, id: ExecutorId) {
        self.update(id, |executor| executor.runs -= 1);
    }

    pub fn contains(&self, id: ExecutorId) -> bool {
        self.all.contains_key(&id)
    }

    pub fn is_draining(&self, id: ExecutorId) -> bool {
        self.all.get(&id).is_some_and(|executor| executor.draining)
    }

    pub fn draining(&self) -> impl Iterator<Item = ExecutorId> {
        self.all.iter().filter(|(_, executor)| executor.draining).map(|(id, _)| *id)
    }

    /// Whether the executor can take another task, if each slot may have `depth` of them.
    pub fn has_capacity(&self, id: ExecutorId, depth: u32) -> bool {
        self.all.get(&id).is_some_and(|executor| {
            !executor.draining && executor.runs < executor.slots.saturating_mul(depth)
        })
    }

    /// Whether some of the job's runs there wait for a slot.
    pub fn has_waiting_run(&self, id: ExecutorId) -> bool {
        self.all.get(&id).is_some_and(|executor| executor.runs > executor.slots)
    }

    pub fn least_loaded(&self) -> impl Iterator<Item = ExecutorId> {
        self.by_load.iter().map(|(_, id)| *id)
    }

    #[cfg(test)]
    pub fn are_idle(&self) -> bool {
        self.all.values().all(|executor| executor.runs == 0)
    }

    fn update(&mut self, id: ExecutorId, change: impl FnOnce(&mut ExecutorSlots)) {
        if let Some(executor) = self.all.get_mut(&id) {
            self.by_load.remove(&(executor.load(), id));
            change(executor);
            if !executor.draining {
                self.by_load.insert((executor.load(), id));
            }
        }
    }
}
