//! Another worker's slots, as a driver uses them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use wisk_abi::Fault;

use super::Peer;
use super::client::PATIENCE;
use super::relay::{Received, Unconfirmed};
use super::wire::{End, Free, Launch, Ping};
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
    on_loss: Box<dyn Fn(Fault) + Send + Sync>,
}

impl RemoteExecutor {
    /// `peer` has been enlisted. `on_loss` is called in place of a task's `done` if it fails.
    pub fn new(
        peer: Peer,
        attempt: &Arc<Attempt>,
        on_loss: impl Fn(Fault) + Send + Sync + 'static,
    ) -> Self {
        let (attempt, on_loss) = (Arc::clone(attempt), Box::new(on_loss));
        let started = Mutex::new((Instant::now(), Vec::new()));
        let link = Arc::new(Link { peer, attempt, received: Mutex::default(), started, on_loss });
        let pinged = Arc::clone(&link);
        let pings = async move {
            let fault = pinged.ping().await;
            (pinged.on_loss)(fault);
        };
        Self { _pings: link.peer.in_background(pings), link }
    }

    /// Tells the workers that the attempt is over, and waits a while for their tasks to stop and
    /// for their last log lines.
    pub fn end_all(executors: &[Self], patience: Duration) {
        let since = Instant::now();
        let replies: Vec<_> = executors.iter().map(|it| it.link.peer.start(End)).collect();
        for (executor, reply) in executors.iter().zip(replies) {
            let left = patience.saturating_sub(since.elapsed());
            if let Ok(logged) = reply.wait_for(left, &Stop::default()) {
                executor.link.relay(logged);
            }
        }
    }
}

impl Link {
    /// Returns when the worker is lost.
    async fn ping(&self) -> Fault {
        loop {
            tokio::time::sleep(PING_EVERY).await;
            let ping = Ping(*self.received.lock());
            match tokio::time::timeout(PATIENCE, self.peer.call(ping)).await {
                Ok(Ok((started, logged))) => {
                    *self.started.lock() = (Instant::now(), started);
                    self.relay(logged);
                }
                Ok(Err(fault)) => return fault,
                Err(_) => return self.peer.unreachable("it does not answer"),
            }
        }
    }

    fn relay(&self, logged: Unconfirmed) {
        // Held while writing, so that no later piece gets in first.
        let mut received = self.received.lock();
        if let Err(fault) = self.attempt.log(&received.accept(logged)) {
            self.attempt.stop.raise(fault);
        }
    }
}

impl Executor for RemoteExecutor {
    fn launch(&self, task: Task, done: Done) -> Launched {
        let link = Arc::clone(&self.link);
        let launch = Launch(task, *link.received.lock());
        Box::new(self.link.peer.spawn(launch, move |reply| match reply {
            Ok((report, logged)) => {
                link.relay(logged);
                done(report);
            }
            Err(fault) => (link.on_loss)(fault),
        }))
    }

    fn free(&self, blocks: Vec<BlockId>) {
        self.link.peer.tell(Free(blocks));
    }

    fn started(&self) -> Vec<(RunId, Duration)> {
        let (answered, runs) = &*self.link.started.lock();
        runs.iter().map(|(run, age)| (*run, age.saturating_add(answered.elapsed()))).collect()
    }
}
