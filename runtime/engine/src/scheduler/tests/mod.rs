mod simulation;

use std::sync::Arc;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use wisk_abi::{FaultCode, NarrowMapping, RddId};

use self::simulation::{ClusterSimulation, FaultRates};
use super::{ExecutorId, Instruction, Scheduler, SchedulerEvent, TaskEndReason, TaskRun};
use crate::plan::tests::{LineageBuilder, narrow, three_stage_join};

fn random_lineage(random: &mut StdRng) -> LineageBuilder {
    let mut lineage = LineageBuilder::default();
    lineage.source(random.random_range(1..6));
    for count in 1..random.random_range(2..14u32) {
        // Mostly recent parents, so that lineages are deep as well as wide.
        let mut pick =
            || RddId(count - 1 - random.random_range(0..count).min(random.random_range(0..3)));
        let (a, b) = (pick(), pick());
        let (of_a, of_b) = (lineage.partitions(a), lineage.partitions(b));
        let partitions = random.random_range(1..7);
        let rdd = match random.random_range(0..9) {
            0 => lineage.source(partitions - 1),
            1 => lineage.add(of_a, vec![narrow(a, NarrowMapping::OneToOne)]),
            2 => lineage.add(of_a.div_ceil(2), vec![narrow(a, NarrowMapping::Grouped)]),
            3 if of_a + of_b < 20 => {
                let sides = vec![
                    narrow(a, NarrowMapping::Offset(0)),
                    narrow(b, NarrowMapping::Offset(of_a)),
                ];
                lineage.add(of_a + of_b, sides)
            }
            4 if of_a * of_b < 20 => {
                let sides = vec![
                    narrow(a, NarrowMapping::Quotient(of_b)),
                    narrow(b, NarrowMapping::Remainder),
                ];
                lineage.add(of_a * of_b, sides)
            }
            5 => {
                let sides = vec![lineage.shuffle(a), lineage.shuffle(b)];
                lineage.add(partitions, sides)
            }
            6 => {
                let sides = vec![narrow(a, NarrowMapping::OneToOne), lineage.shuffle(b)];
                lineage.add(of_a, sides)
            }
            _ => lineage.shuffled(a, partitions),
        };
        if random.random_bool(0.3) {
            lineage.cache(rdd);
        }
    }
    lineage
}

/// Runs a few actions on a random lineage. Returns the simulation, and the code of any failure.
fn random_job(seed: u64, rates: FaultRates) -> (ClusterSimulation, Option<FaultCode>) {
    let mut random = StdRng::seed_from_u64(seed);
    let lineage = random_lineage(&mut random);
    let last = lineage.nodes.len() as u32 - 1;
    let mut simulation = ClusterSimulation::new(seed, lineage, rates);
    for _ in 0..random.random_range(1..5) {
        simulation.join(random.random_range(1..4));
    }
    let mut failure = None;
    for _ in 0..random.random_range(1..5) {
        let rdd = RddId(random.random_range(last.saturating_sub(2)..=last));
        match simulation.action(rdd) {
            Ok(results) if rates.is_deterministic => {
                assert_eq!(results, simulation.expected(rdd), "seed {seed}");
            }
            Ok(_) => {}
            Err(fault) => failure = Some(fault.code),
        }
        if failure.as_ref().is_some_and(|code| *code != FaultCode::Panic) {
            break;
        }
        if random.random_bool(0.2) {
            simulation.release(RddId(random.random_range(0..=last)));
        }
    }
    simulation.finish();
    (simulation, failure)
}

#[test]
fn without_faults_every_job_is_right_and_nothing_runs_twice() {
    for seed in 0..500 {
        let (simulation, failure) = random_job(seed, FaultRates::NONE);
        assert_eq!((failure, simulation.stats.reruns), (None, 0), "seed {seed}");
    }
}

