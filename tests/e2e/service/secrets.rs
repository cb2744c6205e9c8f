//! Secrets: who gets them, and where they must not show.

use std::io::{Seek, Write};
use std::process::Command;

use super::*;

const TOKEN: &str = "Zq7\"Xv9-Wk3é-Jp5Qm";
const PEM: &str = "-----BEGIN KEY-----\nYr4Tn8Hc\nab\n-----END KEY-----";
const BOTH: [&str; 4] = ["--secret", "TOKEN", "--secret", "PEM"];

fn key(digit: &str) -> String {
    digit.repeat(64)
}

fn worker_with_keys(cluster: &Cluster, keys: &str, flags: &[&str]) -> WorkerProcess {
    cluster.worker_from(cluster.wisk(&["worker"]).args(flags).env("WISK_SECRET_KEY", keys))
}

fn put(client: &Client, name: &str, stdin: &[u8]) -> Output {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(stdin).unwrap();
    file.rewind().unwrap();
    client.wisk(&["secrets", "put", name]).stdin(file).finish()
}

/// What `careless print` emits if it got both values whole.
fn received() -> [Value; 1] {
    let backwards = |value: &str| value.chars().rev().collect::<String>();
    [json!([[backwards(TOKEN)], backwards(PEM)])]
}

#[track_caller]
fn assert_no_leak(text: &str) {
    for piece in ["Zq7", "Xv9", "Wk3", "Jp5Qm", "Yr4Tn8Hc"] {
        assert!(!text.contains(piece), "{:?}", text.lines().find(|line| line.contains(piece)));
    }
}

#[test]
fn a_local_run_takes_a_secret_from_its_environment_and_masks_it() {
    let run =
        |case| Run::new("careless").env("TOKEN", TOKEN).env("PEM", PEM).flags(BOTH).args([case]);
    let printed = run("print").finish();
    assert_eq!(printed.rows(), received());
    for masked in ["task: ***\n", "driver: *** \"***\"\n***\n", "calls with ***"] {
        assert!(printed.stderr.contains(masked), "{}", printed.stderr);
    }
    assert_no_leak(&printed.stderr);
    for case in ["panic", "return", "path", "long"] {
        let (output, report) = run(case).finish_with_report();
        output.failure(1, &["bad", "***"]);
        assert_no_leak(&format!("{}{report}", output.stderr));
    }
    let with = |flags: &[&str]| Run::new("careless").flags(flags).finish();
    with(&["--secret", "UNSET_HERE"]).failure(1, &["set the variable UNSET_HERE"]);
    with(&["--secret", "A", "--env", "A=1"]).failure(2, &["both a variable and a secret"]);
    let mistaken = with(&["--secret", &format!("TOKEN={TOKEN}")]);
    mistaken.failure(2, &["a secret's name"]);
    assert_no_leak(&mistaken.stderr);
}

#[test]
fn a_secret_reaches_tasks_on_every_worker_and_nothing_shows_it() {
    let cluster = Cluster::start();
    let (client, sql) = (&cluster.client, cluster.sql());
    let workers = ["1", "0"].map(|drivers| {
        worker_with_keys(&cluster, &key("a"), &["--slots", "1", "--drivers", drivers])
    });
    put(client, "TOKEN", format!("{TOKEN}\n").as_bytes()).success();
    client.put("/v1/secrets/PEM", PEM).expect(201);
    let digest = client.upload("careless");

    let submit = [&["submit", &digest], &BOTH[..], &["--", "print"]].concat();
    wait_until("a job to use both workers", || {
        let output = client.wisk(&submit).finish();
        assert_eq!(output.rows(), received());
        assert_eq!(output.stderr.matches("task: ***\n").count(), 8);
        sql.value::<i64>("select count(distinct worker) from wisk.tasks") == 2
    });
    let by_sql = format!("select wisk.submit('{digest}', '{{print}}', secrets => '{{TOKEN,PEM}}')");
    let by_sql = sql.value(&by_sql);
    assert_eq!(client.result(by_sql), received());
    assert_eq!(client.wisk(&["retry", &by_sql.to_string()]).finish().rows(), received());
    assert_eq!(client.job(by_sql)["secrets"], json!(["TOKEN", "PEM"]));
    for case in ["panic", "return", "path", "long"] {
        let id =
            client.submit_json(&json!({"module": digest, "args": [case], "secrets": ["TOKEN"]}));
        assert!(client.wait(id)["error"]["message"].as_str().unwrap().contains("***"));
    }
    let without = client.wait(client.submit("careless", &["return"]));
    assert!(without["error"]["message"].as_str().unwrap().contains("not found"), "{without}");

    let dump = Command::new(tool("pg_dump")).arg(cluster.postgres.url()).finish();
    assert_no_leak(dump.success());
    let in_clear = "wisk.tenant_secrets where position('Zq7\"Xv9' in ciphertext) > 0";
    assert_eq!(count(&sql, in_clear), 0);
    let listed = client.wisk(&["secrets", "ls"]).finish();
    assert!(listed.success().contains("TOKEN"));
    assert_no_leak(&(listed.stdout + &client.get("/v1/secrets").text()));
    client.get("/v1/secrets/TOKEN").expect(405);
    workers.iter().for_each(|worker| assert_no_leak(&worker.stderr()));
}

