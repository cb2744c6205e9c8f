//! The modes of a save, names, and what faults do to it. `make chaos` tries every step.

use wisk_tests::table_saves::{Injury, TableSaves};

use super::*;

const STOCK: &str =
    "create table stock (id int primary key, count int check (count >= 0), note text default '-');
    insert into stock values (1, 10, 'old'), (2, 20, 'old')";

#[test]
fn each_mode_changes_just_its_rows() {
    let database = Database::with(STOCK);
    assert_eq!(database.save("append", "stock", json!([{"id": 3, "count": 30}])).rows(), [1]);
    assert_eq!(database.texts("stock"), ["(1,10,old)", "(2,20,old)", "(3,30,-)"]);
    database.save("id", "stock", json!([{"id": 2, "count": 0}, {"id": 4}])).success();
    assert_eq!(database.texts("stock"), ["(1,10,old)", "(2,0,old)", "(3,30,-)", "(4,,-)"]);

    let earlier_reader = database.postgres.sql();
    earlier_reader.execute("begin isolation level repeatable read; select");
    database.save("replace", "stock", json!([{"id": 1, "note": "new"}])).success();
    assert_eq!(database.texts("stock"), ["(1,,new)"]);
    assert_eq!(earlier_reader.value::<i64>("select count(*) from stock"), 4);

    assert_eq!(database.save("replace", "stock", json!([])).rows(), [0]);
    assert_eq!(database.texts("stock"), [""; 0]);
    let tables = "select count(*) from pg_tables where schemaname not in ('pg_catalog', 'information_schema')";
    assert_eq!(database.sql.value::<i64>(tables), 1);
}

#[test]
fn a_save_that_is_refused_changes_nothing() {
    let database = Database::with(STOCK);
    for (mode, rows, cause) in [
        ("append", json!([{"id": 3}, {"id": 1}]), "Key (id)=(1) already exists"),
        ("replace", json!([{"id": 3}, {"id": 4, "count": -1}]), "stock_count_check"),
        ("id", json!([{"id": 1, "count": 1}, {"id": 1, "count": 2}]), "a second time"),
        ("id", json!([{"count": 1}]), "must be one or more of the columns [\"count\"]"),
        ("count", json!([{"count": 1}]), "no unique or exclusion constraint"),
    ] {
        database.save(mode, "stock", rows).failure(1, &[cause]);
    }
    database.sql.execute("create table orders (item int references stock on delete cascade)");
    database
        .save("replace", "stock", json!([]))
        .failure(1, &["would delete or change rows of orders"]);
    assert_eq!(database.texts("stock"), ["(1,10,old)", "(2,20,old)"]);
}

