//! Postgres as it is in production: away at times, behind a pooler, and strict.

use std::fs;
use std::process::Command;
use std::time::Duration;

use super::*;

#[test]
fn jobs_go_on_through_a_restart_and_a_long_outage() {
    let mut cluster = Cluster::start();
    let workers = [(); 2].map(|()| cluster.worker(&["--drivers", "1"]));
    let client = cluster.client.clone();
    let ids = [start_gated(&client, "during"), start_gated(&client, "after")];
    let queued = client.submit("puppet", &["sum", "5"]);
    cluster.postgres.restart();
    wait_until("the API", || {
        workers.iter().all(|worker| worker.client.get("/v1/workers").status == 200)
    });

    cluster.postgres.stop();
    refusal(client.get(&format!("/v1/jobs/{queued}")), 503, "database_unavailable");
    open_gate(&cluster, "during");
    thread::sleep(Duration::from_secs(20));
    for worker in &workers {
        assert_eq!(worker.client.get("/healthz").expect(200).json()["database"], false);
    }
    cluster.postgres.resume();

    wait_until("the API", || {
        workers.iter().all(|worker| worker.client.get("/v1/workers").status == 200)
    });
    assert_eq!(client.result(queued), [10]);
    let sql = cluster.sql();
    wait_until("LISTEN", || count(&sql, "pg_stat_activity where query = 'listen wisk'") == 2);
    open_gate(&cluster, "after");
    for id in ids {
        assert_passes_gate(&client, id, 1);
        assert_eq!(starts(&client, id), 1);
    }
    for worker in &workers {
        assert_eq!(metric(&worker.client, "wisk_lost_leases_total"), 0.0);
        assert!(worker.stderr().lines().count() < 30, "{}", worker.stderr());
    }
}

#[test]
fn everything_works_behind_pgbouncer_in_transaction_mode() {
    let cluster = Cluster::start();
    let (folder, port) = (scratch(), Port::reserve());
    let config = format!(
        "[databases]\nwisk = host=127.0.0.1 port={} user=wisk dbname=postgres\n\
         [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\nauth_type = any\n\
         pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n",
        cluster.postgres.port.number, port.number
    );
    fs::write(folder.path().join("pgbouncer.ini"), config).unwrap();
    let mut pooler = Process::spawn(unprivileged("pgbouncer", folder.path()).arg("pgbouncer.ini"));
    pooler.wait_for_log("process up");

    let url = format!("postgres://wisk@{port}/wisk");
    let mut owner = cluster.worker(&[&SHORT_LEASE[..], &["--database-url", &url]].concat());
    let (cancelled, moved) =
        (start_gated(&owner.client, "never"), start_gated(&owner.client, "go"));
    let other = cluster.worker(&["--database-url", &url]);
    assert_eq!(other.client.cancel(cancelled)["state"], "cancelled");
    at_once(20, |_| assert_eq!(cluster.client.run("puppet", &["sum", "5"]), [10]));
    owner.kill();
    open_gate(&cluster, "go");
    assert_passes_gate(&other.client, moved, 2);
    cluster.wisk(&["gc", "--database-url", &url]).finish().success();
    cluster.wisk(&["tenant", "create", "acme", "--database-url", &url]).finish().success();
}

#[test]
fn tls_is_verified_as_sslmode_says_and_no_superuser_is_needed() {
    let mut cluster = Cluster::start();
    cluster.sql().execute("create role app login");
    cluster.sql().execute("create database app owner app");
    let folder = cluster.postgres.data_dir();
    let certify = |name: &str, more: &str| {
        let args = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
             -subj /CN={name} -keyout {name}.key -out {name}.crt {more}"
        );
        unprivileged("openssl", &folder).args(args.split_whitespace()).finish().success();
    };
    certify("ca", "");
    certify("stranger", "");
    certify(
        "server",
        "-CA ca.crt -CAkey ca.key -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE",
    );
    cluster.sql().execute("alter system set ssl = on");
    fs::write(folder.join("pg_hba.conf"), "hostssl app app 127.0.0.1/32 trust\n").unwrap();
    cluster.postgres.restart();

    let url = |host: &str, mode: &str, ca: &str| {
        let base =
            format!("postgres://app@{host}:{}/app?sslmode={mode}", cluster.postgres.port.number);
        if ca.is_empty() {
            base
        } else {
            format!("{base}&sslrootcert={}/{ca}.crt", folder.display())
        }
    };
    let migrate = |url: String| wisk(["migrate", "--database-url", &url]).finish();
    migrate(url("localhost", "disable", "")).failure(1, &["no encryption"]);
    migrate(url("localhost", "verify-full", "stranger")).failure(3, &["UnknownIssuer"]);
    migrate(url("localhost", "verify-ca", "stranger")).failure(3, &["UnknownIssuer"]);
    migrate(url("127.0.0.1", "verify-full", "ca")).failure(3, &["not valid for name"]);
    migrate(url("localhost", "verify-full", "absent")).failure(1, &["absent.crt"]);
    migrate(url("127.0.0.1", "verify-ca", "ca")).success();
    migrate(url("127.0.0.1", "require", "")).success();
    let _worker = cluster.worker(&["--database-url", &url("localhost", "verify-full", "ca")]);
    assert_eq!(cluster.client.run("puppet", &["sum", "5"]), [10]);
}

