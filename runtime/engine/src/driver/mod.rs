//! One attempt of a job, from its module to its outcome, on the worker that claimed it.

mod accumulators;
mod action;
mod checkpoint;
mod earlier_blocks;
mod entries;
mod executor_pool;
mod idle_slots;
mod job_host;
mod migration;
mod outcome;
mod progress_tracker;
mod results;
mod role;
mod rows;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::channel::oneshot;
use parking_lot::Mutex;
use wisk_abi::{Fault, FaultCode, JobInfo};

pub use job_host::JobHost;
pub use outcome::AttemptResult;
use outcome::Recovery;
use progress_tracker::ProgressTracker;
use role::DriverRole;
pub use rows::{ResultPiece, ResultRows};

use crate::attempt::{Attempt, AttemptParts};
use crate::attempt_registry::{AttemptRegistry, RegisteredAttempt};
use crate::cancellation::{CancelOnDrop, CancelToken};
use crate::executor::LocalExecutor;
use crate::fault::{catch_panic, internal, io};
use crate::journal::{Journal, JournalWriter, WriterSettings};
use crate::limits::mib_to_bytes;
use crate::log::JobLog;
use crate::profile::JobProfile;
use crate::resources::JobResources;
use crate::sandbox::{EntryPoint, MemoryLimiter};
use crate::worker_env::WorkerEnv;
use crate::{JobSecrets, JobSpec, ProgressUpdate};

/// Tasks may take the memory that was free when the job was claimed. If the driver is not admitted
/// within this time, the job returns to the queue, where any worker can take it.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(5);

/// A running attempt. Dropping it stops the attempt.
pub struct JobHandle {
    cancel_token: CancelOnDrop,
    progress: Arc<Mutex<ProgressTracker>>,
    log: Arc<Mutex<JobLog>>,
    profile: Arc<Mutex<JobProfile>>,
    journal: Option<Arc<JournalWriter>>,
    secrets: JobSecrets,
    outcome: futures::lock::Mutex<oneshot::Receiver<AttemptResult>>,
}

/// The state of the thread that runs the driver. It counts as one of the worker's drivers until dropped.
struct DriverThread {
    worker: Arc<WorkerEnv>,
    attempts: Arc<AttemptRegistry>,
    host: Arc<dyn JobHost>,
    info: JobInfo,
    resources: Arc<JobResources>,
    cancel_token: CancelToken,
    progress: Arc<Mutex<ProgressTracker>>,
    log: Arc<Mutex<JobLog>>,
    profile: Arc<Mutex<JobProfile>>,
    journal: Option<Arc<JournalWriter>>,
}

impl JobHandle {
    pub(crate) fn start(
        worker: &Arc<WorkerEnv>,
        attempts: &Arc<AttemptRegistry>,
        spec: JobSpec,
        host: Arc<dyn JobHost>,
    ) -> Self {
        let limits = &worker.limits;
        let max_partitions = u32::try_from(limits.partitions).unwrap_or(u32::MAX);
        let info = JobInfo {
            seed: spec.seed,
            memory_bytes: mib_to_bytes(limits.sandbox_mb(spec.memory_mb))
                .min(worker.resources.total_bytes()),
            default_parallelism: spec.parallelism.min(max_partitions),
            max_partitions,
        };
        let log = Arc::new(Mutex::new(JobLog::new(limits)));
        let journal = host.journal().map(|store| {
            let settings = WriterSettings {
                attempt: spec.id.attempt,
                limit_mb: limits.journal_mb,
                checkpoints_mb: spec.ceilings.files_mb,
                blocks: worker.new_block_manager(&spec, &info),
                log: Arc::clone(&log),
            };
            Arc::new(JournalWriter::new(store, worker.roots.clone(), settings))
        });
        worker.drivers.fetch_add(1, Relaxed);
        let job = DriverThread {
            worker: Arc::clone(worker),
            attempts: Arc::clone(attempts),
            resources: worker.resources.add_driver(&spec, info.memory_bytes),
            host,
            info,
            cancel_token: CancelToken::default(),
            progress: Arc::default(),
            log,
            journal: journal.clone(),
            profile: Arc::default(),
        };

        let (sender, mut outcome) = oneshot::channel();
        let (cancel_token, progress, log) =
            (job.cancel_token.clone(), job.progress.clone(), job.log.clone());
        let profile = Arc::clone(&job.profile);
        let secrets = spec.secrets.clone();
        let run_driver = move || {
            let id = spec.id;
            let result = catch_panic(|| job.run_driver(spec));
            let attempt = job.attempts.end_attempt(id, job.finish_journal(result.as_ref().err()));
            job.progress.lock().close();
            drop(job);
            let _ = sender.send(AttemptResult::from_result(result));
            // Freeing blocks takes time, so it comes after the outcome is sent.
            drop(attempt);
        };
        if let Err(error) = worker.resources.threads.try_spawn(run_driver) {
            let sender;
            (sender, outcome) = oneshot::channel();
            let _ = sender.send(AttemptResult::Retry(io("start the driver's thread")(error)));
        }
        Self {
            cancel_token: CancelOnDrop(cancel_token),
            progress,
            log,
            profile,
            journal,
            secrets,
            outcome: outcome.into(),
        }
    }

