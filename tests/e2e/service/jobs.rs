//! From submission to result.

use super::*;

#[test]
fn two_hundred_jobs_at_once_each_run_exactly_once_on_both_workers() {
    let cluster = Cluster::start();
    let _workers = [cluster.worker(&[]), cluster.worker(&[])];
    let (client, module) = (&cluster.client, cluster.client.upload("puppet"));
    at_once(200, |n| {
        let id =
            client.submit_json(&json!({"module": module, "args": ["sum", (n + 1).to_string()]}));
        assert_eq!(client.result(id), [n * (n + 1) / 2]);
    });
    let summary =
        "select count(*) as jobs, max(attempt) as attempts, count(distinct worker) as workers,
            bool_and(value::text::int = args[2]::int * (args[2]::int - 1) / 2) as right_sums
        from wisk.jobs join wisk.results on job_id = id where state = 'succeeded'";
    let expected = json!({"jobs": 200, "attempts": 1, "workers": 2, "right_sums": true});
    assert_eq!(cluster.sql().rows(summary), [expected]);
    assert_eq!(count(&cluster.sql(), "wisk.jobs"), 200);
}

#[test]
fn one_worker_with_one_slot_runs_twenty_jobs_at_once() {
    let cluster = Cluster::start();
    let _worker =
        cluster.worker(&["--slots", "1", "--drivers", "20", "--limit", "default_memory_mb=64"]);
    let ids = at_once(20, |_| start_gated(&cluster.client, "go"));
    assert_eq!(count(&cluster.sql(), "wisk.running_jobs"), 20);
    open_gate(&cluster, "go");
    ids.into_iter().for_each(|id| assert_passes_gate(&cluster.client, id, 1));
}

#[test]
fn each_fault_names_its_cause_and_the_next_job_runs() {
    let cluster = Cluster::start();
    let _worker = cluster.worker(&[]);
    let client = &cluster.client;
    let message = refusal(client.upload_bytes("#!/bin/sh"), 422, "invalid_module");
    assert!(message.contains("WebAssembly"), "{message}");
    let stranger = r#"(module (import "env" "launch" (func)) (memory (export "memory") 1) (func (export "_start")))"#;
    let message =
        refusal(client.upload_bytes(wat::parse_str(stranger).unwrap()), 422, "invalid_module");
    assert!(message.contains("launch"), "{message}");

    for (module, argument, causes) in [
        ("wordcount", "absent.txt", &["absent.txt"][..]),
        ("puppet", "panic", &["two is too many", "puppet.rs:", "stage 0", "partition 2"]),
    ] {
        let id = client.submit(module, &[argument]);
        let job = client.wait(id);
        assert_eq!((&job["state"], &job["attempt"]), (&json!("failed"), &json!(1)));
        let message = job["error"]["message"].as_str().unwrap();
        assert!(causes.iter().all(|cause| message.contains(cause)), "{message}");
        refusal(client.get(&format!("/v1/jobs/{id}/result")), 409, "no_result");
        assert_eq!(client.run("puppet", &["sum", "5"]), [10]);
    }
    assert_eq!(count(&cluster.sql(), "wisk.failed_jobs"), 2);
}

#[test]
fn results_and_queued_jobs_outlast_a_restart_of_wisk_up() {
    let folder = scratch();
    let mut up = Up::start(&folder, &["--workers", "1"]);
    let old = up.client.submit("puppet", &["sum", "4"]);
    assert_eq!(up.client.result(old), [6]);
    up.sql().execute("update wisk.tenants set max_running = 0");
    let queued = up.client.submit("puppet", &["sum", "5"]);
    up.process.terminate().success();

    let up = Up::start(&folder, &["--workers", "1"]);
    assert_eq!(up.client.result(old), [6]);
    assert_eq!(up.client.job(queued)["state"], "queued");
    up.sql().execute("update wisk.tenants set max_running = null");
    assert_eq!(up.client.result(queued), [10]);
}

#[test]
fn hostile_text_strands_no_job_and_comes_back_as_text() {
    let cluster = Cluster::start();
    let _worker = cluster.worker(&[]);
    let (client, module) = (&cluster.client, cluster.client.upload("puppet"));
    let markup = "<script>alert(1)</script> \x1b[2J '; drop table wisk.jobs; -- \\u0000 é";
    let hostile = format!("nul\0 {markup}");
    let shown = hostile.replace('\0', "\u{fffd}");

    let id = client.submit_json(
        &json!({"module": module, "args": ["echo", markup], "name": hostile, "labels": {&hostile: hostile}}),
    );
    assert_eq!(client.result(id), [markup]);
    let job = client.job(id);
    assert_eq!((&job["name"], &job["labels"]), (&json!(shown), &json!({&shown: shown})));
    assert_eq!(client.get("/v1/jobs?name=nul%00").expect(200).json()["jobs"][0]["id"], id);
    let with_nul = client.post("/v1/jobs", &json!({"module": module, "args": [hostile]}));
    assert!(refusal(with_nul, 422, "invalid_request").contains("NUL"));

    let request = client.request(Method::POST, "/v1/jobs?arg=echo&arg=%FF&name=%FE%00&wait=100");
    let wasm = std::fs::read(wisk_tests::module("puppet")).unwrap();
    let job =
        Reply::to(request.header("content-type", "application/wasm").body(wasm)).expect(201).json();
    assert_eq!(job["name"], "\u{fffd}\u{fffd}");
    assert_eq!(client.result(job["id"].as_i64().unwrap()), ["\u{fffd}"]);

    let id = client.submit("puppet", &["hostile"]);
    assert_eq!(client.result(id), [hostile.as_str()]);
    let stored: Value =
        cluster.sql().value(&format!("select value from wisk.results where job_id = {id}"));
    assert_eq!(stored, hostile);
    let log = client.get(&format!("/v1/jobs/{id}/logs")).expect(200);
    assert_eq!(log.headers["content-type"], "text/plain; charset=utf-8");
    assert_eq!(log.headers["x-content-type-options"], "nosniff");
    let log = String::from_utf8(log.body).unwrap();
    assert!(log.contains(markup) && log.contains("bad \u{fffd}\u{fffd} bytes"), "{log}");

    let id = client.submit("puppet", &["hostile-panic"]);
    let job = client.wait(id);
    assert!(job["error"]["message"].as_str().unwrap().contains(markup), "{job:#}");
    let tasks = client.get(&format!("/v1/jobs/{id}/tasks")).expect(200).json();
    assert!(tasks["tasks"][0]["error"]["message"].as_str().unwrap().contains(markup), "{tasks:#}");
    assert_eq!(count(&cluster.sql(), "wisk.actions where error is not null"), 1);
}

