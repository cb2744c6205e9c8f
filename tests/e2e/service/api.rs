//! The routes' own promises.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use super::*;

#[test]
fn a_repeated_idempotency_key_gives_the_same_job_through_any_worker() {
    let cluster = Cluster::start();
    let workers = [cluster.worker(&[]), cluster.worker(&[])];
    let job = json!({"module": cluster.client.upload("puppet"), "args": ["echo"]});
    let ids = at_once(16, |n| {
        let request = workers[n % 2].client.request(Method::POST, "/v1/jobs?wait=100");
        let job =
            Reply::to(request.header("idempotency-key", "once").json(&job)).expect(201).json();
        assert_eq!(job["state"], "succeeded");
        job["id"].clone()
    });
    assert!(ids.iter().all(|id| *id == ids[0]), "{ids:?}");
    assert_eq!(count(&cluster.sql(), "wisk.jobs"), 1);
}

#[test]
fn jobs_are_named_listed_retried_and_deleted() {
    let cluster = Cluster::start();
    let _worker = cluster.worker(&[]);
    let client = &cluster.client;
    let upload = client
        .request(Method::POST, "/v1/modules?name=toy")
        .body(std::fs::read(module("puppet")).unwrap());
    assert_eq!(Reply::to(upload).expect(201).json()["names"], json!(["toy"]));
    let ids = ["Alpha", "beta", "alphabet"].map(|name| {
        let job = json!({"module": "toy", "args": ["echo", name], "name": name, "labels": {"team": name}, "seed": u64::MAX});
        let id = client.submit_json(&job);
        client.wait(id);
        id
    });
    let running = start_gated(client, "go");
    let listed = |query: &str| {
        let page = client.get(&format!("/v1/jobs?{query}")).expect(200).json();
        let ids = page["jobs"].as_array().unwrap().iter().map(|job| job["id"].as_i64().unwrap());
        (ids.collect::<Vec<_>>(), page["next"].as_i64())
    };
    assert_eq!(listed("name=ALPHA"), (vec![ids[2], ids[0]], None));
    assert_eq!(listed("label=team=beta"), (vec![ids[1]], None));
    assert_eq!(listed("state=running"), (vec![running], None));
    assert_eq!(listed("label=team&limit=2"), (vec![ids[2], ids[1]], Some(ids[1])));
    assert_eq!(listed(&format!("limit=2&before={}", ids[1])), (vec![ids[0]], None));

    let again = client.post(&format!("/v1/jobs/{}/retry", ids[1]), &json!({})).expect(201).json();
    assert_eq!((&again["retry_of"], &again["seed"]), (&json!(ids[1]), &json!(u64::MAX)));
    assert_eq!(client.result(again["id"].as_i64().unwrap()), ["beta"]);

    refusal(client.post(&format!("/v1/jobs/{running}/retry"), &json!({})), 409, "job_not_ended");
    refusal(client.delete(&format!("/v1/jobs/{running}")), 409, "job_not_ended");
    refusal(client.delete("/v1/modules/toy"), 409, "module_in_use");
    client.cancel(running);
    client.delete(&format!("/v1/jobs/{running}")).expect(204);
    refusal(client.get(&format!("/v1/jobs/{running}")), 404, "not_found");
    client.delete("/v1/modules/toy").expect(204);
    refusal(client.post("/v1/jobs", &json!({"module": "toy"})), 404, "module_not_found");
    assert_eq!(client.result(ids[0]), ["Alpha"]);
}

#[test]
fn a_large_result_and_many_tasks_come_whole_or_in_pages() {
    let cluster = Cluster::start();
    let _worker = cluster.worker(&[]);
    let client = &cluster.client;
    let id = client.submit("puppet", &["rows", "10000"]);
    let numbers =
        |rows: Vec<Value>| rows.iter().map(|row| row[0].as_u64().unwrap()).collect::<Vec<_>>();
    assert_eq!(numbers(client.result(id)), (0..10_000).collect::<Vec<_>>());
    let part =
        client.get(&format!("/v1/jobs/{id}/result?offset=2001&limit=5000")).expect(200).text();
    let part = part.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(numbers(part), (2001..7001).collect::<Vec<_>>());
    assert_eq!(client.get(&format!("/v1/jobs/{id}/result?offset=10000")).expect(200).text(), "");
    assert_eq!(count(&cluster.sql(), "wisk.results where position = (value ->> 0)::int"), 10_000);

    let id = client.submit("empty-tasks", &["2500"]);
    client.result(id);
    let (mut partitions, mut query) = (Vec::new(), String::new());
    loop {
        let page =
            client.get(&format!("/v1/jobs/{id}/tasks?state=succeeded{query}")).expect(200).json();
        partitions
            .extend(page["tasks"].as_array().unwrap().iter().map(|task| task["partition"].clone()));
        let Some(next) = page["next"].as_str() else { break };
        query = format!("&after={next}");
    }
    assert_eq!(partitions, (0..2500).collect::<Vec<_>>());
    let quantiles = client.get(&format!("/v1/jobs/{id}/quantiles")).expect(200).json();
    assert_eq!(quantiles["stages"][0]["tasks"], 2500);
}

