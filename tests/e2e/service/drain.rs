//! Workers that are asked to stop.

use super::*;

fn start_draining(cluster: &Cluster, worker: &WorkerProcess) {
    worker.signal(Signal::TERM);
    wait_until("the worker to drain", || worker.client.get("/healthz").status == 503);
    assert!(!cluster.haproxy.serving().contains(&worker.address));
}

#[test]
fn a_draining_worker_finishes_its_job_and_claims_no_other() {
    let cluster = Cluster::start();
    let mut leaving = cluster.worker(&["--grace-secs", "600"]);
    let id = start_gated(&cluster.client, "go");
    start_draining(&cluster, &leaving);
    let next = leaving.client.submit("puppet", &["sum", "5"]);
    wait_until("a reason", || leaving.client.job(next)["waiting"] == "no worker is taking jobs");

    // With no other worker, the job's remaining tasks must run here.
    open_gate(&cluster, "go");
    leaving.wait().success();
    assert_eq!(count(&cluster.sql(), "wisk.workers"), 0);
    assert_eq!(count(&cluster.sql(), "wisk.waiting_jobs"), 1);
    let _next = cluster.worker(&[]);
    assert_passes_gate(&cluster.client, id, 1);
    assert_eq!(cluster.client.job(id)["worker"], leaving.id);
    assert_eq!(cluster.client.result(next), [10]);
}

#[test]
fn a_job_that_is_handed_back_loses_no_attempt() {
    let cluster = Cluster::start();
    let client = &cluster.client;
    let mut out_of_time = cluster.worker(&["--grace-secs", "0"]);
    let id = client.submit_json(
        &json!({"module": client.upload("puppet"), "args": ["gate", "go"], "max_attempts": 1}),
    );
    wait_for_starts(client, id, 1);

    let mut hurried = cluster.worker(&["--grace-secs", "600"]);
    out_of_time.terminate().success();
    wait_for_starts(client, id, 2);

    let _last = cluster.worker(&[]);
    start_draining(&cluster, &hurried);
    hurried.terminate().success();
    wait_for_starts(client, id, 3);
    open_gate(&cluster, "go");
    assert_passes_gate(client, id, 1);
}
