//! Airflow's own Livy operator, hook and trigger, unchanged, on a cluster that needs a token.

use std::fs;
use std::process::Command;

use wisk_tests::*;

#[test]
fn the_livy_operator_submits_polls_logs_fails_and_kills() {
    let (cluster, home) = (Cluster::start(), scratch());
    let _worker = cluster.worker(&[]);
    let token = cluster.wisk(&["tenant", "create", "acme"]).finish().success().trim().to_owned();
    let client = cluster.client.with_token(&token);
    client.wisk(&["modules", "put", module("puppet").to_str().unwrap()]).finish().success();
    client.put("/v1/files/jobs/puppet.wasm", fs::read(module("puppet")).unwrap()).expect(201);
    client.put("/v1/files/open", "").expect(201);

    let connection = json!({
        "conn_type": "livy", "host": "127.0.0.1", "port": cluster.haproxy.port.number,
        "login": "airflow", "password": token,
    });
    let airflow = |args: &[&str]| {
        let mut command = Command::new(root().join("target/tools/airflow/bin/airflow"));
        command
            .args(args)
            .env("AIRFLOW_HOME", home.path())
            .env("AIRFLOW__CORE__DAGS_FOLDER", root().join("tests/deploy/airflow/dags"))
            .env("AIRFLOW__CORE__LOAD_EXAMPLES", "false")
            .env("AIRFLOW_CONN_LIVY_DEFAULT", connection.to_string())
            .env("no_proxy", "*");
        command
    };
    airflow(&["db", "migrate"]).finish().success();
    let mut run = Process::spawn(&mut airflow(&["dags", "test", "livy", "2026-03-01"]));
    run.wait_for("the trigger to poll", |run| {
        (run.stdout() + &run.stderr()).contains("Sleeping for").then_some(())
    });
    client.put("/v1/files/open-later", "").expect(201);
    let Output { stdout, stderr, .. } = run.wait();
    let log = stdout + &stderr;

    let query = "import sqlite3, sys; print(*sqlite3.connect(sys.argv[1]).execute(sys.argv[2]))";
    let states = Command::new(root().join("target/tools/airflow/bin/python"))
        .args(["-c", query])
        .arg(home.path().join("airflow.db"))
        .arg("select task_id, state from task_instance order by 1")
        .finish();
    assert_eq!(
        states.success().trim(),
        "('deferred', 'success') ('fails', 'failed') ('killed', 'failed') ('succeeds', 'success')",
        "{log}"
    );
    assert_eq!(
        json!(cluster.sql().rows("select name, state from wisk.jobs order by 1")),
        json!([
            {"name": "deferred", "state": "succeeded"}, {"name": "fails", "state": "failed"},
            {"name": "killed", "state": "cancelled"}, {"name": "succeeds", "state": "succeeded"},
        ])
    );
    let job = client.get("/v1/jobs?name=succeeds").json()["jobs"][0].take();
    assert_eq!(
        json!(["args", "memory_mb", "parallelism"].map(|option| &job[option])),
        json!([["gate", "open", "2026-03-01"], 256, 3])
    );
    for job in client.get("/v1/jobs?state=succeeded").json()["jobs"].as_array().unwrap() {
        let printed = client.logs(job["id"].as_i64().unwrap());
        assert!(
            printed.contains("passed") && printed.lines().all(|line| log.contains(line)),
            "{log}"
        );
    }
    for line in
        ["ignored: className, numExecutors, spark.sql.shuffle.partitions", "two is too many"]
    {
        assert!(log.contains(line), "{log}");
    }
}
