//! The workers that serve one attempt: enlisting them as they appear, and noticing that they go.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use tokio_util::task::AbortOnDropHandle;
use wisk_abi::{Fault, FaultCode};

use super::idle_slots::usable_slots;
use crate::Member;
use crate::blocks::{BlockId, Made};
use crate::executor::{Executor, LocalExecutor, Report};
use crate::peer::{Enlist, Enlisted, Peer, RemoteExecutor};
use crate::scheduler::{Event, ExecutorId, RunId};

/// A worker that failed is tried again after this, doubled for each of its failures in the attempt.
const FIRST_RETRY: Duration = Duration::from_millis(500);
const MOST_DOUBLINGS: u32 = 7;
/// How long a job that did not succeed waits to hear that its tasks elsewhere have stopped.
const FAREWELL: Duration = Duration::from_millis(500);

/// What wakes a driver that waits for an action.
pub(super) enum Signal {
    Ended(RunId, ExecutorId, Box<Report>),
    Enlisted(Member, Result<Enlisted, Fault>),
    Copied { source: ExecutorId, target: ExecutorId, copies: Result<Vec<BlockId>, Fault> },
    OtherTasks(ExecutorId, u32),
    Unreachable(ExecutorId, Fault),
}

pub(super) struct Fleet {
    pub local: LocalExecutor,
    /// The worker behind each executor id, present or lost.
    pub directory: Arc<Vec<Member>>,
    remote: HashMap<ExecutorId, RemoteExecutor>,
    /// By worker id, each that was ever asked.
    contacts: HashMap<String, Contact>,
    members: Arc<Vec<Member>>,
    pub signals: Sender<Signal>,
}

struct Contact {
    peer: Peer,
    failures: u32,
    standing: Standing,
}

enum Standing {
    Asked { _call: AbortOnDropHandle<()> },
    Serving(ExecutorId),
    Resting { until: Instant },
}

impl Fleet {
    pub fn new(local: LocalExecutor, signals: Sender<Signal>) -> Self {
        let directory = Arc::new(vec![local.worker.member.clone()]);
        let (remote, contacts, members) = Default::default();
        Self { local, directory, remote, contacts, members, signals }
    }

    pub fn executor(&self, id: ExecutorId) -> Option<&dyn Executor> {
        match id {
            ExecutorId::LOCAL => Some(&self.local),
            _ => self.remote.get(&id).map(|remote| remote as &dyn Executor),
        }
    }

    /// The driver's own worker can be called like any other.
    pub fn peer(&self, id: ExecutorId) -> Option<Peer> {
        let LocalExecutor { worker, attempt } = &self.local;
        Peer::new(worker, self.directory.get(id.0 as usize)?, attempt.spec.id)
    }

    /// Those that serve the attempt and are not draining.
    pub fn staying_executors(&self) -> Vec<ExecutorId> {
        let stays = |id: &ExecutorId| {
            let worker = &self.directory[id.0 as usize].id;
            self.members.iter().any(|member| member.id == *worker && !member.draining)
        };
        self.remote.keys().copied().chain([ExecutorId::LOCAL]).filter(stays).collect()
    }

    /// The runs that are known to have started on any worker, each with the time since.
    pub fn started(&self) -> Vec<(RunId, Duration)> {
        self.remote.values().flat_map(Executor::started).chain(self.local.started()).collect()
    }

    /// The slots that the job's tasks could run on, whether or not their workers serve it yet.
    pub fn usable_slots(&self) -> u64 {
        let LocalExecutor { worker, attempt } = &self.local;
        let count = |workers: &[Member]| usable_slots(workers, attempt.spec.ceilings.slots);
        // Without a cluster, the list of live workers is empty.
        count(&worker.members.live()).max(count(std::slice::from_ref(&worker.member)))
    }

    /// What has become of the serving workers since the last look at the list of live ones.
    pub fn changes(&mut self) -> Vec<Event> {
        let members = self.local.worker.members.live();
        if Arc::ptr_eq(&members, &self.members) {
            return Vec::new();
        }
        let live: HashMap<&str, &Member> =
            members.iter().map(|member| (&*member.id, member)).collect();
        let change = |(id, contact): (&String, &Contact)| match (&contact.standing, live.get(&**id))
        {
            (Standing::Serving(executor), None) => Some(Event::Lost(*executor)),
            (Standing::Serving(executor), Some(Member { draining: true, .. })) => {
                Some(Event::Draining(*executor))
            }
            _ => None,
        };
        let changes = self.contacts.iter().filter_map(change).collect();
        self.members = Arc::clone(&members);
        changes
    }

