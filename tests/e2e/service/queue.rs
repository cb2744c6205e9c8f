//! Races in the queue's SQL, with sessions standing in for workers.

use std::collections::HashSet;

use super::*;

/// A migrated database with the module `toy` and the given workers.
fn database(workers: usize) -> Postgres {
    let postgres = Postgres::start();
    wisk(["migrate", "--database-url", &postgres.url()]).finish().success();
    postgres.sql().execute(&format!(
        "alter table wisk.jobs set (autovacuum_enabled = off);
        analyze wisk.jobs;
        insert into wisk.modules values ('default', repeat('0', 64), 0);
        insert into wisk.module_names values ('default', 'toy', repeat('0', 64));
        insert into wisk.workers
        select n, '', 1, 1, 1, false, 0, 0, 0, 0, 0, 1, 1, '', '', '1 hour' from generate_series(0, {workers} - 1) n"
    ));
    postgres
}

fn claim(sql: &Sql, worker: usize, limit: usize) -> Vec<i64> {
    let rows = sql
        .query(&format!("select (job).id from wisk.claim('{worker}', {limit}, 1000, 1, 1)"), &[]);
    rows.iter().map(|row| row.get(0)).collect()
}

/// Whether the run's success was accepted.
fn succeed(sql: &Sql, id: i64, run: i32) -> bool {
    let ending = r#"{"kind": "succeeded", "rows": 1}"#;
    count(
        sql,
        &format!(
            "wisk.report({id}, {run}, 0, null, null, null, null, null, '{ending}', '{{0}}', '{{{run}}}')"
        ),
    ) == 1
}

fn commit_output(sql: &Sql, id: i64, run: i32) -> bool {
    sql.value(&format!(
        "select wisk.commit_output({id}, {run}, 0, 'out', 'text', 0, 0, '[]', '{run}')"
    ))
}

#[test]
fn sixteen_claimers_share_ten_thousand_jobs_despite_stale_statistics() {
    let postgres = database(16);
    let sql = postgres.sql();
    // This session's plans are made while the table is empty.
    assert!(claim(&sql, 0, 1).is_empty());
    sql.execute("select count(wisk.submit('toy')) from generate_series(1, 10000)");
    let claimed = at_once(16, |worker| {
        let (sql, limit, mut mine) = (postgres.sql(), 1 + worker % 5, Vec::new());
        loop {
            let ids = claim(&sql, worker, limit);
            assert!(ids.len() <= limit, "{} jobs for a limit of {limit}", ids.len());
            if ids.is_empty() {
                return mine;
            }
            assert!(ids.iter().all(|&id| succeed(&sql, id, 1)));
            mine.extend(ids);
        }
    });
    let claimed = claimed.concat();
    assert_eq!((claimed.len(), claimed.iter().collect::<HashSet<_>>().len()), (10_000, 10_000));
    assert_eq!(count(&sql, "wisk.jobs where state = 'succeeded' and attempt = 1"), 10_000);

    sql.execute("select count(wisk.submit('toy')) from generate_series(1, 1000); begin");
    let rows_read = || -> i64 {
        sql.value("select seq_tup_read + idx_tup_fetch from pg_stat_xact_user_tables where relname = 'jobs'")
    };
    let before = rows_read();
    sql.execute("select wisk.submit('toy')");
    assert!(succeed(&sql, claim(&sql, 0, 1)[0], 1));
    let read = rows_read() - before;
    assert!((1..50).contains(&read), "one job's life read {read} rows of the table");
}

#[test]
fn racing_claimers_keep_to_a_tenants_ceiling() {
    let postgres = database(8);
    let sql = postgres.sql();
    sql.execute("update wisk.tenants set max_running = 3; select wisk.submit('toy') from generate_series(1, 50)");
    at_once(8, |worker| {
        let sql = postgres.sql();
        (0..20).for_each(|_| drop(claim(&sql, worker, 2)));
    });
    assert_eq!(count(&sql, "wisk.running_jobs"), 3);
    assert_eq!(count(&sql, "wisk.waiting_jobs where reason like '%ceiling of 3%'"), 47);
}

#[test]
fn priority_orders_a_tenants_jobs_but_passes_others_only_up_to_its_ceiling() {
    let postgres = database(1);
    let sql = postgres.sql();
    sql.execute(
        "insert into wisk.tenants (name) values ('other');
        insert into wisk.modules values ('other', repeat('0', 64), 0);
        select wisk.submit('toy', priority => p) from unnest(array[1, 9, 5, 7]) p;
        select wisk.submit(repeat('0', 64), tenant => 'other') from generate_series(1, 3)",
    );
    let first = claim(&sql, 0, 2);
    assert_eq!(HashSet::from_iter(first), HashSet::from([2, 5]));
    sql.execute("update wisk.tenants set max_priority = 1 where name = 'default'");
    assert_eq!(claim(&sql, 0, 9), [4, 3, 1, 6, 7]);
}

