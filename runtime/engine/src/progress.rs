//! What a running job shows to people. Times are milliseconds since the Unix epoch.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wisk_abi::Fault;

use crate::StackTime;

/// What changed since progress was last taken.
#[derive(Clone, Debug, Default)]
pub struct ProgressUpdate {
    /// Counted over the whole attempt, without skipped stages.
    pub tasks_done: u64,
    pub tasks_total: u64,
    /// How many of the attempt's first actions were replayed from the journal.
    pub replayed_actions: u32,
    /// The full report of each action that changed.
    pub actions: Vec<ActionReport>,
    /// Each run of a task that got a slot or ended, once, in its latest state.
    pub tasks: Vec<TaskReport>,
    /// The next piece of the log: valid UTF-8 with no NUL.
    pub log: String,
    /// All the totals, if any changed.
    pub counters: Option<BTreeMap<String, i64>>,
    /// In a job that is profiled, each stack whose total has grown.
    pub stacks: Vec<StackTime>,
}

impl ProgressUpdate {
    /// Whether nothing changed.
    pub fn is_empty(&self) -> bool {
        self.actions.is_empty()
            && self.tasks.is_empty()
            && self.log.is_empty()
            && self.counters.is_none()
            && self.stacks.is_empty()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    /// A stage that waits for its parents.
    Pending,
    Running,
    Succeeded,
    Failed,
    /// Stopped, because its job or action ended or another copy finished first.
    Cancelled,
    /// A stage whose output already existed or was not needed.
    Skipped,
    /// A task whose worker or input was lost.
    Lost,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ActionReport {
    /// Counts from 0 in each attempt.
    pub id: u32,
    pub name: String,
    pub site: String,
    pub state: RunState,
    pub started_ms: u64,
    pub finished_ms: Option<u64>,
    /// Why it failed, or which tasks a cancel interrupted.
    pub error: Option<Fault>,
    /// An earlier attempt finished it, so this one took its result from the journal.
    #[serde(default)]
    pub replayed: bool,
    /// Depth first, left parent first, the result stage last.
    pub stages: Vec<StageReport>,
}

impl ActionReport {
    /// Sets the end time of the action and of its started stages, where a lost driver left none.
    pub fn fill_missing_end_times(&mut self, finished_ms: u64) {
        self.finished_ms.get_or_insert(finished_ms);
        for stage in self.stages.iter_mut().filter(|stage| stage.started_ms.is_some()) {
            stage.finished_ms.get_or_insert(finished_ms);
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StageReport {
    /// Counts from 0 in each attempt, across its actions.
    pub id: u32,
    pub parents: Vec<u32>,
    pub tasks: u32,
    pub tasks_done: u32,
    pub skipped: bool,
    pub state: RunState,
    /// Parents first. For a very long pipeline, only its two ends.
    pub operators: Vec<OperatorReport>,
    pub started_ms: Option<u64>,
    pub finished_ms: Option<u64>,
    /// Summed over the successful run of each task.
    pub figures: RunMetrics,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OperatorReport {
    pub name: String,
    pub site: String,
    pub cached: bool,
}

/// One run of a task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskReport {
    pub action: u32,
    pub stage: u32,
    pub partition: u32,
    /// Counts the runs of this stage's partition from 1.
    pub attempt: u32,
    pub worker: String,
    pub speculative: bool,
    pub state: RunState,
    pub started_ms: u64,
    pub finished_ms: Option<u64>,
    pub error: Option<Fault>,
    pub figures: RunMetrics,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunMetrics {
    /// Time in a slot, in microseconds.
    pub run_micros: u64,
    pub records_in: u64,
    pub records_out: u64,
    pub input_bytes: u64,
    pub output_bytes: u64,
    pub shuffle_read_bytes: u64,
    pub shuffle_write_bytes: u64,
    pub spill_bytes: u64,
}

impl RunMetrics {
    pub(crate) fn add(&mut self, other: &Self) {
        // Guests report the record counts, so these may be anything.
        self.records_in = bounded_sum(self.records_in, other.records_in);
        self.records_out = bounded_sum(self.records_out, other.records_out);
        self.run_micros += other.run_micros;
        self.input_bytes += other.input_bytes;
        self.output_bytes += other.output_bytes;
        self.shuffle_read_bytes += other.shuffle_read_bytes;
        self.shuffle_write_bytes += other.shuffle_write_bytes;
        self.spill_bytes += other.spill_bytes;
    }
}

/// Stays within what a signed 64-bit column holds.
fn bounded_sum(a: u64, b: u64) -> u64 {
    a.saturating_add(b).min(i64::MAX as u64)
}

pub(crate) fn now_ms() -> u64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}
