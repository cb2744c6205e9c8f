//! Running tasks. The driver sees one interface, whether the slots are its own worker's or another's.

mod fetch;
mod started;
mod task;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use wisk_abi::{CacheKey, Fault, RddId};

pub(crate) use fetch::{Batch, Fetcher};
pub(crate) use started::StartedRuns;

use crate::attempt::Attempt;
use crate::blocks::BlockId;
use crate::engine::Worker;
use crate::fault::contain;
use crate::plan::Shuffle;
use crate::sandbox::Snapshot;
use crate::scheduler::{Ending, ExecutorId, Inputs, RunId};
use crate::stop::{CancelOnDrop, Stop};
use crate::{Figures, Member};

pub(crate) trait Executor: Send {
    /// Calls `done` when the task ends. After the returned guard is dropped, it may not.
    fn launch(&self, task: Task, done: Done) -> Launched;
    fn free(&self, blocks: Vec<BlockId>);
    /// The runs that are known to have started, each with the time since. Some may have ended.
    fn started(&self) -> Vec<(RunId, Duration)>;
}

pub(crate) type Done = Box<dyn FnOnce(Report) + Send>;

/// Dropping it stops the task.
pub(crate) type Launched = Box<dyn Send>;

/// One run of a task, with all that an executor needs besides the attempt and the snapshot.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Task {
    pub run: RunId,
    /// The number of the action, and so of its snapshot.
    pub action: u32,
    /// Its id among all of the attempt's stages.
    pub stage: u32,
    pub rdd: RddId,
    pub partition: u32,
    /// What it writes, unless it belongs to the result stage.
    pub shuffle: Option<Shuffle>,
    pub inputs: Inputs,
    /// The worker behind each executor id that the attempt has used.
    pub executors: Arc<Vec<Member>>,
    pub executor: ExecutorId,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    pub ending: Ending,
    pub result: FrameList,
    pub updates: Vec<Update>,
    pub figures: Figures,
    pub started_ms: u64,
}

/// What a task added to accumulators, within a cached partition or otherwise.
#[derive(Serialize, Deserialize)]
pub(crate) struct Update {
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
    fn push(&mut self, frame: &[u8]) {
        self.lens.push(frame.len() as u32);
        self.bytes.extend_from_slice(frame);
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.lens.iter().scan(self.bytes.as_slice(), |rest, len| rest.split_off(..*len as usize))
    }
}

impl Report {
    pub fn failed(fault: Fault) -> Self {
        Self::of(Ending::Failed(fault))
    }

    fn of(ending: Ending) -> Self {
        let (result, updates, figures) = Default::default();
        Self { ending, result, updates, figures, started_ms: crate::progress::now_ms() }
    }
}

/// This process's slots.
#[derive(Clone)]
pub(crate) struct LocalExecutor {
    pub worker: Arc<Worker>,
    pub attempt: Arc<Attempt>,
}

impl LocalExecutor {
    pub fn run(&self, task: Task, snapshot: Arc<Snapshot>, stop: Stop, done: Done) {
        let this = self.clone();
        let work = Box::new(move |grant| {
            let run = || contain(|| task::run(&this, &task, &snapshot, stop, grant));
            let report = this.attempt.started.during(task.run, run);
            done(report.unwrap_or_else(Report::failed));
        });
        self.attempt.resources.queue_task(work);
    }
}

impl Executor for LocalExecutor {
    fn launch(&self, task: Task, done: Done) -> Launched {
        let stop = self.attempt.stop.child();
        let snapshot = self.attempt.snapshot.lock().clone();
        match snapshot {
            Some((_, snapshot)) => self.run(task, snapshot, stop.clone(), done),
            None => done(Report::failed(crate::fault::internal("a task came before its action"))),
        }
        Box::new(CancelOnDrop(stop))
    }

    fn free(&self, blocks: Vec<BlockId>) {
        self.attempt.blocks.free(&blocks);
    }

    fn started(&self) -> Vec<(RunId, Duration)> {
        self.attempt.started.ages()
    }
}
