//! Schedules and start times. `make chaos` has the test that waits for real minutes.

use super::*;

/// No tick of it comes while a test runs, and any year has exactly one.
fn yearly(sql: &Sql) -> String {
    sql.value("select to_char(now() - interval '2 months', '0 0 1 FMMM *')")
}

/// As if no worker had been up for that long.
fn miss(sql: &Sql, name: &str, time: &str) {
    sql.execute(&format!(
        "update wisk.schedules set ticked_through = now() - interval '{time}', check_at = now()
        where name = '{name}'"
    ));
}

/// Waits until the schedule has exactly this many jobs, and gives them by tick.
#[track_caller]
fn jobs_of(client: &Client, name: &str, count: usize) -> Vec<Value> {
    let mut jobs = wait_for(&format!("{count} jobs of {name}"), || {
        let page = client.get(&format!("/v1/jobs?schedule={name}")).expect(200).json();
        page["jobs"].as_array().cloned().filter(|jobs| jobs.len() >= count)
    });
    assert_eq!(jobs.len(), count);
    jobs.sort_by_key(|job| (job["scheduled_for"].to_string(), id(job)));
    jobs
}

fn id(job: &Value) -> i64 {
    job["id"].as_i64().unwrap()
}

fn schedule(client: &Client, name: &str) -> Value {
    client.get(&format!("/v1/schedules/{name}")).expect(200).json()
}

fn put(client: &Client, name: &str, schedule: &Value) -> Reply {
    client.put(&format!("/v1/schedules/{name}"), schedule.to_string())
}

#[test]
fn a_backfill_gives_each_tick_one_job_with_its_date_through_both_clock_changes() {
    let cluster = Cluster::start();
    let _worker = cluster.worker(&[]);
    let (client, sql, folder) = (&cluster.client, cluster.sql(), scratch());
    let ask = |words: &str| client.wisk(&words.split(' ').collect::<Vec<_>>()).finish();
    let file = folder.path().join("rates.csv");
    std::fs::write(&file, "eur").unwrap();
    let mut command = client.wisk(&["schedules", "put", "daily", "--cron", "30 2 * * *"]);
    command.args(["--time-zone", "Europe/Berlin", "--memory", "64", "--label", "team=a"]);
    command.args(["--seed", "18446744073709551615", "--file"]).arg(file).arg(module("puppet"));
    let stored = command.args(["--", "echo", "{{time}}", "day={{date-1d}}"]).finish();
    stored.success();
    assert!(stored.stderr.contains("`daily`"), "{stored:?}");
    ask("schedules pause daily").success();
    assert!(ask("schedules ls").success().contains("paused"));

    ask("schedules backfill daily --from 2025-03-29 --to 2025-03-30").success();
    let again = ask("schedules backfill daily --from 2025-03-30 --to 2025-03-31");
    assert_eq!(again.success().matches("submitted earlier").count(), 1);
    sql.execute("select wisk.backfill('daily', '2025-10-26 00:00+02', '2025-10-26 23:59+01')");
    let jobs = jobs_of(client, "daily", 4);
    assert_eq!(
        json!(jobs.iter().map(|job| client.result(id(job))).collect::<Vec<_>>()),
        json!([
            ["2025-03-29T02:30:00+01:00", "day=2025-03-28"],
            ["2025-03-30T03:00:00+02:00", "day=2025-03-29"],
            ["2025-03-31T02:30:00+02:00", "day=2025-03-30"],
            ["2025-10-26T02:30:00+02:00", "day=2025-10-25"],
        ])
    );
    let options = ["name", "scheduled_for", "memory_mb", "labels", "seed", "files"];
    assert_eq!(
        json!(options.map(|option| &jobs[0][option])),
        json!(["daily", "2025-03-29T01:30:00Z", 64, {"team": "a"}, u64::MAX, {"rates.csv": 3}])
    );

    let rerun = || {
        let request = client.request(Method::POST, "/v1/schedules/daily/backfill");
        let range = json!({"from": "2025-03-29", "to": "2025-03-29T12:00", "rerun": true});
        Reply::to(request.header("idempotency-key", "k").json(&range)).expect(200).json()
    };
    assert_eq!(rerun()["ticks"][0]["job_id"], rerun()["ticks"][0]["job_id"]);
    jobs_of(client, "daily", 5);
    assert_eq!(ask("jobs --schedule daily").success().lines().count(), 6);
    assert_eq!(ask("jobs --schedule other").success().lines().count(), 1);
    let future = json!({"from": "2900-01-01", "to": "2900-12-31"});
    assert_eq!(client.post("/v1/schedules/daily/backfill", &future).json(), json!({"ticks": []}));
}

