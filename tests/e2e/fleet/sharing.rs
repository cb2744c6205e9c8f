//! Healthy workers share a job.

use super::*;

#[test]
fn a_worker_that_joins_mid_job_gets_the_module_and_each_rounds_captured_values() {
    let fleet = Fleet::start();
    let driver = fleet.driver(&[], &["first", "last"]);
    let job = fleet.submit("loop", 1);
    job.wait_at("first", 0);

    let cache = scratch();
    let flags = ["--cache-dir", cache.path().to_str().unwrap()];
    let nodes = [driver, fleet.executor(&flags, &["first", "last"])];
    job.spread(&nodes, 0, "first");
    job.spread(&nodes, 9, "last");
    job.assert_right();
    let mut cached = cache.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
    assert!(cached.any(|path| path.extension().is_some_and(|end| end == "cwasm")));
}

#[test]
fn every_line_that_a_task_prints_on_any_worker_is_logged_once() {
    let fleet = Fleet::start();
    let nodes = fleet.trio(&[], &["map", "reduce"]);
    let job = fleet.submit("fine", 1);
    job.spread(&nodes, 0, "map");
    job.spread(&nodes, 1, "reduce");
    job.assert_right();

    let log = job.log();
    for (stage, gate) in ["map", "reduce"].into_iter().enumerate() {
        let runs = job.runs(&format!("stage_id = {stage}"));
        for partition in 0..300 {
            // A speculative copy may print too.
            let most = runs.iter().filter(|run| **run == partition).count();
            let printed = log.matches(&format!("passed {gate}.{partition}\n")).count();
            assert!((1..=most).contains(&printed), "{gate}.{partition}: {printed} of {most}");
        }
    }
}

#[test]
fn a_shuffle_larger_than_the_block_memory_crosses_between_workers_in_order() {
    let fleet = Fleet::start();
    let nodes = fleet.trio(&["--block-memory", "2"], &["map", "reduce"]);
    let job = fleet.submit("wide", 1);
    job.spread(&nodes, 0, "map");
    job.gather(&nodes, 1, "reduce");
    assert!(nodes.iter().all(|node| node.gauge("block_disk_bytes") > 0.0));
    job.spread(&nodes, 1, "reduce");
    job.assert_right();

    let moved = "select sum(shuffle_write_bytes)::bigint as written,
        sum(shuffle_read_bytes)::bigint as read from wisk.stages";
    let moved = fleet.sql.rows(moved).remove(0);
    assert!(
        moved["written"] == moved["read"] && moved["read"].as_i64() > Some(50 << 20),
        "{moved}"
    );
}

#[test]
fn a_small_job_finishes_while_a_large_one_fills_every_slot() {
    let fleet = Fleet::start();
    let nodes = fleet.trio(&[], &["map"]);
    let large = fleet.submit("sums", 1);
    let running = large.gather(&nodes, 0, "map");

    fleet.submit("loop", 1).assert_right();
    assert_eq!(large.runs("state = 'running'").len(), running.len());
    open(&nodes, "map");
    assert_sums_right(&large);
}
