//! Bad jobs beside good ones, on one worker.

use super::*;

fn upload(client: &Client, wasm: Vec<u8>) -> Value {
    client.upload_bytes(wasm).expect(201).json()["digest"].take()
}

/// `$holds` checks that every word from its first address to its second has a value.
const HOLDS: &str = "
    (func $holds (param $from i32) (param $to i32) (param $value i64)
        (loop $next
            (call $check (i64.eq (i64.load (local.get $from)) (local.get $value)))
            (local.set $from (i32.add (local.get $from) (i32.const 8)))
            (br_if $next (i32.lt_u (local.get $from) (local.get $to)))))";

#[test]
fn bad_jobs_fail_alone_and_the_workers_memory_comes_back() {
    // The worker gets too little time to compile a real module, so it must find these in the cache.
    Run::new("unruly").args(["rows", "0"]).finish().success();
    let (reader, slow) = (reader_of_a_gap(), slow_to_compile());
    run_bytes(&reader, &[]).success();

    let cluster = Cluster::start();
    let limits = "compile_secs=2,log_mb=16,result_rows=20000,default_memory_mb=320";
    let worker = cluster.worker(&["--slots", "2", "--lease-secs", "60", "--limit", limits]);
    let client = &cluster.client;
    let unruly = client.upload("unruly");
    let good_job = || {
        let id = client.submit_json(&json!({"module": unruly, "args": ["shuffle", "1"]}));
        assert_eq!(client.result(id), [1024]);
    };
    good_job();
    let before = worker.memory_with_snapshots_mb();

    let mut jobs = vec![(json!({"module": upload(client, slow)}), json!("compile_timeout"))];
    jobs.push((json!({"module": upload(client, reader)}), Value::Null));
    let mut add = |case: &str, code: &str| {
        let timeout_secs = if code == "timeout" { 2 } else { 3600 };
        let args: Vec<&str> = case.split(' ').collect();
        let job = json!({"module": unruly, "args": args, "timeout_secs": timeout_secs});
        jobs.push((job, json!(code)));
    };
    for (case, code) in [
        ("spin", "timeout"),
        ("sleep", "timeout"),
        ("allocate", "out_of_memory"),
        ("recurse", "stack_overflow"),
        ("print 4000000000", "log_limit"),
    ] {
        add(case, code);
        add(&format!("task {case}"), code);
    }
    add("rows 4000000000", "result_rows_limit");
    add("partitions 1000000000", "partition_limit");
    let ids: Vec<i64> = jobs.iter().map(|(job, _)| client.submit_json(job)).collect();

    wait_until("the bad jobs to end", || {
        worker.client.get("/healthz").expect(200);
        good_job();
        ids.iter().all(|id| !client.job(*id)["finished_at"].is_null())
    });
    for (id, (_, code)) in ids.iter().zip(&jobs) {
        let job = client.job(*id);
        assert_eq!((&job["error"]["code"], &job["attempt"]), (code, &json!(1)), "{job:#}");
    }
    wait_until("the worker's memory to come back", || {
        worker.memory_with_snapshots_mb() < before + 150
    });
    let (peak, after) = (worker.memory_mb("VmHWM"), worker.memory_with_snapshots_mb());
    println!("the worker had {before} MiB before, {peak} at most and {after} after");
    assert_eq!(cluster.sql().value::<i64>("select count(compile_failure) from wisk.modules"), 1);
}

/// Reads 256 MiB that lie between two of its data segments, which makes the host provide them.
fn reader_of_a_gap() -> Vec<u8> {
    let fields = format!(r#"{HOLDS} (memory 4097) (data (i32.const 0x10000000) "x")"#);
    by_hand(&fields, "(call $holds (i32.const 0x10000) (i32.const 0x10000000) (i64.const 0))", "")
}

#[test]
fn no_sandbox_sees_anothers_memory() {
    // Each sandbox checks all that it starts with and all that it grows, then writes all over both.
    let fields = format!(r#"{HOLDS} (memory 17) (data (i32.const 0x100000) "\00")"#);
    let main = format!(
        "(drop (memory.grow (i32.const 239)))
        (call $holds (i32.const 0x10000) (i32.const 0x1000000) (i64.const 0))
        (memory.fill (i32.const 0x10000) (i32.const 0xff) (i32.const 0xff0000))
        {ACTION} {ACTION}
        (call $holds (i32.const 0x10000) (i32.const 0x1000000) (i64.const -1))"
    );
    let task = "
        (drop (memory.grow (i32.const 256)))
        (call $holds (i32.const 0x10000) (i32.const 0x1000000) (i64.const -1))
        (call $holds (i32.const 0x1000000) (i32.const 0x2000000) (i64.const 0))
        (memory.fill (i32.const 0x10000) (i32.const 0x77) (i32.const 0x1ff0000))";
    let cluster = Cluster::start();
    let _worker = cluster.worker(&["--slots", "1", "--drivers", "2"]);
    let client = &cluster.client;
    let job = json!({"module": upload(client, by_hand(&fields, &main, task))});
    for id in [(); 6].map(|()| client.submit_json(&job)) {
        assert_eq!(client.wait(id)["progress"]["tasks_done"], 4);
        client.result(id);
    }
}
