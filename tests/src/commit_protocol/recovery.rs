//! A publisher is killed or frozen half way, while other jobs save to its folder.

use std::time::{Duration, Instant};

use crate::*;

/// Eight default leases: loose enough for a loaded machine, and short of any timer of a minute.
const A_FEW_LEASES: Duration = Duration::from_secs(40);
/// A busy machine may let a publisher finish before the test can stop it.
const TRIES: usize = 10;

fn submit(site: &Site, path: &str, mode: &str, tag: &str, parts: usize) -> i64 {
    site.cluster.client.submit("files", &["save", path, mode, tag, &parts.to_string(), ""])
}

/// Asserts that a folder holds each line of these saves once, and nothing else.
#[track_caller]
fn assert_holds(site: &Site, path: &str, saves: &[(&str, usize)]) {
    let expected: Value = saves.iter().map(|&(tag, parts)| (tag, json!([parts, parts]))).collect();
    assert_eq!(site.cluster.client.run("files", &["tally", path]), [expected]);
    assert!(site.is_stored(&format!("{path}/_SUCCESS")));
}

/// HDFS or an emulator alone can take longer than the bound, so there only the outcome is checked.
#[track_caller]
fn assert_recovered_promptly(site: &Site, since: Instant) {
    assert!(site.emulator.is_some() || site.hdfs.is_some() || since.elapsed() < A_FEW_LEASES);
}

/// Freezes `process` once `has_begun`, and says whether its save is still being published.
fn freeze_when(site: &Site, process: &Process, path: &str, has_begun: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + PATIENCE;
    while !has_begun() {
        assert!(Instant::now() < deadline, "nothing was published");
        std::thread::sleep(Duration::from_micros(100));
    }
    process.freeze();
    !site.is_stored(&format!("{path}/_SUCCESS"))
}

/// Has `worker`, the only one, run the job that `start` submits, and freezes it while it publishes
/// to a folder. Gives the folder and the job. `has_begun` gets the folder.
fn freeze_publisher(
    site: &Site,
    worker: &WorkerProcess,
    start: impl Fn(&str) -> i64,
    has_begun: impl Fn(&str) -> bool,
) -> (String, i64) {
    for path in (0..TRIES).map(|number| format!("out{number}")) {
        let id = start(&path);
        if freeze_when(site, worker, &path, || has_begun(&path)) {
            return (path, id);
        }
        worker.thaw();
        site.cluster.client.result(id);
    }
    panic!("the publisher was never caught");
}

/// Starts a worker that knows the module, so that what follows does not wait for the compiler.
fn warm_worker(site: &Site, flags: &[&str]) -> WorkerProcess {
    let worker = site.worker(flags);
    site.cluster.client.run("files", &["save", "warm", "overwrite", "a", "1", ""]);
    worker
}

fn has_published_100_parts(site: &Site, path: &str) -> bool {
    // In a bucket a part's name also has its commit's id.
    if site.is_bucket() {
        site.stored_names(path).len() >= 100
    } else {
        site.is_stored(&format!("{path}/part-00100"))
    }
}

fn kill_publisher(
    site: &Site,
    mut worker: WorkerProcess,
    mode: &str,
    parts: usize,
) -> (String, i64) {
    let start = |path: &str| submit(site, path, mode, "a", parts);
    let has_begun = |path: &str| has_published_100_parts(site, path);
    let caught = freeze_publisher(site, &worker, start, has_begun);
    worker.kill();
    caught
}

pub fn append_behind_killed_publisher(site: &Site, parts: usize) {
    let (path, first) = kill_publisher(site, warm_worker(site, &[]), "append", parts);
    let (_survivor, killed) = (site.worker(&[]), Instant::now());
    let tags: Vec<String> = (0..20).map(|job| format!("b{job}")).collect();
    let waiting: Vec<i64> = tags.iter().map(|tag| submit(site, &path, "append", tag, 10)).collect();
    waiting.iter().for_each(|&id| assert_eq!(site.cluster.client.result(id), [10]));
    assert_eq!(site.cluster.client.result(first), [parts]);
    assert_recovered_promptly(site, killed);

    let saves: Vec<_> = tags.iter().map(|tag| (&**tag, 10)).chain([("a", parts)]).collect();
    assert_holds(site, &path, &saves);
    site.wait_for_staging_to_empty();
}

pub fn overwrite_after_killed_publisher(site: &Site, parts: usize) {
    let worker = warm_worker(site, &[]);
    site.cluster.sql().execute("update wisk.tenants set max_running = 1");
    let (path, first) = kill_publisher(site, worker, "overwrite", parts);
    let (_survivor, killed) = (site.worker(&[]), Instant::now());
    let second = submit(site, &path, "overwrite", "b", 300);
    assert_eq!(site.cluster.client.result(second), [300]);
    assert_eq!(site.cluster.client.result(first), [parts]);
    assert_recovered_promptly(site, killed);
    assert_holds(site, &path, &[("b", 300)]);
}

