//! Partitions, snapshots and queries.

use super::*;

const ACCOUNTS: &str = "create table accounts as
    select id::int8, 1.5 as balance, date '2026-01-01' + nullif(id % 100, 0) as day,
        timestamptz '2026-01-01' + id * interval '1.5 s' as moment
    from generate_series(1, 2000) id;
    update accounts set day = 'infinity' where id = 7";

#[test]
fn every_row_is_in_exactly_one_partition_however_they_are_divided() {
    let database = Database::with(ACCOUNTS);
    database.sql.execute(
        "create view all_accounts as select * from accounts;
        create table parted (like accounts) partition by hash (id);
        create table even partition of parted for values with (modulus 2, remainder 0);
        create table odd partition of parted for values with (modulus 2, remainder 1);
        insert into parted select * from accounts",
    );
    for (args, partitions) in [
        (&["accounts"][..], 4),
        (&["parted"], 4),
        (&["all_accounts"], 1),
        (&["all_accounts", "day"], 4),
        (&["accounts", "moment"], 4),
        (&["select id, balance from accounts -- all of them", "id"], 4),
    ] {
        let rows = database.run(&[&["partitions"], args].concat()).rows();
        let parts: Vec<Vec<i64>> = serde_json::from_value(rows.into()).unwrap();
        assert_eq!(parts.iter().filter(|ids| ids.len() > 200).count(), partitions, "{args:?}");
        let mut ids = parts.concat();
        ids.sort();
        assert_eq!(ids, Vec::from_iter(1..=2000), "{args:?}");
    }
    let output = database.run(&["partitions", "accounts", "balance"]);
    output.failure(1, &["needs a column of integers, dates or timestamps"]);
}

#[test]
fn an_rdd_keeps_its_snapshot_while_the_table_is_replaced() {
    let database = Database::with(ACCOUNTS);
    assert_eq!(database.run(&["snapshot"]).rows(), [json!(["3000.0", "6000.0"])]);
}

#[test]
fn a_read_that_waits_for_a_truncate_and_reload_sees_the_new_rows() {
    let database = Database::with(ACCOUNTS);
    let loader = database.postgres.sql();
    loader.execute("begin; truncate accounts; insert into accounts values (5, 1)");
    let rows = std::thread::scope(|scope| {
        let job = database.job("tables", &["query", "select id from accounts"]);
        let job = scope.spawn(|| job.finish());
        let waits = "select exists (select from pg_locks where not granted)";
        wait_until("the read to wait", || database.sql.value(waits));
        loader.execute("commit");
        job.join().unwrap().rows()
    });
    assert_eq!(rows, [json!({"id": 5})]);
}

#[test]
fn a_query_takes_parameters_as_values_and_can_change_nothing() {
    let database = Database::with(ACCOUNTS);
    database
        .sql
        .execute("create function wipe() returns void language sql as 'delete from accounts'");
    let query = "select count(*), $2::text as said from accounts where day = $1;";
    let rows = database.run(&["query", query, "2026-01-03", "'; drop table accounts --"]).rows();
    assert_eq!(rows, [json!({"count": 20, "said": "'; drop table accounts --"})]);

    for (query, cause) in [
        ("select wipe()", "read-only transaction"),
        ("delete from accounts returning id", "syntax error"),
        ("select 1; commit; delete from accounts", "multiple commands"),
        ("select 1) as source) to program 'true' --", "syntax error"),
        ("select $1::int", "has 1 parameters, and `bind` gave 0"),
        ("select 1 / (2000 - id) from accounts", "division by zero"),
        ("select * from absent", "not_found"),
    ] {
        database.run(&["query", query]).failure(1, &[cause]);
    }
    assert_eq!(database.texts("accounts").len(), 2000);
}

#[test]
fn a_job_that_is_stopped_cancels_its_query() {
    let database = Database::with("");
    let job = database.job("tables", &["query", "select pg_sleep(3600)::text"]);
    job.flags(["--timeout", "1"]).finish().failure(1, &["timeout"]);
    let sessions = "select count(*) from pg_stat_activity where application_name = 'wisk'";
    wait_until("the sessions to end", || database.sql.value::<i64>(sessions) == 0);
}

#[test]
fn a_sandbox_has_a_limited_number_of_reads_open() {
    assert_eq!(Database::with("").run(&["hoard"]).rows(), [32]);
}
