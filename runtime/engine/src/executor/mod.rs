//! Running tasks. The driver sees one interface, whether the slots are its own worker's or another's.

mod fetch;
mod local;
mod remote;
mod task_runner;

use std::time::Duration;

pub(crate) use fetch::BlockFetcher;
pub(crate) use local::LocalExecutor;
pub(crate) use remote::RemoteExecutor;

use crate::blocks::BlockId;
use crate::scheduler::TaskRunId;
use crate::task::{TaskCompletion, TaskDescription};

pub(crate) trait Executor: Send {
    /// Calls `done` when the task ends. Once the returned guard is dropped, that call may never come.
    fn launch(&self, task: TaskDescription, done: CompletionCallback) -> TaskCancelGuard;
    fn free(&self, blocks: Vec<BlockId>);
    /// The runs that are known to have started, each with the time since it started. Some may have ended.
    fn started(&self) -> Vec<(TaskRunId, Duration)>;
}

pub(crate) type CompletionCallback = Box<dyn FnOnce(TaskCompletion) + Send>;

/// Dropping this guard cancels the task.
pub(crate) type TaskCancelGuard = Box<dyn Send>;
