//! Executors that are killed. Unless a test says otherwise, its job has only one attempt.

use super::*;

const RERUN: &str = "state = 'succeeded' group by stage_id, partition having count(*) > 1";

/// The partitions of a stage that succeeded more than once.
fn redone(fleet: &Fleet, stage: u32) -> Vec<i64> {
    let query =
        format!("select partition from wisk.tasks where stage_id = {stage} and {RERUN} order by 1");
    fleet.sql.query(&query, &[]).iter().map(|row| row.get(0)).collect()
}

#[test]
fn an_executor_killed_during_the_map_stage_costs_only_its_own_tasks() {
    let fleet = Fleet::start();
    let mut nodes = fleet.trio(&[], &["map"]);
    let job = fleet.submit("sums", 1);
    let finished = job.step(&nodes, 0, "map");
    let running = job.gather(&nodes, 0, "map");

    nodes[2].process.kill();
    assert_eq!(job.wait_for_run(&nodes[2], 0, "lost"), running[2]);
    open(&nodes, "map");
    assert_sums_right(&job);
    assert_eq!(redone(&fleet, 0), [finished[2]]);
}

#[test]
fn an_executor_killed_after_the_shuffle_write_costs_only_its_own_output() {
    let fleet = Fleet::start();
    let mut nodes = fleet.trio(&[], &["map", "driver"]);
    let job = fleet.submit("reuse", 1);
    job.spread(&nodes, 0, "map");
    job.wait_at("driver", 0);

    let held = job.runs_on(&nodes[2], 0, "succeeded");
    nodes[2].process.kill();
    nodes[0].open("driver");
    job.assert_right();
    assert_eq!(job.runs("stage_id = 2 and state = 'succeeded'"), held);
    assert_eq!(job.get("counters"), json!({"mapped": 6000, "reduced": 240}));
}

#[test]
fn an_executor_killed_during_the_reduce_has_its_map_output_made_again() {
    let fleet = Fleet::start();
    let mut nodes = fleet.trio(&[], &["map", "reduce"]);
    let job = fleet.submit("sums", 1);
    job.spread(&nodes, 0, "map");
    job.step(&nodes, 1, "reduce");
    let running = job.gather(&nodes, 1, "reduce");

    let held = job.runs_on(&nodes[2], 0, "succeeded");
    nodes[2].process.kill();
    open(&nodes, "reduce");
    assert_sums_right(&job);
    assert_eq!(job.runs_on(&nodes[2], 1, "lost"), [running[2]]);
    assert_eq!((redone(&fleet, 0), redone(&fleet, 1)), (held, vec![]));
}

#[test]
fn ids_repartitioned_twice_appear_once_each_after_both_shuffles_lose_blocks() {
    let fleet = Fleet::start();
    let mut nodes = fleet.trio(&[], &["map", "middle", "reduce"]);
    let job = fleet.submit("ids", 1);
    job.spread(&nodes, 0, "map");
    job.spread(&nodes, 1, "middle");
    job.step(&nodes, 2, "reduce");

    nodes[1].process.kill();
    open(&nodes, "reduce");
    assert_eq!(job.assert_right()[0], json!([6000, 6000]));
    assert!(!redone(&fleet, 0).is_empty() && !redone(&fleet, 1).is_empty());
}

#[test]
fn a_block_that_is_recomputed_differently_starts_a_new_attempt_rather_than_mix_two_runs() {
    let fleet = Fleet::start();
    let mut nodes = fleet.trio(&[], &["map", "reduce"]);
    let job = fleet.submit("clock", 2);
    job.spread(&nodes, 0, "map");
    job.step(&nodes, 1, "reduce");

    nodes[1].process.kill();
    open(&nodes, "reduce");
    assert_eq!(job.assert_right(), [12]);
    assert_eq!(job.get("attempt"), 2);
    assert!(job.log().contains("came out differently"), "{}", job.log());
}

#[test]
fn cached_partitions_are_preferred_then_read_remotely_then_recomputed() {
    let fleet = Fleet::start();
    let mut nodes = fleet.trio(&[], &["map", "driver"]);
    let job = fleet.submit("cache", 1);
    let held = job.spread(&nodes, 0, "map");
    job.wait_at("driver", 0);
    for (node, partition) in nodes.iter().zip(&held) {
        let first_run = format!("stage_id = 1 and attempt = 1 and worker = '{}'", node.id);
        assert_eq!(job.runs(&first_run), [*partition]);
    }
    // The third action read all three in one task.
    let computed = |partition: &i64| job.log().matches(&format!("passed map.{partition}")).count();
    let before: Vec<_> = held.iter().map(computed).collect();
    assert_eq!(before, [1, 1, 1]);

    nodes[2].process.kill();
    nodes[0].open("driver");
    job.assert_right();
    assert!(computed(&held[0]) == 1 && computed(&held[1]) == 1 && computed(&held[2]) > 1);
    assert_eq!(job.get("counters"), json!({"mapped": 6000}));
}

#[test]
fn a_checkpoint_outlives_the_workers_that_computed_it() {
    let fleet = Fleet::start();
    let mut nodes = fleet.trio(&[], &["map", "driver"]);
    let job = fleet.submit("checkpoint", 1);
    job.spread(&nodes, 0, "map");
    job.wait_at("driver", 0);

    nodes[1..].iter_mut().for_each(|node| node.process.kill());
    nodes[0].open("driver");
    job.assert_right();
    assert_eq!(job.log().matches("passed map").count(), 3);
}

/// Gives one task to four workers in turn, and ends each. The driver's own slot is kept busy.
fn lose_four_workers<'a>(fleet: &'a Fleet, end: impl Fn(&mut Process)) -> (Node, GatedJob<'a>) {
    let driver = fleet.driver(&[], &["map"]);
    let job = fleet.submit("pair", 1);
    for _ in 0..4 {
        let mut executor = fleet.executor(&["--grace-secs", "1"], &["map"]);
        assert_eq!(job.wait_for_run(&executor, 0, "running"), 1);
        end(&mut executor.process);
        job.wait_for_run(&executor, 0, "lost");
    }
    (driver, job)
}

#[test]
fn a_task_that_keeps_losing_its_worker_is_given_up() {
    let fleet = Fleet::start();
    let (_driver, job) = lose_four_workers(&fleet, Process::kill);
    job.assert_ends("failed");
    assert_eq!(job.get("error_code"), "worker_lost");
    assert!(job.get("error_message").as_str().unwrap().contains("partition 1 of"));
}

#[test]
fn workers_that_drain_count_against_no_task() {
    let fleet = Fleet::start();
    let (driver, job) = lose_four_workers(&fleet, |worker| _ = worker.terminate().success());
    driver.open("map");
    job.assert_right();
}
