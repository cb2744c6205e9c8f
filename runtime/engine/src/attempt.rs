//! What one worker keeps for one attempt of a job, whether it drives it or only runs its tasks.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;
use wisk_abi::{Fault, JobInfo};
use wisk_data::{Access, Caller, Ledger, Roots};

use crate::attachments::Attachments;
use crate::blocks::{Blocks, Space};
use crate::engine::Worker;
use crate::executor::StartedRuns;
use crate::log::Log;
use crate::peer::PublishedLocations;
use crate::profile::Profile;
use crate::resources::JobResources;
use crate::sandbox::{
    Allowance, Interrupt, Profiler, Program, Sandbox, Snapshot, SnapshotFile, SpareMemories,
};
use crate::stop::Stop;
use crate::{JobSpec, Limits};

const LEAST_BOOKKEEPING_BYTES: u64 = 256 << 20;

/// The most memory for the index of an attempt's blocks, and again for its running action.
pub(crate) fn bookkeeping_bytes(info: &JobInfo) -> u64 {
    info.memory_bytes.max(LEAST_BOOKKEEPING_BYTES)
}

pub(crate) struct Attempt {
    pub spec: JobSpec,
    pub info: JobInfo,
    pub limits: Limits,
    pub program: Arc<Program>,
    pub attachments: Option<Attachments>,
    pub resources: Arc<JobResources>,
    pub spares: Arc<SpareMemories>,
    pub blocks: Arc<Blocks>,
    pub shuffle_locations: PublishedLocations,
    /// The parent of every sandbox's own.
    pub stop: Stop,
    /// Beside the driver, the job's log. Elsewhere, what is yet to be sent to it.
    pub log: Arc<Mutex<Log>>,
    /// The latest action's number and snapshot.
    pub snapshot: Mutex<Option<(u32, Arc<Snapshot>)>>,
    pub output_bytes: AtomicU64,
    pub started: StartedRuns,
    pub profiler: Option<Arc<Profiler>>,
    roots: Roots,
    space: Arc<Space>,
}

/// What an attempt is made of, besides what its worker has.
pub(crate) struct AttemptParts {
    pub spec: JobSpec,
    pub info: JobInfo,
    pub program: Arc<Program>,
    pub resources: Arc<JobResources>,
    pub stop: Stop,
    pub log: Arc<Mutex<Log>>,
    /// Stays empty unless the job is profiled.
    pub profile: Arc<Mutex<Profile>>,
}

impl Attempt {
    /// Calls `load_file` for each attached file.
    pub fn new(
        worker: &Worker,
        parts: AttemptParts,
        load_file: impl Fn(&str) -> Result<Vec<u8>, Fault>,
    ) -> Result<Arc<Self>, Fault> {
        let AttemptParts { spec, info, program, resources, stop, log, profile } = parts;
        let roots = match &spec.tenant {
            Some(tenant) => worker.roots.for_tenant(tenant)?,
            None => worker.roots.clone(),
        };
        Ok(Arc::new(Self {
            attachments: Attachments::store(&worker.space.folder, &spec.files, load_file)?,
            blocks: worker
                .take_over_blocks(spec.id)
                .unwrap_or_else(|| worker.new_blocks(&spec, &info).into()),
            limits: worker.limits.clone(),
            spares: Arc::clone(&worker.resources.spares),
            space: Arc::clone(&worker.space),
            shuffle_locations: PublishedLocations::default(),
            snapshot: Mutex::default(),
            output_bytes: AtomicU64::default(),
            started: StartedRuns::default(),
            profiler: spec.profile.then(|| Profiler::start(&program, profile)).transpose()?,
            spec,
            info,
            program,
            resources,
            stop,
            log,
            roots,
        }))
    }

    /// In memory if the worker has that much to spare, and otherwise on disk.
    pub fn snapshot_file(&self, bytes: u64) -> io::Result<SnapshotFile> {
        match self.resources.reserve_snapshot(bytes) {
            Some(reservation) => SnapshotFile::in_memory(Some(reservation)),
            None => SnapshotFile::on_disk(&self.space.folder),
        }
    }

    /// `number` differs for every sandbox of the attempt, on every worker.
    pub fn sandbox(
        self: &Arc<Self>,
        number: u64,
        allowance: Arc<Allowance>,
        interrupt: Arc<Interrupt>,
        random_stream: [u32; 3],
        ledger: Option<Arc<dyn Ledger>>,
    ) -> Sandbox {
        let staging = self.spec.staging.clone();
        // A resumed save has files that several attempts staged, and their names must differ.
        let number = u64::from(self.spec.id.attempt.cast_unsigned()) << 40 | number;
        let caller = Caller { staging, sandbox: number, ledger, meter: allowance.clone() };
        let access = Access::new(self.roots.clone(), caller);
        Sandbox { attempt: Arc::clone(self), allowance, interrupt, access, random_stream }
    }

    pub fn log(&self, text: &str) -> Result<(), Fault> {
        self.log.lock().write(text)
    }
}
