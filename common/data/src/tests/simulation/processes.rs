//! One schedule: jobs on a cluster and by `wisk run`, readers and workers, and then the checks.

use std::io;
use std::sync::LazyLock;
use std::time::Duration;

use wisk_abi::FaultCode;

use super::model::{Contents, PATHS, PlannedSave};
use super::scheduler::{Process, ProcessScheduler, Random};
use super::store::{ProcessStore, ProtocolHistory};
use super::*;
use crate::clock::ClockAndRandom;
use crate::error::AtPath;
use crate::store::STAGING_FOLDER;

const JOBS: usize = 3;
const ATTEMPTS: usize = 2;
const READERS: usize = 2;
const LEASE: Duration = Duration::from_secs(3);

static TEMPLATE: LazyLock<Roots> = LazyLock::new(|| TestRoot::with(&[]).roots);

#[derive(Default)]
pub struct ScheduleCounts {
    pub steps: u64,
    pub commits: usize,
    pub takeovers: usize,
    pub reads: usize,
}

struct SimulatedJob {
    saves: Vec<PlannedSave>,
    /// A job of `wisk run` has only one attempt, which nobody fences or cleans up after.
    attempts: Vec<Process>,
    ledger: Arc<TestLedger>,
    /// How many attempts are over for the ledger.
    ended: Arc<AtomicU64>,
    has_succeeded: AtomicBool,
}

/// The job's ledger, as one attempt reaches it.
struct AttemptLedger {
    process: Process,
    attempt: u64,
    ledger: Arc<TestLedger>,
    ended: Arc<AtomicU64>,
    protocol_history: Arc<Mutex<ProtocolHistory>>,
}

impl AttemptLedger {
    fn step<T>(&self, verb: &'static str, request: impl FnOnce() -> Result<T>) -> Result<T> {
        self.process.step((verb, true), "", || request().map_err(io::Error::other)).at("ledger")
    }
}

impl SaveLedger for AttemptLedger {
    fn recorded(&self, ordinal: u32) -> Result<Option<(SaveManifest, bool)>> {
        self.step("asks the ledger", || self.ledger.recorded(ordinal))
    }

    fn record(&self, manifest: &SaveManifest) -> Result<()> {
        self.protocol_history.lock().unwrap().saves.extend(manifest.commit_id().map(str::to_owned));
        self.step("records", || match self.attempt < self.ended.load(SeqCst) {
            true => Err(Fault::new(FaultCode::Cancelled, "the attempt is over")),
            false => self.ledger.record(manifest),
        })
    }

    fn resolve(&self, manifest: &SaveManifest, is_published: bool) -> Result<()> {
        self.step("resolves", || self.ledger.resolve(manifest, is_published))
    }
}

struct ObservedRead {
    folder: &'static str,
    /// How many commits there were before it and after it.
    commits: std::ops::RangeInclusive<usize>,
    found: Contents,
}

pub struct Simulation {
    store: Arc<dyn FileStore>,
    pub scheduler: Arc<ProcessScheduler>,
    protocol_history: Arc<Mutex<ProtocolHistory>>,
    jobs: Vec<SimulatedJob>,
    /// For each commit, by its place in the order, its job and which of the job's saves it is.
    saves: Mutex<BTreeMap<usize, (usize, usize)>>,
    acknowledged: Mutex<Vec<(usize, usize)>>,
    readings: Mutex<Vec<ObservedRead>>,
}

fn staging(job: usize, attempt: usize) -> String {
    format!("job{job}-{attempt}")
}

impl Simulation {
    pub fn new(store: Arc<dyn FileStore>, seed: u64, faults: FaultPlan) -> Self {
        let (saves, acknowledged, readings, protocol_history) = Default::default();
        let scheduler = ProcessScheduler::new(seed, faults);
        Self { store, scheduler, protocol_history, jobs: Vec::new(), saves, acknowledged, readings }
    }

    pub fn roots(&self, process: &Process) -> Roots {
        let (inner, protocol_history) =
            (Arc::clone(&self.store), Arc::clone(&self.protocol_history));
        let store = ProcessStore { inner, process: process.clone(), protocol_history };
        let mut roots = TEMPLATE.with_store(Arc::new(store));
        roots.clock = Arc::new(process.clone());
        roots
    }

    fn commits(&self) -> usize {
        self.protocol_history.lock().unwrap().commits.len()
    }

    fn ledger(&self, job: usize, attempt: usize, process: &Process) -> Arc<AttemptLedger> {
        let SimulatedJob { ledger, ended, .. } = &self.jobs[job];
        let (ledger, ended) = (Arc::clone(ledger), Arc::clone(ended));
        let (process, protocol_history) = (process.clone(), Arc::clone(&self.protocol_history));
        Arc::new(AttemptLedger {
            process,
            attempt: attempt as u64,
            ledger,
            ended,
            protocol_history,
        })
    }