#[test]
fn a_job_submitted_in_sql_runs_only_if_its_transaction_commits() {
    let cluster = Cluster::start();
    let _worker = cluster.worker(&[]);
    let (sql, module) = (cluster.sql(), cluster.client.upload("puppet"));
    let submit =
        format!("select wisk.submit('{module}', array['sum', '5'], name => 'sql', priority => 2)");
    sql.execute("begin");
    let rolled_back: i64 = sql.value(&submit);
    assert_eq!(cluster.client.run("puppet", &["sum", "3"]), [3]);
    sql.execute("rollback");
    assert_eq!(cluster.client.result(sql.value(&submit)), [10]);
    refusal(cluster.client.get(&format!("/v1/jobs/{rolled_back}")), 404, "not_found");

    for (call, cause) in [
        ("wisk.submit('absent')".to_owned(), "no module `absent`"),
        (format!("wisk.submit('{module}', array[null])"), "null"),
        (format!("wisk.submit('{module}', '{{{{a}}, {{b}}}}')"), "flat"),
        (format!("wisk.submit('{module}', labels => '{{\"a\": [\"b\"]}}')"), "object of strings"),
        (format!("wisk.submit('{module}', max_attempts => 0)"), "max_attempts"),
        ("wisk.cancel(999)".to_owned(), "no job 999"),
    ] {
        let error = sql.try_execute(&format!("select {call}")).unwrap_err();
        assert!(error.contains(cause), "{call}: {error}");
    }
}

#[test]
fn progress_shows_in_sql_while_the_job_runs() {
    let cluster = Cluster::start();
    let worker = cluster.worker(&["--drivers", "1"]);
    let (client, sql) = (&cluster.client, cluster.sql());
    let id = start_gated(client, "go");
    let job = client.job(id);
    assert_eq!(
        (&job["worker"], &job["progress"]),
        (&worker.id, &json!({"tasks_done": 8, "tasks_total": 8}))
    );
    assert_eq!(
        sql.rows("select name, state, stages from wisk.actions"),
        [json!({"name": "collect", "state": "succeeded", "stages": 2})]
    );
    assert_eq!(
        sql.rows("select parents, tasks_done, shuffle_write_bytes > 0 as wrote from wisk.stages order by id"),
        [json!({"parents": [], "tasks_done": 4, "wrote": true}), json!({"parents": [0], "tasks_done": 4, "wrote": false})]
    );
    let finished = format!(
        "wisk.tasks where state = 'succeeded' and attempt = 1 and to_json(worker)::text = '{}'",
        worker.id
    );
    for (rows, expected) in [
        (&*finished, 8),
        ("wisk.slowest_stages", 2),
        ("wisk.stage_skew", 2),
        ("wisk.worker_load", 1),
    ] {
        assert_eq!(count(&sql, rows), expected, "{rows}");
    }

    let behind = client.submit("puppet", &["echo"]);
    assert_eq!(client.job(behind)["waiting"], "every driver is busy");
    assert_eq!(sql.value::<String>("select reason from wisk.waiting_jobs"), "every driver is busy");
    assert_eq!(
        (metric(client, "wisk_jobs_queued"), metric(client, "wisk_jobs_running")),
        (1.0, 1.0)
    );
    assert!(metric(client, "wisk_oldest_queued_seconds") > 0.0);
    assert_eq!(metric(client, "wisk_task_seconds_count"), 8.0);
}

#[test]
fn a_module_that_cannot_be_compiled_is_not_tried_again_under_the_same_limits() {
    let cluster = Cluster::start();
    let cache = scratch();
    let starved = ["--limit", "compile_mb=1", "--cache-dir", cache.path().to_str().unwrap()];
    let mut worker = cluster.worker(&starved);
    let client = &cluster.client;
    let error = client.wait(client.submit("puppet", &["echo"]))["error"].take();
    assert_eq!(error["code"], "compile_memory", "{error}");
    assert_eq!(client.get("/v1/modules").json()["modules"][0]["compile_error"], error);

    // Only the remembered failure could give this message.
    cluster.sql().execute("update wisk.modules set compile_failure = jsonb_set(compile_failure, '{error,message}', '\"as before\"')");
    assert_eq!(client.wait(client.submit("puppet", &["echo"]))["error"]["message"], "as before");

    worker.terminate().success();
    let _worker = cluster.worker(&[]);
    assert_eq!(client.run("puppet", &["echo", "now"]), ["now"]);
}
