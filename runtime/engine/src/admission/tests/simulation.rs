//! A worker with a queue of random jobs, each of which uses all the memory that it is allowed.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::{MIB, terms};
use crate::admission::{Admission, Config, Decision, Event, JobKey, WorkId};

const STEP: Duration = Duration::from_millis(5);
const JOBS: usize = 40;
const MOST_DRIVERS: usize = 8;
/// No job's steps take a tenth of this, so a longer wait at the head of the queue is starvation.
const MOST_STEPS_AT_HEAD: u32 = 20_000;

#[derive(Debug, Default)]
pub struct Seen {
    pub pauses: u32,
    pub passed_over: u32,
    pub snapshots_on_disk: u32,
    pub refused_jobs: u32,
    pub cut_tasks: u32,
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

struct Job {
    limit: u64,
    phase: Phase,
    actions_left: u32,
    work_left: u32,
    snapshot: u64,
}

struct Work {
    job: u64,
    is_task: bool,
    bytes: Option<u64>,
    is_paused: bool,
    steps_left: u32,
}

struct Simulation<'a> {
    admission: Admission,
    config: Config,
    random: StdRng,
    now: Duration,
    /// Each with its id and its limit in MiB.
    queue: VecDeque<(u64, u64)>,
    kept: Option<u64>,
    jobs: BTreeMap<u64, Job>,
    work: BTreeMap<u64, Work>,
    last_id: u64,
    seen: &'a mut Seen,
}

pub fn run(seed: u64, seen: &mut Seen) {
    let mut random = StdRng::seed_from_u64(seed);
    let config = Config {
        slots: random.random_range(1..5),
        total_bytes: [1536, 2048, 4096, 6144, 12_000].choose(&mut random).unwrap() * MIB,
        default_sandbox_bytes: 1024 * MIB,
    };
    let (queue, kept, jobs, work) = Default::default();
    let (admission, now) = (Admission::new(config), Duration::ZERO);
    let mut simulation =
        Simulation { admission, config, random, now, queue, kept, jobs, work, last_id: 0, seen };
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
        assert!(steps_at_head < MOST_STEPS_AT_HEAD, "seed {seed}: stuck, with {head:?} next");
        simulation.check(seed);
    }
    assert!(simulation.admission.jobs.is_empty(), "seed {seed}: a job was never forgotten");
}

