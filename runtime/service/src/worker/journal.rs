//! Keeps a run's journal in Postgres.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::task::{JoinHandle, spawn_blocking};
use wisk_engine::{AttemptId, Fault, FaultCode, JournalStore, JournalWriter};

use crate::secret_keys::SecretKeys;
use crate::store::{Store, StoreResult};

pub(super) struct RunJournal {
    store: Store,
    run: AttemptId,
    folder: String,
    /// Set only for a job that has secrets, whose journal is encrypted.
    keys: Option<Arc<SecretKeys>>,
    runtime: Handle,
}

impl RunJournal {
    pub fn new(
        store: Store,
        run: AttemptId,
        folder: String,
        keys: Option<Arc<SecretKeys>>,
    ) -> Self {
        Self { store, run, folder, keys, runtime: Handle::current() }
    }

    /// Blocks through a database outage, even if the run is stopped: a job that is handed back must
    /// store its last entries.
    fn query_blocking<T, F>(&self, operation: impl Fn() -> F) -> Result<T, Fault>
    where
        F: Future<Output = StoreResult<T>>,
    {
        let answer = self.runtime.block_on(self.store.retry(operation));
        answer.map_err(|error| Fault::new(FaultCode::Io, error.to_string()))
    }

    fn write<F>(&self, operation: impl Fn() -> F) -> Result<(), Fault>
    where
        F: Future<Output = StoreResult<bool>>,
    {
        let is_stored = self.query_blocking(operation)?;
        if is_stored {
            Ok(())
        } else {
            Err(Fault::new(FaultCode::Cancelled, "the attempt is over"))
        }
    }
}

impl JournalStore for RunJournal {
    fn folder(&self) -> &str {
        &self.folder
    }

    fn segments(&self) -> Result<u64, Fault> {
        match self.run.attempt {
            1 => Ok(0),
            _ => self.query_blocking(|| self.store.journal_segments(self.run.job)),
        }
    }

    fn read(&self, position: u64) -> Result<Vec<Vec<u8>>, Fault> {
        let segments = self.query_blocking(|| self.store.read_journal(self.run.job, position))?;
        let Some(keys) = &self.keys else { return Ok(segments) };
        let decrypted = segments.iter().map(|segment| keys.decrypt_segment(self.run.job, segment));
        decrypted
            .collect::<Option<_>>()
            .ok_or_else(|| Fault::new(FaultCode::Io, "it cannot be decrypted"))
    }

    fn register(&self) -> Result<(), Fault> {
        self.write(|| self.store.register_journal(self.run))
    }

    fn append(&self, position: u64, segment: &[u8], has_new_work: bool) -> Result<(), Fault> {
        let encrypt = |keys: &Arc<SecretKeys>| {
            let encrypted = keys.encrypt_segment(self.run.job, segment);
            encrypted.ok_or_else(|| Fault::new(FaultCode::Io, "it cannot be encrypted"))
        };
        let encrypted = self.keys.as_ref().map(encrypt).transpose()?;
        let segment = encrypted.as_deref().unwrap_or(segment);
        self.write(|| self.store.append_journal(self.run, position, segment, has_new_work))
    }

    fn truncate(&self, segments: u64) -> Result<(), Fault> {
        self.write(|| self.store.truncate_journal(self.run, segments))
    }
}

/// Stores a journal's batches on another thread, one after another.
pub(super) struct JournalFlusher {
    writer: Option<Arc<JournalWriter>>,
    storing: Option<JoinHandle<()>>,
}

impl JournalFlusher {
    pub fn new(writer: Option<Arc<JournalWriter>>) -> Self {
        Self { writer, storing: None }
    }

    /// Closes the current batch, and returns whether there is one to store. It does nothing while
    /// an earlier batch is being stored.
    pub fn seal(&self) -> bool {
        let is_idle = self.storing.as_ref().is_none_or(JoinHandle::is_finished);
        is_idle && self.writer.as_ref().is_some_and(|writer| writer.seal())
    }

    pub fn start_storing(&mut self) {
        let writer = self.writer.clone();
        self.storing = writer.map(|writer| spawn_blocking(move || writer.store_sealed()));
    }

    /// Stores all that is left.
    pub async fn finish(mut self) {
        if let Some(storing) = self.storing.take() {
            let _ = storing.await;
        }
        if self.seal() {
            self.start_storing();
            futures::future::OptionFuture::from(self.storing).await;
        }
    }
}
