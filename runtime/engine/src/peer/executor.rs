//! Another worker's slots, as a driver uses them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use wisk_abi::Fault;

use super::Peer;
use super::client::PATIENCE;
use super::relay::{Received, Relayed};
use super::wire::{End, Free, Launch, Ping, Pong};
use crate::attempt::Attempt;
use crate::blocks::BlockId;
use crate::executor::{Done, Executor, Launched, Task};
use crate::scheduler::RunId;
use crate::stop::Stop;

/// Pings fetch which tasks have started and what they have logged, and find a worker that only this
/// one cannot reach.
const PING_EVERY: Duration = Duration::from_millis(500);

pub(crate) struct RemoteExecutor {
    link: Arc<Link>,
    _pings: AbortOnDropHandle<()>,
}

/// What the calls to one executor share.
struct Link {
    peer: Peer,
    attempt: Arc<Attempt>,
    received: Mutex<Received>,
    /// When the last ping was answered, and the runs that had started then.
    started: Mutex<(Instant, Vec<(RunId, Duration)>)>,
    on_change: Box<dyn Fn(Result<u32, Fault>) + Send + Sync>,
}

impl RemoteExecutor {
    /// `peer` has been enlisted. `on_change` is given how many tasks other jobs have there, now and
    /// then. If the worker is lost it is given the fault, and no task's `done` is called.
    pub fn new(
        peer: Peer,
        attempt: &Arc<Attempt>,
        on_change: impl Fn(Result<u32, Fault>) + Send + Sync + 'static,
    ) -> Self {
        let (attempt, on_change) = (Arc::clone(attempt), Box::new(on_change));
        let started = Mutex::new((Instant::now(), Vec::new()));
        let link = Arc::new(Link { peer, attempt, received: Mutex::default(), started, on_change });
        let pinged = Arc::clone(&link);
        let pings = async move {
            let fault = pinged.ping().await;
            (pinged.on_change)(Err(fault));
        };
        Self { _pings: link.peer.in_background(pings), link }
    }

    /// Tells the workers that the attempt is over, and waits a while for their tasks to stop and
    /// for their last log lines.
    pub fn end_all(executors: &[Self], retain_blocks: bool, patience: Duration) {
        let since = Instant::now();
        let replies: Vec<_> =
            executors.iter().map(|it| it.link.peer.start(End { retain_blocks })).collect();
        for (executor, reply) in executors.iter().zip(replies) {
            let left = patience.saturating_sub(since.elapsed());
            if let Ok(relayed) = reply.wait_for(left, &Stop::default()) {
                executor.link.relay(relayed);
            }
        }
    }
}

impl Link {
    /// Returns when the worker is lost.
    async fn ping(&self) -> Fault {
        let mut told = None;
        loop {
            tokio::time::sleep(PING_EVERY).await;
            let ping = Ping(*self.received.lock());
            match tokio::time::timeout(PATIENCE, self.peer.call(ping)).await {
                Ok(Ok(Pong { started, other_tasks, relayed })) => {
                    *self.started.lock() = (Instant::now(), started);
                    self.relay(relayed);
                    if told.replace(other_tasks) != Some(other_tasks) {
                        (self.on_change)(Ok(other_tasks));
                    }
                }
                Ok(Err(fault)) => return fault,
                Err(_) => return self.peer.unreachable("it does not answer"),
            }
        }
    }

    fn relay(&self, Relayed { log, stacks }: Relayed) {
        if let Some(profiler) = &self.attempt.profiler {
            profiler.profile.lock().merge(stacks);
        }
        // Held while writing, so that no later piece gets in first.
        let mut received = self.received.lock();
        if let Err(fault) = self.attempt.log(&received.accept(log)) {
            self.attempt.stop.raise(fault);
        }
    }
}

impl Executor for RemoteExecutor {
    fn launch(&self, mut task: Task, done: Done) -> Launched {
        let link = Arc::clone(&self.link);
        let published = link.attempt.shuffle_locations.take_from(&mut task.inputs.shuffles);
        let (locations, kept) = published.unzip();
        let launch = Launch { task, locations, received: *link.received.lock() };
        let call = self.link.peer.spawn(launch, move |reply| match reply {
            Ok((report, relayed)) => {
                link.relay(relayed);
                done(report);
            }
            Err(fault) => (link.on_change)(Err(fault)),
        });
        Box::new((call, kept))
    }

    fn free(&self, blocks: Vec<BlockId>) {
        self.link.peer.tell(Free(blocks));
    }

    fn started(&self) -> Vec<(RunId, Duration)> {
        let (answered, runs) = &*self.link.started.lock();
        runs.iter().map(|(run, age)| (*run, age.saturating_add(answered.elapsed()))).collect()
    }
}
