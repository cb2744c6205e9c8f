//! What a driver and an executor tell each other about one run of a task.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wisk_abi::{CacheKey, Fault, RddId};

use crate::plan::ShuffleDependency;
use crate::scheduler::{ExecutorId, TaskEndReason, TaskInputs, TaskRunId};
use crate::{RunMetrics, WorkerInfo};

/// One run of a task, with all that an executor needs besides the attempt and the snapshot.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TaskDescription {
    pub run: TaskRunId,
    /// The number of the action, and so of its snapshot.
    pub action: u32,
    /// The stage's id among all of the attempt's stages.
    pub stage: u32,
    pub rdd: RddId,
    pub partition: u32,
    /// The shuffle that the task writes, unless it belongs to the result stage.
    pub shuffle: Option<ShuffleDependency>,
    pub inputs: TaskInputs,
    /// The worker behind each executor id that the attempt has used.
    pub executors: Arc<Vec<WorkerInfo>>,
    pub executor: ExecutorId,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TaskCompletion {
    pub end_reason: TaskEndReason,
    pub result: FrameList,
    pub updates: Vec<AccumulatorUpdate>,
    pub figures: RunMetrics,
    pub started_ms: u64,
}

/// What a task added to accumulators. `within` is the cached partition that it was computing, if any.
#[derive(Serialize, Deserialize)]
pub(crate) struct AccumulatorUpdate {
    pub within: Option<CacheKey>,
    pub counters: Vec<(String, i64)>,
    pub body: Vec<u8>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct FrameList {
    lens: Vec<u32>,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
}

impl FrameList {
    pub fn push(&mut self, frame: &[u8]) {
        self.lens.push(frame.len() as u32);
        self.bytes.extend_from_slice(frame);
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.lens.iter().scan(self.bytes.as_slice(), |rest, len| rest.split_off(..*len as usize))
    }
}

impl TaskCompletion {
    pub fn failed(fault: Fault) -> Self {
        Self::from_end_reason(TaskEndReason::Failed(fault))
    }

    pub fn from_end_reason(end_reason: TaskEndReason) -> Self {
        let (result, updates, figures) = Default::default();
        Self { end_reason, result, updates, figures, started_ms: crate::progress::now_ms() }
    }
}
