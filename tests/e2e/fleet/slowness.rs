//! Executors that are frozen, slow or on their way out.

use super::*;

#[test]
fn a_frozen_executor_is_taken_over_and_serves_again_when_it_thaws() {
    let fleet = Fleet::start();
    let gates = ["map", "reduce"];
    let nodes = [fleet.driver(&[], &gates), fleet.executor(&["--lease-secs", "4"], &gates)];
    let job = fleet.submit("sums", 1);
    job.spread(&nodes, 0, "map");
    job.gather(&nodes, 1, "reduce");

    let frozen = &nodes[1];
    frozen.process.freeze();
    job.wait_for_run(frozen, 1, "lost");
    // The driver's slot is still taken, so only the thawed worker can make the lost blocks again.
    frozen.close("map");
    frozen.process.thaw();
    job.wait_for_run(frozen, 0, "running");
    wait_until("its old blocks to go", || frozen.gauge("block_memory_bytes") == 0.0);
    frozen.open("map");
    job.wait_for_run(frozen, 1, "running");

    // This time it stays frozen, with reducers about to ask it for blocks.
    frozen.process.freeze();
    nodes[0].open("reduce");
    assert_sums_right(&job);
    assert!(job.runs_on(frozen, 1, "lost").len() >= 2);
}

#[test]
fn a_stragglers_copy_wins_and_the_straggler_is_stopped() {
    let fleet = Fleet::start();
    let nodes = fleet.trio(&[], &["map", "driver"]);
    let job = fleet.submit("reuse", 1);
    let straggler = job.gather(&nodes, 0, "map")[2];

    open(&nodes[..2], "map");
    job.wait_at("driver", 0);
    assert_eq!(job.runs_on(&nodes[2], 0, "cancelled"), [straggler]);
    assert!(job.runs("stage_id = 0 and speculative and state = 'succeeded'").contains(&straggler));
    // The job is still running, so only the cancellation of that one task can end it.
    wait_until("the straggler to stop", || nodes[2].gauge("tasks_running") == 0.0);
    nodes[0].open("driver");
    job.assert_right();
    assert_eq!(job.get("counters -> 'mapped'"), 6000);
}

/// The job reads the clock, so it would need another attempt if any block were made again.
#[test]
fn a_draining_executor_finishes_its_task_and_serves_its_blocks_until_they_are_not_needed() {
    let fleet = Fleet::start();
    let mut nodes = fleet.trio(&["--grace-secs", "600"], &["map", "reduce"]);
    let job = fleet.submit("clock", 1);
    job.spread(&nodes, 0, "map");
    job.gather(&nodes, 1, "reduce");

    nodes[2].process.signal(Signal::TERM);
    wait_until("the drain", || fleet.sql.value("select bool_or(draining) from wisk.workers"));
    job.step(&nodes, 1, "reduce");
    wait_until("its slot to be free", || {
        // It may have been given another task before the driver heard.
        let running = job.runs_on(&nodes[2], 1, "running");
        running.iter().for_each(|partition| nodes[2].touch(&format!("reduce.{partition}")));
        running.is_empty()
    });
    // Its gate stays closed, so the job would wait if it took more.
    open(&nodes[..2], "reduce");
    job.assert_right();
    assert!(job.runs("state = 'lost'").is_empty());
    nodes[2].process.wait().success();
}
