mod simulation;

use std::time::Duration;

use super::slots::TIME_SLICE;
use super::{Admission, Config, Decision, Event, JobKey, JobTerms, WorkId};

const MIB: u64 = 1 << 20;

/// A worker whose clock stands still unless a test moves it. Sizes are in MiB.
struct Worker {
    admission: Admission,
    now: Duration,
    last_work: u64,
}

fn terms(tenant: &str, mib: u64) -> JobTerms {
    JobTerms { tenant: Some(tenant.to_owned()), tenant_slots: u32::MAX, sandbox_bytes: mib * MIB }
}

impl Worker {
    fn new(slots: u32, total: u64) -> Self {
        let config = Config { slots, total_bytes: total * MIB, default_sandbox_bytes: 1024 * MIB };
        Self { admission: Admission::new(config), now: Duration::ZERO, last_work: 0 }
    }

    fn tell(&mut self, event: Event) -> Vec<Decision> {
        self.admission.handle(self.now, event)
    }

    /// Whether the driver starts at once.
    fn arrive(&mut self, job: u64, terms: JobTerms) -> bool {
        let key = JobKey(job);
        self.tell(Event::DriverArrived { key, terms, was_passed_over: false })
            == [Decision::RunDriver(key)]
    }

    /// Starts a driver that uses `used`, and its action.
    fn begin(&mut self, job: u64, terms: JobTerms, used: u64, tasks: u32) -> Vec<Decision> {
        assert!(self.arrive(job, terms));
        let key = JobKey(job);
        self.tell(Event::DriverBlocked { key, used_bytes: used * MIB });
        let queue = |_| {
            self.last_work += 1;
            self.tell(Event::TaskQueued { key, work: WorkId(self.last_work) })
        };
        (0..tasks).flat_map(queue).collect()
    }

    fn largest(&self) -> u32 {
        self.admission.claim_capacity(16).largest_mb
    }
}

fn start(work: u64, mib: u64) -> Decision {
    Decision::Start { work: WorkId(work), bytes: mib * MIB }
}

#[test]
fn a_batch_of_claims_cannot_pass_the_total() {
    let mut worker = Worker::new(2, 2048);
    assert_eq!((worker.largest(), worker.admission.claim_capacity(16).default_jobs), (u32::MAX, 1));
    let started = (0..12).filter(|job| worker.arrive(*job, terms("a", 512))).count();
    assert_eq!((started, worker.largest()), (3, 0));
}

#[test]
fn a_small_job_starts_beside_a_large_one_whatever_that_ones_driver_holds() {
    for (used, large_tasks) in [(10, 2), (1200, 1)] {
        let mut worker = Worker::new(2, 4096);
        assert_eq!(worker.begin(1, terms("a", 1300), used, 8).len(), large_tasks);
        let on_disk = worker.tell(Event::SnapshotWanted { key: JobKey(1), bytes: used * MIB });
        assert_eq!(on_disk == [Decision::Refuse], used > 1000);
        worker.now += TIME_SLICE;
        assert_eq!(worker.begin(2, terms("a", 512), 10, 1).last(), Some(&start(9, 512)));
    }
}

#[test]
fn a_job_too_large_for_the_worker_runs_alone_on_what_there_is() {
    let mut worker = Worker::new(2, 2048);
    assert_eq!(worker.begin(1, terms("a", 4096), 48, 2), [start(1, 2000)]);
    assert_eq!(worker.largest(), 0);
}

#[test]
fn later_jobs_leave_room_for_one_that_was_passed_over() {
    let mut worker = Worker::new(2, 12 * 1024);
    let fits = |worker: &Worker| worker.admission.claim_capacity(16).fits_passed_over;
    (0..11).for_each(|job| assert!(worker.arrive(job, terms("a", 1024))));
    worker.tell(Event::PassedOver(Some(4096 * MIB)));
    let mut later = 0;
    for job in 0..11 {
        assert!(!fits(&worker), "after {job}");
        worker.tell(Event::JobEnded(JobKey(job)));
        if !fits(&worker) && worker.largest() >= 1024 {
            later += 1;
            assert!(worker.arrive(100 + job, terms("a", 1024)));
        }
    }
    // The large driver, its task and the room for small jobs leave enough for two.
    assert_eq!((later, fits(&worker)), (2, true));
}

