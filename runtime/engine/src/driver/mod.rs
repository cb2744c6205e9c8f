//! One attempt of a job, from its module to its outcome, on the worker that claimed it.

mod action;
mod fleet;
mod idle_slots;
mod journal;
mod role;
mod rows;
mod tally;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::channel::oneshot;
use parking_lot::Mutex;
use wisk_abi::{Fault, JobInfo, code};

use journal::Journal;
use role::Driver;

use crate::attempt::Attempt;
use crate::engine::Worker;
use crate::executor::LocalExecutor;
use crate::fault::{contain, internal, io};
use crate::limits::mib;
use crate::log::Log;
use crate::peer::Hosted;
use crate::sandbox::{Allowance, Entry, thread_builder};
use crate::stop::{CancelOnDrop, Stop};
use crate::{JobHost, JobSpec, Outcome, Progress};

/// All that 32 bits can address.
const MOST_MEMORY_MB: u64 = 4096;

/// A running attempt. Dropping it stops the attempt.
pub struct JobHandle {
    stop: CancelOnDrop,
    journal: Arc<Mutex<Journal>>,
    log: Arc<Mutex<Log>>,
    outcome: futures::lock::Mutex<oneshot::Receiver<Outcome>>,
}

/// The attempt's side of a [`JobHandle`]. It counts as a driver of its worker while it lasts.
struct Job {
    worker: Arc<Worker>,
    host: Arc<dyn JobHost>,
    info: JobInfo,
    stop: Stop,
    journal: Arc<Mutex<Journal>>,
    log: Arc<Mutex<Log>>,
}

impl JobHandle {
    pub(crate) fn start(worker: &Arc<Worker>, spec: JobSpec, host: Arc<dyn JobHost>) -> Self {
        let limits = &worker.limits;
        let memory_mb = spec.memory_mb.unwrap_or(limits.default_memory_mb).min(limits.memory_mb);
        let max_partitions = u32::try_from(limits.partitions).unwrap_or(u32::MAX);
        let info = JobInfo {
            seed: spec.seed,
            memory_bytes: mib(memory_mb.min(MOST_MEMORY_MB)),
            default_parallelism: spec.parallelism.min(max_partitions),
            max_partitions,
        };
        worker.drivers.fetch_add(1, Relaxed);
        worker.slots.driver_started(info.memory_bytes);
        let job = Job {
            worker: Arc::clone(worker),
            host,
            info,
            stop: Stop::default(),
            journal: Arc::default(),
            log: Arc::new(Mutex::new(Log::new(limits))),
        };

        let (sender, mut outcome) = oneshot::channel();
        let (stop, journal, log) = (job.stop.clone(), job.journal.clone(), job.log.clone());
        let drive = move || {
            let id = spec.id;
            let result = contain(|| job.drive(spec));
            let attempt = job.worker.end_attempt(id);
            job.journal.lock().close();
            drop(job);
            let _ = sender.send(outcome_of(result));
            // Freeing blocks takes time, which nobody need wait for.
            drop(attempt);
        };
        if let Err(error) = thread_builder("driver", limits).spawn(drive) {
            let sender;
            (sender, outcome) = oneshot::channel();
            let _ = sender.send(Outcome::Retry(io("start the driver's thread")(error)));
        }
        Self { stop: CancelOnDrop(stop), journal, log, outcome: outcome.into() }
    }

    /// Resolves once the driver and its tasks here have stopped and the other workers have been told.
    /// Safe to drop and call again, as in `select!`, until it has resolved. Needs no runtime.
    pub async fn finished(&self) -> Outcome {
        let outcome = (&mut *self.outcome.lock().await).await;
        outcome.unwrap_or_else(|_| Outcome::Failed(internal("the driver left no outcome")))
    }

    /// Stops the compiler, the driver and every task on every worker.
    pub fn stop(&self) {
        self.stop.0.cancel();
    }

    /// Takes what changed. Call it now and then, and once more after the end.
    pub fn take_progress(&self) -> Progress {
        let mut journal = self.journal.lock();
        let mut log = self.log.lock();
        Progress {
            log: if journal.is_closed() { log.take_all() } else { log.take_head() },
            ..journal.take()
        }
    }
}

impl Job {
    fn drive(&self, spec: JobSpec) -> Result<Vec<String>, Fault> {
        let Self { worker, stop, .. } = self;
        let program = worker.programs.get(spec.module, stop, || self.host.load_module())?;
        // Compiling has a limit of its own, and only a module's first job would pay for it.
        let default_timeout = Duration::from_secs(worker.limits.default_timeout_secs);
        let longest = Duration::from_secs(worker.limits.timeout_secs);
        stop.start_timeout(spec.timeout.unwrap_or(default_timeout).min(longest));

        let (info, log) = (self.info.clone(), Arc::clone(&self.log));
        let attempt = Attempt::new(worker, spec, info, program, stop.clone(), log)?;
        worker.host(Hosted { attempt: Arc::clone(&attempt), driver: None });
        let allowance = Allowance::new(&attempt, stop.clone());
        let local = LocalExecutor { worker: Arc::clone(worker), attempt: Arc::clone(&attempt) };
        let driver = Driver::new(local, Arc::clone(&allowance), Arc::clone(&self.journal));

        let sandbox = attempt.sandbox(0, allowance, [0; 3], Some(self.host.clone()));
        let exit = sandbox.run(driver, Entry::Main)?;
        let rows = exit.role.finish(exit.result.is_ok());
        exit.result
            .map(|()| rows)
            .map_err(|fault| self.journal.lock().with_interrupted_tasks(fault))
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.worker.slots.driver_ended(self.info.memory_bytes);
        self.worker.drivers.fetch_sub(1, Relaxed);
    }
}

fn outcome_of(result: Result<Vec<String>, Fault>) -> Outcome {
    match result {
        Ok(rows) => Outcome::Succeeded { rows },
        Err(fault) if fault.code == code::CANCELLED => Outcome::Stopped,
        Err(fault) if is_clusters_fault(&fault) => Outcome::Retry(fault),
        Err(fault) => Outcome::Failed(fault),
    }
}

fn is_clusters_fault(fault: &Fault) -> bool {
    [code::IO, code::WORKER_LOST, code::NONDETERMINISTIC].contains(&fault.code.as_str())
}
