//! Runs tasks in this worker's slots.

use std::sync::Arc;
use std::time::Duration;

use super::{CompletionCallback, Executor, TaskCancelGuard, task_runner};
use crate::attempt::Attempt;
use crate::blocks::BlockId;
use crate::cancellation::{CancelOnDrop, CancelToken};
use crate::fault::catch_panic;
use crate::sandbox::Snapshot;
use crate::scheduler::TaskRunId;
use crate::task::{TaskCompletion, TaskDescription};
use crate::worker_env::WorkerEnv;

#[derive(Clone)]
pub(crate) struct LocalExecutor {
    pub worker: Arc<WorkerEnv>,
    pub attempt: Arc<Attempt>,
}

impl LocalExecutor {
    pub fn run(
        &self,
        task: TaskDescription,
        snapshot: Arc<Snapshot>,
        cancel_token: CancelToken,
        done: CompletionCallback,
    ) {
        let this = self.clone();
        let work = Box::new(move |grant| {
            let run = || {
                catch_panic(|| {
                    task_runner::run(
                        &this.worker,
                        &this.attempt,
                        &task,
                        &snapshot,
                        cancel_token,
                        grant,
                    )
                })
            };
            let completion = this.attempt.started.track_while_running(task.run, run);
            done(completion.unwrap_or_else(TaskCompletion::failed));
        });
        self.attempt.resources.queue_task(work);
    }
}

impl Executor for LocalExecutor {
    fn launch(&self, task: TaskDescription, done: CompletionCallback) -> TaskCancelGuard {
        let cancel_token = self.attempt.cancel_token.child();
        let snapshot = self.attempt.snapshot.lock().clone();
        match snapshot {
            Some((_, snapshot)) => self.run(task, snapshot, cancel_token.clone(), done),
            None => done(TaskCompletion::failed(crate::fault::internal(
                "a task came before its action",
            ))),
        }
        Box::new(CancelOnDrop(cancel_token))
    }

    fn free(&self, blocks: Vec<BlockId>) {
        self.attempt.blocks.free(&blocks);
    }

    fn started(&self) -> Vec<(TaskRunId, Duration)> {
        self.attempt.started.ages()
    }
}
