//! A worker with a queue of random jobs, each of which uses all the memory that it is allowed.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::{MIB, requirements};
use crate::admission::{
    AdmissionConfig, AdmissionController, AdmissionDecision, AdmissionEvent, JobKey, WorkId,
};

const STEP: Duration = Duration::from_millis(5);
const JOBS: usize = 40;
const MAX_DRIVERS: usize = 8;
/// No job's steps take a tenth of this, so a longer wait at the head of the queue is starvation.
const MAX_STEPS_AT_HEAD: u32 = 20_000;

#[derive(Debug, Default)]
pub struct SimulationStats {
    pub pauses: u32,
    pub passed_over: u32,
    pub snapshots_on_disk: u32,
    pub refused_jobs: u32,
    pub tasks_with_less_memory: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// With the bytes that the driver holds meanwhile.
    AwaitsDriver(u64),
    Computes,
    InAction(u64),
    /// Its driver is on another worker.
    Remote,
}

struct FakeJob {
    limit: u64,
    phase: Phase,
    actions_left: u32,
    work_left: u32,
    snapshot: u64,
}

struct FakeWork {
    job: u64,
    is_task: bool,
    bytes: Option<u64>,
    is_paused: bool,
    steps_left: u32,
}

struct AdmissionSimulation<'a> {
    admission: AdmissionController,
    config: AdmissionConfig,
    random: StdRng,
    now: Duration,
    /// Each queued job's id, and its limit in MiB.
    queue: VecDeque<(u64, u64)>,
    kept: Option<u64>,
    jobs: BTreeMap<u64, FakeJob>,
    work: BTreeMap<u64, FakeWork>,
    last_id: u64,
    stats: &'a mut SimulationStats,
}

pub fn run(seed: u64, stats: &mut SimulationStats) {
    let mut random = StdRng::seed_from_u64(seed);
    let config = AdmissionConfig {
        slots: random.random_range(1..5),
        total_bytes: [1536, 2048, 4096, 6144, 12_000].choose(&mut random).unwrap() * MIB,
        default_sandbox_bytes: 1024 * MIB,
    };
    let (queue, kept, jobs, work) = Default::default();
    let (admission, now) = (AdmissionController::new(config), Duration::ZERO);
    let mut simulation = AdmissionSimulation {
        admission,
        config,
        random,
        now,
        queue,
        kept,
        jobs,
        work,
        last_id: 0,
        stats,
    };
    for _ in 0..JOBS {
        let job = (simulation.new_id(), simulation.random_limit());
        simulation.queue.push_back(job);
    }
    let (mut head, mut steps_at_head) = (None, 0);
    while !(simulation.queue.is_empty() && simulation.jobs.is_empty() && simulation.work.is_empty())
    {
        simulation.step();
        let now_first = simulation.queue.front().copied();
        steps_at_head = if std::mem::replace(&mut head, now_first) == now_first {
            steps_at_head + 1
        } else {
            0
        };
        assert!(steps_at_head < MAX_STEPS_AT_HEAD, "seed {seed}: stuck, with {head:?} next");
        simulation.check(seed);
    }
    assert!(simulation.admission.jobs.is_empty(), "seed {seed}: a job was never forgotten");
}

