//! What one worker keeps for one attempt of a job, whether it drives it or only runs its tasks.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;
use wisk_abi::{Fault, JobInfo};
use wisk_data::{Access, Caller, Ledger, Roots};

use crate::blocks::Blocks;
use crate::engine::Worker;
use crate::executor::StartedRuns;
use crate::log::Log;
use crate::sandbox::{Allowance, Program, Sandbox, Snapshot};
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
    pub blocks: Blocks,
    /// The parent of every sandbox's own.
    pub stop: Stop,
    /// Beside the driver, the job's log. Elsewhere, what is yet to be sent to it.
    pub log: Arc<Mutex<Log>>,
    /// The latest action's number and snapshot.
    pub snapshot: Mutex<Option<(u32, Arc<Snapshot>)>>,
    pub output_bytes: AtomicU64,
    pub started: StartedRuns,
    roots: Roots,
}

impl Attempt {
    pub fn new(
        worker: &Worker,
        spec: JobSpec,
        info: JobInfo,
        program: Arc<Program>,
        stop: Stop,
        log: Arc<Mutex<Log>>,
    ) -> Result<Arc<Self>, Fault> {
        let roots = match &spec.tenant {
            Some(tenant) => worker.roots.for_tenant(tenant)?,
            None => worker.roots.clone(),
        };
        Ok(Arc::new(Self {
            blocks: Blocks::new(
                Arc::clone(&worker.space),
                &worker.limits,
                bookkeeping_bytes(&info),
            ),
            limits: worker.limits.clone(),
            snapshot: Mutex::default(),
            output_bytes: AtomicU64::default(),
            started: StartedRuns::default(),
            spec,
            info,
            program,
            stop,
            log,
            roots,
        }))
    }

    /// `number` differs for every sandbox of the attempt, on every worker.
    pub fn sandbox(
        self: &Arc<Self>,
        number: u64,
        allowance: Arc<Allowance>,
        random_stream: [u32; 3],
        ledger: Option<Arc<dyn Ledger>>,
    ) -> Sandbox {
        let staging = self.spec.staging.clone();
        let caller = Caller { staging, sandbox: number, ledger, meter: allowance.clone() };
        let access = Access::new(self.roots.clone(), caller);
        Sandbox { attempt: Arc::clone(self), allowance, access, random_stream }
    }

    pub fn log(&self, text: &str) -> Result<(), Fault> {
        self.log.lock().write(text)
    }
}
