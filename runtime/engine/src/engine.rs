//! The engine as its users see it: one worker's slots, blocks and compiled modules.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use wisk_abi::{Fault, JobInfo};
use wisk_data::Roots;

use crate::attachments::Attachments;
use crate::attempt::{Attempt, bookkeeping_bytes};
use crate::blocks::{Blocks, RetainedBlocks, Space};
use crate::limits::mib;
use crate::module::Programs;
use crate::peer::{self, Hosted, Members};
use crate::resources::Resources;
use crate::{AttemptId, ClaimCapacity, JobHandle, JobHost, JobSpec, Limits, Member, Network};

/// How long the end of an attempt waits for tasks that were told to stop.
const STOPPING_TIME: Duration = Duration::from_secs(5);

pub struct EngineConfig {
    /// This worker. `wisk run` is `local`, with no address.
    pub member: Member,
    /// The memory for sandboxes, snapshots and compiles. Three quarters of the machine's if absent.
    pub memory_mb: Option<u64>,
    /// The block store's memory, beyond which it uses the disk.
    pub block_memory_mb: u64,
    /// For attached files, and for the blocks and snapshots that do not fit in memory.
    pub scratch_dir: PathBuf,
    /// For compiled modules. Engines on one machine may share it.
    pub cache_dir: PathBuf,
    pub roots: Roots,
    pub limits: Limits,
    /// How to reach other workers, if there can be any.
    pub network: Option<Arc<dyn Network>>,
}

/// What an engine is doing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub drivers: u32,
    pub running_tasks: u32,
    pub waiting_tasks: u32,
    /// The part of the worker's memory that is set aside.
    pub reserved_bytes: u64,
    pub block_memory_bytes: u64,
    pub block_disk_bytes: u64,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Engine(Arc<Worker>);

/// What all of an engine's jobs share.
pub(crate) struct Worker {
    pub member: Member,
    pub limits: Limits,
    pub roots: Roots,
    pub programs: Programs,
    pub resources: Arc<Resources>,
    pub space: Arc<Space>,
    pub network: Option<Arc<dyn Network>>,
    pub members: Arc<Members>,
    pub drivers: AtomicU32,
    attempts: Mutex<HashMap<AttemptId, Hosted>>,
    retained: RetainedBlocks,
}