    /// Whether a worker that has never been asked to serve the attempt had a slot free just now.
    pub fn has_unasked_idle_worker(&self) -> bool {
        let worker = &self.local.worker;
        worker.members.any_idle(|id| id != worker.member.id && !self.contacts.contains_key(id))
    }

    /// From a worker that is still live.
    pub fn awaits_answer(&self) -> bool {
        self.contacts.iter().any(|(id, contact)| {
            matches!(contact.standing, Standing::Asked { .. })
                && !self.local.worker.members.has_departed(id)
        })
    }

    /// Asks each live worker that does not yet serve the attempt.
    pub fn enlist(&mut self) {
        for member in Arc::clone(&self.members).iter() {
            let is_due = self.contacts.get(&member.id).is_none_or(
                |contact| matches!(contact.standing, Standing::Resting { until } if until <= Instant::now()),
            );
            if is_due && !member.draining {
                self.ask(member, Vec::new());
            }
        }
    }

    /// Asks the live workers that have blocks of earlier attempts, even those that are draining.
    pub fn enlist_holders(&mut self, mut blocks: HashMap<String, Vec<Made>>) {
        for member in self.local.worker.members.live().iter() {
            if let Some(blocks) = blocks.remove(&member.id) {
                self.ask(member, blocks);
            }
        }
    }

    fn ask(&mut self, member: &Member, earlier_blocks: Vec<Made>) {
        let LocalExecutor { worker, attempt } = &self.local;
        let peer = Peer::new(worker, member, attempt.spec.id);
        let Some(peer) = peer.filter(|_| member.id != worker.member.id) else { return };
        let (spec, info) = (Box::new(attempt.spec.clone()), attempt.info.clone());
        let request = Enlist { spec, info, driver: worker.member.clone(), earlier_blocks };
        let (signals, asked) = (self.signals.clone(), member.clone());
        let call =
            peer.spawn(request, move |reply| _ = signals.send(Signal::Enlisted(asked, reply)));
        let failures = self.contacts.get(&member.id).map_or(0, |contact| contact.failures);
        let standing = Standing::Asked { _call: call };
        self.contacts.insert(member.id.clone(), Contact { peer, failures, standing });
    }

    /// `reply` says how many tasks other jobs have there.
    pub fn enlisted(&mut self, member: Member, reply: Result<u32, Fault>) -> Option<Event> {
        let contact = self.contacts.get_mut(&member.id)?;
        let other_tasks = match reply {
            Ok(other_tasks) => other_tasks,
            Err(fault) => {
                // A worker whose memory is full is not at fault.
                if fault.code != FaultCode::OutOfMemory {
                    let job = self.local.attempt.spec.id.job;
                    tracing::warn!(job, worker = member.id, %fault, "a worker cannot run the job's tasks");
                }
                contact.rest();
                return None;
            }
        };
        let (executor, signals) = (ExecutorId(self.directory.len() as u32), self.signals.clone());
        let on_change = move |change: Result<u32, Fault>| {
            _ = signals.send(match change {
                Ok(tasks) => Signal::OtherTasks(executor, tasks),
                Err(fault) => Signal::Unreachable(executor, fault),
            });
        };
        let remote = RemoteExecutor::new(contact.peer.clone(), &self.local.attempt, on_change);
        contact.standing = Standing::Serving(executor);
        self.remote.insert(executor, remote);
        // It may have left or begun to drain meanwhile, so the list is looked at again.
        self.members = Arc::default();
        let slots = member.slots;
        Arc::make_mut(&mut self.directory).push(member);
        Some(Event::Joined { executor, slots, other_tasks })
    }

    pub fn dismiss(&mut self, executor: ExecutorId) {
        self.remote.remove(&executor);
        let worker = &self.directory[executor.0 as usize].id;
        tracing::warn!(job = self.local.attempt.spec.id.job, worker, "an executor is lost");
        if let Some(contact) = self.contacts.get_mut(worker) {
            contact.rest();
        }
    }

    /// Tells every worker that was asked that the attempt is over.
    pub fn disband(mut self, has_succeeded: bool, retain_blocks: bool) {
        let mut awaited = Vec::new();
        for Contact { peer, standing, .. } in self.contacts.values() {
            match standing {
                Standing::Serving(id) if !has_succeeded => awaited.extend(self.remote.remove(id)),
                _ => peer.end_attempt(retain_blocks),
            }
        }
        RemoteExecutor::end_all(&awaited, retain_blocks, FAREWELL);
    }
}

impl Contact {
    fn rest(&mut self) {
        let until = Instant::now() + FIRST_RETRY * (1 << self.failures.min(MOST_DOUBLINGS));
        self.failures += 1;
        self.standing = Standing::Resting { until };
    }
}