impl Simulation<'_> {
    fn step(&mut self) {
        self.now += STEP;
        self.tell(Event::Tick);
        self.claim();
        if !self.queue.is_empty() && self.random.random_bool(0.01) {
            self.enlist();
        }
        self.advance_work();
        for id in self.jobs.keys().copied().collect::<Vec<_>>() {
            self.advance_job(id);
        }
    }

    /// As `wisk.submit_and_claim` does, with an endless supply of small jobs behind the head.
    fn claim(&mut self) {
        let Some(&(id, mib)) = self.queue.front().filter(|_| self.jobs.len() < MOST_DRIVERS) else {
            return;
        };
        let capacity = self.admission.claim_capacity(1);
        let was_passed_over = self.kept == Some(id);
        if mib <= capacity.largest_mb.into() || was_passed_over && capacity.fits_passed_over {
            (self.kept, _) = (None, self.queue.pop_front());
            self.arrive(id, mib, was_passed_over);
        } else if !was_passed_over {
            self.kept = Some(id);
            self.seen.passed_over += 1;
            self.tell(Event::PassedOver(Some(mib * MIB)));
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
            Job { limit, phase: Phase::AwaitsDriver(0), actions_left, work_left: 0, snapshot: 0 },
        );
        let terms = terms(["a", "b"].choose(&mut self.random).unwrap(), mib);
        self.tell(Event::DriverArrived { key: JobKey(id), terms, was_passed_over });
        assert!(self.jobs[&id].phase == Phase::Computes, "the capacity promised too much");
    }

    fn enlist(&mut self) {
        let (id, mib) = (self.new_id(), self.random_limit());
        if !self.tell(Event::Enlisted { key: JobKey(id), terms: terms("c", mib) }) {
            self.seen.refused_jobs += 1;
            return;
        }
        let job = Job {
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
        let runs = |work: &&mut Work| work.bytes.is_some() && !work.is_paused;
        self.work.values_mut().filter(runs).for_each(|work| work.steps_left -= 1);
        while let Some((&id, work)) = self.work.iter().find(|(_, work)| work.steps_left == 0) {
            let key = JobKey(work.job);
            self.work.remove(&id);
            self.jobs
                .entry(key.0)
                .and_modify(|job| job.work_left = job.work_left.saturating_sub(1));
            self.tell(Event::WorkEnded { key, work: WorkId(id) });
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
                self.tell(Event::DriverBlocked { key, used_bytes });
                self.queue_work(id);
            }
            // An action may end with a copy of a straggler still running.
            Phase::InAction(used_bytes)
                if job.work_left <= self.random.random_bool(0.05).into() =>
            {
                job.phase = Phase::AwaitsDriver(used_bytes);
                self.tell(Event::DriverUnblocked(key));
            }
            _ => {}
        }
    }

    fn take_snapshot(&mut self, id: u64, bytes: u64) {
        self.drop_snapshot(id);
        if self.tell(Event::SnapshotWanted { key: JobKey(id), bytes }) {
            self.jobs.get_mut(&id).unwrap().snapshot = bytes;
        } else {
            self.seen.snapshots_on_disk += 1;
        }
    }

    fn drop_snapshot(&mut self, id: u64) {
        let bytes = std::mem::take(&mut self.jobs.get_mut(&id).unwrap().snapshot);
        self.tell(Event::SnapshotDropped { key: JobKey(id), bytes });
    }

    /// One compile, or some tasks.
    fn queue_work(&mut self, job: u64) {
        let is_task =
            self.random.random_bool(0.9) || self.work.values().any(|work| work.job == job);
        let count = if is_task { self.random.random_range(1..8) } else { 1 };
        self.jobs.get_mut(&job).unwrap().work_left = count;
        for _ in 0..count {
            let (id, steps_left) = (self.new_id(), *[1, 2, 20].choose(&mut self.random).unwrap());
            self.work.insert(id, Work { job, is_task, bytes: None, is_paused: false, steps_left });
            let (key, work, bytes) = (JobKey(job), WorkId(id), self.random_limit() * MIB);
            self.tell(if is_task {
                Event::TaskQueued { key, work }
            } else {
                Event::CompileQueued { key, work, bytes }
            });
        }
    }

    fn end(&mut self, id: u64) {
        self.work.retain(|_, work| work.job != id || work.bytes.is_some());
        let bytes = self.jobs.remove(&id).unwrap().snapshot;
        self.tell(Event::JobEnded(JobKey(id)));
        self.tell(Event::SnapshotDropped { key: JobKey(id), bytes });
    }

    /// Returns false if the event was refused.
    fn tell(&mut self, event: Event) -> bool {
        let decisions = self.admission.handle(self.now, event);
        for decision in &decisions {
            match *decision {
                Decision::Refuse => {}
                Decision::RunDriver(key) => {
                    self.jobs.get_mut(&key.0).unwrap().phase = Phase::Computes
                }
                Decision::Start { work, bytes } => {
                    let work = self.work.get_mut(&work.0).unwrap();
                    assert!(work.bytes.replace(bytes).is_none(), "it started twice");
                    let limit = self.jobs[&work.job].limit;
                    if work.is_task && bytes < limit {
                        assert!(2 * limit > self.config.total_bytes, "a task that fits was cut");
                        self.seen.cut_tasks += 1;
                    }
                }
                Decision::Pause(work) | Decision::Resume(work) => {
                    let pauses = matches!(decision, Decision::Pause(_));
                    let was_paused = &mut self.work.get_mut(&work.0).unwrap().is_paused;
                    assert_ne!(std::mem::replace(was_paused, pauses), pauses);
                    self.seen.pauses += u32::from(pauses);
                }
            }
        }
        !decisions.contains(&Decision::Refuse)
    }

    /// Counts for itself, from the decisions alone.
    fn check(&self, seed: u64) {
        let of_job = |job: &Job| {
            job.snapshot
                + match job.phase {
                    Phase::Computes => job.limit,
                    Phase::AwaitsDriver(used) | Phase::InAction(used) => used,
                    Phase::Remote => 0,
                }
        };
        let of_work = self.work.values().filter_map(|work| work.bytes).sum::<u64>();
        let resident = self.jobs.values().map(of_job).sum::<u64>() + of_work;
        let spares = self.admission.free_bytes();
        assert!(
            resident + spares <= self.config.total_bytes,
            "seed {seed}: {resident} and {spares}"
        );
        let runs = |work: &&Work| work.is_task && work.bytes.is_some() && !work.is_paused;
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
