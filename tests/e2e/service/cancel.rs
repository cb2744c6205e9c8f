//! Cancels and timeouts.

use super::*;

fn wait_until_idle(workers: &[WorkerProcess]) {
    let gauges = ["wisk_tasks_running", "wisk_tasks_waiting", "wisk_drivers_running"];
    wait_until("every sandbox to stop", || {
        workers.iter().all(|worker| gauges.iter().all(|gauge| metric(&worker.client, gauge) == 0.0))
    });
}

fn cancels_everywhere(flags: &[&str]) {
    let cluster = Cluster::start();
    let workers = ["1", "0"]
        .map(|drivers| cluster.worker(&[&["--slots", "1", "--drivers", drivers], flags].concat()));
    let client = &workers[1].client;
    for (case, sandboxes) in [("spin", 1), ("sleep", 1), ("spin-in-tasks", 0)] {
        let id = client.submit("puppet", &[case]);
        wait_for_starts(client, id, sandboxes);
        wait_until("a task on each worker", || {
            sandboxes > 0
                || workers.iter().all(|worker| metric(&worker.client, "wisk_tasks_running") == 1.0)
        });
        let queued = client.cancel(client.submit("puppet", &["echo"]));
        assert_eq!((&queued["state"], &queued["attempt"]), (&json!("cancelled"), &json!(0)));
        let job = client.cancel(id);
        assert_eq!(
            (&job["state"], &job["error"]["code"]),
            (&json!("cancelled"), &json!("cancelled"))
        );
        wait_until_idle(&workers);
    }
    assert_eq!(count(&cluster.sql(), "wisk.tasks where state = 'running'"), 0);

    let id = start_gated(client, "never");
    assert_eq!(cluster.sql().value::<String>(&format!("select wisk.cancel({id})")), "running");
    assert_eq!(client.wait(id)["state"], "cancelled");

    let id = client.submit("puppet", &["sum", "5"]);
    let finished = client.wait(id);
    assert_eq!(client.cancel(id), finished);
    assert_eq!(client.result(id), [10]);
}

#[test]
fn a_cancel_through_another_worker_stops_the_driver_and_every_task() {
    cancels_everywhere(&[]);
}

#[test]
fn a_cancel_needs_no_notify() {
    cancels_everywhere(&["--poll-only"]);
}

#[test]
fn a_cancel_stops_the_compiler() {
    let cluster = Cluster::start();
    let cache = scratch();
    let worker = cluster.worker(&["--cache-dir", cache.path().to_str().unwrap()]);
    let children = || {
        let threads = std::fs::read_dir(format!("/proc/{}/task", worker.pid())).unwrap();
        threads
            .filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("children")).ok())
            .collect::<String>()
    };
    let id = cluster.client.submit("puppet", &["sleep"]);
    wait_until("the compiler to start", || !children().is_empty());
    assert_eq!(cluster.client.cancel(id)["state"], "cancelled");
    wait_until("the compiler to stop", || children().is_empty());
    assert!(cluster.client.get("/v1/modules").json()["modules"][0]["compile_error"].is_null());
}

#[test]
fn a_timeout_stops_the_tasks_and_is_not_retried() {
    let cluster = Cluster::start();
    let workers = [cluster.worker(&["--slots", "1"])];
    let job = json!({"module": cluster.client.upload("puppet"), "args": ["spin-in-tasks"], "timeout_secs": 1});
    let job = cluster.client.wait(cluster.client.submit_json(&job));
    assert_eq!((&job["error"]["code"], &job["attempt"]), (&json!("timeout"), &json!(1)));
    wait_until_idle(&workers);
}
