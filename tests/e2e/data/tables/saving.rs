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
