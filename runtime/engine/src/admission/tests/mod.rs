mod simulation;

use std::time::Duration;

use super::slots::TIME_SLICE;
use super::{
    AdmissionConfig, AdmissionController, AdmissionDecision, AdmissionEvent, JobKey,
    JobRequirements, WorkId,
};

const MIB: u64 = 1 << 20;

/// A worker whose clock stands still unless a test moves it. Sizes are in MiB.
struct TestWorker {
    admission: AdmissionController,
    now: Duration,
    last_work: u64,
}

fn requirements(tenant: &str, mib: u64) -> JobRequirements {
    JobRequirements {
        tenant: Some(tenant.to_owned()),
        tenant_slots: u32::MAX,
        sandbox_bytes: mib * MIB,
    }
}

impl TestWorker {
    fn new(slots: u32, total: u64) -> Self {
        let config =
            AdmissionConfig { slots, total_bytes: total * MIB, default_sandbox_bytes: 1024 * MIB };
        Self { admission: AdmissionController::new(config), now: Duration::ZERO, last_work: 0 }
    }

    fn handle_event(&mut self, event: AdmissionEvent) -> Vec<AdmissionDecision> {
        self.admission.handle(self.now, event)
    }

    /// Whether the driver starts at once.
    fn arrive(&mut self, job: u64, requirements: JobRequirements) -> bool {
        let key = JobKey(job);
        self.handle_event(AdmissionEvent::DriverArrived {
            key,
            requirements,
            was_passed_over: false,
        }) == [AdmissionDecision::RunDriver(key)]
    }

    /// Starts a driver that uses `used` MiB, and queues the tasks of its action.
    fn begin(
        &mut self,
        job: u64,
        requirements: JobRequirements,
        used: u64,
        tasks: u32,
    ) -> Vec<AdmissionDecision> {
        assert!(self.arrive(job, requirements));
        let key = JobKey(job);
        self.handle_event(AdmissionEvent::DriverBlocked { key, used_bytes: used * MIB });
        let queue = |_| {
            self.last_work += 1;
            self.handle_event(AdmissionEvent::TaskQueued { key, work: WorkId(self.last_work) })
        };
        (0..tasks).flat_map(queue).collect()
    }

    fn largest(&self) -> u32 {
        self.admission.claim_capacity(16).largest_mb
    }
}

fn start(work: u64, mib: u64) -> AdmissionDecision {
    AdmissionDecision::Start { work: WorkId(work), bytes: mib * MIB }
}

#[test]
fn a_batch_of_claims_cannot_pass_the_total() {
    let mut worker = TestWorker::new(2, 2048);
    assert_eq!((worker.largest(), worker.admission.claim_capacity(16).default_jobs), (u32::MAX, 1));
    let started = (0..12).filter(|job| worker.arrive(*job, requirements("a", 512))).count();
    assert_eq!((started, worker.largest()), (3, 0));
}

#[test]
fn a_small_job_starts_beside_a_large_one_whatever_that_ones_driver_holds() {
    for (used, large_tasks) in [(10, 2), (1200, 1)] {
        let mut worker = TestWorker::new(2, 4096);
        assert_eq!(worker.begin(1, requirements("a", 1300), used, 8).len(), large_tasks);
        let on_disk = worker
            .handle_event(AdmissionEvent::SnapshotWanted { key: JobKey(1), bytes: used * MIB });
        assert_eq!(on_disk == [AdmissionDecision::Refuse], used > 1000);
        worker.now += TIME_SLICE;
        assert_eq!(worker.begin(2, requirements("a", 512), 10, 1).last(), Some(&start(9, 512)));
    }
}

#[test]
fn a_job_too_large_for_the_worker_runs_alone_on_what_there_is() {
    let mut worker = TestWorker::new(2, 2048);
    assert_eq!(worker.begin(1, requirements("a", 4096), 48, 2), [start(1, 2000)]);
    assert_eq!(worker.largest(), 0);
}

#[test]
fn later_jobs_leave_room_for_one_that_was_passed_over() {
    let mut worker = TestWorker::new(2, 12 * 1024);
    let fits = |worker: &TestWorker| worker.admission.claim_capacity(16).fits_passed_over;
    (0..11).for_each(|job| assert!(worker.arrive(job, requirements("a", 1024))));
    worker.handle_event(AdmissionEvent::PassedOver(Some(4096 * MIB)));
    let mut later = 0;
    for job in 0..11 {
        assert!(!fits(&worker), "after {job}");
        worker.handle_event(AdmissionEvent::JobEnded(JobKey(job)));
        if !fits(&worker) && worker.largest() >= 1024 {
            later += 1;
            assert!(worker.arrive(100 + job, requirements("a", 1024)));
        }
    }
    // The large driver, its task and the room for small jobs leave enough for two.
    assert_eq!((later, fits(&worker)), (2, true));
}

