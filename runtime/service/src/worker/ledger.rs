//! What a driver's thread needs from Postgres: its module and files, and the ledger of its output.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use wisk_data::{Ledger, Manifest};
use wisk_engine::{AttemptId, Fault, FaultCode, JobHost, JournalStore};

use super::journal::RunJournal;
use super::{Worker, journal_folder, staging};
use crate::store::{Store, StoreError, StoreResult};
use crate::wire::Job;

pub(super) struct RunHost {
    store: Store,
    journal: Arc<RunJournal>,
    cluster_id: String,
    run: AttemptId,
    tenant: String,
    module: String,
    stop: CancellationToken,
    runtime: Handle,
    asked_about_output: AtomicBool,
}

impl RunHost {
    pub fn new(worker: &Worker, run: AttemptId, job: &Job, stop: CancellationToken) -> Self {
        let keys = (!job.secrets.is_empty()).then(|| Arc::clone(&worker.config.secret_keys));
        let folder = journal_folder(&worker.cluster_id, run.job);
        Self {
            store: worker.store.clone(),
            journal: Arc::new(RunJournal::new(worker.store.clone(), run, folder, keys)),
            cluster_id: worker.cluster_id.clone(),
            run,
            tenant: job.tenant.clone(),
            module: job.module.clone(),
            stop,
            runtime: Handle::current(),
            asked_about_output: AtomicBool::new(false),
        }
    }

    /// A driver asks the ledger before it touches any file, so a run that never asked staged nothing.
    /// One that resumes a save may not have asked yet.
    pub fn may_have_staged_output(&self) -> bool {
        self.asked_about_output.load(Ordering::Relaxed) || self.run.attempt > 1
    }

    /// Blocks through an outage, but not past a stop.
    fn ask<T, F>(&self, operation: impl Fn() -> F) -> Result<T, Fault>
    where
        F: Future<Output = StoreResult<T>>,
    {
        let answer =
            self.runtime.block_on(self.stop.run_until_cancelled(self.store.retry(operation)));
        answer.ok_or_else(stopped)?.map_err(|error| match error {
            StoreError::Refused { fault, .. } => fault,
            other => Fault::new(FaultCode::Internal, other.to_string()),
        })
    }
}

fn stopped() -> Fault {
    Fault::new(FaultCode::Cancelled, "the job was cancelled, or this attempt is over")
}

impl JobHost for RunHost {
    fn load_module(&self) -> Result<Vec<u8>, Fault> {
        self.ask(|| self.store.module_content(&self.tenant, &self.module))
    }

    fn load_file(&self, name: &str) -> Result<Vec<u8>, Fault> {
        self.ask(|| self.store.attached_file(self.run.job, name))
    }

    fn journal(&self) -> Option<Arc<dyn JournalStore>> {
        Some(self.journal.clone())
    }
}

impl Ledger for RunHost {
    fn recorded(&self, ordinal: u32) -> Result<Option<(Manifest, bool)>, Fault> {
        self.asked_about_output.store(true, Ordering::Relaxed);
        self.ask(|| self.store.recorded_output(self.run.job, ordinal))
    }

    fn record(&self, manifest: &Manifest) -> Result<(), Fault> {
        self.asked_about_output.store(true, Ordering::Relaxed);
        if self.ask(|| self.store.record_output(self.run, manifest))? {
            return Ok(());
        }
        self.stop.cancel();
        Err(stopped())
    }

    fn resolve(&self, manifest: &Manifest, is_published: bool) -> Result<(), Fault> {
        self.ask(|| self.store.resolve_output(self.run.job, manifest, is_published))
    }

    fn earlier_staging(&self) -> Vec<String> {
        let name = |attempt| staging(&self.cluster_id, AttemptId { attempt, ..self.run });
        (1..self.run.attempt).map(name).collect()
    }
}