    /// Waits until an attempt has ended or lost its lease, and fences it.
    fn await_end(&self, job: usize, attempt: usize, waiter: &Process) {
        let job = &self.jobs[job];
        while job.ended.load(SeqCst) <= attempt as u64 {
            if job.ended.load(SeqCst) == attempt as u64 && job.attempts[attempt].is_over(LEASE) {
                job.ended.fetch_add(1, SeqCst);
            }
            waiter.sleep(LEASE / 2);
        }
    }

    fn run_attempt(&self, number: usize, attempt: usize) {
        let (job, process) = (&self.jobs[number], &self.jobs[number].attempts[attempt]);
        match attempt.checked_sub(1) {
            Some(earlier) => self.await_end(number, earlier, process),
            None => process.sleep(Duration::from_millis(process.random() % 3 * 300)),
        }
        if job.has_succeeded.load(SeqCst) {
            return;
        }
        let ledger = self.ledger(number, attempt, process);
        let mut driver =
            TestSandbox::with_ledger(&self.roots(process), &staging(number, attempt), ledger);
        for (index, save) in job.saves.iter().enumerate() {
            let before = self.commits();
            let result = save.run(&mut driver);
            let commits =
                self.protocol_history.lock().unwrap().commits.clone().into_iter().enumerate();
            let own = commits.skip(before).filter(|(_, (_, writer))| *writer == process.id);
            self.saves.lock().unwrap().extend(own.map(|(order, _)| (order, (number, index))));
            // The result of an attempt that is over reaches no user.
            if job.ended.load(SeqCst) > attempt as u64 {
                return;
            }
            match result {
                Ok(_) => self.acknowledged.lock().unwrap().push((number, index)),
                Err(fault) if fault.code == FaultCode::OutputExists => {}
                Err(fault) => return self.assert_is_injected(&fault),
            }
        }
        job.has_succeeded.store(true, SeqCst);
    }

    fn assert_is_injected(&self, fault: &Fault) {
        assert!(fault.code.as_str() == "io" && self.scheduler.state().has_failures, "{fault:?}");
    }

    /// Resolves an attempt's saves and discards its files, as a worker does when the attempt ends.
    fn clean_up(&self, job: usize, attempt: usize, process: &Process) -> Result<()> {
        let (roots, ledger) = (self.roots(process), self.ledger(job, attempt, process));
        let saves =
            ledger.step("asks the ledger", || Ok(ledger.ledger.saves.lock().unwrap().clone()))?;
        for (manifest, is_published) in saves {
            if !is_published && manifest.staging() == Some(&staging(job, attempt)) {
                ledger.resolve(&manifest, roots.abort_or_finish_save(&manifest)?)?;
            }
        }
        roots.discard_staged(&staging(job, attempt))
    }

    fn finish_commits(&self, process: &Process) -> Result<()> {
        self.roots(process).unfinished_commits().into_iter().try_for_each(|commit| commit?.finish())
    }

    fn read(&self, process: &Process, folder: &'static str) -> Result<()> {
        let name = format!("reader{}", process.id);
        let mut reader = TestSandbox::new(&self.roots(process), &name, &Arc::default());
        let (before, mut found) = (self.commits(), Contents::default());
        let files = match reader.find(folder) {
            Err(fault) if fault.code == FaultCode::NotFound => Vec::new(),
            files => files?,
        };
        let commits = before..=self.commits();
        for file in files {
            let content = reader.frames(DataRequest::ReadBytes { file: file.clone() }, 256)?;
            found.add_file(&file.path, &content.concat());
        }
        self.readings.lock().unwrap().push(ObservedRead { folder, commits, found });
        Ok(())
    }

