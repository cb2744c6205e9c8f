use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, unbounded};

use super::Slots;
use crate::sandbox::Turns;
use crate::stop::{POLL, Stop};
use crate::{AttemptId, Digest, JobSpec, Limits};

const PATIENCE: Duration = Duration::from_secs(60);
const GIB: u64 = 1 << 30;

fn job(job: i64, tenant: &str) -> JobSpec {
    JobSpec {
        id: AttemptId { job, attempt: 1 },
        tenant: Some(tenant.to_owned()),
        tenant_slots: None,
        staging: String::new(),
        module: Digest([0; 32]),
        args: Vec::new(),
        seed: 0,
        parallelism: 8,
        memory_mb: None,
        timeout: None,
    }
}

/// Submits tasks that run until `stop` is raised. Each says when it starts.
fn endless(slots: &Arc<Slots>, job: &JobSpec, tasks: u32, stop: &Stop) -> Receiver<()> {
    let (started, starts) = unbounded();
    for _ in 0..tasks {
        let (started, stop) = (started.clone(), stop.clone());
        let work = move |slot: super::Slot| {
            let _ = started.send(());
            while stop.check().and_then(|()| slot.share(&stop)).is_ok() {
                std::thread::sleep(POLL);
            }
        };
        slots.submit(job, GIB, Box::new(work));
    }
    starts
}

#[test]
fn a_small_job_runs_while_endless_tasks_fill_the_slots() {
    let slots = Slots::new(2, 64 * GIB, &Limits::default());
    let (large, stop) = (job(1, "a"), Stop::default());
    let starts = endless(&slots, &large, 50, &stop);
    (0..2).for_each(|_| starts.recv_timeout(PATIENCE).unwrap());

    let (done, finished) = unbounded();
    slots.submit(&job(2, "a"), GIB, Box::new(move |_| done.send(()).unwrap()));
    finished.recv_timeout(PATIENCE).unwrap();
    assert!(starts.is_empty(), "a job never has more sandboxes than there are slots");

    stop.cancel();
    slots.withdraw(large.id, PATIENCE);
    slots.withdraw(job(2, "a").id, PATIENCE);
    assert_eq!((slots.load(), slots.state.lock().held), ((0, 0), 0));
}

#[test]
fn a_task_that_lent_its_slot_takes_a_turn_no_longer_than_it_waited() {
    let slots = Slots::new(1, 64 * GIB, &Limits::default());
    let (report, reports) = unbounded();
    let shared = Arc::clone(&slots);
    let work = move |slot: super::Slot| {
        let was_alone = !slot.has_rival();
        let (done, finished) = unbounded();
        shared.submit(&job(2, "a"), GIB, Box::new(move |_| done.send(()).unwrap()));
        let had_rival = slot.has_rival();
        std::thread::sleep(super::TURN);
        let paused = Instant::now();
        slot.share(&Stop::default()).unwrap();
        let is_short = slot.turn_ends() <= paused + 2 * paused.elapsed();
        report.send([was_alone, had_rival, finished.len() == 1, is_short]).unwrap();
    };
    slots.submit(&job(1, "a"), GIB, Box::new(work));
    assert_eq!(reports.recv_timeout(PATIENCE), Ok([true; 4]));
}

#[test]
fn submitting_more_jobs_wins_a_tenant_nothing() {
    let slots = Slots::new(1, 64 * GIB, &Limits::default());
    let (open, gate) = unbounded::<()>();
    slots.submit(&job(0, "gate"), GIB, Box::new(move |_| _ = gate.recv()));
    let (ran, order) = unbounded();
    for (id, tenant) in [(1, "many"), (2, "many"), (3, "many"), (4, "one")] {
        for _ in 0..4 {
            let ran = ran.clone();
            slots.submit(&job(id, tenant), GIB, Box::new(move |_| _ = ran.send(tenant)));
        }
    }
    drop(open);
    let first: Vec<_> = order.iter().take(8).collect();
    assert_eq!(first, ["many", "one"].repeat(4));
}

#[test]
fn memory_and_a_tenants_ceiling_bound_the_tasks_that_start() {
    let capped = JobSpec { tenant_slots: Some(3), ..job(1, "a") };
    for (job, budget, expected) in
        [(job(1, "a"), 3 * GIB, 2), (job(1, "a"), 1, 1), (capped, 64 * GIB, 3)]
    {
        let (slots, stop) = (Slots::new(8, budget, &Limits::default()), Stop::default());
        endless(&slots, &job, 8, &stop);
        assert_eq!(slots.load(), (expected, 8 - expected));
        stop.cancel();
    }
}
