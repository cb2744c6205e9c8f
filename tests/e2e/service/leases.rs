//! Workers that die or freeze.

use super::*;

#[test]
fn a_job_outlives_its_worker_and_then_all_workers() {
    let cluster = Cluster::start();
    let client = &cluster.client;
    let mut first = cluster.worker(&SHORT_LEASE);
    let id = start_gated(client, "go");
    let mut second = cluster.worker(&SHORT_LEASE);
    first.kill();
    wait_for_starts(client, id, 2);
    let job = client.job(id);
    assert_eq!((&job["attempt"], &job["worker"]), (&json!(2), &second.id));
    assert_eq!(metric(&second.client, "wisk_lost_leases_total"), 1.0);

    second.kill();
    let third = cluster.worker(&[]);
    open_gate(&cluster, "go");
    assert_passes_gate(client, id, 3);
    assert_eq!(
        client.workers().iter().map(|worker| &worker["id"]).collect::<Vec<_>>(),
        [&third.id]
    );
}

#[test]
fn a_dead_workers_jobs_end_as_they_should_and_their_tasks_stop_elsewhere() {
    let cluster = Cluster::start();
    let mut owner = cluster.worker(&[&SHORT_LEASE[..], &["--slots", "1"]].concat());
    let survivor = cluster.worker(&["--drivers", "0", "--slots", "1"]);
    let client = &survivor.client;
    let (cancelled, retried) = (start_gated(client, "never"), start_gated(client, "never"));
    let spinning =
        json!({"module": client.upload("puppet"), "args": ["spin-in-tasks"], "max_attempts": 1});
    let exhausted = client.submit_json(&spinning);
    wait_until("tasks on both workers", || {
        count(&cluster.sql(), "wisk.tasks where state = 'running'") >= 2
    });
    wait_until("a task on the survivor", || metric(client, "wisk_tasks_running") == 1.0);

    cluster.sql().execute(EARN_NO_MORE_ATTEMPTS);
    owner.freeze();
    cluster.sql().execute(&format!("select wisk.cancel({cancelled})"));
    owner.kill();
    assert_eq!(client.cancel(cancelled)["state"], "cancelled");
    assert_eq!(client.wait(exhausted)["error"]["code"], "worker_lost");
    assert!(client.wait_for_state(retried, "queued")["error"].is_null());
    assert_eq!(
        count(
            &cluster.sql(),
            "wisk.waiting_jobs join wisk.jobs using (id) where run_after > started_at"
        ),
        1
    );
    wait_until("the survivor's task to stop", || metric(client, "wisk_tasks_running") == 0.0);
    for table in ["tasks", "stages", "actions"] {
        assert_eq!(count(&cluster.sql(), &format!("wisk.{table} where state = 'running'")), 0);
    }
}

#[test]
fn a_frozen_workers_late_writes_change_nothing_and_it_rejoins() {
    let cluster = Cluster::start();
    let mut frozen = cluster.worker(&SHORT_LEASE);
    let id = start_gated(&frozen.client, "go");
    let other = cluster.worker(&[]);
    frozen.freeze();
    wait_for_starts(&other.client, id, 2);
    open_gate(&cluster, "go");
    assert_passes_gate(&other.client, id, 2);

    let everything = || {
        ["jobs", "results", "logs", "tasks", "stages"].map(|table| {
            cluster.sql().rows(&format!("select * from wisk.{table} t order by t::text"))
        })
    };
    let before = everything();
    frozen.thaw();
    frozen.wait_for_log("its end was ignored");
    assert_eq!(everything(), before);
    wait_until("the worker to rejoin", || other.client.workers().len() == 2);
    assert_eq!(frozen.client.run("puppet", &["sum", "5"]), [10]);
}

#[test]
fn a_claim_whose_answer_was_lost_is_handed_back() {
    let cluster = Cluster::start();
    let worker = cluster.worker(&[]);
    let (sql, module) = (cluster.sql(), cluster.client.upload("puppet"));
    sql.execute(&format!(
        "select wisk.submit('{module}', array['sum', '5']); select wisk.claim('{}', 1, 1, 1, 1)",
        worker.id.as_str().unwrap()
    ));
    let id = sql.value("select id from wisk.jobs");
    assert_eq!(cluster.client.result(id), [10]);
    assert_eq!(sql.rows("select attempt, run from wisk.jobs"), [json!({"attempt": 1, "run": 2})]);
}
