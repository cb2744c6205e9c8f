//! Reads and saves tables through the connection `db`. The first argument picks the case.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Utc};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;
use wisk_sdk::io::{Saved, TableWriter};
use wisk_sdk::prelude::*;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Mood {
    Calm,
    Cross,
}

#[derive(Serialize, Deserialize)]
struct Address {
    city: String,
    floor: Option<u8>,
}

#[derive(Serialize, Deserialize)]
struct EveryType {
    id: i64,
    flag: Option<bool>,
    small: Option<i16>,
    single: Option<f32>,
    double: Option<f64>,
    price: Option<Decimal>,
    huge: Option<String>,
    label: Option<Text>,
    bytes: Option<Vec<u8>>,
    day: Option<Date>,
    naive_day: Option<NaiveDate>,
    clock: Option<NaiveTime>,
    local: Option<NaiveDateTime>,
    instant: Option<DateTime<Utc>>,
    stamp: Option<Timestamp>,
    key: Option<Uuid>,
    mood: Option<Mood>,
    moods: Option<Vec<Mood>>,
    prices: Option<Vec<Option<Decimal>>>,
    grid: Option<Vec<Vec<i32>>>,
    blobs: Option<Vec<Vec<u8>>>,
    document: Value,
    documents: Option<Vec<Value>>,
    address: Option<Address>,
    json_text: Option<String>,
    span: Option<String>,
    hosts: Option<Vec<String>>,
}

#[derive(Serialize, Deserialize)]
struct Account {
    id: i64,
    balance: Decimal,
}

fn main() -> Result<()> {
    let sc = Context::new();
    let args: Vec<String> = std::env::args().collect();
    match args[1..].iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["types", from, to] => {
            let rows = sc.read_table("db", from).partitions(2).rows::<EveryType>();
            rows.collect()?.iter().try_for_each(|row| sc.emit(row))?;
            rows.save_table("db", to).replace().map(drop)
        }
        ["query", sql, ref parameters @ ..] => {
            let query =
                parameters.iter().fold(sc.read_query("db", sql), |query, it| query.bind(it));
            query.rows::<Row>().collect()?.iter().try_for_each(|row| sc.emit(row))
        }
        ["accounts", sql] => sc.emit(&sc.read_query("db", sql).rows::<Account>().collect()?),
        ["partitions", source, ref split_by @ ..] => {
            let reader = match source.starts_with("select ") {
                true => sc.read_query("db", source),
                false => sc.read_table("db", source),
            };
            let reader = split_by.iter().fold(reader, |reader, it| reader.split_by(it));
            let ids = reader.partitions(4).rows::<Account>().map(|account| account.id);
            ids.glom().collect()?.iter().try_for_each(|ids| sc.emit(ids))
        }
        ["save", mode, table, rows] => {
            let rows = sc.parallelize(serde_json::from_str::<Vec<Row>>(rows)?, 2);
            sc.emit(&save(rows.save_table("db", table), mode)?.records)
        }
        ["snapshot"] => {
            let accounts = sc.read_table("db", "accounts").rows::<Account>();
            let doubled = accounts.map(|it| (it.id + 1, it.balance + it.balance));
            doubled.save_table("db", "accounts").replace()?;
            let total = |rdd: Rdd<Account>| rdd.map(|it| it.balance).reduce(|a, b| a + b);
            sc.emit(&[total(accounts)?, total(sc.read_table("db", "accounts").rows())?])
        }
        ["load", mode] => {
            let accounts =
                sc.read_table("db", "source").split_by("id").partitions(4).rows::<Account>();
            let saved = save(accounts.save_table("db", "target"), mode)?;
            sc.read_query("db", "select pass('after')").rows::<bool>().count()?;
            sc.emit(&saved.records)
        }
        ["hoard"] => {
            let reads = (0..40).map(|_| sc.read_query("db", "select 1").rows::<u8>());
            let reads: Vec<_> = reads.collect();
            sc.emit(&reads.iter().take_while(|read| read.num_partitions().is_ok()).count())
        }
        _ => Err("no such case".into()),
    }
}

fn save(writer: TableWriter, mode: &str) -> Result<Saved> {
    match mode {
        "append" => writer.append(),
        "replace" => writer.replace(),
        key => writer.upsert([key]),
    }
}