#[test]
fn racing_migrations_apply_once_and_a_newer_schema_is_refused() {
    let cluster = Cluster::start();
    let commands: Vec<Command> = (0..8).map(|_| cluster.wisk(&["migrate"])).collect();
    let mut racers: Vec<_> =
        commands.into_iter().map(|mut command| Process::spawn(&mut command)).collect();
    let said: String = racers.iter_mut().map(|racer| racer.wait().success().to_owned()).collect();
    assert_eq!((said.matches("migrated").count(), said.matches("up to date").count()), (1, 7));
    let files = fs::read_dir(root().join("migrations")).unwrap().count();
    assert_eq!(count(&cluster.sql(), "wisk.migrations"), files as i64);
    let uncommented = "pg_class where relnamespace = 'wisk'::regnamespace and relkind in ('r', 'v')
        and relname <> 'migrations' and obj_description(oid, 'pg_class') is null";
    assert_eq!(count(&cluster.sql(), uncommented), 0);

    cluster.sql().execute("insert into wisk.migrations values (999)");
    for command in ["migrate", "worker"] {
        cluster.wisk(&[command]).finish().failure(1, &["version 999", "upgrade wisk"]);
    }
}

#[test]
fn an_unreachable_database_is_reported_without_its_password() {
    let port = Port::reserve();
    for (url, status) in
        [(format!("postgres://app:hunter2@{port}/app"), 3), ("postgres://app:hunter2@:x".into(), 1)]
    {
        let output = wisk(["worker", "--database-url", &url]).finish();
        output.failure(status, &["database"]);
        assert!(!output.stderr.contains("hunter2"), "{}", output.stderr);
    }
}

#[test]
fn a_refused_or_blocked_submission_does_not_fail_those_that_share_its_statement() {
    let cluster = Cluster::start();
    let (worker, sql) = (cluster.worker(&[]), cluster.sql());
    let digest = cluster.client.upload("puppet");
    sql.execute(&format!(
        "begin; select wisk.submit('{digest}', '{{sum,5}}', idempotency_key => 'held')"
    ));
    thread::scope(|scope| {
        let blocked = scope.spawn(|| {
            let request = cluster.client.request(Method::POST, "/v1/jobs");
            Reply::to(request.header("idempotency-key", "held").json(&json!({"module": digest})))
        });
        at_once(24, |index| match index % 3 {
            0 => drop(refusal(
                cluster.client.post("/v1/jobs", &json!({"module": "absent"})),
                404,
                "module_not_found",
            )),
            _ => assert_eq!(cluster.client.run("puppet", &["sum", "5"]), [10]),
        });
        sql.execute("commit");
        assert_eq!(blocked.join().unwrap().expect(201).json()["id"], 1);
    });
    assert_eq!(count(&sql, "wisk.jobs"), 17);
    assert!(!worker.stderr().contains("pooler"), "{}", worker.stderr());
}

#[test]
fn statements_are_prepared_unless_a_pooler_is_declared() {
    for (flags, is_prepared) in [(&[][..], true), (&["--pooler"], false)] {
        let cluster = Cluster::start();
        let (_worker, sql) = (cluster.worker(flags), cluster.sql());
        sql.execute(
            "create table seen (prepared bigint);
            create function note() returns trigger language plpgsql as $$ begin
                insert into seen select count(*) from pg_prepared_statements where name <> ''; return null; end $$;
            create trigger note after insert on wisk.jobs execute function note()",
        );
        cluster.client.run("puppet", &["sum", "5"]);
        assert_eq!(count(&sql, "seen where prepared > 0"), i64::from(is_prepared));
    }
}

#[test]
fn changed_functions_are_applied_again_and_a_changed_migration_is_refused() {
    let cluster = Cluster::start();
    let (sql, migrate) = (cluster.sql(), || cluster.wisk(&["migrate"]).finish());
    migrate().success();
    sql.execute(
        "drop function wisk.report_all; update wisk.migrations set functions_checksum = 'older'",
    );
    migrate().success();
    assert_eq!(count(&sql, "pg_proc where proname in ('report_all', 'submit')"), 2);
    sql.execute("update wisk.migrations set checksum = 'other' where version = 2");
    migrate().failure(1, &["migration 2 is not this wisk's"]);
}
