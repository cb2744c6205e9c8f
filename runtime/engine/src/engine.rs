//! The engine as its users see it: one worker's slots, blocks and compiled modules.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use bytes::Bytes;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use wisk_abi::Fault;
use wisk_data::Roots;

use crate::attachments::Attachments;
use crate::attempt_registry::AttemptRegistry;
use crate::blocks::BlockBudget;
use crate::limits::mib_to_bytes;
use crate::module::ModuleCache;
use crate::resources::ResourceManager;
use crate::worker_env::WorkerEnv;
use crate::{
    AttemptId, ClaimCapacity, JobHandle, JobHost, JobSpec, Limits, Network, WorkerInfo, peer_server,
};

pub struct EngineConfig {
    /// This worker. `wisk run` is `local`, with no address.
    pub member: WorkerInfo,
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
pub struct EngineLoad {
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
pub struct Engine {
    worker: Arc<WorkerEnv>,
    attempts: Arc<AttemptRegistry>,
}

impl Engine {
    pub fn new(config: EngineConfig) -> Result<Self, Fault> {
        let EngineConfig { member, limits, roots, network, .. } = config;
        // Snapshots, open inputs and running remote tasks each take a descriptor.
        let max = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: max, maximum: max });

        let memory = config.memory_mb.map_or_else(|| machine_memory() / 4 * 3, mib_to_bytes);
        // The next process to start retries any folder that cannot be removed now.
        let _ = Attachments::remove_abandoned(&config.scratch_dir);
        let worker = Arc::new(WorkerEnv {
            module_cache: ModuleCache::new(config.cache_dir, &limits)?,
            resources: ResourceManager::new(member.slots, memory, &limits)?,
            block_budget: Arc::new(BlockBudget::new(
                mib_to_bytes(config.block_memory_mb),
                config.scratch_dir,
            )),
            membership: Arc::default(),
            drivers: AtomicU32::new(0),

            member,
            limits,
            roots,
            network,
        });
        Ok(Self { worker, attempts: Arc::default() })
    }

    /// Starts the driver on a thread of its own, and returns at once.
    pub fn start_job(&self, spec: JobSpec, host: Arc<dyn JobHost>) -> JobHandle {
        JobHandle::start(&self.worker, &self.attempts, spec, host)
    }

    /// Returns what this worker could start now, up to `max_jobs` jobs, and the id of the job for
    /// which it keeps room.
    pub fn claim_capacity(&self, max_jobs: u32) -> (ClaimCapacity, Option<i64>) {
        self.worker.resources.claim_capacity(max_jobs)
    }

    /// Takes the id and `memory_mb` of a queued job that was next and did not fit. Until that job
    /// starts here, or this is called with another, later jobs get only memory that will not delay
    /// it.
    pub fn reserve_for_passed_over_job(&self, job: Option<(i64, Option<u64>)>) {
        let bytes = |asked_mb| mib_to_bytes(self.worker.limits.sandbox_mb(asked_mb));
        self.worker
            .resources
            .reserve_for_passed_over_job(job.map(|(id, asked_mb)| (id, bytes(asked_mb))));
    }

    pub fn total_memory_mb(&self) -> u64 {
        self.worker.resources.total_bytes() >> 20
    }

    /// Sets the ids of the workers that had a slot free at their last heartbeat.
    pub fn set_idle_members(&self, ids: Vec<String>) {
        self.worker.membership.set_idle(ids);
    }

    /// Sets the live workers, with or without this one. Tasks and blocks on any other worker count as lost.
    pub fn set_members(&self, members: Vec<WorkerInfo>) {
        self.worker.membership.set(members);
    }

    /// Answers another engine's [`Network::call`].
    pub async fn serve_peer(&self, request: Bytes) -> Bytes {
        peer_server::serve(&self.worker, &self.attempts, &request).await
    }

    /// The attempts of other workers' drivers that have tasks or blocks here.
    pub fn attempts_with_remote_driver(&self) -> Vec<AttemptId> {
        self.attempts.ids_with_remote_driver()
    }

    /// Cancels the tasks of another worker's attempt, without waiting for them. Its blocks are
    /// freed, or retained for the job's next attempt. This cleans up after a driver that died,
    /// since a live one ends its attempt itself.
    pub fn drop_attempt(&self, id: AttemptId, retain_blocks: bool) {
        let attempts = Arc::clone(&self.attempts);
        self.in_background(move || drop(attempts.end_attempt(id, retain_blocks)));
    }

    /// The attempts that are over and whose blocks wait here for a later one.
    pub fn retained_attempts(&self) -> Vec<AttemptId> {
        self.attempts.retained.attempts()
    }

    /// Frees the blocks of these attempts, and any that have waited too long.
    pub fn free_retained(&self, attempts: &[AttemptId]) {
        let blocks = self.attempts.retained.remove(attempts);
        if !blocks.is_empty() {
            self.in_background(move || drop(blocks));
        }
    }

    fn in_background(&self, work: impl FnOnce() + Send + 'static) {
        if let Some(network) = &self.worker.network {
            network.runtime().spawn_blocking(work);
        }
    }

    pub fn load(&self) -> EngineLoad {
        let (running_tasks, waiting_tasks, reserved_bytes) = self.worker.resources.load();
        EngineLoad {
            drivers: self.worker.drivers.load(Relaxed),
            running_tasks,
            waiting_tasks,
            reserved_bytes,
            block_memory_bytes: self.worker.block_budget.memory_used.load(Relaxed),
            block_disk_bytes: self.worker.block_budget.disk_used.load(Relaxed),
        }
    }
}

/// The machine's memory in bytes, or the container's limit if there is one.
fn machine_memory() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory_specifics(sysinfo::MemoryRefreshKind::nothing().with_ram());
    system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
}
