//! A worker's memory: what it admits, whom it keeps room for, and how much it takes.

use std::fs;

use super::*;

/// What docs/memory.md allows for the program itself.
const PROGRAM_MB: u64 = 256;

fn fill(client: &Client, memory_mb: u32, args: &str) -> Value {
    let args: Vec<_> = args.split(' ').collect();
    json!({"module": client.upload("fill"), "memory_mb": memory_mb, "args": args})
}

#[test]
fn a_worker_stays_within_its_memory_whatever_reaches_it_at_once() {
    let cluster = Cluster::start();
    let flags = ["--total-memory", "2048", "--block-memory", "64", "--slots", "4"];
    let worker = cluster.worker(&flags);
    let (client, sql) = (&cluster.client, cluster.sql());
    let (fill, unruly) = (client.upload("fill"), client.upload("unruly"));
    sql.execute(&format!(
        "select wisk.submit('{fill}', '{{400,0,0,-}}', memory_mb => 512) from generate_series(1, 12);
        select wisk.submit('{fill}', '{{200,4,280,-}}', memory_mb => 512) from generate_series(1, 3);
        select wisk.submit('{fill}', '{{10,3,900,-}}');
        select wisk.submit('{fill}', '{{1900,0,0,-}}', memory_mb => 4096);
        select wisk.submit('{unruly}', args, memory_mb => 128)
        from (values ('{{shuffle,100}}'::text[]), ('{{rows,60000}}')) jobs (args), generate_series(1, 2)"
    ));
    let mut most_with_snapshots = 0;
    wait_until("the jobs to end", || {
        most_with_snapshots = most_with_snapshots.max(worker.memory_with_snapshots_mb());
        count(&sql, "wisk.jobs where finished_at is null") == 0
    });
    assert_eq!(
        sql.rows("select id, error_message from wisk.jobs where state <> 'succeeded'"),
        [(); 0].map(|()| Value::Null)
    );
    let peak = worker.memory_mb("VmHWM").max(most_with_snapshots);
    println!("the worker had at most {peak} MiB");
    assert!((1900..2048 + 64 + PROGRAM_MB).contains(&peak), "{peak} MiB");
    wait_until("all to be given back", || {
        metric(&worker.client, "wisk_reserved_memory_bytes") == 0.0
    });
}

#[test]
fn a_large_job_does_not_wait_for_another_tenants_whole_queue() {
    let cluster = Cluster::start();
    let _worker = cluster.worker(&["--total-memory", "6144"]);
    let (digest, sql) = (cluster.client.upload("fill"), cluster.sql());
    sql.execute(&format!(
        "insert into wisk.tenants (name) values ('other');
        insert into wisk.modules select 'other', digest, bytes from wisk.modules;
        insert into wisk.module_contents select 'other', digest, wasm from wisk.module_contents;
        select wisk.submit('{digest}', '{{0,0,0,-}}') from generate_series(1, 1500)"
    ));
    wait_until("the small jobs to flow", || count(&sql, "wisk.jobs where state = 'succeeded'") > 5);
    let large: i64 = sql.value(&format!(
        "select wisk.submit('{digest}', '{{0,2,0,-}}', memory_mb => 4096, tenant => 'other')"
    ));
    let is_done = format!("wisk.jobs where id = {large} and state = 'succeeded'");
    wait_until("the large job", || count(&sql, &is_done) == 1);
    let overtook = format!(
        "wisk.jobs small, wisk.jobs large
        where large.id = {large} and small.started_at between large.created_at and large.started_at"
    );
    assert!(count(&sql, &overtook) < 30);
}

#[test]
fn a_small_job_runs_while_a_large_one_holds_its_memory() {
    let cluster = Cluster::start();
    let _worker = cluster.worker(&["--total-memory", "4096", "--slots", "2"]);
    let client = &cluster.client;
    for (gate, driver_mb) in [("light", 0), ("heavy", 1200)] {
        let large = client.submit_json(&fill(client, 1300, &format!("{driver_mb} 4 0 {gate}")));
        wait_for_starts(client, large, 1);
        client.result(client.submit_json(&fill(client, 512, "0 2 0 -")));
        assert_eq!(client.job(large)["progress"]["tasks_done"], 0);
        open_gate(&cluster, gate);
        client.result(large);
    }
}

#[test]
fn a_job_goes_to_a_worker_that_is_large_enough_or_else_gets_what_there_is() {
    let cluster = Cluster::start();
    let client = &cluster.client;
    let _small = cluster.worker(&["--total-memory", "256"]);
    let job = fill(client, 1024, "0 2 400 -");
    let error = client.wait(client.submit_json(&job))["error"].take();
    assert_eq!(error["code"], "out_of_memory");
    assert!(error["message"].as_str().unwrap().contains("`--total-memory`"), "{error}");
    client.result(client.submit_json(&fill(client, 1024, "0 2 200 -")));

    let large = cluster.worker(&["--total-memory", "4096"]);
    for id in [(); 4].map(|()| client.submit_json(&job)) {
        client.result(id);
        assert_eq!(client.job(id)["worker"], large.id);
    }
}

#[test]
fn the_shipped_settings_run_a_default_job_and_one_of_the_largest() {
    let number_after = |file: &str, text: &str| -> u32 {
        let content = fs::read_to_string(root().join("deploy").join(file)).unwrap();
        let rest = content.split_once(text).unwrap().1;
        rest.split(|it: char| !it.is_ascii_digit())
            .find(|it| !it.is_empty())
            .unwrap()
            .parse()
            .unwrap()
    };
    let kubernetes = number_after("kubernetes.yaml", "WISK_TOTAL_MEMORY");
    let nomad = number_after("wisk.nomad.hcl", "variable \"memory_mb\"") * 3 / 4;
    assert_eq!(kubernetes, nomad);
    for (memory, args) in [("1024", "500 2 500 -"), ("4096", "0 1 4000 -")] {
        let flags = ["--total-memory", &nomad.to_string(), "--memory", memory];
        Run::new("fill").flags(flags).args(args.split(' ')).finish().success();
    }
}

#[test]
fn tasks_of_many_jobs_leave_a_crowded_worker_for_an_idle_one() {
    let cluster = Cluster::start();
    let (client, sql) = (&cluster.client, cluster.sql());
    let _crowded = cluster.worker(&["--slots", "2"]);
    let idle = cluster.worker(&["--slots", "2", "--drivers", "0"]);
    let on_idle = format!("wisk.tasks where worker = {}", idle.id.to_string().replace('"', "'"));
    // Each job has one task, and so no need of help for its own sake. Heartbeats say who is idle.
    let (job, mut jobs) = (fill(client, 64, "0 1 0 gate"), Vec::new());
    while count(&sql, &on_idle) < 2 {
        assert!(jobs.len() < 16, "every task stayed with its driver");
        jobs.push(client.submit_json(&job));
        wait_for_starts(client, jobs[jobs.len() - 1], 1);
    }
    open_gate(&cluster, "gate");
    jobs.into_iter().for_each(|id| drop(client.result(id)));
}