impl AdmissionSimulation<'_> {
    fn step(&mut self) {
        self.now += STEP;
        self.handle_event(AdmissionEvent::Tick);
        self.claim();
        if !self.queue.is_empty() && self.random.random_bool(0.01) {
            self.add_remote_job();
        }
        self.advance_work();
        for id in self.jobs.keys().copied().collect::<Vec<_>>() {
            self.advance_job(id);
        }
    }

    /// As `wisk.submit_and_claim` does, with an endless supply of small jobs behind the head.
    fn claim(&mut self) {
        let Some(&(id, mib)) = self.queue.front().filter(|_| self.jobs.len() < MAX_DRIVERS) else {
            return;
        };
        let capacity = self.admission.claim_capacity(1);
        let was_passed_over = self.kept == Some(id);
        if mib <= capacity.largest_mb.into() || was_passed_over && capacity.fits_passed_over {
            (self.kept, _) = (None, self.queue.pop_front());
            self.arrive(id, mib, was_passed_over);
        } else if !was_passed_over {
            self.kept = Some(id);
            self.stats.passed_over += 1;
            self.handle_event(AdmissionEvent::PassedOver(Some(mib * MIB)));
        } else if capacity.largest_mb >= 128 {
            let id = self.new_id();
            self.arrive(id, 128, false);
        }
    }

    fn arrive(&mut self, id: u64, mib: u64, was_passed_over: bool) {
        let (limit, actions_left) =
            ((mib * MIB).min(self.config.total_bytes), self.random.random_range(0..4));
        self.jobs.insert(
            id,
            FakeJob {
                limit,
                phase: Phase::AwaitsDriver(0),
                actions_left,
                work_left: 0,
                snapshot: 0,
            },
        );
        let requirements = requirements(["a", "b"].choose(&mut self.random).unwrap(), mib);
        self.handle_event(AdmissionEvent::DriverArrived {
            key: JobKey(id),
            requirements,
            was_passed_over,
        });
        assert!(self.jobs[&id].phase == Phase::Computes, "the capacity promised too much");
    }

    fn add_remote_job(&mut self) {
        let (id, mib) = (self.new_id(), self.random_limit());
        if !self.handle_event(AdmissionEvent::RemoteJobArrived {
            key: JobKey(id),
            requirements: requirements("c", mib),
        }) {
            self.stats.refused_jobs += 1;
            return;
        }
        let job = FakeJob {
            limit: mib * MIB,
            phase: Phase::Remote,
            actions_left: 0,
            work_left: 0,
            snapshot: 0,
        };
        self.jobs.insert(id, job);
        self.take_snapshot(id, 50 * MIB);
        self.queue_work(id);
    }

    fn advance_work(&mut self) {
        let runs = |work: &&mut FakeWork| work.bytes.is_some() && !work.is_paused;
        self.work.values_mut().filter(runs).for_each(|work| work.steps_left -= 1);
        while let Some((&id, work)) = self.work.iter().find(|(_, work)| work.steps_left == 0) {
            let key = JobKey(work.job);
            self.work.remove(&id);
            self.jobs
                .entry(key.0)
                .and_modify(|job| job.work_left = job.work_left.saturating_sub(1));
            self.handle_event(AdmissionEvent::WorkEnded { key, work: WorkId(id) });
        }
    }

    fn advance_job(&mut self, id: u64) {
        let (key, is_cancelled) = (JobKey(id), self.random.random_bool(0.001));
        let job = self.jobs.get_mut(&id).unwrap();
        match job.phase {
            _ if is_cancelled => self.end(id),
            Phase::Remote if job.work_left == 0 => self.end(id),
            Phase::Computes if self.random.random_bool(0.7) => {}
            Phase::Computes if job.actions_left == 0 => self.end(id),
            Phase::Computes => {
                let used_bytes =
                    *[8 * MIB, job.limit / 2, job.limit].choose(&mut self.random).unwrap();
                job.actions_left -= 1;
                self.take_snapshot(id, used_bytes);
                self.jobs.get_mut(&id).unwrap().phase = Phase::InAction(used_bytes);
                self.handle_event(AdmissionEvent::DriverBlocked { key, used_bytes });
                self.queue_work(id);
            }
            // An action may end with a copy of a straggler still running.
            Phase::InAction(used_bytes)
                if job.work_left <= self.random.random_bool(0.05).into() =>
            {
                job.phase = Phase::AwaitsDriver(used_bytes);
                self.handle_event(AdmissionEvent::DriverUnblocked(key));
            }
            _ => {}
        }
    }

    fn take_snapshot(&mut self, id: u64, bytes: u64) {
        self.drop_snapshot(id);
        if self.handle_event(AdmissionEvent::SnapshotWanted { key: JobKey(id), bytes }) {
            self.jobs.get_mut(&id).unwrap().snapshot = bytes;
        } else {
            self.stats.snapshots_on_disk += 1;
        }
    }

    fn drop_snapshot(&mut self, id: u64) {
        let bytes = std::mem::take(&mut self.jobs.get_mut(&id).unwrap().snapshot);
        self.handle_event(AdmissionEvent::SnapshotDropped { key: JobKey(id), bytes });
    }

    /// One compile, or some tasks.
    fn queue_work(&mut self, job: u64) {
        let is_task =
            self.random.random_bool(0.9) || self.work.values().any(|work| work.job == job);
        let count = if is_task { self.random.random_range(1..8) } else { 1 };
        self.jobs.get_mut(&job).unwrap().work_left = count;
        for _ in 0..count {
            let (id, steps_left) = (self.new_id(), *[1, 2, 20].choose(&mut self.random).unwrap());
            self.work
                .insert(id, FakeWork { job, is_task, bytes: None, is_paused: false, steps_left });
            let (key, work, bytes) = (JobKey(job), WorkId(id), self.random_limit() * MIB);
            self.handle_event(if is_task {
                AdmissionEvent::TaskQueued { key, work }
            } else {
                AdmissionEvent::CompileQueued { key, work, bytes }
            });
        }
    }

    fn end(&mut self, id: u64) {
        self.work.retain(|_, work| work.job != id || work.bytes.is_some());
        let bytes = self.jobs.remove(&id).unwrap().snapshot;
        self.handle_event(AdmissionEvent::JobEnded(JobKey(id)));
        self.handle_event(AdmissionEvent::SnapshotDropped { key: JobKey(id), bytes });
    }

    /// Returns false if the event was refused.
    fn handle_event(&mut self, event: AdmissionEvent) -> bool {
        let decisions = self.admission.handle(self.now, event);
        for decision in &decisions {
            match *decision {
                AdmissionDecision::Refuse => {}
                AdmissionDecision::RunDriver(key) => {
                    self.jobs.get_mut(&key.0).unwrap().phase = Phase::Computes
                }
                AdmissionDecision::Start { work, bytes } => {
                    let work = self.work.get_mut(&work.0).unwrap();
                    assert!(work.bytes.replace(bytes).is_none(), "it started twice");
                    let limit = self.jobs[&work.job].limit;
                    if work.is_task && bytes < limit {
                        assert!(2 * limit > self.config.total_bytes, "a task that fits was cut");
                        self.stats.tasks_with_less_memory += 1;
                    }
                }
                AdmissionDecision::Pause(work) | AdmissionDecision::Resume(work) => {
                    let pauses = matches!(decision, AdmissionDecision::Pause(_));
                    let was_paused = &mut self.work.get_mut(&work.0).unwrap().is_paused;
                    assert_ne!(std::mem::replace(was_paused, pauses), pauses);
                    self.stats.pauses += u32::from(pauses);
                }
            }
        }
        !decisions.contains(&AdmissionDecision::Refuse)
    }

    /// Recomputes the memory and slots in use from the decisions alone, and checks them.
    fn check(&self, seed: u64) {
        let job_bytes = |job: &FakeJob| {
            job.snapshot
                + match job.phase {
                    Phase::Computes => job.limit,
                    Phase::AwaitsDriver(used) | Phase::InAction(used) => used,
                    Phase::Remote => 0,
                }
        };
        let work_bytes = self.work.values().filter_map(|work| work.bytes).sum::<u64>();
        let resident = self.jobs.values().map(job_bytes).sum::<u64>() + work_bytes;
        let spares = self.admission.free_bytes();
        assert!(
            resident + spares <= self.config.total_bytes,
            "seed {seed}: {resident} and {spares}"
        );
        let runs = |work: &&FakeWork| work.is_task && work.bytes.is_some() && !work.is_paused;
        assert!(
            self.work.values().filter(runs).count() <= self.config.slots as usize,
            "seed {seed}"
        );
    }

    fn random_limit(&mut self) -> u64 {
        *[64, 512, 1024, 1024, 1300, 4096].choose(&mut self.random).unwrap()
    }

    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}
