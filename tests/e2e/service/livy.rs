//! Livy's batch API. `make test-deploy ONLY=airflow` drives it with Airflow itself.

use std::fs;

use super::*;

fn create(client: &Client, batch: &Value) -> i64 {
    let reply = client.post("/batches", batch).expect(201);
    let id = reply.json()["id"].as_i64().unwrap();
    assert_eq!(reply.headers["location"], format!("/batches/{id}"));
    id
}

fn get(client: &Client, path: &str) -> Value {
    client.get(&format!("/batches{path}")).expect(200).json()
}

#[test]
fn spark_settings_become_options_or_a_line_in_the_log() {
    let cluster = Cluster::start();
    let _worker = cluster.worker_from(
        cluster
            .wisk(&["worker", "--limit", "memory_mb=1024"])
            .env("WISK_SECRET_KEY", "a".repeat(64)),
    );
    let client = &cluster.client;
    client.put("/v1/files/jobs/report.wasm", fs::read(module("puppet")).unwrap()).expect(201);
    client.put("/v1/files/config/rates.csv", "eur").expect(201);
    client.put("/v1/secrets/KEY", "hunter2").expect(201);
    let id = create(
        client,
        &json!({
            "file": "jobs/report.wasm", "args": ["echo", 1], "className": "com.example.Main",
            "files": ["config/rates.csv", "config/rates.csv#other"], "jars": [], "queue": null,
            "driverMemory": "512m", "executorMemory": "8G", "numExecutors": 4,
            "conf": {
                "spark.default.parallelism": 3, "spark.executorEnv.REGION": "eu",
                "spark.yarn.maxAppAttempts": "1", "spark.wisk.secrets": "KEY", "spark.wisk.seed": 7,
                "spark.wisk.priority": -1, "spark.wisk.timeout_secs": 60, "spark.ssl.keyPassword": "hidden",
            },
        }),
    );
    assert_eq!(client.result(id), ["1"]);
    let job = client.job(id);
    let expected = json!({
        "name": "report", "memory_mb": 1024, "parallelism": 3, "env": {"REGION": "eu"}, "max_attempts": 1,
        "secrets": ["KEY"], "seed": 7, "priority": -1, "timeout_secs": 60, "files": {"other": 3, "rates.csv": 3},
    });
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(option, value)| assert_eq!(job[option], *value));
    let log = [
        "wisk: these Spark settings are ignored: className, numExecutors, spark.ssl.keyPassword",
        "wisk: each sandbox gets 1024 MiB, the most on this cluster, not 8192",
    ];
    assert_eq!(
        get(client, &format!("/{id}")),
        json!({
            "id": id, "name": "report", "owner": "default", "proxyUser": null, "state": "success",
            "appId": format!("wisk-{id}"), "appInfo": {"driverLogUrl": null, "sparkUiUrl": null}, "log": log,
        })
    );

    let file = "jobs/report.wasm";
    for (batch, cause) in [
        (json!({"args": []}), "missing field `file`"),
        (json!({"file": "absent"}), "neither an uploaded module nor a file"),
        (json!({"file": "jobs"}), "neither an uploaded module nor a file"),
        (json!({"file": "../outside.wasm"}), ".."),
        (json!({"file": "config/rates.csv"}), "module"),
        (json!({"file": file, "files": ["absent"]}), "`files` names `absent`"),
        (json!({"file": file, "executorMemory": "lots"}), "`lots` is not a size"),
        (json!({"file": file, "executorMemory": "99999999999999999t"}), "is not a size"),
        (json!({"file": file, "args": [[]]}), "only strings and numbers"),
        (
            json!({"file": file, "conf": {"spark.wisk.secret": "KEY"}}),
            "no setting `spark.wisk.secret`",
        ),
    ] {
        let reply = client.post("/batches", &batch);
        let message = reply.json()["msg"].to_string();
        assert!(
            (400..500).contains(&reply.status) && message.contains(cause),
            "{batch}: {message}"
        );
    }
    assert_eq!(get(client, "")["total"], 1);
}

#[test]
fn a_batch_has_livys_states_and_pages() {
    let cluster = Cluster::start();
    let _worker = cluster.worker(&["--drivers", "1"]);
    let client = &cluster.client;
    client.wisk(&["modules", "put", module("puppet").to_str().unwrap()]).finish().success();
    let state = |id| get(client, &format!("/{id}/state"));
    let sleeper = create(client, &json!({"file": "puppet", "args": ["sleep"], "name": "first"}));
    wait_for_starts(client, sleeper, 1);
    let failing = create(client, &json!({"file": "puppet", "args": ["panic"], "queue": "etl"}));
    assert_eq!(state(sleeper), json!({"id": sleeper, "state": "running"}));
    assert_eq!(state(failing)["state"], "starting");
    let deleted = client.delete(&format!("/batches/{sleeper}")).expect(200);
    assert_eq!(deleted.json(), json!({"msg": "deleted"}));
    assert_eq!(state(sleeper)["state"], "killed");
    client.wait(failing);
    assert_eq!(state(failing)["state"], "dead");

    let page = |query: &str| get(client, &format!("/{failing}/log?{query}"));
    let all = page("size=-1")["log"].as_array().unwrap().clone();
    assert_eq!(all[0], "wisk: these Spark settings are ignored: queue");
    assert!(
        all.iter().any(|line| line.as_str().unwrap().starts_with("wisk: the job failed (panic)"))
    );
    let total = all.len();
    assert_eq!(
        page("from=1&size=2"),
        json!({"id": failing, "from": 1, "total": total, "log": all[1..3]})
    );
    assert_eq!(
        page("size=1"),
        json!({"id": failing, "from": total - 1, "total": total, "log": all[total - 1..]})
    );
    assert_eq!(page("from=9999")["log"], json!([]));

    let list = get(client, "?from=1&size=5");
    assert_eq!((&list["from"], &list["total"]), (&json!(1), &json!(2)));
    assert_eq!(list["sessions"], json!([get(client, &format!("/{failing}"))]));
    assert_eq!(get(client, "")["sessions"][0]["name"], "first");
    assert_eq!(client.get("/batches/99").expect(404).json()["msg"], "there is no job 99");
}

#[test]
fn the_token_may_be_the_password_of_basic_authentication_except_from_a_browser() {
    let cluster = Cluster::start();
    let _worker = cluster.worker(&[]);
    let token = cluster.wisk(&["tenant", "create", "acme"]).finish().stdout;
    let request = |password: &str| {
        cluster.client.request(Method::GET, "/v1/identity").basic_auth("anyone", Some(password))
    };
    assert_eq!(Reply::to(request(token.trim())).expect(200).json()["tenant"], "acme");
    refusal(Reply::to(request("wrong")), 401, "unauthorized");
    refusal(
        Reply::to(request(token.trim()).header("origin", "http://localhost")),
        401,
        "unauthorized",
    );
}