    fn run_processes(&self) {
        let mut processes: Vec<(Process, Box<dyn FnOnce() + Send + '_>)> = Vec::new();
        for (number, job) in self.jobs.iter().enumerate() {
            for (attempt, process) in job.attempts.iter().enumerate() {
                let work = move || self.run_attempt(number, attempt);
                processes.push((process.clone(), Box::new(work)));
            }
            if job.attempts.len() > 1 {
                let worker = self.scheduler.add_process();
                let process = worker.clone();
                let work = move || {
                    self.await_end(number, 0, &worker);
                    // A stalled attempt may add a file meanwhile. A worker then tries again.
                    let _ = self.clean_up(number, 0, &worker);
                };
                processes.push((process, Box::new(work)));
            }
        }
        for number in 0..=READERS {
            let process = self.scheduler.add_process();
            let own = process.clone();
            let work = move || {
                for round in 0..2 {
                    let longest = if round == 0 { 600 } else { 4000 };
                    own.sleep(Duration::from_millis(own.random() % longest));
                    let result = match number {
                        READERS => self.finish_commits(&own),
                        _ => self.read(&own, PATHS[own.random() as usize % PATHS.len()]),
                    };
                    if let Some(fault) =
                        result.err().filter(|fault| fault.code != FaultCode::InputChanged)
                    {
                        self.assert_is_injected(&fault);
                    }
                }
            };
            processes.push((process, Box::new(work)));
        }
        self.scheduler.run(processes);
    }

    /// With no more faults, a worker does all that is left.
    fn recover(&self) {
        self.scheduler.state().faults = FaultPlan::None;
        let worker = self.scheduler.add_process();
        let work = || {
            for (number, job) in self.jobs.iter().enumerate().filter(|it| it.1.attempts.len() > 1) {
                (0..job.attempts.len()).for_each(|it| self.clean_up(number, it, &worker).unwrap());
            }
            worker.sleep(Duration::from_secs(7200));
            self.finish_commits(&worker).unwrap();
        };
        self.scheduler.run(vec![(worker.clone(), Box::new(work))]);
    }

    fn check(&self) -> ScheduleCounts {
        let (protocol_history, saves) =
            (self.protocol_history.lock().unwrap(), self.saves.lock().unwrap());
        let order: Vec<(usize, usize)> = saves.values().copied().collect();
        let mut states = vec![Contents::default()];
        for (position, &(job, index)) in order.iter().enumerate() {
            assert!(!order[..position].contains(&(job, index)), "{job}.{index} committed twice");
            states.push(states[position].clone());
            states[position + 1].apply(&self.jobs[job].saves[index]);
        }
        for save in self.acknowledged.lock().unwrap().iter() {
            assert!(order.contains(save), "{save:?} succeeded and did not commit");
        }
        for (number, job) in self.jobs.iter().enumerate().filter(|it| it.1.attempts.len() > 1) {
            let committed = order.iter().filter(|(job, _)| *job == number).count();
            let marks: Vec<bool> = job.ledger.saves.lock().unwrap().iter().map(|it| it.1).collect();
            assert_eq!(marks, vec![true; committed], "the ledger of job {number}");
        }

        let (mut found, mut expected) =
            (Contents::from_store(&*self.store), states[order.len()].clone());
        let state = self.scheduler.state();
        for (marker, is_own) in &protocol_history.deleted_late {
            // A late publisher restores `_SUCCESS` only if it lives, and if the folder has records.
            let has_records = !expected.records_in(crate::path::split(marker).0).is_empty();
            let is_only_own =
                *is_own && !protocol_history.deleted_late.contains(&(marker.clone(), false));
            if !(is_only_own
                && has_records
                && !state.has_failures
                && expected.markers.contains(marker))
            {
                found.markers.remove(marker);
                expected.markers.remove(marker);
            }
        }
        assert_eq!(found, expected);
        let staged = self.store.list(STAGING_FOLDER).unwrap();
        assert!(staged.iter().all(|(name, _)| !name.starts_with(".commit-")), "{staged:?}");

        let readings = self.readings.lock().unwrap();
        for ObservedRead { folder, commits, found } in readings.iter() {
            let possible: Vec<_> =
                states[commits.clone()].iter().map(|it| it.records_in(folder)).collect();
            assert!(
                possible.contains(&found.records),
                "`{folder}` had {found:?}, not {possible:?}"
            );
        }
        let is_taken_over =
            |(id, writer): &&(String, usize)| protocol_history.finishers[id].0 != *writer;
        let takeovers = protocol_history.commits.iter().filter(is_taken_over).count();
        ScheduleCounts { steps: 0, commits: order.len(), takeovers, reads: readings.len() }
    }
}

/// Prints what led to a failure.
struct FailurePrinter<'a>(&'a Simulation, u64, FaultPlan);

impl Drop for FailurePrinter<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for (process, verb, key) in self.0.scheduler.state().history.iter().take(1000) {
                println!("{process} {verb} {key}");
            }
            for PlannedSave { name, save, .. } in self.0.jobs.iter().flat_map(|job| &job.saves) {
                println!("{name}: {:?} {} {:?}", save.mode, save.path, save.replaced_partitions);
            }
            println!("seed {}, {:?}", self.1, self.2);
        }
    }
}

pub fn run_schedule(store: Arc<dyn FileStore>, seed: u64, faults: FaultPlan) -> ScheduleCounts {
    let (mut simulation, mut random) = (Simulation::new(store, seed, faults), Random::new(seed));
    for number in 0..JOBS {
        let count = 1 + random.below(2);
        let saves: Vec<_> = (0..count)
            .map(|it| PlannedSave::random(format!("{number}.{it}"), &mut random))
            .collect();
        let attempts =
            (0..random.pick(&[1, ATTEMPTS, ATTEMPTS])).map(|_| simulation.scheduler.add_process());
        let (attempts, (ledger, ended, has_succeeded)) = (attempts.collect(), Default::default());
        simulation.jobs.push(SimulatedJob { saves, attempts, ledger, ended, has_succeeded });
    }
    let _report = FailurePrinter(&simulation, seed, faults);
    simulation.run_processes();
    let steps = simulation.scheduler.state().steps;
    simulation.recover();
    ScheduleCounts { steps, ..simulation.check() }
}
