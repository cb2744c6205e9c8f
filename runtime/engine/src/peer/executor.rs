//! Another worker's slots, as a driver uses them.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;
use wisk_abi::Fault;

use super::client::PATIENCE;
use super::wire::{End, Free, Ping};
use super::{Peer, Pending};
use crate::attempt::Attempt;
use crate::blocks::BlockId;
use crate::executor::{Done, Executor, Launched, Task};

/// Pings fetch what long tasks have logged, and find a worker that only this one cannot reach.
const PING_EVERY: Duration = Duration::from_millis(500);

pub(crate) struct RemoteExecutor {
    peer: Peer,
    attempt: Arc<Attempt>,
    on_loss: Arc<dyn Fn(Fault) + Send + Sync>,
    _pings: AbortOnDropHandle<()>,
}

impl RemoteExecutor {
    /// `peer` has been enlisted. `on_loss` is called in place of a task's `done` if it fails.
    pub fn new(
        peer: Peer,
        attempt: &Arc<Attempt>,
        on_loss: impl Fn(Fault) + Send + Sync + 'static,
    ) -> Self {
        let on_loss = Arc::new(on_loss);
        let pings = peer.in_background({
            let (peer, attempt, on_loss) =
                (peer.clone(), Arc::clone(attempt), Arc::clone(&on_loss));
            async move { on_loss(ping(&peer, &attempt).await) }
        });
        Self { peer, attempt: Arc::clone(attempt), on_loss, _pings: pings }
    }

    /// Tells the worker that the attempt is over. The reply, its last log lines, comes once its
    /// tasks have stopped.
    pub fn end(peer: &Peer) -> Pending<String> {
        peer.start(End)
    }

    pub fn end_without_waiting(peer: &Peer) {
        peer.tell(End);
    }
}

/// Returns when the worker is lost.
async fn ping(peer: &Peer, attempt: &Attempt) -> Fault {
    loop {
        tokio::time::sleep(PING_EVERY).await;
        match tokio::time::timeout(PATIENCE, peer.call(Ping)).await {
            Ok(Ok(logged)) => relay(attempt, &logged),
            Ok(Err(fault)) => return fault,
            Err(_) => return peer.unreachable("it does not answer"),
        }
    }
}

fn relay(attempt: &Attempt, logged: &str) {
    if let Err(fault) = attempt.log(logged) {
        attempt.stop.raise(fault);
    }
}

impl Executor for RemoteExecutor {
    fn launch(&self, task: Task, done: Done) -> Launched {
        let (attempt, on_loss) = (Arc::clone(&self.attempt), Arc::clone(&self.on_loss));
        Box::new(self.peer.spawn(task, move |reply| match reply {
            Ok((report, logged)) => {
                relay(&attempt, &logged);
                done(report);
            }
            Err(fault) => on_loss(fault),
        }))
    }

    fn free(&self, blocks: Vec<BlockId>) {
        self.peer.tell(Free(blocks));
    }
}
