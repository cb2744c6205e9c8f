//! What one worker keeps for one attempt of a job, whether it drives it or only runs its tasks.

mod started_runs;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;
use wisk_abi::{Fault, JobInfo};
use wisk_data::{DataAccess, Roots, SandboxIdentity, SaveLedger};

use started_runs::StartedRuns;

use crate::attachments::Attachments;
use crate::blocks::{BlockBudget, BlockManager};
use crate::cancellation::CancelToken;
use crate::log::JobLog;
use crate::peer::PublishedLocations;
use crate::profile::JobProfile;
use crate::resources::JobResources;
use crate::sandbox::{
    CompiledModule, InterruptHandle, JobContext, MemoryLimiter, Profiler, Sandbox, Snapshot,
    SnapshotFile,
};
use crate::worker_env::WorkerEnv;
use crate::{AttemptId, JobSpec};

pub(crate) struct Attempt {
    /// The part that the attempt's sandboxes use.
    pub job: Arc<JobContext>,
    pub module: Arc<CompiledModule>,
    pub resources: Arc<JobResources>,
    pub blocks: Arc<BlockManager>,
    pub shuffle_locations: PublishedLocations,
    /// Cancelling this token stops all of the attempt's sandboxes on this worker.
    pub cancel_token: CancelToken,
    /// The latest action's number and snapshot.
    pub snapshot: Mutex<Option<(u32, Arc<Snapshot>)>>,
    pub started: StartedRuns,
    roots: Roots,
    block_budget: Arc<BlockBudget>,
}

/// The inputs of [`Attempt::new`] that do not come from the worker.
pub(crate) struct AttemptParts {
    pub spec: JobSpec,
    pub info: JobInfo,
    pub module: Arc<CompiledModule>,
    pub resources: Arc<JobResources>,
    pub cancel_token: CancelToken,
    pub log: Arc<Mutex<JobLog>>,
    /// Stays empty unless the job is profiled.
    pub profile: Arc<Mutex<JobProfile>>,
}

impl Attempt {
    /// Calls `load_file` for each attached file. `take_over_blocks` gives the blocks that an
    /// earlier attempt of the job left on this worker.
    pub fn new(
        worker: &WorkerEnv,
        parts: AttemptParts,
        load_file: impl Fn(&str) -> Result<Vec<u8>, Fault>,
        take_over_blocks: impl FnOnce(AttemptId) -> Option<Arc<BlockManager>>,
    ) -> Result<Arc<Self>, Fault> {
        let AttemptParts { spec, info, module, resources, cancel_token, log, profile } = parts;
        let roots = match &spec.tenant {
            Some(tenant) => worker.roots.for_tenant(tenant)?,
            None => worker.roots.clone(),
        };
        let attachments = Attachments::store(&worker.block_budget.folder, &spec.files, load_file)?;
        let blocks = take_over_blocks(spec.id)
            .unwrap_or_else(|| worker.new_block_manager(&spec, &info).into());
        let profiler =
            spec.profile.then(|| Profiler::start(module.engine(), profile)).transpose()?;
        let job = JobContext {
            spec,
            info,
            limits: worker.limits.clone(),
            attachments,
            memory_pool: Arc::clone(&worker.resources.memory_pool),
            log,
            output_bytes: AtomicU64::default(),
            profiler,
        };
        Ok(Arc::new(Self {
            job: Arc::new(job),
            module,
            resources,
            blocks,
            shuffle_locations: PublishedLocations::default(),
            cancel_token,
            snapshot: Mutex::default(),
            started: StartedRuns::default(),
            roots,
            block_budget: Arc::clone(&worker.block_budget),
        }))
    }

    pub fn id(&self) -> AttemptId {
        self.job.spec.id
    }

    /// Creates a snapshot's file in memory if admission allows that, and otherwise on disk.
    pub fn snapshot_file(&self, bytes: u64) -> io::Result<SnapshotFile> {
        match self.resources.reserve_snapshot(bytes) {
            Some(reservation) => SnapshotFile::in_memory(Some(Box::new(reservation))),
            None => SnapshotFile::on_disk(&self.block_budget.folder),
        }
    }

    /// `number` differs for every sandbox of the attempt, on every worker.
    pub fn sandbox(
        &self,
        number: u64,
        limiter: Arc<MemoryLimiter>,
        interrupt: Arc<InterruptHandle>,
        random_stream: [u32; 3],
        ledger: Option<Arc<dyn SaveLedger>>,
    ) -> Sandbox {
        let staging = self.job.spec.staging.clone();
        // A resumed save has files that several attempts staged, and their names must differ.
        let number = u64::from(self.id().attempt.cast_unsigned()) << 40 | number;
        let caller = SandboxIdentity { staging, sandbox: number, ledger, meter: limiter.clone() };
        let access = DataAccess::new(self.roots.clone(), caller);
        Sandbox { job: Arc::clone(&self.job), limiter, interrupt, access, random_stream }
    }
}
