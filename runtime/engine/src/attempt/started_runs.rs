//! Which of an attempt's tasks on this worker have started, as opposed to waiting for a slot.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::scheduler::TaskRunId;

#[derive(Default)]
pub(crate) struct StartedRuns(Mutex<BTreeMap<TaskRunId, Instant>>);

impl StartedRuns {
    /// Lists the run for as long as `work` takes.
    pub fn track_while_running<T>(&self, run: TaskRunId, work: impl FnOnce() -> T) -> T {
        self.0.lock().insert(run, Instant::now());
        let result = work();
        self.0.lock().remove(&run);
        result
    }

    /// Each run with the time since it started. Unlike a start time, that holds on a worker with
    /// another clock.
    pub fn ages(&self) -> Vec<(TaskRunId, Duration)> {
        self.0.lock().iter().map(|(run, started)| (*run, started.elapsed())).collect()
    }
}
