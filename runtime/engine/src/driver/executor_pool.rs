//! The executors of one attempt: requests them on other workers, and notices when those leave.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use tokio_util::task::AbortOnDropHandle;
use wisk_abi::{Fault, FaultCode};

use super::idle_slots::usable_slots;
use crate::WorkerInfo;
use crate::blocks::{BlockId, StoredBlock};
use crate::executor::{Executor, LocalExecutor, RemoteExecutor};
use crate::peer::PeerClient;
use crate::peer::wire::{AttemptRegistered, RegisterAttempt};
use crate::scheduler::{ExecutorId, SchedulerEvent, TaskRunId};
use crate::task::TaskCompletion;

/// A worker that failed is tried again after this, doubled for each of its failures in the attempt.
const INITIAL_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF_DOUBLINGS: u32 = 7;
/// How long a job that did not succeed waits to hear that its tasks on other workers have stopped.
const REMOTE_STOP_TIMEOUT: Duration = Duration::from_millis(500);

/// What executors and background calls report to a driver that waits for an action.
pub(super) enum ExecutorEvent {
    RunEnded(TaskRunId, ExecutorId, Box<TaskCompletion>),
    AttemptRegistered(WorkerInfo, Result<AttemptRegistered, Fault>),
    BlocksCopied { source: ExecutorId, target: ExecutorId, copies: Result<Vec<BlockId>, Fault> },
    OtherJobsTasksChanged(ExecutorId, u32),
    ExecutorUnreachable(ExecutorId, Fault),
}

pub(super) struct ExecutorPool {
    pub local: LocalExecutor,
    /// The worker behind each executor id, present or lost.
    pub workers_by_executor: Arc<Vec<WorkerInfo>>,
    remote: HashMap<ExecutorId, RemoteExecutor>,
    /// Every worker on which an executor was ever requested, by worker id.
    contacts: HashMap<String, WorkerContact>,
    members: Arc<Vec<WorkerInfo>>,
    pub event_sender: Sender<ExecutorEvent>,
}

struct WorkerContact {
    peer: PeerClient,
    failures: u32,
    state: RegistrationState,
}

enum RegistrationState {
    Requested { _call: AbortOnDropHandle<()> },
    Active(ExecutorId),
    BackingOff { until: Instant },
}

impl ExecutorPool {
    pub fn new(local: LocalExecutor, event_sender: Sender<ExecutorEvent>) -> Self {
        let workers_by_executor = Arc::new(vec![local.worker.member.clone()]);
        let (remote, contacts, members) = Default::default();
        Self { local, workers_by_executor, remote, contacts, members, event_sender }
    }

    pub fn executor(&self, id: ExecutorId) -> Option<&dyn Executor> {
        match id {
            ExecutorId::LOCAL => Some(&self.local),
            _ => self.remote.get(&id).map(|remote| remote as &dyn Executor),
        }
    }

    /// The driver's own worker can be called like any other.
    pub fn peer(&self, id: ExecutorId) -> Option<PeerClient> {
        let LocalExecutor { worker, attempt } = &self.local;
        PeerClient::new(worker, self.workers_by_executor.get(id.0 as usize)?, attempt.id())
    }

    /// The attempt's executors whose workers are live and not draining.
    pub fn non_draining_executors(&self) -> Vec<ExecutorId> {
        let stays = |id: &ExecutorId| {
            let worker = &self.workers_by_executor[id.0 as usize].id;
            self.members.iter().any(|member| member.id == *worker && !member.draining)
        };
        self.remote.keys().copied().chain([ExecutorId::LOCAL]).filter(stays).collect()
    }

    /// The runs that are known to have started on any worker, each with the time since it started.
    pub fn started(&self) -> Vec<(TaskRunId, Duration)> {
        self.remote.values().flat_map(Executor::started).chain(self.local.started()).collect()
    }

    /// The slots that the job's tasks could run on, whether or not their workers serve it yet.
    pub fn usable_slots(&self) -> u64 {
        let LocalExecutor { worker, attempt } = &self.local;
        let count = |workers: &[WorkerInfo]| usable_slots(workers, attempt.job.spec.ceilings.slots);
        // Without a cluster, the list of live workers is empty.
        count(&worker.membership.live()).max(count(std::slice::from_ref(&worker.member)))
    }

    /// An event for each executor whose worker has left or begun to drain since the last call.
    pub fn membership_changes(&mut self) -> Vec<SchedulerEvent> {
        let members = self.local.worker.membership.live();
        if Arc::ptr_eq(&members, &self.members) {
            return Vec::new();
        }
        let live: HashMap<&str, &WorkerInfo> =
            members.iter().map(|member| (&*member.id, member)).collect();
        let change =
            |(id, contact): (&String, &WorkerContact)| match (&contact.state, live.get(&**id)) {
                (RegistrationState::Active(executor), None) => {
                    Some(SchedulerEvent::ExecutorLost(*executor))
                }
                (RegistrationState::Active(executor), Some(WorkerInfo { draining: true, .. })) => {
                    Some(SchedulerEvent::ExecutorDraining(*executor))
                }
                _ => None,
            };
        let changes = self.contacts.iter().filter_map(change).collect();
        self.members = Arc::clone(&members);
        changes
    }

