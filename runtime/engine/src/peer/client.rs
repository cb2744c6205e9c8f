//! Calls to another worker's engine, about one attempt.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use tokio_util::task::AbortOnDropHandle;
use wisk_abi::{Fault, FaultCode};

use super::wire::{self, End, Envelope, Message};
use super::{Member, Members, Network};
use crate::AttemptId;
use crate::engine::Worker;
use crate::stop::Stop;

/// How long a worker that still holds its lease may leave a simple request unanswered.
pub(super) const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(crate) struct Peer {
    network: Arc<dyn Network>,
    members: Arc<Members>,
    member: Arc<Member>,
    attempt: AttemptId,
}

/// A reply that a thread will block for. Dropping it abandons the call.
pub(crate) struct Pending<T> {
    peer: Peer,
    reply: Receiver<Result<T, Fault>>,
    _call: AbortOnDropHandle<()>,
}

impl Peer {
    /// `None` for a worker that has no network.
    pub fn new(worker: &Worker, member: &Member, attempt: AttemptId) -> Option<Self> {
        let (network, members) = (worker.network.clone()?, Arc::clone(&worker.members));
        Some(Self { network, members, member: Arc::new(member.clone()), attempt })
    }

    /// Tells the worker that the attempt is over.
    pub fn end_attempt(&self, retain_blocks: bool) {
        self.tell(End { retain_blocks });
    }

    pub fn is_far(&self) -> bool {
        self.network.is_far(&self.member.address)
    }

    pub(super) async fn call<M: Message>(&self, message: M) -> Result<M::Reply, Fault> {
        let to = self.member.id.clone();
        let envelope = Envelope { to, attempt: self.attempt, request: message.into_request() };
        let reply = self.network.call(&self.member.address, wire::encode(&envelope)?).await;
        wire::decode(&reply.map_err(|why| self.unreachable(&why))?)?
    }

    /// Makes the call in the background, and passes its reply to `then`.
    pub fn spawn<M: Message>(
        &self,
        message: M,
        then: impl FnOnce(Result<M::Reply, Fault>) + Send + 'static,
    ) -> AbortOnDropHandle<()> {
        let peer = self.clone();
        self.in_background(async move { then(peer.call(message).await) })
    }

    pub fn start<M: Message>(&self, message: M) -> Pending<M::Reply> {
        let (sender, reply) = crossbeam_channel::bounded(1);
        let call = self.spawn(message, move |answer| _ = sender.send(answer));
        Pending { peer: self.clone(), reply, _call: call }
    }

    /// Makes a call whose loss does no harm, since workers also sweep up after attempts.
    pub(super) fn tell<M: Message>(&self, message: M) {
        let peer = self.clone();
        let call = async move { _ = tokio::time::timeout(PATIENCE, peer.call(message)).await };
        self.network.runtime().spawn(call);
    }

    pub(super) fn in_background(
        &self,
        work: impl Future<Output = ()> + Send + 'static,
    ) -> AbortOnDropHandle<()> {
        AbortOnDropHandle::new(self.network.runtime().spawn(work))
    }

    pub(super) fn unreachable(&self, why: &str) -> Fault {
        Fault::new(FaultCode::WorkerLost, format!("cannot reach worker {}: {why}", self.member.id))
    }
}

impl<T> Pending<T> {
    pub fn wait(self, stop: &Stop) -> Result<T, Fault> {
        self.wait_for(PATIENCE, stop)
    }

    pub fn wait_for(self, patience: Duration, stop: &Stop) -> Result<T, Fault> {
        let (peer, since) = (&self.peer, Instant::now());
        let hopeful = || since.elapsed() < patience && !peer.members.has_departed(&peer.member.id);
        let reply = stop.wait(&self.reply, hopeful)?;
        reply.unwrap_or_else(|| Err(peer.unreachable("it does not answer")))
    }
}
