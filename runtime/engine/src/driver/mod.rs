//! One attempt of a job, from its module to its outcome, on the worker that claimed it.

mod action;
mod checkpoint;
mod earlier_blocks;
mod entries;
mod fleet;
mod idle_slots;
mod migration;
mod progress_tracker;
mod results;
mod role;
mod rows;
mod tally;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::channel::oneshot;
use parking_lot::Mutex;
use wisk_abi::{Fault, FaultCode, JobInfo};

use progress_tracker::ProgressTracker;
use role::Driver;
pub use rows::{ResultPiece, ResultRows};

use crate::attempt::{Attempt, AttemptParts};
use crate::engine::Worker;
use crate::executor::LocalExecutor;
use crate::fault::{contain, internal, io};
use crate::journal::{Journal, JournalWriter, WriterSettings};
use crate::limits::mib;
use crate::log::Log;
use crate::peer::Hosted;
use crate::profile::Profile;
use crate::resources::JobResources;
use crate::sandbox::{Allowance, Entry};
use crate::stop::{CancelOnDrop, Stop};
use crate::{JobHost, JobSpec, Outcome, Progress, Secrets};

/// Tasks may take the room that a claim counted on. If it does not come back within this time, the
/// job is better off in the queue, where any worker can take it.
const ADMISSION_PATIENCE: Duration = Duration::from_secs(5);

/// A running attempt. Dropping it stops the attempt.
pub struct JobHandle {
    stop: CancelOnDrop,
    progress: Arc<Mutex<ProgressTracker>>,
    log: Arc<Mutex<Log>>,
    profile: Arc<Mutex<Profile>>,
    journal: Option<Arc<JournalWriter>>,
    secrets: Secrets,
    outcome: futures::lock::Mutex<oneshot::Receiver<Outcome>>,
}

/// The attempt's side of a [`JobHandle`]. It counts as a driver of its worker while it lasts.
struct Job {
    worker: Arc<Worker>,
    host: Arc<dyn JobHost>,
    info: JobInfo,
    resources: Arc<JobResources>,
    stop: Stop,
    progress: Arc<Mutex<ProgressTracker>>,
    log: Arc<Mutex<Log>>,
    profile: Arc<Mutex<Profile>>,
    journal: Option<Arc<JournalWriter>>,
}

