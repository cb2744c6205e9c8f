//! The Data Plane API's client, against a stand-in for that server in front of a real HAProxy.

use std::sync::Arc;

use super::*;

fn start() -> (Arc<Cluster>, DataPlaneStandIn) {
    let cluster = Arc::new(Cluster::start());
    (cluster.clone(), DataPlaneStandIn::start(cluster))
}

#[test]
fn workers_join_leave_and_are_pruned() {
    let (cluster, api) = start();
    let start = |args: &[&str]| Process::spawn(cluster.wisk(args).env("WISK_PROXY", api.url()));
    let mut workers = [(); 3].map(|()| start(&["worker"]));
    cluster.wait_for_workers(3);
    wait_until("all three to be in the file", || api.configured() == 3);
    assert!(api.version_conflicts() > 0);
    cluster.client.run("hello", &[]);

    workers[0].terminate().success();
    assert_eq!(api.configured(), 2);
    workers[1].kill();
    let launcher = start(&["launcher", "--manager", "external"]);
    assert_eq!(cluster.wait_for_workers(1), [workers[2].pid()]);
    assert_eq!(api.configured(), 1);
    for log in [launcher.stderr(), workers[2].stderr()] {
        assert!(!log.contains("p@ss") && !log.contains("p%40ss"), "{log}");
    }
}

#[test]
fn a_worker_serves_before_any_reload_and_is_checked_after_one() {
    let (cluster, api) = start();
    api.hold_reloads(true);
    let _worker = cluster.worker(&["--proxy", &api.url()]);
    cluster.client.run("hello", &[]);
    assert_eq!(api.reloads(), 0);
    api.hold_reloads(false);
    wait_until("health checks", || cluster.haproxy.list().iter().any(|it| it.is_checked));
}

#[test]
fn a_failed_reload_is_reported_and_tried_again_while_the_worker_serves() {
    let (cluster, api) = start();
    api.fail_reloads(Some("cannot bind socket"));
    let mut worker = cluster.worker(&["--proxy", &api.url()]);
    worker.wait_for_log("could not reload its configuration: cannot bind socket");
    wait_until("more tries", || api.reloads() > 2);
    cluster.client.run("hello", &[]);
    assert_eq!(worker.stderr().matches("cannot bind socket").count(), 1);

    api.fail_reloads(None);
    worker.wait_for_log("registering with HAProxy works again");
    assert_eq!(api.configured(), 1);
    assert!(cluster.haproxy.list()[0].is_checked);
}

#[test]
fn a_worker_that_the_running_haproxy_lacks_leaves_without_an_error() {
    let mut cluster = Cluster::start();
    // Under this algorithm HAProxy adds no server at run time.
    let config = fs::read_to_string(cluster.haproxy.config()).unwrap();
    fs::write(cluster.haproxy.config(), config.replace("leastconn", "static-rr")).unwrap();
    cluster.haproxy.restart();
    let cluster = Arc::new(cluster);
    let api = DataPlaneStandIn::start(cluster.clone());
    api.hold_reloads(true);
    let mut worker = Process::spawn(&mut cluster.wisk(&["worker", "--proxy", &api.url()]));
    worker.wait_for_log("must use a dynamic load balancing");
    assert_eq!((api.configured(), cluster.haproxy.servers().len()), (1, 0));
    worker.terminate().success();
    assert_eq!(api.configured(), 0);
    assert!(!worker.stderr().contains("could not leave"), "{}", worker.stderr());
}

#[test]
fn a_request_outlasts_its_workers_drain() {
    let (cluster, api) = start();
    drain_during_an_upload(&cluster, &api.url());
}

#[test]
fn a_frozen_workers_requests_are_cut() {
    let (cluster, api) = start();
    freeze_during_a_request(&cluster, &api.url());
}

#[test]
fn a_wrong_password_is_named_but_not_shown() {
    let (cluster, api) = start();
    let proxy = api.url().replace("p%40ss", "hunter2");
    let mut worker = Process::spawn(cluster.wisk(&["worker"]).env("WISK_PROXY", proxy));
    worker.wait_for_log("refused the user and password");
    assert!(!worker.stderr().contains("hunter2"));
}