    /// Resolves once the driver and its tasks here have stopped and the other workers have been told.
    /// Safe to drop and call again, as in `select!`, until it has resolved. Needs no runtime.
    pub async fn finished(&self) -> AttemptResult {
        let outcome = (&mut *self.outcome.lock().await).await;
        let lost = |_| AttemptResult::Failed(internal("the driver left no outcome"));
        outcome.unwrap_or_else(lost).masked(&self.secrets)
    }

    /// Stops the compiler, the driver and every task on every worker.
    pub fn stop(&self) {
        self.cancel_token.0.cancel();
    }

    /// The caller stores the journal periodically, and once more if another attempt may follow.
    pub fn journal(&self) -> Option<Arc<JournalWriter>> {
        self.journal.clone()
    }

    /// Takes the progress since the last call. Call it periodically, and once more after the end.
    pub fn take_progress(&self) -> ProgressUpdate {
        let mut progress = self.progress.lock();
        let mut log = self.log.lock();
        self.secrets.masked_progress(ProgressUpdate {
            log: if progress.is_closed() { log.take_all() } else { log.take_head() },
            stacks: self.profile.lock().take_changed(),
            ..progress.take()
        })
    }
}

impl DriverThread {
    fn run_driver(&self, spec: JobSpec) -> Result<ResultRows, Fault> {
        let Self { worker, attempts, resources, cancel_token, .. } = self;
        resources.wait_for_driver_admission(cancel_token, ADMISSION_TIMEOUT)?;
        let fetch = || self.host.load_module();
        let load = || worker.module_cache.get(spec.variant(), resources, cancel_token, fetch);
        let module = match worker.module_cache.get_if_loaded(spec.variant()) {
            Some(module) => module,
            None => resources.lend_driver_memory_during(0, cancel_token, load)?,
        };
        let open = |writer| Journal::open(writer, cancel_token.clone()).map(Arc::new);
        let journal = self.journal.clone().map(open).transpose()?;
        let spent = journal
            .as_ref()
            .map(|journal| journal.elapsed_in_earlier_attempts())
            .unwrap_or_default();
        // The timeout starts only now. Compiling has its own limit, and only a module's first job compiles.
        let default_timeout = Duration::from_secs(worker.limits.default_timeout_secs);
        let max_timeout = Duration::from_secs(worker.limits.timeout_secs);
        cancel_token.start_timeout(spec.timeout.unwrap_or(default_timeout).min(max_timeout), spent);

        let (info, log, resources) = (self.info.clone(), self.log.clone(), resources.clone());
        let parts = AttemptParts {
            spec,
            info,
            module,
            resources,
            cancel_token: cancel_token.clone(),
            log,
            profile: self.profile.clone(),
        };
        let load_file = |name: &str| self.host.load_file(name);
        let attempt = Attempt::new(worker, parts, load_file, |id| attempts.take_over_blocks(id))?;
        attempts.register(RegisteredAttempt { attempt: Arc::clone(&attempt), driver: None });
        let limiter =
            MemoryLimiter::new(&attempt.job, attempt.job.info.memory_bytes, cancel_token.clone());
        let local = LocalExecutor { worker: Arc::clone(worker), attempt: Arc::clone(&attempt) };
        let driver = DriverRole::new(
            local,
            Arc::clone(&limiter),
            Arc::clone(&self.progress),
            journal.clone(),
        );

        let sandbox = attempt.sandbox(0, limiter, Arc::default(), [0; 3], Some(self.host.clone()));
        let mut exit =
            sandbox.run(&attempt.module, driver, EntryPoint::Main { journal: journal.clone() })?;
        if let Some(journal) = journal.filter(|_| cancel_token.check().is_ok()) {
            exit.result = journal.check_exit(exit.result);
        }
        let retain_blocks = self.may_be_resumed(exit.result.as_ref().err());
        let rows = exit.role.finish(exit.result, retain_blocks);
        rows.map_err(|fault| self.progress.lock().with_interrupted_tasks(fault))
    }

    /// Whether the attempt ended so that a later one may use its journal and its blocks.
    fn may_be_resumed(&self, fault: Option<&Fault>) -> bool {
        fault.map(Recovery::from_fault) == Some(Recovery::Resume)
            && self.journal.as_ref().is_some_and(|journal| journal.may_have_segments())
    }

    /// Keeps, closes or empties the journal according to the attempt's error. Returns whether a
    /// later attempt may resume from it.
    fn finish_journal(&self, fault: Option<&Fault>) -> bool {
        let Some(writer) = &self.journal else { return false };
        if self.may_be_resumed(fault) {
            return true;
        }
        if let Some(fault) = fault.filter(|fault| fault.code == FaultCode::JournalUnusable) {
            let line = format!(
                "wisk: the job starts from the top, since its journal cannot be used: {fault}\n"
            );
            self.log.lock().write(&line).ok();
        }
        match fault.map(Recovery::from_fault) {
            Some(Recovery::Restart) => writer.truncate(0),
            _ => writer.close(),
        }
        false
    }
}

impl Drop for DriverThread {
    fn drop(&mut self) {
        self.resources.end(Duration::ZERO);
        self.worker.drivers.fetch_sub(1, Relaxed);
    }
}
