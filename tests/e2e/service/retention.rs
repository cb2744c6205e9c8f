//! What is removed, and when.

use super::*;

#[test]
fn retention_removes_only_what_is_old_and_keeps_the_usage() {
    let cluster = Cluster::start();
    let _worker = cluster.worker(&[]);
    let (client, sql) = (&cluster.client, cluster.sql());
    open_gate(&cluster, "open");
    let [fresh, middling, old] = [0, 10, 40].map(|days| {
        let id = client.submit("puppet", &["gate", "open"]);
        client.result(id);
        sql.execute(&format!(
            "update wisk.jobs set finished_at = now() - interval '{days} days' where id = {id}"
        ));
        id
    });
    let running = start_gated(client, "go");
    client.upload("hello");
    let named = client
        .request(Method::POST, "/v1/modules?name=kept")
        .body(std::fs::read(module("empty-tasks")).unwrap());
    Reply::to(named).expect(201);
    sql.execute("update wisk.modules set uploaded_at = now() - interval '1 year'");
    let usage = || sql.rows("select jobs, round(task_secs * 1e6) as task_micros from wisk.usage");
    let used = usage();
    let kept = |table: &str| -> Vec<i64> {
        sql.value(&format!("select array(select distinct job_id from wisk.{table} order by 1)"))
    };

    sql.execute("update wisk.settings set gc_due_at = now()");
    wait_until("the scheduled removal", || count(&sql, "wisk.modules") == 2);
    refusal(client.get(&format!("/v1/jobs/{old}")), 404, "not_found");
    assert_eq!(kept("results"), [fresh, middling]);
    assert_eq!(kept("logs"), [fresh, middling, running]);
    assert_eq!(kept("tasks"), [fresh, running]);

    for unclear in ["soon", "7", "7 days ago"] {
        cluster.wisk(&["gc", "--older-than", unclear]).finish().failure(1, &[unclear]);
    }
    cluster
        .wisk(&["gc", "--keep-jobs", "forever", "--keep-logs", "1d", "--save"])
        .finish()
        .success();
    assert_eq!(client.logs(middling), "");
    assert_eq!(
        sql.rows("select keep_jobs, keep_logs from wisk.settings"),
        [json!({"keep_jobs": null, "keep_logs": "1 day"})]
    );

    let report = cluster.wisk(&["gc", "--older-than", "0s", "--json"]).finish().rows();
    assert_eq!(
        (&report[0]["removed"]["jobs"], &report[0]["removed"]["modules"]),
        (&json!(2), &json!(0))
    );
    assert_eq!(usage(), used);
    open_gate(&cluster, "go");
    assert_passes_gate(client, running, 1);
}

#[test]
fn gc_discards_output_staged_by_ended_jobs_and_no_other() {
    let cluster = Cluster::start();
    let _worker = cluster.worker(&[]);
    let ended = cluster.client.submit("puppet", &["echo"]);
    cluster.client.result(ended);
    let running = start_gated(&cluster.client, "never");
    let ours: String = cluster.sql().value("select cluster_id from wisk.settings");
    let staged =
        [(&*ours, ended), (&*ours, running), ("another", ended)].map(|(cluster_id, job)| {
            let folder = cluster.data.join(format!(".wisk-staging/{cluster_id}-{job}-1"));
            std::fs::create_dir_all(&folder).unwrap();
            std::fs::write(folder.join("part"), "late").unwrap();
            folder
        });
    cluster.wisk(&["gc"]).finish().success();
    wait_until("the cleanup", || count(&cluster.sql(), "wisk.cleanups") == 0);
    assert_eq!(staged.map(|folder| folder.exists()), [false, true, true]);
}
