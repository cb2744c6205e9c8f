//! Submitting and finding jobs by a module's name, and retrying with other options.

use std::fs;

use super::*;

fn name_module(client: &Client, guest: &str, name: &str) {
    client
        .wisk(&["modules", "put", module(guest).to_str().unwrap(), "--name", name])
        .finish()
        .success();
}

#[test]
fn submit_says_whether_it_took_the_local_or_the_uploaded_module() {
    let (cluster, folder) = (Cluster::start(), scratch());
    let _worker = cluster.worker(&[]);
    let client = &cluster.client;
    name_module(client, "puppet", "nightly");
    let submit = |flags: &[&str]| {
        client
            .wisk(&["submit"])
            .args(flags)
            .args(["--", "echo", "uploaded"])
            .current_dir(&folder)
            .finish()
    };
    fs::create_dir(folder.path().join("nightly")).unwrap();
    let beside_data = submit(&["nightly"]);
    assert_eq!(beside_data.rows(), ["uploaded"]);
    assert!(beside_data.stderr.contains("Using the uploaded module `nightly`"));

    // It cannot be built, which shows that a build was tried.
    fs::write(folder.path().join("nightly/Cargo.toml"), "").unwrap();
    submit(&["nightly"]).failure(1, &["Using ./nightly from this machine", "--uploaded", "cargo"]);
    submit(&["./nightly"]).failure(1, &["cargo"]);
    assert_eq!(submit(&["--uploaded", "nightly"]).rows(), ["uploaded"]);

    submit(&[module("hello").to_str().unwrap()]).success();
    assert_eq!(client.get("/v1/modules").json()["modules"][0]["file_name"], "hello.wasm");
}

#[test]
fn a_modules_name_names_and_finds_its_jobs_after_it_has_moved() {
    let cluster = Cluster::start();
    let _worker = cluster.worker(&[]);
    let client = &cluster.client;
    name_module(client, "hello", "nightly");
    let by_old_module = client.submit_json(&json!({"module": "nightly"}));
    assert_eq!(client.wait(by_old_module)["name"], "nightly");
    let retried = client.post(&format!("/v1/jobs/{by_old_module}/retry"), &json!({})).json();
    client.submit("hello", &[]);
    name_module(client, "puppet", "nightly");
    let by_digest = client.submit("puppet", &["echo"]);

    let listed = client.wisk(&["jobs", "--module", "nightly", "--json"]).finish().rows();
    let ids: Vec<_> = listed[0]["jobs"].as_array().unwrap().iter().map(|job| &job["id"]).collect();
    assert_eq!(json!(ids), json!([by_digest, retried["id"], by_old_module]));
}

#[test]
fn a_retry_changes_only_the_options_that_it_is_given() {
    let (cluster, folder) = (Cluster::start(), scratch());
    let _worker = cluster.worker(&[]);
    let client = &cluster.client;
    let first = client.wait(client.submit_json(&json!({
        "module": client.upload("inputs"), "args": ["read", "c"], "memory_mb": 64, "timeout_secs": 90,
        "env": {"A": "1", "B": "1"}, "files": {"a": "AA==", "b": "AA=="}, "labels": {"x": "1"},
    })));
    ["b", "c"].iter().for_each(|name| fs::write(folder.path().join(name), "new").unwrap());
    let retry = |flags: &str| {
        let mut retry = client.wisk(&["retry", &first["id"].to_string(), "--detach"]);
        retry.args(flags.split(' ')).env("WISK_TIMEOUT", "5").current_dir(&folder).finish()
    };
    let id = |output: Output| output.success().trim().parse().unwrap();

    let second = id(retry("--memory 128 --env B=2 --file b --file c --label y=2"));
    assert_eq!(client.result(second), [true]);
    let (second, options) = (client.job(second), ["memory_mb", "env", "files", "labels"]);
    assert_eq!(
        json!(options.map(|option| &second[option])),
        json!([128, {"A": "1", "B": "2"}, {"a": 1, "b": 3, "c": 3}, {"x": "1", "y": "2"}])
    );
    for option in ["module", "args", "timeout_secs", "seed", "parallelism"] {
        assert_eq!(second[option], first[option]);
    }
    name_module(client, "puppet", "mended");
    assert_eq!(client.result(id(retry("--module mended -- echo other"))), ["other"]);
    retry("--memory 99999").failure(1, &["above_ceiling"]);
    let many: Value = (0..99).map(|name: u32| (name.to_string(), "")).collect();
    let reply = client.post(&format!("/v1/jobs/{}/retry", first["id"]), &json!({"files": many}));
    assert!(refusal(reply, 422, "invalid_request").contains("100 attached files"));
}