#[test]
fn keys_can_be_replaced_and_each_mistake_is_named() {
    let cluster = Cluster::start();
    let sql = cluster.sql();
    let short_key = cluster.wisk(&["worker"]).env("WISK_SECRET_KEY", "abc").finish();
    short_key.failure(2, &["64 hex digits"]);
    let keyless = cluster.worker(&["--drivers", "0"]);
    put(&keyless.client, "TOKEN", b"x").failure(1, &["WISK_SECRET_KEY"]);
    let old = worker_with_keys(&cluster, &key("a"), &["--drivers", "0"]);
    let new = worker_with_keys(&cluster, &format!("{},{}", key("b"), key("a")), &[]);
    let lost = worker_with_keys(&cluster, &key("c"), &["--drivers", "0"]);
    let client = &new.client;
    put(&old.client, "TOKEN", TOKEN.as_bytes()).success();
    put(client, "PEM", PEM.as_bytes()).success();
    let job = json!({"module": client.upload("careless"), "args": ["print"], "secrets": ["TOKEN", "PEM"]});
    assert_eq!(client.result(client.submit_json(&job)), received());

    let failure = |id| client.wait(id)["error"].to_string();
    put(&lost.client, "TOKEN", TOKEN.as_bytes()).success();
    assert!(failure(client.submit_json(&job)).contains("a key that this worker does not have"));
    sql.execute(
        "update wisk.tenant_secrets set (key_id, ciphertext) =
            (select key_id, ciphertext from wisk.tenant_secrets where name = 'PEM')",
    );
    assert!(failure(client.submit_json(&job)).contains("`TOKEN` was altered"));
    sql.execute("update wisk.tenants set max_running = 0");
    let queued = client.submit_json(&job);
    client.wisk(&["secrets", "rm", "TOKEN"]).finish().success();
    sql.execute("update wisk.tenants set max_running = null");
    assert!(failure(queued).contains("secret_not_found"));
    refusal(client.post("/v1/jobs", &job), 404, "secret_not_found");
    client.wisk(&["secrets", "rm", "TOKEN"]).finish().failure(1, &["no secret `TOKEN`"]);

    put(client, "LARGEST", &[b'x'; 16 << 10]).success();
    for (value, cause) in [
        (&[b'x'; (16 << 10) + 1][..], "16 KiB"),
        (b"\n", "empty"),
        (b"\xff", "UTF-8"),
        (b"a\0", "NUL"),
    ] {
        put(client, "BAD", value).failure(1, &[cause]);
        let reply = client.put("/v1/secrets/BAD", value.to_vec());
        assert!(refusal(reply, 422, "invalid_request").contains(cause));
    }
    refusal(client.put("/v1/secrets/A=B", "x"), 422, "invalid_request");
    for (options, cause) in [
        (json!({"secrets": vec!["PEM"; 33]}), "32 names"),
        (json!({"secrets": ["PEM"], "env": {"PEM": ""}}), "both a variable and a secret"),
    ] {
        let mut job = options;
        job["module"] = json!(client.upload("careless"));
        assert!(refusal(client.post("/v1/jobs", &job), 422, "invalid_request").contains(cause));
    }
    sql.execute(
        "insert into wisk.tenant_secrets select 'default', n::text, '', '' from generate_series(1, 998) n",
    );
    refusal(client.put("/v1/secrets/MORE", "x"), 403, "tenant_ceiling");
    client.put("/v1/secrets/PEM", "replaced").expect(201);
}

#[test]
fn wisk_up_makes_a_key_and_keeps_it_from_jobs() {
    let folder = scratch();
    let up = Up::start(&folder, &["--workers", "1"]);
    up.client.put("/v1/secrets/TOKEN", TOKEN).expect(201);
    up.client.put("/v1/secrets/PEM", PEM).expect(201);
    assert!(folder.path().join(".wisk/secret-key").exists());
    assert!(up.client.get("/v1/files/.wisk/secret-key").status >= 400);
    drop(up);

    let client = &Up::start(&folder, &["--workers", "1"]).client;
    let job = json!({"module": client.upload("careless"), "args": ["print"], "secrets": ["TOKEN", "PEM"]});
    assert_eq!(client.result(client.submit_json(&job)), received());
}