#[test]
fn a_job_waits_for_skips_or_runs_beside_an_earlier_one() {
    let cluster = Cluster::start();
    let _workers = [cluster.worker(&[]), cluster.worker(&[])];
    let (client, sql) = (&cluster.client, cluster.sql());
    let job = json!({"module": client.upload("puppet"), "args": ["gate", "open"]});
    for (name, overlap) in
        [("wait", "wait"), ("skip", "skip"), ("allow", "allow"), ("gone", "wait")]
    {
        put(client, name, &json!({"cron": yearly(&sql), "overlap": overlap, "job": job}))
            .expect(201);
        miss(&sql, name, "3 years");
    }
    let [wait, skip, allow, gone] =
        ["wait", "skip", "allow", "gone"].map(|name| jobs_of(client, name, 3));
    for running in allow.iter().chain([&wait[0], &skip[0], &gone[0]]) {
        wait_for_starts(client, id(running), 1);
    }
    assert_eq!(
        client.job(id(&wait[1]))["waiting"],
        "waiting for an earlier job of the schedule `wait`"
    );
    for skipped in &skip[1..] {
        assert_eq!(
            (&skipped["state"], &skipped["error"]["code"]),
            (&json!("cancelled"), &json!("skipped"))
        );
    }
    client.wisk(&["schedules", "rm", "gone"]).finish().success();
    let states = jobs_of(client, "gone", 3).into_iter().map(|mut job| job["state"].take());
    assert_eq!(states.collect::<Vec<_>>(), ["running", "cancelled", "cancelled"]);

    // However a job ends, the next one follows.
    client.cancel(id(&wait[0]));
    open_gate(&cluster, "open");
    wait[1..].iter().for_each(|job| drop(client.result(id(job))));
    let overlapping = "wisk.jobs a join wisk.jobs b using (schedule)
        where schedule = 'wait' and a.scheduled_for < b.scheduled_for and b.started_at < a.finished_at";
    assert_eq!(count(&sql, overlapping), 0);
    assert_eq!(
        schedule(client, "wait")["last_job"],
        json!({"id": id(&wait[2]), "state": "succeeded"})
    );
}

#[test]
fn missed_ticks_get_one_job_each_on_three_workers_but_paused_ones_get_none() {
    let mut cluster = Cluster::start();
    let mut first = cluster.worker(&[]);
    let (digest, sql) = (cluster.client.upload("puppet"), cluster.sql());
    first.terminate();
    for (name, catch_up) in [("all", "all"), ("latest", "latest"), ("paused", "all")] {
        let cron = if name == "all" { "* * * * *".to_owned() } else { yearly(&sql) };
        sql.execute(&format!(
            "select wisk.put_schedule('{name}', '{cron}', '{digest}', array['echo', '{{{{time}}}}'],
                catch_up => '{catch_up}', options => '{{\"priority\": 2}}')"
        ));
        miss(&sql, name, if name == "all" { "600 minutes" } else { "3 years" });
    }
    sql.execute("select wisk.pause_schedule('paused')");
    let since: String =
        sql.value("select ticked_through::text from wisk.schedules where name = 'all'");

    let mut workers = at_once(3, |_| cluster.worker(&["--drivers", "0"]));
    wait_until("the first jobs", || count(&sql, "wisk.jobs") > 0);
    workers[0].kill();
    cluster.postgres.restart();
    let (client, sql) = (&workers[1].client, cluster.sql());
    wait_until("no tick to be due", || {
        count(&sql, "wisk.schedules where next_tick_at > now()") == 2
    });
    let wrong = sql.rows(&format!(
        "select tick, jobs from generate_series(date_trunc('minute', timestamptz '{since}') + '1 minute',
            (select next_tick_at - interval '1 minute' from wisk.schedules where name = 'all'), '1 minute') tick
        full join (select scheduled_for, count(*) as jobs from wisk.jobs where schedule = 'all' group by 1) j
            on scheduled_for = tick
        where tick is null or jobs is distinct from 1"
    ));
    assert_eq!(wrong, [] as [Value; 0]);
    assert!(count(&sql, "wisk.jobs where schedule = 'all' and priority = 2") >= 600);
    assert_eq!(count(&sql, "wisk.jobs where schedule = 'latest'"), 1);
    assert_eq!(
        count(
            &sql,
            "wisk.jobs where schedule = 'latest' and scheduled_for > now() - interval '1 year'"
        ),
        1
    );

    wait_until("the API", || client.get("/v1/schedules").status == 200);
    client.wisk(&["schedules", "resume", "paused"]).finish().success();
    wait_until("its next tick", || schedule(client, "paused")["next_tick_at"].is_string());
    assert_eq!(count(&sql, "wisk.jobs where schedule = 'paused'"), 0);
}