#[test]
fn under_faults_every_job_is_right_or_fails_within_bounds_and_leaves_nothing() {
    const JOBS: u64 = 3000;
    let (mut losses, mut fetch_failures, mut copies, mut moved, mut failures) = (0, 0, 0, 0, 0);
    for seed in 0..JOBS {
        let (simulation, failure) = random_job(seed, FaultRates::FREQUENT);
        if let Some(code) = failure {
            assert!(
                [FaultCode::Panic, FaultCode::Io, FaultCode::WorkerLost].contains(&code),
                "seed {seed}: {code}"
            );
            failures += u64::from(code != FaultCode::Panic);
        }
        losses += simulation.stats.losses;
        fetch_failures += simulation.stats.fetch_failures;
        copies += simulation.stats.copies;
        moved += simulation.stats.blocks_moved;
    }
    println!(
        "{losses} losses, {fetch_failures} failed fetches, {copies} copies, {failures} given up"
    );
    assert!(losses > 1000 && fetch_failures > 500 && copies > 100, "the faults did not fire");
    assert!(moved > 100, "only {moved} blocks were moved");
    assert!(failures < JOBS / 50, "{failures} jobs were given up");
}

/// The simulation itself checks that no partition is ever read in two versions.
#[test]
fn a_job_that_does_not_repeat_itself_never_mixes_two_runs() {
    let outcome =
        |rates| move |seed| random_job(seed, FaultRates { is_deterministic: false, ..rates }).1;
    let restarts = (0..1000).filter_map(outcome(FaultRates::FREQUENT));
    assert!(restarts.filter(|code| *code == FaultCode::Nondeterministic).count() > 50);
    assert_eq!((0..500).find_map(outcome(FaultRates::NONE)), None);
}

#[test]
fn a_thousand_workers_run_a_hundred_thousand_tasks() {
    let mut lineage = LineageBuilder::default();
    let source = lineage.source(100_000);
    let reduced = lineage.shuffled(source, 2);
    let rates = FaultRates { death: 0.0002, straggler: 0.001, ..FaultRates::NONE };
    let mut simulation = ClusterSimulation::new(1, lineage, rates);
    (0..1000).for_each(|_| simulation.join(4));
    assert_eq!(simulation.action(reduced).unwrap(), simulation.expected(reduced));
    simulation.finish();
    assert!(simulation.stats.losses > 0);
    let (runs, spent) = (simulation.stats.runs, simulation.stats.time_scheduling);
    println!("the scheduler took {:?} for each of {runs} runs", spent / runs);
}

#[test]
fn losing_an_executor_reruns_only_what_it_held() {
    let mut lineage = LineageBuilder::default();
    let source = lineage.source(12);
    let reduced = lineage.shuffled(source, 3);
    let mut simulation = ClusterSimulation::new(1, lineage, FaultRates::NONE);
    (0..3).for_each(|_| simulation.join(1));
    simulation.action(reduced).unwrap();
    let held = simulation.kill(ExecutorId(1));
    assert!((1..12).contains(&held));

    let before = simulation.stats.runs;
    assert_eq!(simulation.action(reduced).unwrap(), simulation.expected(reduced));
    assert_eq!(simulation.stats.runs - before, held + 3);
}

#[test]
fn tasks_go_to_their_cached_partitions_when_there_is_room() {
    let mut lineage = LineageBuilder::default();
    let source = lineage.source(8);
    lineage.cache(source);
    let mut simulation = ClusterSimulation::new(1, lineage, FaultRates::NONE);
    (0..4).for_each(|_| simulation.join(2));
    (0..5).for_each(|_| drop(simulation.action(source).unwrap()));
    assert_eq!((simulation.stats.runs, simulation.stats.remote_reads), (40, 0));
}

