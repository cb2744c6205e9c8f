//! The executors of an attempt, ordered by how busy it keeps them.

use std::collections::{BTreeSet, HashMap};

use super::ExecutorId;

#[derive(Default)]
pub(super) struct Executors {
    all: HashMap<ExecutorId, Executor>,
    /// Those that take tasks.
    by_load: BTreeSet<(u64, ExecutorId)>,
}

#[derive(Clone, Copy)]
struct Executor {
    slots: u32,
    runs: u32,
    draining: bool,
}

impl Executor {
    fn load(self) -> u64 {
        (u64::from(self.runs) << 32) / u64::from(self.slots)
    }
}

impl Executors {
    pub fn join(&mut self, id: ExecutorId, slots: u32) {
        self.all.insert(id, Executor { slots: slots.max(1), runs: 0, draining: false });
        self.by_load.insert((0, id));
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

    /// Whether it takes another task, if each slot may have `depth` of them.
    pub fn has_room(&self, id: ExecutorId, depth: u32) -> bool {
        self.all.get(&id).is_some_and(|executor| {
            !executor.draining && executor.runs < executor.slots.saturating_mul(depth)
        })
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
