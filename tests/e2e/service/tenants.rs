//! Who may do what.

use super::*;

fn token(cluster: &Cluster, args: &[&str]) -> Client {
    cluster.client.with_token(cluster.wisk(&[&["tenant"], args].concat()).finish().success().trim())
}

#[test]
fn every_route_refuses_a_missing_revoked_or_foreign_token() {
    let cluster = Cluster::start();
    let worker = cluster.worker(&["--secret-key", &"a".repeat(64)]);
    let [owner, stranger, revoked] =
        ["owner", "stranger", "revoked"].map(|name| token(&cluster, &["create", name]));
    revoked.get("/v1/jobs").expect(200);
    cluster.wisk(&["tenant", "revoke", "revoked"]).finish().success();

    let digest = owner.upload("puppet");
    let job = json!({"module": digest, "args": ["echo", "owner's secret"]});
    let submit = |client: &Client| {
        Reply::to(
            client.request(Method::POST, "/v1/jobs").header("idempotency-key", "k").json(&job),
        )
    };
    let id = submit(&owner).expect(201).json()["id"].as_i64().unwrap();
    owner.result(id);
    owner.put("/v1/files/secret.txt", "owner's secret");
    owner.put("/v1/secrets/owners", "owner's secret").expect(201);
    let schedule = json!({"cron": "0 0 29 2 *", "job": job});
    owner.put("/v1/schedules/owners", schedule.to_string()).expect(201);

    let spec = cluster.client.get("/openapi.json").expect(200).json();
    for (route, operations) in spec["paths"].as_object().unwrap() {
        let path = route
            .replace("{id}", &id.to_string())
            .replace("{module}", &digest)
            .replace("{name}", "owners")
            .replace("{path}", "secret.txt");
        assert!(!path.contains('{'), "say what the owner has at {route}");
        for method in operations.as_object().unwrap().keys().filter(|_| route != "/healthz") {
            let method: Method = method.to_uppercase().parse().unwrap();
            let body = match route.as_str() {
                "/v1/schedules/{name}" => schedule.clone(),
                "/v1/schedules/{name}/backfill" => {
                    json!({"from": "2020-01-01", "to": "2021-01-01"})
                }
                "/batches" => json!({"file": digest}),
                _ => job.clone(),
            };
            let call =
                |client: &Client| Reply::to(client.request(method.clone(), &path).json(&body));
            refusal(call(&cluster.client), 401, "unauthorized");
            refusal(call(&revoked), 401, "unauthorized");
            let reply = call(&stranger);
            match (method.as_str(), route.as_str()) {
                // These show the caller's own things, or nobody's.
                (
                    "GET",
                    "/v1/jobs" | "/v1/modules" | "/v1/files" | "/v1/files/" | "/v1/workers"
                    | "/v1/identity" | "/metrics" | "/v1/schedules" | "/batches",
                ) => {
                    let text = reply.expect(200).text();
                    assert!(
                        !["owner", "secret", &digest].iter().any(|it| text.contains(it)),
                        "{route}: {text}"
                    );
                }
                ("POST", "/v1/modules") => drop(reply.expect(422)),
                ("GET", "/v1/secrets") => assert_eq!(reply.json(), json!({"secrets": []})),
                ("POST", "/batches") => drop(refusal(reply, 400, "module_not_found")),
                ("PUT", "/v1/files/{path}" | "/v1/secrets/{name}") => {
                    stranger.delete(&path).expect(204);
                }
                _ => assert_eq!(reply.status, 404, "{method} {route}: {}", reply.text()),
            }
        }
    }
    assert_eq!(owner.result(id), ["owner's secret"]);
    assert_eq!(owner.get("/v1/files/secret.txt").expect(200).text(), "owner's secret");
    assert_eq!(owner.get("/v1/secrets").json()["secrets"][0]["name"], "owners");
    stranger.upload("puppet");
    let with_owners_secret = json!({"module": digest, "secrets": ["owners"]});
    refusal(stranger.post("/v1/jobs", &with_owners_secret), 404, "secret_not_found");
    assert_ne!(submit(&stranger).expect(201).json()["id"], id);
    let as_owner = |client: &Client| {
        Reply::to(client.request(Method::GET, "/v1/jobs").header("wisk-tenant", "owner"))
    };
    as_owner(&stranger).expect(404);

    let operators_token = cluster.wisk(&["tenant", "token", "--operator"]).finish().stdout;
    let operator = cluster.client.with_token(operators_token.trim());
    assert_eq!(operator.get("/v1/jobs").json()["jobs"].as_array().unwrap().len(), 2);
    assert_eq!(as_owner(&operator).json()["jobs"].as_array().unwrap().len(), 1);
    for page in ["/healthz", "/"] {
        cluster.client.get(page).expect(200);
    }
    let hashed = format!("wisk.tokens where sha256 = sha256('{}')", operators_token.trim());
    assert_eq!(count(&cluster.sql(), &hashed), 1);
    assert!(!worker.stderr().contains(operators_token.trim()));
}

