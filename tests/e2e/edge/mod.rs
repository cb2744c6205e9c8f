//! HAProxy as an edge host runs it: with TLS, and edited from other hosts.

mod data_plane_stand_in;
mod worker_tls;

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use wisk_tests::*;

/// Restarts the cluster's HAProxy with deploy/haproxy.cfg, and `rules` added to its frontend.
/// Returns the certificate, which it makes in `folder`.
pub fn use_shipped_configuration(cluster: &mut Cluster, folder: &Path, rules: &str) -> PathBuf {
    let pem = folder.join("wisk.pem");
    let made = Command::new(tool("openssl"))
        .args(["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"])
        .args(["-subj", "/CN=wisk", "-addext", "subjectAltName=IP:127.0.0.1"])
        .args(["-keyout", "wisk.pem.key", "-out", "wisk.pem"])
        .current_dir(folder)
        .finish();
    made.success();
    let config = fs::read_to_string(root().join("deploy/haproxy.cfg")).unwrap();
    let config = [
        ("bind :443", "bind \"$WISK_BIND\""),
        ("/var/lib/haproxy/admin.sock", "\"$WISK_ADMIN_SOCKET\""),
        ("/etc/haproxy/wisk.pem", pem.to_str().unwrap()),
        ("default_backend", &format!("{rules}default_backend")),
    ]
    .iter()
    .fold(config, |config, (shipped, ours)| {
        assert!(config.contains(shipped), "{shipped}");
        config.replace(shipped, ours)
    });
    fs::write(cluster.haproxy.config(), config).unwrap();
    cluster.haproxy.restart();
    pem
}

#[test]
fn the_shipped_configuration_serves_a_job_over_tls() {
    let (mut cluster, folder) = (Cluster::start(), scratch());
    let pem = use_shipped_configuration(&mut cluster, folder.path(), "");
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

#[test]
fn a_request_outlasts_its_workers_drain_with_the_runtime_api() {
    let cluster = Cluster::start();
    drain_during_an_upload(&cluster, &cluster.haproxy.admin_url());
}

#[test]
fn a_frozen_workers_requests_are_cut_with_the_runtime_api() {
    let cluster = Cluster::start();
    freeze_during_a_request(&cluster, &cluster.haproxy.admin_url());
}

/// Starts to upload a file through HAProxy, and keeps back its last byte.
fn start_upload(cluster: &Cluster) -> TcpStream {
    // More than HAProxy buffers, so that the request is passed on.
    let length = 1 << 20;
    let mut upload = TcpStream::connect(cluster.haproxy.port.to_string()).unwrap();
    upload.set_read_timeout(Some(PATIENCE)).unwrap();
    let headers = format!("Host: localhost\r\nConnection: close\r\nContent-Length: {length}");
    write!(upload, "PUT /v1/files/slow HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
    upload.write_all(&vec![b'x'; length - 1]).unwrap();
    wait_until("the request to reach the worker", || cluster.haproxy.open_requests() == 1);
    upload
}

fn drain_during_an_upload(cluster: &Cluster, proxy: &str) {
    let mut worker =
        cluster.worker(&["--proxy", proxy, "--grace-secs", "600", "--client-timeout-secs", "600"]);
    let _launcher =
        Process::spawn(&mut cluster.wisk(&["launcher", "--manager", "external", "--proxy", proxy]));
    wait_until("health checks", || cluster.haproxy.list().iter().any(|it| it.is_checked));
    let mut upload = start_upload(cluster);
    worker.signal(Signal::TERM);
    wait_until("the port to close", || TcpStream::connect(&worker.address).is_err());
    // Time for two health checks to fail, and for the launcher to find the port closed.
    std::thread::sleep(Duration::from_secs(4));
    upload.write_all(b"x").unwrap();
    let mut answer = String::new();
    upload.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 201"), "{answer}");
    worker.wait().success();
    wait_until("the server to go", || cluster.haproxy.servers().is_empty());
}

fn freeze_during_a_request(cluster: &Cluster, proxy: &str) {
    let worker = cluster.worker(&["--proxy", proxy, "--client-timeout-secs", "600"]);
    wait_until("health checks", || cluster.haproxy.list().iter().any(|it| it.is_checked));
    let mut upload = start_upload(cluster);
    worker.freeze();
    // HAProxy's own timeouts are longer than the test's.
    let ended = upload.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
    assert!(matches!(ended, Ok(_) | Err(ErrorKind::ConnectionReset)), "{ended:?}");
}