#[test]
fn a_task_that_kills_its_host_does_not_tour_the_cluster() {
    let mut lineage = LineageBuilder::default();
    let source = lineage.source(2);
    let mut scheduler = Scheduler::default();
    let mut handle = |event| scheduler.handle(Duration::ZERO, event);
    for executor in (0..100).map(ExecutorId) {
        handle(SchedulerEvent::ExecutorAdded { executor, slots: 1, other_tasks: 0 });
    }
    let mut instructions = handle(SchedulerEvent::StartAction(Arc::new(lineage.plan(source))));
    let mut killed = 0;
    while let Some(executor) = instructions.iter().find_map(|instruction| match instruction {
        Instruction::LaunchRun(run, _) if run.task.partition == 1 => Some(run.executor),
        _ => None,
    }) {
        killed += 1;
        instructions = handle(SchedulerEvent::ExecutorLost(executor));
    }
    assert_eq!(killed, 4);
    let last = instructions.last();
    assert!(
        matches!(last, Some(Instruction::FinishAction(Err(fault))) if fault.code == FaultCode::WorkerLost)
    );
}

#[test]
fn independent_stages_start_at_once() {
    let mut scheduler = Scheduler::default();
    scheduler.handle(
        Duration::ZERO,
        SchedulerEvent::ExecutorAdded { executor: ExecutorId::LOCAL, slots: 16, other_tasks: 0 },
    );
    let instructions =
        scheduler.handle(Duration::ZERO, SchedulerEvent::StartAction(Arc::new(three_stage_join())));
    let stage = |instruction: &Instruction| match instruction {
        Instruction::LaunchRun(run, _) => Some(run.task.stage),
        _ => None,
    };
    assert_eq!(instructions.iter().filter_map(stage).collect::<Vec<_>>(), [0, 0, 0, 1, 1, 1, 1]);
}

fn launches(instructions: &[Instruction]) -> Vec<TaskRun> {
    let run = |instruction: &Instruction| match instruction {
        Instruction::LaunchRun(run, _) => Some(*run),
        _ => None,
    };
    instructions.iter().filter_map(run).collect()
}

#[test]
fn tasks_go_first_where_other_jobs_have_the_fewest() {
    let mut lineage = LineageBuilder::default();
    let source = lineage.source(5);
    let mut scheduler = Scheduler::default();
    for (executor, other_tasks) in [(0, 6), (1, 0), (2, 1)] {
        let joined =
            SchedulerEvent::ExecutorAdded { executor: ExecutorId(executor), slots: 2, other_tasks };
        scheduler.handle(Duration::ZERO, joined);
    }
    let started = scheduler
        .handle(Duration::ZERO, SchedulerEvent::StartAction(Arc::new(lineage.plan(source))));
    let executors: Vec<_> = launches(&started).iter().map(|run| run.executor.0).collect();
    assert_eq!(executors, [1, 1, 2, 2, 0]);
}

#[test]
fn long_tasks_that_were_sent_ahead_move_to_an_idle_executor() {
    let mut lineage = LineageBuilder::default();
    let source = lineage.source(9);
    let mut scheduler = Scheduler::default();
    let mut handle =
        |millis, event| launches(&scheduler.handle(Duration::from_millis(millis), event));
    let executor = ExecutorId::LOCAL;
    handle(0, SchedulerEvent::ExecutorAdded { executor, slots: 1, other_tasks: 0 });
    let run = handle(0, SchedulerEvent::StartAction(Arc::new(lineage.plan(source))))[0].id;
    let took = Duration::from_micros(10);
    let end_reason = TaskEndReason::Succeeded { shuffle: None, cached: Vec::new(), took };
    assert_eq!(handle(1, SchedulerEvent::RunEnded { run, executor, end_reason }).len(), 8);

    assert!(
        handle(
            2,
            SchedulerEvent::ExecutorAdded { executor: ExecutorId(1), slots: 2, other_tasks: 0 }
        )
        .is_empty()
    );
    let moved: Vec<_> = handle(100, SchedulerEvent::Tick)
        .iter()
        .map(|run| (run.executor.0, run.task.partition))
        .collect();
    assert_eq!(moved, [(1, 8), (1, 7)]);
}