#[test]
fn names_are_never_sql() {
    let database = Database::with(
        r#"create schema "My Schema"; create table kept (id int);
        create table "My Schema"."a""; drop table kept; --" ("x"") from kept; --" int unique, "Select" text);
        create table "Dotted.Name" (like "My Schema"."a""; drop table kept; --");
        create schema a; create table a.b (id int); create table "a.b" (id int)"#,
    );
    let (table, key) = (r#"My Schema.a"; drop table kept; --"#, r#"x") from kept; --"#);
    database.save(key, table, json!([{key: 1, "Select": "it's"}])).success();
    database.copy(table, "Dotted.Name").success();
    assert_eq!(database.texts(r#""Dotted.Name""#), ["(1,it's)"]);

    database.copy("kept; drop table kept", "kept").failure(1, &["not_found"]);
    database.copy("kept", "KEPT").failure(1, &["no table `KEPT`", "letter case"]);
    database.copy("kept", "a.b").failure(1, &["could be"]);
    database.copy(r#""a"."b""#, r#""a.b""#).success();
    assert_eq!(database.texts("kept"), [""; 0]);
}

#[test]
fn a_frozen_workers_open_transaction_is_ended_and_done_again() {
    TableSaves::start().check("replace", "loaded", Injury::FreezeWorker);
}

#[test]
fn a_commit_whose_answer_was_lost_is_not_repeated() {
    TableSaves::start().check("append", "commit", Injury::KillWorker);
}

#[test]
fn a_transaction_that_a_crash_undid_is_not_taken_for_committed() {
    TableSaves::start().check("append", "start", Injury::CrashDatabase);
}

#[test]
fn replace_is_refused_if_it_would_cascade_through_a_view_or_a_partition() {
    let database = Database::with(STOCK);
    database.sql.execute(
        "create table orders (item int references stock on delete cascade);
        create view shelf as select * from stock;
        create table days (id int primary key, parent int references days on delete cascade)
            partition by range (id);
        create table early partition of days for values from (0) to (10)",
    );
    database.save("replace", "shelf", json!([])).failure(1, &["change rows of orders"]);
    database.save("replace", "days", json!([{"id": 1}])).success();
    database.sql.execute("create table notes (day int references early on delete set null)");
    database.save("replace", "days", json!([])).failure(1, &["change rows of notes"]);
}

#[test]
fn an_upsert_run_twice_adds_nothing() {
    let database = Database::with(
        "create table totals (id int generated always as identity, store int unique, cents int);
        create table all_stores (store int unique nulls not distinct, cents int)",
    );
    for id in [7, 8] {
        database.save("store", "totals", json!([{"id": id, "store": 1, "cents": id}])).success();
        let no_store = json!([{"store": null, "cents": id}, {"store": 2, "cents": 0}]);
        database.save("store", "totals", no_store.clone()).failure(1, &["key `store` is null"]);
        database.save("store", "all_stores", no_store).success();
    }
    assert_eq!(database.texts("totals"), ["(7,1,8)"]);
    assert_eq!(database.sql.value::<i32>("select sum(cents)::int from all_stores"), 8);
}

#[test]
fn a_value_that_passes_through_text_is_not_cut_or_rounded() {
    let database = Database::with(
        r#"create domain code as varchar(3); create domain price as numeric(9, 2);
        create table odd (codes code[], prices price[], cash money, letter "char", span interval(0))"#,
    );
    for (column, exact, changed) in [
        ("codes", json!(["abc"]), json!(["abcdef"])),
        ("prices", json!(["1.5"]), json!(["1.005"])),
        ("cash", json!("1.50"), json!("1.005")),
        ("letter", json!("a"), json!("abc")),
        ("span", json!("1 day 2 seconds"), json!("0.5 seconds")),
    ] {
        database.save("append", "odd", json!([{column: exact}])).success();
        let refused = database.save("append", "odd", json!([{column: changed}]));
        refused.failure(1, &[column, "would cut or round"]);
    }
    assert_eq!(database.texts("odd").len(), 5);
}

#[test]
fn an_interval_is_read_alike_whatever_the_servers_style() {
    let database = Database::with(
        "do $$ begin execute format('alter role %I set intervalstyle = sql_standard', user); end $$",
    );
    let read = database.run(&["query", "select interval '-1 day -2 hours' as span"]);
    assert_eq!(read.rows(), [json!({"span": "-1 days -02:00:00"})]);
}

#[test]
fn a_driver_gives_up_behind_an_alter_table() {
    let database = Database::with(STOCK);
    database.sql.execute("begin; alter table stock add size int");
    std::thread::scope(|scope| {
        let save = database.job("tables", &["save", "append", "stock", "[]"]);
        let read = database.job("tables", &["query", "table stock"]);
        scope.spawn(|| save.finish().failure(1, &["lock timeout"]));
        read.finish().failure(1, &["lock timeout"]);
    });
}

#[test]
fn a_server_that_never_answers_is_an_error() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let connection = format!("db=postgres://etl@{}/shop", silent.local_addr().unwrap());
    let run = Run::new("tables").env("WISK_CONNECTION", connection).args(["query", "select 1"]);
    run.finish().failure(1, &["gave no answer for 10 s"]);
}