#[test]
fn a_tick_whose_job_is_refused_is_submitted_once_the_cause_is_gone() {
    let cluster = Cluster::start();
    let _worker = cluster.worker(&[]);
    let (client, sql) = (&cluster.client, cluster.sql());
    let name_module = |guest| {
        let wasm = module(guest);
        client.wisk(&["modules", "put", wasm.to_str().unwrap(), "--name", "totals"]).finish().stdout
    };
    let first = name_module("hello");
    let by_digest = json!({"cron": yearly(&sql), "job": {"module": first.trim()}});
    put(client, "pinned", &by_digest).expect(201);
    let by_name =
        json!({"cron": yearly(&sql), "job": {"module": "totals", "args": ["echo", "new"]}});
    put(client, "named", &by_name).expect(201);
    name_module("puppet");
    cluster.wisk(&["gc", "--keep-modules=0"]).finish().success();
    for (module, user) in [(first.trim(), "`pinned`"), ("totals", "`named`")] {
        assert!(
            refusal(client.delete(&format!("/v1/modules/{module}")), 409, "module_in_use")
                .contains(user)
        );
    }

    sql.execute("update wisk.tenants set max_queued = 0");
    miss(&sql, "named", "2 years");
    wait_until("the error", || {
        schedule(client, "named")["error"].to_string().contains("queued jobs")
    });
    sql.execute("update wisk.tenants set max_queued = 1");
    // Putting it again with the same times keeps the ticks that are due.
    put(client, "named", &by_name).expect(201);
    for job in jobs_of(client, "named", 2) {
        assert_eq!(client.result(id(&job)), ["new"]);
    }
    assert_eq!(schedule(client, "named")["error"], Value::Null);
}

