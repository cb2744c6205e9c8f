//! No job waits for ever on something that will not pass.

use super::*;

/// Runs `action` before each piece of a result is stored.
fn on_each_piece(sql: &Sql, action: &str) {
    sql.execute(&format!(
        "create or replace function on_piece() returns trigger language plpgsql as $$ begin {action}; return new; end $$;
        create or replace trigger on_piece before insert on wisk.result_chunks for each row execute function on_piece()"
    ));
}

fn strict_cluster() -> (Cluster, WorkerProcess) {
    let cluster = Cluster::start();
    cluster.wisk(&["migrate"]).finish().success();
    let url = format!("{}?options=-c%20statement_timeout%3D150", cluster.postgres.url());
    let flags = ["--database-url", &url, "--limit", "result_mb=200", "--lease-secs", "60"];
    let worker = cluster.worker(&flags);
    (cluster, worker)
}

#[test]
fn a_million_rows_and_many_tasks_are_stored_under_a_short_statement_timeout() {
    let (cluster, _worker) = strict_cluster();
    let (client, sql) = (&cluster.client, cluster.sql());
    // A busy machine can make any one statement late, and the client's are not repeated.
    let submit = |name: &str, args: &str| -> i64 {
        let wasm = std::fs::read(module(name)).unwrap();
        let reply = wait_for("the upload", || {
            Some(client.upload_bytes(wasm.clone())).filter(|it| it.status == 201)
        });
        sql.value(&format!(
            "select wisk.submit('{}', '{args}')",
            reply.json()["digest"].as_str().unwrap()
        ))
    };
    let (rows, tasks) = (submit("puppet", "{rows,1000000}"), submit("empty-tasks", "{20000}"));
    wait_until("both to end", || count(&sql, "wisk.jobs where finished_at is null") == 0);
    assert_eq!(count(&sql, "wisk.jobs where state = 'succeeded'"), 2);
    assert_eq!(
        count(&sql, &format!("wisk.tasks where job_id = {tasks} and state = 'succeeded'")),
        20_000
    );
    let in_place =
        format!("wisk.results where job_id = {rows} and value::text like '[' || position || ',%'");
    assert_eq!(count(&sql, &in_place), 1_000_000);
}

#[test]
fn a_result_that_can_never_be_stored_fails_its_job_and_leaves_no_piece() {
    let (cluster, _worker) = strict_cluster();
    let sql = cluster.sql();
    on_each_piece(&sql, "perform pg_sleep(1) where new.first_row > 5000 or length(new.lines) < 9");
    for args in ["{rows,20000}", "{sum,5}"] {
        let digest = wait_for("the upload", || {
            let reply = cluster.client.upload_bytes(std::fs::read(module("puppet")).unwrap());
            reply.json()["digest"].as_str().map(str::to_owned)
        });
        sql.execute(&format!("select wisk.submit('{digest}', '{args}')"));
    }
    let failed = "wisk.jobs where error_message like '%could not be stored%statement timeout%'";
    wait_until("both to fail", || count(&sql, failed) == 2);
    wait_until("the pieces to go", || count(&sql, "wisk.result_chunks") == 0);
}

#[test]
fn a_result_shows_only_when_whole_and_a_cancel_or_a_new_attempt_drops_its_pieces() {
    let cluster = Cluster::start();
    let mut first = cluster.worker(&SHORT_LEASE);
    let (client, sql) = (&cluster.client, cluster.sql());
    on_each_piece(&sql, "perform pg_sleep(0.3)");
    let start = || {
        let id = client.submit("puppet", &["rows", "500000"]);
        wait_until("some pieces", || {
            count(&sql, &format!("wisk.result_chunks where job_id = {id}")) > 1
        });
        assert_eq!(count(&sql, "wisk.results"), 0);
        id
    };
    assert_eq!(client.cancel(start())["state"], "cancelled");
    wait_until("the pieces to go", || count(&sql, "wisk.result_chunks") == 0);

    let id = start();
    first.kill();
    on_each_piece(&sql, "null");
    sql.execute(&format!("update wisk.jobs set args = '{{sum,5}}' where id = {id}"));
    let second = cluster.worker(&[]);
    assert_eq!(second.client.result(id), [10]);
    assert_eq!(count(&sql, "wisk.results"), 1);
}