impl JobHandle {
    pub(crate) fn start(worker: &Arc<Worker>, spec: JobSpec, host: Arc<dyn JobHost>) -> Self {
        let limits = &worker.limits;
        let max_partitions = u32::try_from(limits.partitions).unwrap_or(u32::MAX);
        let info = JobInfo {
            seed: spec.seed,
            memory_bytes: mib(limits.sandbox_mb(spec.memory_mb))
                .min(worker.resources.total_bytes()),
            default_parallelism: spec.parallelism.min(max_partitions),
            max_partitions,
        };
        let log = Arc::new(Mutex::new(Log::new(limits)));
        let journal = host.journal().map(|store| {
            let settings = WriterSettings {
                attempt: spec.id.attempt,
                limit_mb: limits.journal_mb,
                checkpoints_mb: spec.ceilings.files_mb,
                blocks: worker.new_blocks(&spec, &info),
                log: Arc::clone(&log),
            };
            Arc::new(JournalWriter::new(store, worker.roots.clone(), settings))
        });
        worker.drivers.fetch_add(1, Relaxed);
        let job = Job {
            worker: Arc::clone(worker),
            resources: worker.resources.add_driver(&spec, info.memory_bytes),
            host,
            info,
            stop: Stop::default(),
            progress: Arc::default(),
            log,
            journal: journal.clone(),
            profile: Arc::default(),
        };

        let (sender, mut outcome) = oneshot::channel();
        let (stop, progress, log) = (job.stop.clone(), job.progress.clone(), job.log.clone());
        let profile = Arc::clone(&job.profile);
        let secrets = spec.secrets.clone();
        let drive = move || {
            let id = spec.id;
            let result = contain(|| job.drive(spec));
            let attempt = job.worker.end_attempt(id, job.settle_journal(result.as_ref().err()));
            job.progress.lock().close();
            drop(job);
            let _ = sender.send(outcome_of(result));
            // Freeing blocks takes time, which nobody need wait for.
            drop(attempt);
        };
        if let Err(error) = worker.resources.threads.try_spawn(drive) {
            let sender;
            (sender, outcome) = oneshot::channel();
            let _ = sender.send(Outcome::Retry(io("start the driver's thread")(error)));
        }
        Self {
            stop: CancelOnDrop(stop),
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
    pub async fn finished(&self) -> Outcome {
        let outcome = (&mut *self.outcome.lock().await).await;
        let lost = |_| Outcome::Failed(internal("the driver left no outcome"));
        self.secrets.masked_outcome(outcome.unwrap_or_else(lost))
    }

    /// Stops the compiler, the driver and every task on every worker.
    pub fn stop(&self) {
        self.stop.0.cancel();
    }

    /// The caller stores it now and then, and once more if another attempt may follow.
    pub fn journal(&self) -> Option<Arc<JournalWriter>> {
        self.journal.clone()
    }

    /// Takes what changed. Call it now and then, and once more after the end.
    pub fn take_progress(&self) -> Progress {
        let mut progress = self.progress.lock();
        let mut log = self.log.lock();
        self.secrets.masked_progress(Progress {
            log: if progress.is_closed() { log.take_all() } else { log.take_head() },
            stacks: self.profile.lock().take_changed(),
            ..progress.take()
        })
    }
}

impl Job {
    fn drive(&self, spec: JobSpec) -> Result<ResultRows, Fault> {
        let Self { worker, resources, stop, .. } = self;
        resources.wait_for_driver(stop, ADMISSION_PATIENCE)?;
        let load =
            || worker.programs.get(spec.variant(), resources, stop, || self.host.load_module());
        let program = match worker.programs.recall(spec.variant()) {
            Some(program) => program,
            None => resources.while_driver_blocks(0, stop, load)?,
        };
        let open = |writer| Journal::open(writer, stop.clone()).map(Arc::new);
        let journal = self.journal.clone().map(open).transpose()?;
        let spent = journal.as_ref().map(|journal| journal.earlier_time()).unwrap_or_default();
        // Compiling has a limit of its own, and only a module's first job would pay for it.
        let default_timeout = Duration::from_secs(worker.limits.default_timeout_secs);
        let longest = Duration::from_secs(worker.limits.timeout_secs);
        stop.start_timeout(spec.timeout.unwrap_or(default_timeout).min(longest), spent);

        let (info, log, resources) = (self.info.clone(), self.log.clone(), resources.clone());
        let parts = AttemptParts {
            spec,
            info,
            program,
            resources,
            stop: stop.clone(),
            log,
            profile: self.profile.clone(),
        };
        let attempt = Attempt::new(worker, parts, |name| self.host.load_file(name))?;
        worker.host(Hosted { attempt: Arc::clone(&attempt), driver: None });
        let allowance = Allowance::new(&attempt, attempt.info.memory_bytes, stop.clone());
        let local = LocalExecutor { worker: Arc::clone(worker), attempt: Arc::clone(&attempt) };
        let driver =
            Driver::new(local, Arc::clone(&allowance), Arc::clone(&self.progress), journal.clone());

        let sandbox =
            attempt.sandbox(0, allowance, Arc::default(), [0; 3], Some(self.host.clone()));
        let mut exit = sandbox.run(driver, Entry::Main { journal: journal.clone() })?;
        if let Some(journal) = journal.filter(|_| stop.check().is_ok()) {
            exit.result = journal.note_exit(exit.result);
        }
        let retain_blocks = self.may_be_resumed(exit.result.as_ref().err());
        let rows = exit.role.finish(exit.result, retain_blocks);
        rows.map_err(|fault| self.progress.lock().with_interrupted_tasks(fault))
    }

    /// Whether the attempt ended so that a later one may use its journal and its blocks.
    fn may_be_resumed(&self, fault: Option<&Fault>) -> bool {
        let codes = [FaultCode::Cancelled, FaultCode::Io, FaultCode::WorkerLost];
        fault.is_some_and(|fault| codes.contains(&fault.code))
            && self.journal.as_ref().is_some_and(|journal| journal.is_due())
    }

    /// Takes the attempt's error, and says whether a later attempt may resume from the journal.
    fn settle_journal(&self, fault: Option<&Fault>) -> bool {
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
        match fault.map(|fault| &fault.code) {
            Some(FaultCode::JournalUnusable | FaultCode::Nondeterministic) => writer.truncate(0),
            _ => writer.close(),
        }
        false
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.resources.end(Duration::ZERO);
        self.worker.drivers.fetch_sub(1, Relaxed);
    }
}

fn outcome_of(result: Result<ResultRows, Fault>) -> Outcome {
    match result {
        Ok(rows) => Outcome::Succeeded { rows },
        Err(fault) if [FaultCode::Cancelled, FaultCode::JournalUnusable].contains(&fault.code) => {
            Outcome::Stopped
        }
        Err(fault) if is_clusters_fault(&fault) => Outcome::Retry(fault),
        Err(fault) => Outcome::Failed(fault),
    }
}

fn is_clusters_fault(fault: &Fault) -> bool {
    [FaultCode::Io, FaultCode::WorkerLost, FaultCode::Nondeterministic].contains(&fault.code)
}
