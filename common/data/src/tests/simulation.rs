//! The commit protocol's own code, run by several processes in a seeded order, with faults.
//!
//! A failure prints its schedule's seed and fault, and what each process did.

mod memory;
mod model;
mod processes;
mod scheduler;
mod stopped;
mod store;

use self::memory::MemoryStore;
use self::processes::run_schedule;
use self::scheduler::{FaultPlan, InjectedFault};
use super::*;
use crate::store::FileStore;

/// With the two kinds of store, that makes at least 10,000.
const RANDOM_SCHEDULES: u64 = 3000;
const EXHAUSTIVE_SCHEDULES: usize = 2000;
const REAL_SCHEDULES: u64 = 100;

/// Stalls and then kills a process at each step of one scenario after another.
fn fault_every_step(new_store: fn() -> Arc<dyn FileStore>) {
    let (mut schedules, mut seed) = (0, 0);
    while schedules < EXHAUSTIVE_SCHEDULES {
        let steps = run_schedule(new_store(), seed, FaultPlan::None).steps;
        for step in 0..steps {
            for fault in [InjectedFault::LongStall, InjectedFault::Death] {
                run_schedule(new_store(), seed, FaultPlan::At(step, fault));
                schedules += 1;
            }
        }
        seed += 1;
    }
}

fn fault_at_random(new_store: fn() -> Arc<dyn FileStore>) {
    let runs = (0..RANDOM_SCHEDULES).map(|seed| run_schedule(new_store(), seed, FaultPlan::Random));
    let (mut commits, mut takeovers, mut reads) = (0, 0, 0);
    for run in runs {
        (commits, takeovers, reads) =
            (commits + run.commits, takeovers + run.takeovers, reads + run.reads);
    }
    println!("{commits} commits, {takeovers} finished by another process, {reads} reads");
    let schedules = RANDOM_SCHEDULES as usize;
    assert!(commits > 2 * schedules && takeovers > schedules / 4 && reads > schedules);
}

#[test]
fn a_directory_survives_a_stall_or_a_death_at_every_step() {
    fault_every_step(MemoryStore::directory);
}

#[test]
fn a_bucket_survives_a_stall_or_a_death_at_every_step() {
    fault_every_step(MemoryStore::bucket);
}

#[test]
fn a_directory_survives_many_faults_at_once() {
    fault_at_random(MemoryStore::directory);
}

#[test]
fn a_bucket_survives_many_faults_at_once() {
    fault_at_random(MemoryStore::bucket);
}

#[test]
fn a_real_directory_behaves_as_the_simulated_one_must() {
    for seed in 0..REAL_SCHEDULES {
        let data = TestRoot::with(&[]);
        run_schedule(Arc::clone(&data.roots.all[0].store), seed, FaultPlan::Random);
    }
}