#[test]
fn a_reaper_that_races_a_completion_never_undoes_it() {
    let postgres = database(2);
    let (owner, reaper) = (postgres.sql(), postgres.sql());
    owner.execute("select wisk.submit('toy') from generate_series(1, 300)");
    let ids = claim(&owner, 0, 300);
    owner.execute("delete from wisk.workers where id = '0'");

    // The first completion is certain to be under way, and the last to come too late.
    owner.execute("begin");
    assert!(succeed(&owner, ids[0], 1));
    let (last, racing) = ids[1..].split_last().unwrap();
    let accepted = at_once(4, |lane| {
        let sql = postgres.sql();
        let lane = racing.iter().skip(lane).step_by(4).enumerate();
        let accepted = lane.filter(|&(step, &id)| {
            if step == 20 {
                sql.execute("select wisk.reap('1')");
            }
            succeed(&sql, id, 1)
        });
        accepted.count()
    });
    owner.execute("commit");
    reaper.execute("select wisk.reap('1')");
    assert!(!succeed(&owner, *last, 1));

    let succeeded = 1 + accepted.iter().sum::<usize>() as i64;
    assert_eq!(count(&reaper, "wisk.jobs where state = 'succeeded'"), succeeded);
    assert_eq!(count(&reaper, "wisk.results"), succeeded);
    assert_eq!(count(&reaper, "wisk.jobs where state = 'queued'"), 300 - succeeded);
}

#[test]
fn only_the_current_run_with_no_cancel_pending_may_commit_or_succeed() {
    let postgres = database(2);
    let sql = postgres.sql();
    sql.execute("select wisk.submit('toy'), wisk.submit('toy')");
    assert_eq!(claim(&sql, 0, 1), [1]);
    sql.execute("delete from wisk.workers where id = '0'; select wisk.reap('1'); update wisk.jobs set run_after = now()");
    assert_eq!(claim(&sql, 1, 2), [1, 2]);
    assert!(!commit_output(&sql, 1, 1) && !succeed(&sql, 1, 1));
    assert!(commit_output(&sql, 1, 2) && commit_output(&sql, 1, 2) && succeed(&sql, 1, 2));

    sql.execute("select wisk.cancel(2)");
    assert!(!commit_output(&sql, 2, 1));
    succeed(&sql, 2, 1);
    assert_eq!(sql.value::<String>("select state from wisk.jobs where id = 2"), "cancelled");
    assert_eq!(
        sql.rows("select job_id, value from wisk.results"),
        [json!({"job_id": 1, "value": 2})]
    );
    assert_eq!(count(&sql, "wisk.outputs"), 1);
}

/// The `kind` of each row of `wisk.submit_and_claim`, with the id of its job.
fn claim_with(sql: &Sql, capacity: Value) -> Vec<Value> {
    let mut all = json!({
        "worker": "0", "drivers": 8, "room_mb": 0, "default_jobs": 0, "total_mb": 8192,
        "default_mb": 1024, "ceiling_mb": 4096, "fits_passed_over": false,
    });
    all.as_object_mut().unwrap().extend(capacity.as_object().unwrap().clone());
    let query = format!(
        "select json_build_array(kind, coalesce(document #> '{{job,id}}', document -> 0))
        from wisk.submit_and_claim('[]', '{all}') where kind <> 'backlog'"
    );
    sql.query(&query, &[]).iter().map(|row| row.get(0)).collect()
}

#[test]
fn a_claim_reads_a_few_rows_however_many_queued_jobs_do_not_fit() {
    let postgres = database(1);
    let sql = postgres.sql();
    sql.execute(
        "insert into wisk.jobs (tenant, module, args, labels, priority, max_attempts, seed, memory_mb)
        select 'default', repeat('0', 64), '{}', '{}', 0, 3, 0, nullif(2000 + n % 999, 2000)
        from generate_series(1, 50000) n;
        select wisk.submit('toy', memory_mb => 100); begin",
    );
    let rows_read = || -> i64 {
        sql.value("select seq_tup_read + idx_tup_fetch from pg_stat_xact_user_tables where relname = 'jobs'")
    };
    let before = rows_read();
    let kept = json!(["passed_over", 1]);
    assert_eq!(claim_with(&sql, json!({})), std::slice::from_ref(&kept));
    assert_eq!(
        claim_with(&sql, json!({"passed_over": 1, "room_mb": 99})),
        std::slice::from_ref(&kept)
    );
    let small = json!(["claimed", 50_001]);
    assert_eq!(claim_with(&sql, json!({"passed_over": 1, "room_mb": 100})), [small, kept]);
    let fits = json!({"passed_over": 1, "fits_passed_over": true});
    assert_eq!(claim_with(&sql, fits), [json!(["claimed", 1])]);
    let read = rows_read() - before;
    assert!((1..200).contains(&read), "four claims read {read} rows of the table");
}

#[test]
fn room_is_kept_for_the_job_with_the_highest_priority_and_only_while_it_is_queued() {
    let postgres = database(1);
    let sql = postgres.sql();
    sql.execute("select wisk.submit('toy'), wisk.submit('toy', priority => 1)");
    assert_eq!(claim_with(&sql, json!({"passed_over": 1})), [json!(["passed_over", 2])]);
    sql.execute("select wisk.cancel(2)");
    assert_eq!(claim_with(&sql, json!({"passed_over": 2})), [json!(["passed_over", 1])]);
    sql.execute("update wisk.tenants set max_running = 0");
    assert!(claim_with(&sql, json!({"passed_over": 1})).is_empty());
}

#[test]
fn a_worker_of_the_first_release_is_given_no_job_with_variables_or_files() {
    let postgres = database(1);
    let sql = postgres.sql();
    sql.execute(
        r#"select wisk.submit('toy', env => '{"A": ""}'), wisk.submit('toy', files => '{"a": ""}');
        select wisk.enqueue('toy', '{}', null, 0, null, null, 3, 1, '{}', null, 'default', null)"#,
    );
    assert_eq!(claim(&sql, 0, 9), [3]);
}
