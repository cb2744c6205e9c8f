//! A tenant's ceilings on what it stores and on its rate of requests.

use super::*;

fn set(cluster: &Cluster, flag: &str, value: &str) {
    cluster.wisk(&["tenant", "set", "default", flag, value]).finish().success();
}

fn error_code(client: &Client, case: &[&str]) -> Value {
    client.wait(client.submit("unruly", case))["error"]["code"].take()
}

#[test]
fn modules_and_attached_files_share_a_ceiling() {
    let cluster = Cluster::start();
    let (_worker, client) = (cluster.worker(&[]), &cluster.client);
    let hello = client.upload("hello");
    set(&cluster, "--max-module-mb", "2");
    let job = json!({"module": hello, "files": {"a": "AAAA".repeat(400_000)}});
    let first = client.submit_json(&job);
    refusal(client.post("/v1/jobs", &job), 403, "tenant_ceiling");
    client.wait(first);
    client.delete(&format!("/v1/jobs/{first}")).expect(204);
    client.submit_json(&job);

    set(&cluster, "--max-module-mb", "1");
    let wasm = std::fs::read(module("puppet")).unwrap();
    assert!(refusal(client.upload_bytes(wasm.clone()), 403, "tenant_ceiling").contains("1 MiB"));
    set(&cluster, "--max-module-mb", "none");
    client.upload_bytes(wasm).expect(201);
}

#[test]
fn uploads_and_saves_share_a_ceiling_and_what_they_replace_does_not_count() {
    let cluster = Cluster::start();
    let (_worker, client) = (cluster.worker(&[]), &cluster.client);
    set(&cluster, "--max-file-mb", "3");
    for _ in 0..2 {
        client.put("/v1/files/in/a", vec![0; 2 << 20]).expect(201);
    }
    refusal(client.put("/v1/files/b", vec![0; (1 << 20) + 1]), 403, "tenant_ceiling");
    assert_eq!(error_code(client, &["save", "2"]), "tenant_ceiling");
    client.get("/v1/files/out").expect(404);

    client.delete("/v1/files/in/a").expect(204);
    client.run("unruly", &["save", "2"]);
    refusal(client.put("/v1/files/b", vec![0; 1 << 20]), 403, "tenant_ceiling");
}

#[test]
fn scratch_space_is_bounded_and_comes_back() {
    let cluster = Cluster::start();
    let (_worker, client) = (cluster.worker(&["--block-memory", "1"]), &cluster.client);
    set(&cluster, "--max-scratch-mb", "40");
    assert_eq!(error_code(client, &["cache", "60"]), "tenant_ceiling");
    for _ in 0..3 {
        wait_until("the disk to be free", || metric(client, "wisk_block_disk_bytes") == 0.0);
        assert_eq!(client.run("unruly", &["cache", "20"]), [20 * 1024]);
    }
}

#[test]
fn requests_past_the_rate_get_429_and_the_command_line_waits() {
    let cluster = Cluster::start();
    let _worker = cluster.worker(&[]);
    let client_of =
        |args: &[&str]| cluster.client.with_token(cluster.wisk(args).finish().success().trim());
    let limited = client_of(&["tenant", "create", "limited", "--max-request-rate", "2"]);
    let free = client_of(&["tenant", "create", "free"]);
    let refused = wait_for("a refusal", || {
        at_once(8, |_| limited.get("/v1/jobs")).into_iter().find(|reply| reply.status != 200)
    });
    assert_eq!(refused.headers["retry-after"], "1");
    refusal(refused, 429, "too_many_requests");
    at_once(8, |_| free.get("/v1/jobs").expect(200));

    let wasm = module("puppet");
    assert_eq!(
        limited.wisk(&["submit", wasm.to_str().unwrap(), "--", "sum", "5"]).finish().rows(),
        [10]
    );
}