#[test]
fn a_thousand_queued_jobs_do_not_delay_another_tenants_one() {
    let cluster = Cluster::start();
    let _worker = cluster.worker(&["--drivers", "1"]);
    let (greedy, modest) =
        (token(&cluster, &["create", "default"]), token(&cluster, &["create", "modest"]));
    let (sql, module) = (cluster.sql(), greedy.upload("puppet"));
    modest.run("puppet", &["echo"]);
    let blocker = start_gated(&greedy, "never");
    sql.execute(&format!("select wisk.submit('{module}', array['sleep'], priority => 100) from generate_series(1, 1000)"));
    let small = modest.submit("puppet", &["sum", "5"]);
    // Each of the thousand would hold the one driver for an hour.
    greedy.cancel(blocker);
    assert_eq!(modest.result(small), [10]);
}

#[test]
fn a_tenant_is_held_to_its_ceilings() {
    let cluster = Cluster::start();
    let _worker = cluster.worker(&["--slots", "2"]);
    let capped = token(
        &cluster,
        &["create", "capped", "--max-running", "1", "--max-queued", "2", "--max-slots", "1"],
    );
    let spinning = capped.submit("puppet", &["spin-in-tasks"]);
    wait_until("a task to start", || metric(&capped, "wisk_tasks_running") > 0.0);
    let queued = [(); 2].map(|()| capped.submit("puppet", &["echo", "in time"]));
    refusal(
        capped.post("/v1/jobs", &json!({"module": capped.upload("puppet")})),
        429,
        "queue_full",
    );
    assert_eq!(
        capped.job(queued[0])["waiting"],
        "tenant `capped` is at its ceiling of 1 running jobs"
    );

    // The second slot is free for others.
    assert_eq!(token(&cluster, &["create", "other"]).run("puppet", &["sum", "5"]), [10]);
    assert_eq!(capped.job(spinning)["state"], "running");
    cluster.wisk(&["tenant", "set", "capped", "--max-running", "none"]).finish().success();
    queued.into_iter().for_each(|id| assert_eq!(capped.result(id), ["in time"]));
    let listed = cluster.wisk(&["tenant", "list", "--json"]).finish().rows();
    let expected = json!({
        "name": "capped", "max_running": null, "max_slots": 1, "max_queued": 2, "max_priority": 0,
        "max_module_mb": null, "max_file_mb": null, "max_scratch_mb": null, "max_request_rate": null,
        "tokens": 1,
    });
    assert_eq!(listed[0]["tenants"][0], expected);
    cluster.wisk(&["tenant", "create", "capped"]).finish().failure(1, &["exists"]);
    cluster.wisk(&["tenant", "create", "../up"]).finish().failure(1, &["lower-case"]);
}

#[test]
fn an_open_cluster_serves_only_loopback_and_its_own_page() {
    let cluster = Cluster::start();
    cluster
        .wisk(&["worker", "--listen", "0.0.0.0:0"])
        .finish()
        .failure(1, &["no token", "wisk tenant create"]);
    let _worker = cluster.worker(&[]);
    let client = &cluster.client;
    let with = |name: &str, value: &str| {
        Reply::to(client.request(Method::GET, "/v1/jobs").header(name, value))
    };
    with("origin", &client.url).expect(200);
    with("host", "localhost:1234").expect(200);
    for (name, value, code) in [
        ("origin", "https://elsewhere.test", "cross_origin"),
        ("origin", "http://127.0.0.1:1", "cross_origin"),
        ("origin", "null", "cross_origin"),
        ("sec-fetch-site", "cross-site", "cross_origin"),
        ("host", "rebound.test", "loopback_only"),
        ("host", "localhost.rebound.test", "loopback_only"),
        ("x-forwarded-for", "192.0.2.1", "loopback_only"),
    ] {
        refusal(with(name, value), 403, code);
    }
}

#[test]
fn the_internal_port_wants_its_secret_and_is_not_behind_haproxy() {
    let cluster = Cluster::start();
    let worker = cluster.worker(&[]);
    let sql = cluster.sql();
    let address: String = sql.value("select internal_address from wisk.workers");
    let secret: String = sql.value("select value from wisk.secrets");
    let internal = Client::new(&format!("http://{address}"));
    internal.post("/v1", &json!({})).expect(401);
    internal.with_token("not the secret").post("/v1", &json!({})).expect(401);
    internal.with_token(&secret).post("/v1", &json!({})).expect(200);
    let path = format!("/{}/v1", worker.id.as_str().unwrap());
    cluster.client.with_token(&secret).post(&path, &json!({})).expect(404);
    assert!(!worker.stderr().contains(&secret));
}