#[test]
fn events_and_logs_stream_from_another_worker_until_the_end() {
    let cluster = Cluster::start();
    let (_owner, other) = (cluster.worker(&[]), cluster.worker(&["--drivers", "0"]));
    let id = start_gated(&cluster.client, "go");
    let follow = |path: &str| {
        let response = other.client.request(Method::GET, &format!("/v1/jobs/{id}/{path}")).send();
        BufReader::new(response.unwrap()).lines().map(Result::unwrap)
    };
    let mut log = follow("logs?follow=true&offset=2");
    let mut states = follow("events").filter_map(|line| {
        Some(serde_json::from_str::<Value>(line.strip_prefix("data: ")?).unwrap()["state"].take())
    });
    assert!(log.next().unwrap().starts_with("arted "));
    assert_eq!(states.next().unwrap(), "running");
    open_gate(&cluster, "go");
    assert!(log.next().unwrap().starts_with("passed "));
    assert_eq!(log.next(), None);
    assert_eq!(states.last().unwrap(), "succeeded");
}

#[test]
fn a_bad_request_gets_an_error_that_names_the_cause() {
    let cluster = Cluster::start();
    let worker = cluster.worker(&["--limit", "module_mb=1", "--client-timeout-secs", "1"]);
    let client = &cluster.client;
    let job = |option: &str, value: Value| {
        client.post("/v1/jobs", &json!({"module": "any", option: value}))
    };
    for (reply, status, code, cause) in [
        (job("arguments", json!([])), 422, "invalid_request", "arguments"),
        (job("max_attempts", json!(0)), 422, "invalid_request", "max_attempts"),
        (job("memory_mb", json!(99_999)), 422, "above_ceiling", "4096"),
        (job("name", json!("n".repeat(1001))), 422, "invalid_request", "name"),
        (job("module", json!("a\0")), 422, "invalid_request", "0x00"),
        (client.post("/v1/jobs?arg=a", &json!({})), 422, "invalid_request", "application/wasm"),
        (
            Reply::to(client.request(Method::POST, "/v1/jobs").body("{")),
            400,
            "invalid_request",
            "JSON",
        ),
        (client.post("/v1/modules?name=a/b", &json!({})), 422, "invalid_request", "name"),
        (client.get("/v1/jobs/seven"), 400, "invalid_request", "seven"),
        (client.get("/v1/jobs?state=done"), 400, "invalid_request", "succeeded"),
        (client.get("/v2"), 404, "not_found", "Not Found"),
        (client.put("/v1/jobs", ""), 405, "method_not_allowed", "Not Allowed"),
    ] {
        let message = refusal(reply, status, code);
        assert!(message.contains(cause), "{message}");
    }

    // None of these requests is ever completed.
    for (start, answer) in [
        ("POST /v1/modules HTTP/1.1\r\ncontent-length: 1048577\r\n\r\n", "module_too_large"),
        ("PUT /v1/schedules/a HTTP/1.1\r\ncontent-length: 2097153\r\n\r\n", "request_too_large"),
        ("POST /v1/jobs HTTP/1.1\r\ncontent-length: 99999999999\r\n\r\n", "request_too_large"),
        ("POST /v1/jobs HTTP/1.1\r\ncontent-length: 100\r\n\r\n{", "slow_client"),
        ("GET /healthz HTTP/1.1\r\nhost: loc", ""),
    ] {
        let mut connection = TcpStream::connect(&worker.address).unwrap();
        connection.set_read_timeout(Some(PATIENCE)).unwrap();
        connection.write_all(start.as_bytes()).unwrap();
        let mut response = String::new();
        connection.read_to_string(&mut response).expect("the worker hangs up");
        assert!(response.contains(answer), "{start}: {response}");
    }
}
