//! The queue, the API and the workers, on real Postgres and HAProxy.

mod api;
mod cancel;
mod ceilings;
mod database;
mod drain;
mod inputs;
mod jobs;
mod leases;
mod like_psql;
mod livy;
mod manual;
mod memory;
mod named_modules;
mod parallelism;
mod queue;
mod retention;
mod schedules;
mod secrets;
mod stuck;
mod tenants;

use std::sync::LazyLock;
use std::thread;

use wisk_tests::*;

/// Short enough to wait for. Only a worker that a test will kill or freeze should have it.
const SHORT_LEASE: [&str; 2] = ["--lease-secs", "3"];

/// Starts a job whose driver waits until [`open_gate`] is called with the same name.
fn start_gated(client: &Client, gate: &str) -> i64 {
    let id = client.submit("puppet", &["gate", gate]);
    wait_for_starts(client, id, 1);
    id
}

fn open_gate(cluster: &Cluster, gate: &str) {
    std::fs::write(cluster.data.join(gate), "").unwrap();
}

/// Those of its sandboxes, or of its drivers: one that resumes does not print the word again.
fn starts(client: &Client, id: i64) -> usize {
    let (printed, job) = (client.logs(id).matches("started").count(), client.job(id));
    let drivers =
        job["earlier_attempts"].as_array().unwrap().len() + usize::from(job["worker"].is_string());
    if printed == 0 { 0 } else { printed.max(drivers) }
}

fn wait_for_starts(client: &Client, id: i64, count: usize) {
    wait_until("the job to start", || {
        let job = client.job(id);
        assert!(job["finished_at"].is_null(), "{job:#}");
        starts(client, id) >= count
    });
}

/// What `wisk run` gives for a gated job.
static UNDISTURBED_SUM: LazyLock<Value> = LazyLock::new(|| {
    let data = scratch();
    std::fs::write(data.path().join("open"), "").unwrap();
    let sum = Run::new("puppet").data(&data).args(["gate", "open"]).finish().rows()[0][1].take();
    assert_eq!(sum, 9900);
    sum
});

/// Checks that a gated job ends with the right sum, from the run that started last and from it alone.
#[track_caller]
fn assert_passes_gate(client: &Client, id: i64, attempt: i32) {
    let rows = client.result(id);
    let log = client.logs(id);
    let mark = log.lines().rev().find_map(|line| line.strip_prefix("started ")).unwrap();
    assert_eq!(rows, [json!([mark, *UNDISTURBED_SUM])]);
    assert_eq!(log.matches("passed").count(), 1, "{log}");
    assert_eq!(client.job(id)["attempt"], attempt, "{log}");
}

/// Asserts an error answer's status and code, and gives its message.
#[track_caller]
fn refusal(reply: Reply, status: u16, code: &str) -> String {
    let error = reply.expect(status).json()["error"].take();
    assert_eq!(error["code"], code, "{error}");
    error["message"].as_str().unwrap().to_owned()
}

/// Calls `work` with each number below `count`, each on a thread of its own.
fn at_once<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let work = &work;
    thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || work(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn count(sql: &Sql, rows: &str) -> i64 {
    sql.value(&format!("select count(*) from {rows}"))
}

/// The value of one line of `/metrics`.
fn metric(client: &Client, name: &str) -> f64 {
    let text = client.get("/metrics").expect(200).text();
    text.lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
        .unwrap_or(0.0)
}
