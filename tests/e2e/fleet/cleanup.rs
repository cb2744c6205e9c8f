//! However an attempt ends, no worker keeps its tasks, its blocks or its snapshot.

use super::*;

/// Halts a job with a task and blocks on every node.
fn start<'a>(fleet: &'a Fleet, nodes: &[Node]) -> GatedJob<'a> {
    for node in nodes {
        node.close("map");
        node.close("reduce");
    }
    let job = fleet.submit("sums", 1);
    job.spread(nodes, 0, "map");
    job.gather(nodes, 1, "reduce");
    for node in nodes {
        assert!(node.gauge("block_memory_bytes") > 0.0 && node.gauge("tasks_running") > 0.0);
        assert_eq!(snapshots(node), 2);
    }
    job
}

/// One is the module's first memory, which stays with the compiled module.
fn snapshots(node: &Node) -> usize {
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", node.process.pid())).unwrap();
    let files = descriptors.filter_map(|entry| entry.ok()?.path().read_link().ok());
    files.filter(|file| file.to_string_lossy().contains("wisk-snapshot")).count()
}

#[track_caller]
fn assert_freed(nodes: &[Node]) {
    for node in nodes {
        for gauge in ["drivers_running", "tasks_running", "tasks_waiting", "block_memory_bytes"] {
            wait_until(gauge, || node.gauge(gauge) == 0.0);
        }
        wait_until("the snapshot to go", || snapshots(node) == 1);
    }
}

#[test]
fn every_worker_is_freed_after_a_success_a_cancel_and_a_failure() {
    let fleet = Fleet::start();
    let nodes = fleet.trio(&[], &[]);
    let job = start(&fleet, &nodes);
    open(&nodes, "reduce");
    assert_sums_right(&job);
    assert_freed(&nodes);

    let job = start(&fleet, &nodes);
    nodes[1].client.cancel(job.id);
    job.assert_ends("cancelled");
    assert_freed(&nodes);

    let job = start(&fleet, &nodes);
    nodes[2].touch("panic");
    job.assert_ends("failed");
    assert!(job.get("error_message").as_str().unwrap().contains("told to panic"));
    assert_freed(&nodes);
}

#[test]
fn executors_are_freed_after_the_driver_dies_or_freezes() {
    let fleet = Fleet::start();
    let mut nodes = vec![fleet.executor(&[], &[])];
    for signal in [Signal::KILL, Signal::STOP] {
        nodes.push(fleet.driver(&["--lease-secs", "4"], &[]));
        let job = start(&fleet, &nodes);
        fleet.sql.execute(EARN_NO_MORE_ATTEMPTS);
        nodes[1].process.signal(signal);
        job.assert_ends("failed");
        assert_eq!(job.get("error_code"), "worker_lost");
        assert_freed(&nodes[..1]);
        nodes.pop();
    }
}