    /// Whether a worker that has never been asked to serve the attempt had a slot free just now.
    pub fn has_uncontacted_idle_worker(&self) -> bool {
        let worker = &self.local.worker;
        worker.membership.any_idle(|id| id != worker.member.id && !self.contacts.contains_key(id))
    }

    /// Whether a worker that is still live has yet to answer a request for an executor.
    pub fn has_pending_registration(&self) -> bool {
        self.contacts.iter().any(|(id, contact)| {
            matches!(contact.state, RegistrationState::Requested { .. })
                && !self.local.worker.membership.has_departed(id)
        })
    }

    /// Asks each live worker that does not yet serve the attempt.
    pub fn request_executors(&mut self) {
        for member in Arc::clone(&self.members).iter() {
            let is_due = self.contacts.get(&member.id).is_none_or(
                |contact| matches!(contact.state, RegistrationState::BackingOff { until } if until <= Instant::now()),
            );
            if is_due && !member.draining {
                self.request_executor(member, Vec::new());
            }
        }
    }

    /// Asks the live workers that have blocks of earlier attempts, even those that are draining.
    pub fn request_executors_with_blocks(&mut self, mut blocks: HashMap<String, Vec<StoredBlock>>) {
        for member in self.local.worker.membership.live().iter() {
            if let Some(blocks) = blocks.remove(&member.id) {
                self.request_executor(member, blocks);
            }
        }
    }

    fn request_executor(&mut self, member: &WorkerInfo, earlier_blocks: Vec<StoredBlock>) {
        let LocalExecutor { worker, attempt } = &self.local;
        let peer = PeerClient::new(worker, member, attempt.id());
        let Some(peer) = peer.filter(|_| member.id != worker.member.id) else { return };
        let (spec, info) = (Box::new(attempt.job.spec.clone()), attempt.job.info.clone());
        let request = RegisterAttempt { spec, info, driver: worker.member.clone(), earlier_blocks };
        let (event_sender, asked) = (self.event_sender.clone(), member.clone());
        let call = peer.spawn(request, move |reply| {
            _ = event_sender.send(ExecutorEvent::AttemptRegistered(asked, reply))
        });
        let failures = self.contacts.get(&member.id).map_or(0, |contact| contact.failures);
        let state = RegistrationState::Requested { _call: call };
        self.contacts.insert(member.id.clone(), WorkerContact { peer, failures, state });
    }

    /// `reply` says how many tasks other jobs have there.
    pub fn handle_registration(
        &mut self,
        member: WorkerInfo,
        reply: Result<u32, Fault>,
    ) -> Option<SchedulerEvent> {
        let contact = self.contacts.get_mut(&member.id)?;
        let other_tasks = match reply {
            Ok(other_tasks) => other_tasks,
            Err(fault) => {
                // A worker whose memory is full is not at fault.
                if fault.code != FaultCode::OutOfMemory {
                    let job = self.local.attempt.id().job;
                    tracing::warn!(job, worker = member.id, %fault, "a worker cannot run the job's tasks");
                }
                contact.back_off();
                return None;
            }
        };
        let (executor, event_sender) =
            (ExecutorId(self.workers_by_executor.len() as u32), self.event_sender.clone());
        let on_change = move |change: Result<u32, Fault>| {
            _ = event_sender.send(match change {
                Ok(tasks) => ExecutorEvent::OtherJobsTasksChanged(executor, tasks),
                Err(fault) => ExecutorEvent::ExecutorUnreachable(executor, fault),
            });
        };
        let remote = RemoteExecutor::new(contact.peer.clone(), &self.local.attempt, on_change);
        contact.state = RegistrationState::Active(executor);
        self.remote.insert(executor, remote);
        // The worker may have left or begun to drain meanwhile, so this forces a new look at the list.
        self.members = Arc::default();
        let slots = member.slots;
        Arc::make_mut(&mut self.workers_by_executor).push(member);
        Some(SchedulerEvent::ExecutorAdded { executor, slots, other_tasks })
    }

    pub fn remove_executor(&mut self, executor: ExecutorId) {
        self.remote.remove(&executor);
        let worker = &self.workers_by_executor[executor.0 as usize].id;
        tracing::warn!(job = self.local.attempt.id().job, worker, "an executor is lost");
        if let Some(contact) = self.contacts.get_mut(worker) {
            contact.back_off();
        }
    }

    /// Tells every worker that was asked that the attempt is over.
    pub fn end_attempt_everywhere(mut self, has_succeeded: bool, retain_blocks: bool) {
        let mut awaited = Vec::new();
        for WorkerContact { peer, state, .. } in self.contacts.values() {
            match state {
                RegistrationState::Active(id) if !has_succeeded => {
                    awaited.extend(self.remote.remove(id))
                }
                _ => peer.end_attempt(retain_blocks),
            }
        }
        RemoteExecutor::end_all(&awaited, retain_blocks, REMOTE_STOP_TIMEOUT);
    }
}

impl WorkerContact {
    fn back_off(&mut self) {
        let until =
            Instant::now() + INITIAL_BACKOFF * (1 << self.failures.min(MAX_BACKOFF_DOUBLINGS));
        self.failures += 1;
        self.state = RegistrationState::BackingOff { until };
    }
}