pub fn wake_stale_publisher(site: &Site, old_parts: usize, new_parts: usize, appended: usize) {
    let (client, mut stale) = (&site.cluster.client, warm_worker(site, &[]));
    let start = |path: &str| {
        client.result(submit(site, path, "error", "old", old_parts));
        submit(site, path, "overwrite", "a", new_parts)
    };
    let has_begun = |path: &str| {
        if site.is_bucket() {
            site.stored_names(path).len() > old_parts + 2
        } else {
            !site.is_stored(&format!("{path}/part-{new_parts:05}"))
        }
    };
    let (path, first) = freeze_publisher(site, &stale, start, has_begun);
    let (other, frozen) = (site.worker(&[]), Instant::now());
    assert_eq!(other.client.result(first), [new_parts]);
    assert_recovered_promptly(site, frozen);
    other.client.run("files", &["save", &path, "append", "b", &appended.to_string(), ""]);

    stale.thaw();
    stale.wait_for_log("its end was ignored");
    assert_holds(site, &path, &[("a", new_parts), ("b", appended)]);
}

pub fn kill_between_lock_and_commit(site: &Site) {
    let (mut worker, sql) = (warm_worker(site, &[]), site.cluster.sql());
    sql.execute(
        "create function hold() returns trigger language plpgsql as
             $$ begin perform pg_advisory_xact_lock(6); raise 'the client is gone'; end $$;
         create trigger hold before insert on wisk.outputs
             for each row when (new.job_id = 2) execute function hold();
         select pg_advisory_lock(6)",
    );
    let first = submit(site, "out", "append", "a", 10);
    let waiting = "select count(*) from pg_locks where objid = 6 and not granted";
    wait_until("the commit to begin", || sql.value::<i64>(waiting) > 0);
    worker.kill();
    sql.execute("select pg_advisory_unlock(6)");
    sql.execute("drop trigger hold on wisk.outputs");

    let (_survivor, killed) = (site.worker(&["--drivers", "2"]), Instant::now());
    let others = ["b", "c", "d"].map(|tag| submit(site, "out", "append", tag, 10));
    others.iter().chain([&first]).for_each(|&id| assert_eq!(site.cluster.client.result(id), [10]));
    assert_recovered_promptly(site, killed);
    assert_holds(site, "out", &[("a", 10), ("b", 10), ("c", 10), ("d", 10)]);
}

pub fn finish_killed_wisk_run(site: &Site, parts: usize) {
    let catch = |path: &String| {
        let mut command = site.wisk(&["run"]);
        command.arg(module("files")).args([
            "--",
            "save",
            path,
            "error",
            "a",
            &parts.to_string(),
            "",
        ]);
        let has_begun = || has_published_100_parts(site, path);
        freeze_when(site, &Process::spawn(&mut command), path, has_begun)
    };
    let path = (0..TRIES).map(|number| format!("out{number}")).find(catch).unwrap();
    let _worker = site.worker(&["--drivers", "0"]);
    wait_until("the output", || site.is_stored(&format!("{path}/_SUCCESS")));
    assert_eq!(site.names(&path).len(), parts + 1);
}

/// As that release left an append of three parts when it had moved one and, in a bucket, copied another.
pub fn publish_first_releases_commit(site: &Site) {
    let client = &site.cluster.client;
    let mut worker = warm_worker(site, &[]);
    let mut files = vec![
        ("out/part-00000", "a 0\n"),
        (".wisk-staging/old-1-1/2-1-0", "a 1\n"),
        (".wisk-staging/old-1-1/3-1-0", "a 2\n"),
        (".wisk-staging/old-1-1/pending-1", ""),
    ];
    files.extend(site.minio.as_ref().map(|_| ("out/part-00001", "a 1\n")));
    worker.terminate();
    files.iter().for_each(|(path, content)| site.store(path, content));
    let moves = [["1-1-0", "part-00000"], ["2-1-0", "part-00001"], ["3-1-0", "part-00002"]];
    let manifest = json!({
        "ordinal": 1, "path": "out", "format": "text", "records": 3, "bytes": 12, "sample": [],
        "plan": {
            "root": "", "staging": "old-1-1", "target": "out", "replaced": [], "moves": moves,
            "durable": true,
        },
    });
    let sql = site.cluster.sql();
    sql.execute(&format!(
        "insert into wisk.outputs (job_id, ordinal, path, format, records, bytes, sample, manifest)
         values (1, 1, 'out', 'text', 3, 12, '[]', '{manifest}');
         select wisk.submit(digest, '{{save,out,append,b,2,\"\"}}') from wisk.modules"
    ));

    let _worker = site.worker(&[]);
    assert_eq!(client.result(2), [2]);
    assert_eq!(site.inspect("text", "out"), ["a 0", "a 1", "a 2", "b 0", "b 1"]);
    assert_eq!(sql.value::<i64>("select count(*) from wisk.outputs where published_at is null"), 0);
}
