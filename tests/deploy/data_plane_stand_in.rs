//! Many workers, and reloads under load. HAProxy is real, and its Data Plane API is a stand-in.

use std::collections::HashSet;
use std::sync::Arc;

use wisk_tests::*;

fn start_workers(cluster: &Cluster, api: &DataPlaneStandIn, count: usize) -> Vec<Process> {
    let start = |_| Process::spawn(cluster.wisk(&["worker"]).env("WISK_PROXY", api.url()));
    (0..count).map(start).collect()
}

fn wait_for_checks(cluster: &Cluster, count: usize) {
    wait_until("a reload to bring every server's health checks", || {
        cluster.haproxy.list().iter().filter(|it| it.is_up && it.is_checked).count() == count
    });
}

#[test]
fn ten_workers_that_register_at_the_same_moment_all_serve() {
    let cluster = Arc::new(Cluster::start());
    let api = DataPlaneStandIn::start(cluster.clone());
    // A worker migrates before it registers, so this lock lines all ten up.
    cluster.wisk(&["migrate"]).finish().success();
    let sql = cluster.sql();
    sql.execute("begin; lock table wisk.migrations");
    let _workers = start_workers(&cluster, &api, 10);
    wait_until("ten workers to wait", || {
        sql.value::<i64>("select count(*) from pg_locks where not granted") == 10
    });
    sql.execute("commit");

    wait_for_checks(&cluster, 10);
    assert_eq!(api.configured(), 10);
    let mut answered = HashSet::new();
    wait_until("each worker to answer through HAProxy", || {
        answered.insert(cluster.client.get("/healthz").expect(200).json()["id"].to_string());
        answered.len() == 10
    });
}

#[test]
fn reloads_under_load_fail_no_request() {
    let cluster = Arc::new(Cluster::start());
    let api = DataPlaneStandIn::start(cluster.clone());
    let mut workers = start_workers(&cluster, &api, 2);
    wait_for_checks(&cluster, 2);
    Load::during(&cluster.client, &cluster.sql(), |load| {
        for _ in 0..5 {
            api.reload();
            load.wait_for_progress();
        }
        // Joining and leaving cause reloads too.
        workers.extend(start_workers(&cluster, &api, 1));
        wait_for_checks(&cluster, 3);
        workers[0].terminate().success();
    });
    assert!(api.reloads() >= 8);
}
