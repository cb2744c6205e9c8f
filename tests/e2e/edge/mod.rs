//! HAProxy as an edge host runs it: with TLS, and edited from other hosts.

mod data_plane;

use std::fs;
use std::process::Command;
use std::sync::Arc;

use data_plane::DataPlane;
use wisk_tests::*;

#[test]
fn the_shipped_configuration_serves_a_job_over_tls() {
    let mut cluster = Cluster::start();
    let folder = scratch();
    let pem = folder.path().join("wisk.pem");
    let made = Command::new(tool("openssl"))
        .args(["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"])
        .args(["-subj", "/CN=wisk", "-addext", "subjectAltName=IP:127.0.0.1"])
        .args(["-keyout", "wisk.pem.key", "-out", "wisk.pem"])
        .current_dir(&folder)
        .finish();
    made.success();
    let config = fs::read_to_string(root().join("deploy/haproxy.cfg")).unwrap();
    let config = [
        ("bind :443", "bind \"$WISK_BIND\""),
        ("/var/lib/haproxy/admin.sock", "\"$WISK_ADMIN_SOCKET\""),
        ("/etc/haproxy/wisk.pem", pem.to_str().unwrap()),
    ]
    .iter()
    .fold(config, |config, (shipped, ours)| {
        assert!(config.contains(shipped), "{shipped}");
        config.replace(shipped, ours)
    });
    fs::write(cluster.haproxy.config(), config).unwrap();
    cluster.haproxy.restart();
    let _worker = cluster.worker(&[]);

    let answer = Command::new(tool("curl"))
        .args(["--silent", "--show-error", "--noproxy", "*", "--cacert"])
        .arg(&pem)
        .args(["--header", "Content-Type: application/wasm", "--data-binary"])
        .arg(format!("@{}", module("hello").display()))
        .arg(format!("https://{}/v1/jobs?wait=300", cluster.haproxy.port))
        .finish();
    assert_eq!(answer.rows()[0]["state"], "succeeded");
}

#[test]
fn a_submission_whose_worker_dies_before_answering_is_replayed_and_stays_one_job() {
    let cluster = Cluster::start();
    // It runs no job, so the submission is still waiting when it dies.
    let mut first = cluster.worker(&["--drivers", "0"]);
    let job = json!({ "module": cluster.client.upload("hello") });
    let (sql, client) = (cluster.sql(), cluster.client.clone());
    let submission = std::thread::spawn(move || client.post("/v1/jobs?wait=300", &job));
    let jobs = || sql.value::<i64>("select count(*) from wisk.jobs");
    wait_until("the job to be stored", || jobs() == 1);
    let _second = cluster.worker(&["--drivers", "0"]);
    first.kill();
    let _third = cluster.worker(&[]);
    assert_eq!(submission.join().unwrap().expect(201).json()["state"], "succeeded");
    assert_eq!(jobs(), 1);
}

#[test]
fn a_followed_log_may_be_silent_for_longer_than_haproxys_ordinary_timeouts() {
    let mut cluster = Cluster::start();
    let config = fs::read_to_string(cluster.haproxy.config()).unwrap();
    assert!(config.contains("330s"));
    fs::write(cluster.haproxy.config(), config.replace("330s", "1s")).unwrap();
    cluster.haproxy.restart();
    let worker = cluster.worker(&[]);
    let id = worker.client.submit("paced", &["1", "3000"]);
    cluster.client.get(&format!("/v1/jobs/{id}/logs?follow=true")).expect(200);
    assert_eq!(worker.client.job(id)["state"], "succeeded");
}

#[test]
fn workers_register_through_the_runtime_api_over_tcp() {
    let mut cluster = Cluster::start();
    let port = Port::reserve();
    let config = fs::read_to_string(cluster.haproxy.config()).unwrap();
    let config = format!("{config}\nglobal\n    stats socket ipv4@{port} level admin\n");
    fs::write(cluster.haproxy.config(), config).unwrap();
    cluster.haproxy.restart();
    let mut worker = cluster.worker(&["--proxy", &format!("tcp://{port}")]);
    assert_eq!(cluster.client.workers().len(), 1);
    worker.terminate().success();
    assert!(cluster.haproxy.serving().is_empty());
}

fn join_leave_and_die_through_the_data_plane_api(queues_reloads: bool) {
    let cluster = Arc::new(Cluster::start());
    let api = DataPlane::start(cluster.clone(), queues_reloads);
    let start = |args: &[&str]| Process::spawn(cluster.wisk(args).env("WISK_PROXY", api.url()));
    let mut workers = [(); 3].map(|()| start(&["worker"]));
    cluster.wait_for_workers(3);
    assert!(api.version_conflicts() > 0);
    assert_eq!(api.configured(), 3);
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
fn workers_join_and_leave_through_a_data_plane_api_that_queues_reloads() {
    join_leave_and_die_through_the_data_plane_api(true);
}

#[test]
fn workers_join_and_leave_through_a_data_plane_api_that_adds_at_run_time() {
    join_leave_and_die_through_the_data_plane_api(false);
}

#[test]
fn a_wrong_data_plane_password_is_named_but_not_shown() {
    let cluster = Arc::new(Cluster::start());
    let api = DataPlane::start(cluster.clone(), true);
    let proxy = api.url().replace("p%40ss", "hunter2");
    let mut worker = Process::spawn(cluster.wisk(&["worker"]).env("WISK_PROXY", proxy));
    worker.wait_for_log("refused the user and password");
    assert!(!worker.stderr().contains("hunter2"));
}
