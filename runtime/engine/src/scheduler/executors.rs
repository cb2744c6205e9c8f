//! The executors of an attempt, ordered by how busy they are.

use std::collections::{BTreeSet, HashMap};

use super::ExecutorId;

#[derive(Default)]
pub(super) struct Executors {
    all: HashMap<ExecutorId, Executor>,
    /// Those that take tasks.
    by_load: BTreeSet<(Load, ExecutorId)>,
}

#[derive(Clone, Copy)]
struct Executor {
    slots: u32,
    runs: u32,
    /// Those of other jobs, on the same worker.
    other_tasks: u32,
    draining: bool,
}

/// In tasks for each slot, as a fraction of 2^32.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Load {
    /// The job has fewer runs there than there are slots. Every job's tasks count.
    HasSlot(u64),
    /// Only the job's own runs count, since they decide how many more may wait there.
    Full(u64),
}

impl Executor {
    fn load(self) -> Load {
        let per_slot = |tasks: u32| (u64::from(tasks) << 32) / u64::from(self.slots);
        if self.runs < self.slots {
            Load::HasSlot(per_slot(self.runs.saturating_add(self.other_tasks)))
        } else {
            Load::Full(per_slot(self.runs))
        }
    }
}

impl Executors {
    pub fn join(&mut self, id: ExecutorId, slots: u32, other_tasks: u32) {
        let executor = Executor { slots: slots.max(1), runs: 0, other_tasks, draining: false };
        self.all.insert(id, executor);
        self.by_load.insert((executor.load(), id));
    }

    pub fn set_other_tasks(&mut self, id: ExecutorId, tasks: u32) {
        self.update(id, |executor| executor.other_tasks = tasks);
    }

    /// The driver's own worker serves it to the end.
    pub fn drain(&mut self, id: ExecutorId) {
        self.update(id, |executor| executor.draining = id != ExecutorId::LOCAL);
    }

    /// Whether it was there.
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

    /// Whether it takes another task, if each slot may have `depth` of them.
    pub fn has_room(&self, id: ExecutorId, depth: u32) -> bool {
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

    fn update(&mut self, id: ExecutorId, change: impl FnOnce(&mut Executor)) {
        if let Some(executor) = self.all.get_mut(&id) {
            self.by_load.remove(&(executor.load(), id));
            change(executor);
            if !executor.draining {
                self.by_load.insert((executor.load(), id));
            }
        }
    }
}
