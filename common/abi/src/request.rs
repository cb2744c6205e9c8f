//! The requests that a sandbox makes through `call`, and their replies.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::data::DataRequest;
use crate::{Action, Fault, RddId, ShuffleId};

/// A stream that is open in one sandbox. A task inherits none of the driver's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StreamId(pub u32);

/// One partition of a cached RDD.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CacheKey {
    pub rdd: RddId,
    pub partition: u32,
}

/// The reply is `null` and the body empty, unless a variant says otherwise.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Replies with a [`JobInfo`].
    JobInfo,
    /// Driver only. Takes the snapshot and blocks until the action ends. Replies with an
    /// [`ActionResult`], or with the fault of the first task that failed.
    RunAction(Action),
    /// Frees cached partitions and shuffle output. Ignored in a task.
    Release { rdds: Vec<RddId>, shuffles: Vec<ShuffleId> },

    /// Task only. Replies with a [`StreamId`] that gives one reducer's frames: in map order, and for
    /// each map in the order written.
    ReadShuffle { shuffle: ShuffleId, reducer: u32 },
    /// Task only. Replies with a [`StreamId`], or with `null` if the task must compute the partition.
    ReadCache(CacheKey),
    /// Task only. Replies with a [`StreamId`] to write. The partition is cached only once that
    /// stream is finished, and this task can then read it.
    WriteCache(CacheKey),
    /// Task only. Replies with a [`StreamId`] to write. Once finished, it can be read any number
    /// of times until it is closed.
    CreateSpill,
    /// Task only. Replies with a new [`StreamId`] that reads a finished spill from its start.
    ReadSpill(StreamId),

    /// Completes a stream that was opened for writing. Replies with what a data stream made, and
    /// `null` for any other. All but a spill are closed by this.
    Finish(StreamId),
    /// Closes a stream. One that was opened for writing and not finished leaves nothing behind.
    Close(StreamId),

    /// Adds to named counters. A task's body, if not empty, reaches the driver as one frame of
    /// [`ActionResult::updates`]. An update counts once however often its work is redone. It belongs
    /// to the cached partition `within`, if computing that caused it, and otherwise to the task.
    Accumulate { within: Option<CacheKey>, counters: Vec<(String, i64)> },
    /// Task only. Adds to the figures that are shown for the task.
    Measure(TaskMetrics),
    /// Replies with the job's own calls on the guest's stack, as lines to append to a message.
    Backtrace,
    /// Ends the sandbox with this failure; it does not return.
    Fail(Failure),

    /// Users' files.
    Data(DataRequest),
}

/// What is the same in every attempt and every sandbox of a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobInfo {
    pub seed: u64,
    /// The most linear memory that one sandbox may have. Spill thresholds derive from it.
    pub memory_bytes: u64,
    /// The partition count for an operator that is given none and has no parent to follow.
    pub default_parallelism: u32,
    /// The most partitions that an RDD may have.
    pub max_partitions: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ActionResult {
    /// Every result task's frames, in the order of [`Action::partitions`]. Close it when done.
    pub results: StreamId,
    /// The bodies of [`Request::Accumulate`], if any, in an order that timing does not change.
    pub updates: Option<StreamId>,
    /// The job's totals so far.
    pub counters: BTreeMap<String, i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskMetrics {
    /// Read from files, shuffles, caches and collections.
    pub records_in: u64,
    /// Written to a shuffle, a file or the driver.
    pub records_out: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// The message has all that the guest knows: source line, operator and input. The host adds the
    /// stage and the partition.
    pub fault: Fault,
    /// Asks the host to add the guest's call stack, as for a panic.
    #[serde(default)]
    pub backtrace: bool,
}
