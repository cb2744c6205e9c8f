//! Runs tasks in another worker's slots.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use wisk_abi::Fault;

use super::{CompletionCallback, Executor, TaskCancelGuard};
use crate::attempt::Attempt;
use crate::blocks::BlockId;
use crate::cancellation::CancelToken;
use crate::peer::relay::{LogAck, RelayedOutput};
use crate::peer::wire::{EndAttempt, FreeBlocks, LaunchTask, Ping, Pong};
use crate::peer::{PeerClient, RPC_TIMEOUT};
use crate::scheduler::TaskRunId;
use crate::task::TaskDescription;

/// Pings fetch which tasks have started and what they have logged, and find a worker that only this
/// one cannot reach.
const PING_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct RemoteExecutor {
    link: Arc<ExecutorLink>,
    _pings: AbortOnDropHandle<()>,
}

/// What the calls to one executor share.
struct ExecutorLink {
    peer: PeerClient,
    attempt: Arc<Attempt>,
    received: Mutex<LogAck>,
    /// When the last ping was answered, and the runs that had started by then.
    started: Mutex<(Instant, Vec<(TaskRunId, Duration)>)>,
    on_change: Box<dyn Fn(Result<u32, Fault>) + Send + Sync>,
}

impl RemoteExecutor {
    /// The attempt must already be registered at `peer`. `on_change` is called when the number of
    /// other jobs' tasks there changes. If the worker is lost, `on_change` gets the fault, and no
    /// task's `done` is called.
    pub fn new(
        peer: PeerClient,
        attempt: &Arc<Attempt>,
        on_change: impl Fn(Result<u32, Fault>) + Send + Sync + 'static,
    ) -> Self {
        let (attempt, on_change) = (Arc::clone(attempt), Box::new(on_change));
        let started = Mutex::new((Instant::now(), Vec::new()));
        let link = Arc::new(ExecutorLink {
            peer,
            attempt,
            received: Mutex::default(),
            started,
            on_change,
        });
        let pinged = Arc::clone(&link);
        let pings = async move {
            let fault = pinged.ping().await;
            (pinged.on_change)(Err(fault));
        };
        Self { _pings: link.peer.spawn_on_network_runtime(pings), link }
    }

    /// Tells the workers that the attempt is over, and waits a while for their tasks to stop and
    /// for their last log lines.
    pub fn end_all(executors: &[Self], retain_blocks: bool, timeout: Duration) {
        let since = Instant::now();
        let replies: Vec<_> =
            executors.iter().map(|it| it.link.peer.start(EndAttempt { retain_blocks })).collect();
        for (executor, reply) in executors.iter().zip(replies) {
            let left = timeout.saturating_sub(since.elapsed());
            if let Ok(relayed) = reply.wait_for(left, &CancelToken::default()) {
                executor.link.relay(relayed);
            }
        }
    }
}

impl ExecutorLink {
    /// Returns when the worker is lost.
    async fn ping(&self) -> Fault {
        let mut last_reported = None;
        loop {
            tokio::time::sleep(PING_INTERVAL).await;
            let ping = Ping(*self.received.lock());
            match tokio::time::timeout(RPC_TIMEOUT, self.peer.call(ping)).await {
                Ok(Ok(Pong { started, other_tasks, relayed })) => {
                    *self.started.lock() = (Instant::now(), started);
                    self.relay(relayed);
                    if last_reported.replace(other_tasks) != Some(other_tasks) {
                        (self.on_change)(Ok(other_tasks));
                    }
                }
                Ok(Err(fault)) => return fault,
                Err(_) => return self.peer.unreachable("it does not answer"),
            }
        }
    }

    fn relay(&self, RelayedOutput { log, stacks }: RelayedOutput) {
        if let Some(profiler) = &self.attempt.job.profiler {
            profiler.profile.lock().merge(stacks);
        }
        // The lock is held while writing, so that a later piece of the log cannot overtake this one.
        let mut received = self.received.lock();
        if let Err(fault) = self.attempt.job.log(&received.accept(log)) {
            self.attempt.cancel_token.cancel_with(fault);
        }
    }
}

impl Executor for RemoteExecutor {
    fn launch(&self, mut task: TaskDescription, done: CompletionCallback) -> TaskCancelGuard {
        let link = Arc::clone(&self.link);
        let published = link.attempt.shuffle_locations.take_from(&mut task.inputs.shuffles);
        let (locations, kept) = published.unzip();
        let launch = LaunchTask { task, locations, received: *link.received.lock() };
        let call = self.link.peer.spawn(launch, move |reply| match reply {
            Ok((completion, relayed)) => {
                link.relay(relayed);
                done(completion);
            }
            Err(fault) => (link.on_change)(Err(fault)),
        });
        Box::new((call, kept))
    }

    fn free(&self, blocks: Vec<BlockId>) {
        self.link.peer.send_one_way(FreeBlocks(blocks));
    }

    fn started(&self) -> Vec<(TaskRunId, Duration)> {
        let (answered, runs) = &*self.link.started.lock();
        runs.iter().map(|(run, age)| (*run, age.saturating_add(answered.elapsed()))).collect()
    }
}
