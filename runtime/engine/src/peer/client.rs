//! Calls to another worker's engine, about one attempt.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use tokio_util::task::AbortOnDropHandle;
use wisk_abi::{Fault, FaultCode};

use super::wire::{self, EndAttempt, Envelope, PeerMessage};
use crate::AttemptId;
use crate::cancellation::CancelToken;
use crate::cluster::{Membership, Network, WorkerInfo};
use crate::worker_env::WorkerEnv;

/// How long a worker that still holds its lease may leave a simple request unanswered.
pub(crate) const RPC_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(crate) struct PeerClient {
    network: Arc<dyn Network>,
    membership: Arc<Membership>,
    member: Arc<WorkerInfo>,
    attempt: AttemptId,
}

/// A reply that a thread will block for. Dropping it abandons the call.
pub(crate) struct PendingReply<T> {
    peer: PeerClient,
    reply: Receiver<Result<T, Fault>>,
    _call: AbortOnDropHandle<()>,
}

impl PeerClient {
    /// `None` for a worker that has no network.
    pub fn new(worker: &WorkerEnv, member: &WorkerInfo, attempt: AttemptId) -> Option<Self> {
        let (network, membership) = (worker.network.clone()?, Arc::clone(&worker.membership));
        Some(Self { network, membership, member: Arc::new(member.clone()), attempt })
    }

    /// Tells the worker that the attempt is over.
    pub fn end_attempt(&self, retain_blocks: bool) {
        self.send_one_way(EndAttempt { retain_blocks });
    }

    pub fn is_other_machine(&self) -> bool {
        self.network.is_other_machine(&self.member.address)
    }

    pub async fn call<M: PeerMessage>(&self, message: M) -> Result<M::Reply, Fault> {
        let to = self.member.id.clone();
        let envelope = Envelope { to, attempt: self.attempt, request: message.into_request() };
        let reply = self.network.call(&self.member.address, wire::encode(&envelope)?).await;
        wire::decode(&reply.map_err(|why| self.unreachable(&why))?)?
    }

    /// Makes the call in the background, and passes its reply to `then`.
    pub fn spawn<M: PeerMessage>(
        &self,
        message: M,
        then: impl FnOnce(Result<M::Reply, Fault>) + Send + 'static,
    ) -> AbortOnDropHandle<()> {
        let peer = self.clone();
        self.spawn_on_network_runtime(async move { then(peer.call(message).await) })
    }

    pub fn start<M: PeerMessage>(&self, message: M) -> PendingReply<M::Reply> {
        let (sender, reply) = crossbeam_channel::bounded(1);
        let call = self.spawn(message, move |answer| _ = sender.send(answer));
        PendingReply { peer: self.clone(), reply, _call: call }
    }

    /// Sends a message without waiting. Losing it does no harm, since workers also clean up ended attempts.
    pub fn send_one_way<M: PeerMessage>(&self, message: M) {
        let peer = self.clone();
        let call = async move { _ = tokio::time::timeout(RPC_TIMEOUT, peer.call(message)).await };
        self.network.runtime().spawn(call);
    }

    pub fn spawn_on_network_runtime(
        &self,
        work: impl Future<Output = ()> + Send + 'static,
    ) -> AbortOnDropHandle<()> {
        AbortOnDropHandle::new(self.network.runtime().spawn(work))
    }

    pub fn unreachable(&self, why: &str) -> Fault {
        Fault::new(FaultCode::WorkerLost, format!("cannot reach worker {}: {why}", self.member.id))
    }
}

impl<T> PendingReply<T> {
    pub fn wait(self, cancel_token: &CancelToken) -> Result<T, Fault> {
        self.wait_for(RPC_TIMEOUT, cancel_token)
    }

    pub fn wait_for(self, timeout: Duration, cancel_token: &CancelToken) -> Result<T, Fault> {
        let (peer, since) = (&self.peer, Instant::now());
        let keep_waiting =
            || since.elapsed() < timeout && !peer.membership.has_departed(&peer.member.id);
        let reply = cancel_token.recv_while(&self.reply, keep_waiting)?;
        reply.unwrap_or_else(|| Err(peer.unreachable("it does not answer")))
    }
}