#[test]
fn small_jobs_pass_while_a_long_one_keeps_the_passed_over_job_out() {
    let mut worker = Worker::new(2, 4096);
    assert!(worker.arrive(1, terms("a", 1024)));
    worker.tell(Event::PassedOver(Some(4096 * MIB)));
    assert!(worker.arrive(2, terms("a", 512)));
    assert_eq!(worker.largest(), 512);
    worker.tell(Event::JobEnded(JobKey(1)));
    assert_eq!(worker.largest(), 0);
    worker.tell(Event::JobEnded(JobKey(2)));
    assert!(worker.admission.claim_capacity(16).fits_passed_over);
}

#[test]
fn a_task_that_lost_its_slot_gets_a_slice_no_longer_than_it_waited() {
    let mut worker = Worker::new(1, 65536);
    worker.begin(1, terms("a", 1024), 1, 50);
    assert_eq!((worker.admission.next_tick(), worker.admission.task_counts()), (None, (1, 49)));
    assert_eq!(worker.begin(2, terms("a", 1024), 1, 2), []);
    assert_eq!(worker.admission.next_tick(), Some(TIME_SLICE));

    worker.now = TIME_SLICE;
    assert_eq!(worker.tell(Event::Tick), [Decision::Pause(WorkId(1)), start(51, 1024)]);
    worker.now += Duration::from_millis(1);
    let ended = Event::WorkEnded { key: JobKey(2), work: WorkId(51) };
    assert_eq!(worker.tell(ended), [Decision::Resume(WorkId(1))]);
    assert_eq!(worker.admission.next_tick(), Some(worker.now + Duration::from_millis(1)));
}

#[test]
fn submitting_more_jobs_wins_a_tenant_nothing() {
    let mut worker = Worker::new(1, 65536);
    let tenants = ["gate", "many", "many", "many", "one"];
    for (job, tenant) in (0..).zip(tenants) {
        worker.begin(job, terms(tenant, 1024), 1, 4);
    }
    let mut decisions = worker.tell(Event::JobEnded(JobKey(0)));
    decisions.extend(worker.tell(Event::WorkEnded { key: JobKey(0), work: WorkId(1) }));
    let order = [(); 8].map(|()| {
        let [Decision::Start { work, .. }] = decisions[..] else { panic!("{decisions:?}") };
        let job = (work.0 - 1) / 4;
        decisions = worker.tell(Event::WorkEnded { key: JobKey(job), work });
        tenants[job as usize]
    });
    assert_eq!(order[..], ["many", "one"].repeat(4));
}

#[test]
fn the_manuals_sizing_examples_hold() {
    let tasks_of_one =
        |total, limit| Worker::new(64, total).begin(1, terms("a", limit), 16, 64).len();
    assert_eq!(
        [(6144, 1024), (6144, 4096), (9400, 1024)].map(|(total, limit)| tasks_of_one(total, limit)),
        [4, 1, 8]
    );
    for (limit, jobs) in [(1024, 5), (256, 16)] {
        let mut worker = Worker::new(64, 6144);
        let started: usize =
            (0..jobs).map(|job| worker.begin(job, terms("a", limit), 16, 1).len()).sum();
        assert_eq!(started as u64, jobs);
    }
}

#[test]
fn a_tenants_ceiling_bounds_its_slots() {
    let capped = JobTerms { tenant_slots: 3, ..terms("a", 1024) };
    assert_eq!(Worker::new(8, 65536).begin(1, capped, 1, 8).len(), 3);
}

#[test]
fn any_mix_of_jobs_stays_within_the_total_and_ends() {
    let mut seen = simulation::Seen::default();
    for seed in 0..300 {
        simulation::run(seed, &mut seen);
    }
    println!("{seen:?}");
    let simulation::Seen { pauses, passed_over, snapshots_on_disk, refused_jobs, cut_tasks } = seen;
    assert!(
        [pauses, passed_over, snapshots_on_disk, refused_jobs, cut_tasks].iter().all(|n| *n > 50)
    );
}