#[test]
fn a_schedule_that_makes_no_sense_is_refused_with_the_cause() {
    let cluster = Cluster::start();
    let _worker = cluster.worker(&["--drivers", "0"]);
    let (client, sql) = (&cluster.client, cluster.sql());
    let digest = client.upload("hello");
    let good = json!({"cron": "0 * * * *", "job": {"module": digest}});
    for (field, value, cause) in [
        ("cron", json!("* * * * * *"), "five fields"),
        ("cron", json!("61 * * * *"), "five fields"),
        ("cron", json!("*/0 é * * *"), "five fields"),
        ("cron", json!("0 0 30 2 *"), "no time that will come"),
        ("time_zone", json!("Mars/Olympus"), "Mars/Olympus"),
        ("overlap", json!("never"), "`wait`"),
        ("job", json!({"module": "absent"}), "no module `absent`"),
        ("job", json!({"module": digest, "args": ["{{ ds }}"]}), "{{date-1d}}"),
        ("job", json!({"module": digest, "args": ["x".repeat(33 << 10)]}), "32 KiB"),
        ("job", json!({"module": digest, "secrets": ["ABSENT"]}), "no secret `ABSENT`"),
        ("job", json!({"module": digest, "max_attempts": 0}), "max_attempts"),
        ("job", json!({"module": digest, "memory_mb": 99999}), "at most 4096"),
        ("job", json!({"module": digest, "start_at": "2030-01-01T00:00:00Z"}), "no `start_at`"),
    ] {
        let mut bad = good.clone();
        bad[field] = value;
        let reply = put(client, "bad", &bad);
        assert!(
            (400..500).contains(&reply.status) && reply.text().contains(cause),
            "{}",
            reply.text()
        );
    }
    assert!(refusal(put(client, "a%20b", &good), 422, "invalid_request").contains("name"));
    assert_eq!(count(&sql, "wisk.schedules"), 0);

    put(client, "good", &good).expect(201);
    for (from, to, cause) in [
        ("yesterday", "2025-01-01", "`from` must be"),
        ("2025-01-01", "9999-12-31", "`to` must be"),
        ("2025-01-02", "2025-01-01", "later than"),
        ("2025-01-01", "2025-03-01", "1,000 ticks"),
    ] {
        let reply = client.post("/v1/schedules/good/backfill", &json!({"from": from, "to": to}));
        assert!(refusal(reply, 422, "invalid_request").contains(cause), "{cause}");
    }

    // Postgres refuses what it can tell, and a worker reports the rest.
    let in_sql = |rest: &str| sql.try_execute(&format!("select wisk.put_schedule('sql', {rest})"));
    assert!(in_sql(&format!("'* *', '{digest}'")).unwrap_err().contains("five fields"));
    let foreign = format!("'@daily', '{digest}', options => '{{\"tenant\": \"other\"}}'");
    assert!(in_sql(&foreign).unwrap_err().contains("no option `tenant`"));
    in_sql(&format!("'61 * * * *', '{digest}'")).unwrap();
    wait_until("the error", || {
        schedule(client, "sql")["error"].to_string().contains("five fields")
    });
    sql.execute(
        "select wisk.pause_schedule('good'), wisk.backfill('good', '2025-01-01', '2025-03-01')",
    );
    wait_until("the error", || {
        schedule(client, "good")["error"].to_string().contains("1,000 ticks")
    });
    sql.execute("select wisk.delete_schedule('sql')");
    refusal(client.get("/v1/schedules/sql"), 404, "not_found");

    sql.execute(&format!(
        "select wisk.put_schedule(n::text, '@yearly', '{digest}'), wisk.pause_schedule(n::text)
        from generate_series(1, 999) n"
    ));
    refusal(put(client, "more", &good), 403, "tenant_ceiling");
}

#[test]
fn a_job_does_not_start_before_its_time_and_holds_up_no_other() {
    let cluster = Cluster::start();
    let _worker = cluster.worker(&[]);
    let (client, sql) = (&cluster.client, cluster.sql());
    let digest = client.upload("hello");
    let mut submit = client.wisk(&["submit", "--detach", "--priority", "9", &digest]);
    let distant = submit.args(["--start-at", "2900-01-01 02:30"]).env("TZ", "Asia/Tokyo").finish();
    let distant = distant.success().trim().parse().unwrap();
    assert_eq!(client.job(distant)["waiting"], "starts at 2899-12-31 17:30:00 UTC");
    // The queue counts as empty, so a job is stored as already running.
    assert_eq!(client.post("/v1/jobs", &json!({"module": digest})).json()["state"], "running");
    assert_eq!(metric(client, "wisk_jobs_queued"), 0.0);

    let soon: Value = sql.value("select to_json(now() + '1 second')");
    let ids = [
        client.submit_json(&json!({"module": digest, "start_at": soon})),
        sql.value(&format!("select wisk.submit('{digest}', start_at => now() + '1 second')")),
        client.submit_json(&json!({"module": digest, "start_at": "2020-01-01T00:00:00Z"})),
    ];
    ids.into_iter().for_each(|id| drop(client.result(id)));
    assert_eq!(count(&sql, "wisk.jobs where started_at >= start_at"), 3);
    assert_eq!(client.cancel(distant)["attempt"], 0);
    let never = sql.try_execute(&format!("select wisk.submit('{digest}', start_at => 'infinity')"));
    assert!(never.unwrap_err().contains("1980 to 2999"));
}

#[test]
fn a_cluster_that_scaled_to_no_worker_starts_one_for_a_tick() {
    let folder = scratch();
    let up = Up::start(&folder, &["--workers", "1", "--max-workers", "1", "--cooldown-secs", "0"]);
    let sql = up.sql();
    let job = json!({"module": up.client.upload("hello")});
    put(&up.client, "rare", &json!({"cron": yearly(&sql), "job": job})).expect(201);
    wisk(["scale", "0"]).current_dir(&folder).finish().success();
    wait_until("the worker to stop", || count(&sql, "wisk.workers") == 0);
    miss(&sql, "rare", "1 year");
    wait_until("the job", || count(&sql, "wisk.jobs where state = 'succeeded'") == 1);
}
