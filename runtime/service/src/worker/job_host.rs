//! What a driver's thread needs from Postgres: its module and files, and the ledger of its output.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use wisk_data::{SaveLedger, SaveManifest};
use wisk_engine::{AttemptId, Fault, FaultCode, JobHost, JournalStore};

use super::journal::RunJournal;
use super::staging::{journal_folder, staging_name};
use crate::secret_keys::SecretKeys;
use crate::store::{Store, StoreError, StoreResult};
use crate::wire::Job;

pub(super) struct RunHost {
    store: Store,
    journal: Arc<RunJournal>,
    cluster_id: String,
    run: AttemptId,
    tenant: String,
    module: String,
    stop_token: CancellationToken,
    runtime: Handle,
    has_used_ledger: AtomicBool,
}

impl RunHost {
    pub fn new(
        store: &Store,
        cluster_id: &str,
        secret_keys: &Arc<SecretKeys>,
        run: AttemptId,
        job: &Job,
        stop_token: CancellationToken,
    ) -> Self {
        let keys = (!job.secrets.is_empty()).then(|| Arc::clone(secret_keys));
        let folder = journal_folder(cluster_id, run.job);
        Self {
            store: store.clone(),
            journal: Arc::new(RunJournal::new(store.clone(), run, folder, keys)),
            cluster_id: cluster_id.to_owned(),
            run,
            tenant: job.tenant.clone(),
            module: job.module.clone(),
            stop_token,
            runtime: Handle::current(),
            has_used_ledger: AtomicBool::new(false),
        }
    }

    /// A driver asks the ledger before it touches any file, so a first run that never asked has
    /// staged nothing. A later run may resume a save without asking.
    pub fn may_have_staged_output(&self) -> bool {
        self.has_used_ledger.load(Ordering::Relaxed) || self.run.attempt > 1
    }

    /// Blocks through a database outage, unless the run is stopped.
    fn query_blocking<T, F>(&self, operation: impl Fn() -> F) -> Result<T, Fault>
    where
        F: Future<Output = StoreResult<T>>,
    {
        let answer =
            self.runtime.block_on(self.stop_token.run_until_cancelled(self.store.retry(operation)));
        answer.ok_or_else(stopped)?.map_err(|error| match error {
            StoreError::Refused { code, message, .. } => Fault::new(code.into(), message),
            other => Fault::new(FaultCode::Internal, other.to_string()),
        })
    }
}

fn stopped() -> Fault {
    Fault::new(FaultCode::Cancelled, "the job was cancelled, or this attempt is over")
}

impl JobHost for RunHost {
    fn load_module(&self) -> Result<Vec<u8>, Fault> {
        self.query_blocking(|| self.store.module_content(&self.tenant, &self.module))
    }

    fn load_file(&self, name: &str) -> Result<Vec<u8>, Fault> {
        self.query_blocking(|| self.store.attached_file(self.run.job, name))
    }

    fn journal(&self) -> Option<Arc<dyn JournalStore>> {
        Some(self.journal.clone())
    }
}

impl SaveLedger for RunHost {
    fn recorded(&self, ordinal: u32) -> Result<Option<(SaveManifest, bool)>, Fault> {
        self.has_used_ledger.store(true, Ordering::Relaxed);
        self.query_blocking(|| self.store.recorded_output(self.run.job, ordinal))
    }

    fn record(&self, manifest: &SaveManifest) -> Result<(), Fault> {
        self.has_used_ledger.store(true, Ordering::Relaxed);
        if self.query_blocking(|| self.store.record_output(self.run, manifest))? {
            return Ok(());
        }
        self.stop_token.cancel();
        Err(stopped())
    }

    fn resolve(&self, manifest: &SaveManifest, is_published: bool) -> Result<(), Fault> {
        self.query_blocking(|| self.store.resolve_output(self.run.job, manifest, is_published))
    }

    fn earlier_staging(&self) -> Vec<String> {
        let name = |attempt| staging_name(&self.cluster_id, AttemptId { attempt, ..self.run });
        (1..self.run.attempt).map(name).collect()
    }
}