#[test]
fn small_jobs_pass_while_a_long_one_keeps_the_passed_over_job_out() {
    let mut worker = TestWorker::new(2, 4096);
    assert!(worker.arrive(1, requirements("a", 1024)));
    worker.handle_event(AdmissionEvent::PassedOver(Some(4096 * MIB)));
    assert!(worker.arrive(2, requirements("a", 512)));
    assert_eq!(worker.largest(), 512);
    worker.handle_event(AdmissionEvent::JobEnded(JobKey(1)));
    assert_eq!(worker.largest(), 0);
    worker.handle_event(AdmissionEvent::JobEnded(JobKey(2)));
    assert!(worker.admission.claim_capacity(16).fits_passed_over);
}

#[test]
fn a_task_that_lost_its_slot_gets_a_slice_no_longer_than_it_waited() {
    let mut worker = TestWorker::new(1, 65536);
    worker.begin(1, requirements("a", 1024), 1, 50);
    assert_eq!((worker.admission.next_tick(), worker.admission.task_counts()), (None, (1, 49)));
    assert_eq!(worker.begin(2, requirements("a", 1024), 1, 2), []);
    assert_eq!(worker.admission.next_tick(), Some(TIME_SLICE));

    worker.now = TIME_SLICE;
    assert_eq!(
        worker.handle_event(AdmissionEvent::Tick),
        [AdmissionDecision::Pause(WorkId(1)), start(51, 1024)]
    );
    worker.now += Duration::from_millis(1);
    let ended = AdmissionEvent::WorkEnded { key: JobKey(2), work: WorkId(51) };
    assert_eq!(worker.handle_event(ended), [AdmissionDecision::Resume(WorkId(1))]);
    assert_eq!(worker.admission.next_tick(), Some(worker.now + Duration::from_millis(1)));
}

#[test]
fn submitting_more_jobs_wins_a_tenant_nothing() {
    let mut worker = TestWorker::new(1, 65536);
    let tenants = ["gate", "many", "many", "many", "one"];
    for (job, tenant) in (0..).zip(tenants) {
        worker.begin(job, requirements(tenant, 1024), 1, 4);
    }
    let mut decisions = worker.handle_event(AdmissionEvent::JobEnded(JobKey(0)));
    decisions
        .extend(worker.handle_event(AdmissionEvent::WorkEnded { key: JobKey(0), work: WorkId(1) }));
    let order = [(); 8].map(|()| {
        let [AdmissionDecision::Start { work, .. }] = decisions[..] else {
            panic!("{decisions:?}")
        };
        let job = (work.0 - 1) / 4;
        decisions = worker.handle_event(AdmissionEvent::WorkEnded { key: JobKey(job), work });
        tenants[job as usize]
    });
    assert_eq!(order[..], ["many", "one"].repeat(4));
}

#[test]
fn the_manuals_sizing_examples_hold() {
    let tasks_of_one =
        |total, limit| TestWorker::new(64, total).begin(1, requirements("a", limit), 16, 64).len();
    assert_eq!(
        [(6144, 1024), (6144, 4096), (9400, 1024)].map(|(total, limit)| tasks_of_one(total, limit)),
        [4, 1, 8]
    );
    for (limit, jobs) in [(1024, 5), (256, 16)] {
        let mut worker = TestWorker::new(64, 6144);
        let started: usize =
            (0..jobs).map(|job| worker.begin(job, requirements("a", limit), 16, 1).len()).sum();
        assert_eq!(started as u64, jobs);
    }
}

#[test]
fn a_tenants_ceiling_bounds_its_slots() {
    let capped = JobRequirements { tenant_slots: 3, ..requirements("a", 1024) };
    assert_eq!(TestWorker::new(8, 65536).begin(1, capped, 1, 8).len(), 3);
}

#[test]
fn any_mix_of_jobs_stays_within_the_total_and_ends() {
    let mut stats = simulation::SimulationStats::default();
    for seed in 0..300 {
        simulation::run(seed, &mut stats);
    }
    println!("{stats:?}");
    let simulation::SimulationStats {
        pauses,
        passed_over,
        snapshots_on_disk,
        refused_jobs,
        tasks_with_less_memory,
    } = stats;
    assert!(
        [pauses, passed_over, snapshots_on_disk, refused_jobs, tasks_with_less_memory]
            .iter()
            .all(|n| *n > 50)
    );
}
