//! The tasks that are ready and wait for a slot.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{ExecutorId, TaskId};

#[derive(Default)]
pub(super) struct PendingTasks {
    anywhere: VecDeque<TaskId>,
    /// Tasks by the executor that has their cached partition. No list is empty.
    by_preferred_executor: BTreeMap<ExecutorId, VecDeque<TaskId>>,
    /// The executors to check next, because each may now have both a free slot and a task that prefers it.
    to_visit: BTreeSet<ExecutorId>,
}

impl PendingTasks {
    pub fn push(&mut self, task: TaskId, preferred: Option<ExecutorId>) {
        match preferred {
            Some(executor) => {
                self.by_preferred_executor.entry(executor).or_default().push_back(task);
                self.to_visit.insert(executor);
            }
            None => self.anywhere.push_back(task),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.anywhere.is_empty() && self.by_preferred_executor.is_empty()
    }

    pub fn slot_freed(&mut self, executor: ExecutorId) {
        if self.by_preferred_executor.contains_key(&executor) {
            self.to_visit.insert(executor);
        }
    }

    /// The next task that prefers an executor which `fits` it.
    pub fn pop_preferred(
        &mut self,
        fits: impl Fn(ExecutorId, TaskId) -> bool,
    ) -> Option<(ExecutorId, TaskId)> {
        while let Some(&executor) = self.to_visit.first() {
            let take = |tasks: &mut VecDeque<_>| tasks.pop_front_if(|task| fits(executor, *task));
            match self.take_preferring(executor, take) {
                Some(task) => return Some((executor, task)),
                None => self.to_visit.remove(&executor),
            };
        }
        None
    }

    pub fn pop_anywhere(&mut self, fits: impl Fn(TaskId) -> bool) -> Option<TaskId> {
        self.anywhere.pop_front_if(|task| fits(*task))
    }

    /// Takes the task that would otherwise wait longest for some executor.
    pub fn steal(&mut self) -> Option<TaskId> {
        let executor = *self.by_preferred_executor.keys().next()?;
        self.take_preferring(executor, VecDeque::pop_back)
    }

    fn take_preferring(
        &mut self,
        executor: ExecutorId,
        take: impl FnOnce(&mut VecDeque<TaskId>) -> Option<TaskId>,
    ) -> Option<TaskId> {
        let tasks = self.by_preferred_executor.get_mut(&executor)?;
        let task = take(tasks);
        if tasks.is_empty() {
            self.by_preferred_executor.remove(&executor);
        }
        task
    }
}