impl Engine {
    pub fn new(config: EngineConfig) -> Result<Self, Fault> {
        let EngineConfig { member, limits, roots, network, .. } = config;
        // Snapshots, open inputs and running remote tasks each take a descriptor.
        let most = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });

        let memory = config.memory_mb.map_or_else(|| machine_memory() / 4 * 3, mib);
        // Whatever is left now is tried again by the next process.
        let _ = Attachments::remove_abandoned(&config.scratch_dir);
        Ok(Self(Arc::new(Worker {
            programs: Programs::new(config.cache_dir, &limits)?,
            resources: Resources::new(member.slots, memory, &limits)?,
            space: Arc::new(Space::new(mib(config.block_memory_mb), config.scratch_dir)),
            members: Arc::default(),
            drivers: AtomicU32::new(0),
            attempts: Mutex::default(),
            retained: RetainedBlocks::default(),
            member,
            limits,
            roots,
            network,
        })))
    }

    /// Starts the driver on a thread of its own, and returns at once.
    pub fn start_job(&self, spec: JobSpec, host: Arc<dyn JobHost>) -> JobHandle {
        JobHandle::start(&self.0, spec, host)
    }

    /// What this worker could start now, of at most `most_jobs`, and the job that it keeps room for.
    pub fn claim_capacity(&self, most_jobs: u32) -> (ClaimCapacity, Option<i64>) {
        self.0.resources.claim_capacity(most_jobs)
    }

    /// Takes the id and `memory_mb` of a queued job that was next and did not fit. Until that job
    /// starts here, or this is called with another, later jobs get only the memory that it can spare.
    pub fn keep_room_for(&self, job: Option<(i64, Option<u64>)>) {
        let bytes = |asked_mb| mib(self.0.limits.sandbox_mb(asked_mb));
        self.0.resources.keep_room_for(job.map(|(id, asked_mb)| (id, bytes(asked_mb))));
    }

    pub fn total_memory_mb(&self) -> u64 {
        self.0.resources.total_bytes() >> 20
    }

    /// Gives the ids of the workers that had a slot free at their last heartbeat.
    pub fn set_idle_members(&self, ids: Vec<String>) {
        self.0.members.set_idle(ids);
    }

    /// Gives the live workers, with or without this one. What ran or lay on any other counts as lost.
    pub fn set_members(&self, members: Vec<Member>) {
        self.0.members.set(members);
    }

    /// Answers another engine's [`Network::call`].
    pub async fn serve_peer(&self, request: Bytes) -> Bytes {
        peer::serve(&self.0, &request).await
    }

    /// The attempts of other workers' drivers that have tasks or blocks here.
    pub fn guest_attempts(&self) -> Vec<AttemptId> {
        let attempts = self.0.attempts.lock();
        attempts.iter().filter(|(_, hosted)| hosted.driver.is_some()).map(|(id, _)| *id).collect()
    }

    /// Stops such an attempt's tasks, without waiting for that, and frees its blocks or retains them
    /// for the job's next attempt. Drivers ask for this themselves, unless they die.
    pub fn drop_attempt(&self, id: AttemptId, retain_blocks: bool) {
        let worker = Arc::clone(&self.0);
        self.in_background(move || drop(worker.end_attempt(id, retain_blocks)));
    }

    /// The attempts that are over and whose blocks wait here for a later one.
    pub fn retained_attempts(&self) -> Vec<AttemptId> {
        self.0.retained.attempts()
    }

    /// Frees the blocks of these attempts, and any that have waited too long.
    pub fn free_retained(&self, attempts: &[AttemptId]) {
        let blocks = self.0.retained.remove(attempts);
        if !blocks.is_empty() {
            self.in_background(move || drop(blocks));
        }
    }

    fn in_background(&self, work: impl FnOnce() + Send + 'static) {
        if let Some(network) = &self.0.network {
            network.runtime().spawn_blocking(work);
        }
    }

    pub fn load(&self) -> Load {
        let (running_tasks, waiting_tasks, reserved_bytes) = self.0.resources.load();
        Load {
            drivers: self.0.drivers.load(Relaxed),
            running_tasks,
            waiting_tasks,
            reserved_bytes,
            block_memory_bytes: self.0.space.memory_used.load(Relaxed),
            block_disk_bytes: self.0.space.disk_used.load(Relaxed),
        }
    }
}

impl Worker {
    /// An attempt that is already here stays as it is.
    pub fn host(&self, hosted: Hosted) {
        self.attempts.lock().entry(hosted.attempt.spec.id).or_insert(hosted);
    }

    pub fn hosted(&self, id: AttemptId) -> Option<Hosted> {
        self.attempts.lock().get(&id).cloned()
    }

    pub fn new_blocks(&self, spec: &JobSpec, info: &JobInfo) -> Blocks {
        let scratch =
            Space::scratch_for(&self.space, spec.tenant.as_deref(), spec.ceilings.scratch_mb);
        Blocks::new(scratch, &self.limits, bookkeeping_bytes(info))
    }

    /// The blocks of the job's earlier attempt here, which is ended first if need be.
    pub fn take_over_blocks(&self, id: AttemptId) -> Option<Arc<Blocks>> {
        if id.attempt <= 1 {
            return None;
        }
        let is_earlier = |other: &AttemptId| other.job == id.job && other.attempt < id.attempt;
        let earlier: Vec<_> = self.attempts.lock().keys().copied().filter(is_earlier).collect();
        earlier.into_iter().for_each(|earlier| drop(self.end_attempt(earlier, true)));
        self.retained.take_for(id)
    }

    /// Stops the attempt's tasks here and waits for them. Unless they are retained, its blocks go with
    /// its last reference.
    pub fn end_attempt(&self, id: AttemptId, retain_blocks: bool) -> Option<Arc<Attempt>> {
        let mut attempts = self.attempts.lock();
        let attempt = attempts.remove(&id)?.attempt;
        // Under the lock, so that the next attempt finds the blocks in one place or the other.
        if retain_blocks {
            self.retained.insert(id, Arc::clone(&attempt.blocks));
        }
        drop(attempts);
        attempt.stop.cancel();
        attempt.resources.end(STOPPING_TIME);
        *attempt.snapshot.lock() = None;
        Some(attempt)
    }
}

/// In bytes; less in a container that has a limit.
fn machine_memory() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory_specifics(sysinfo::MemoryRefreshKind::nothing().with_ram());
    system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
}
