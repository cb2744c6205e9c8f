//! Reads and saves the table of every type that `tests/data/round_trip.py` writes.
//!
//! `values copy` saves each `in/TOOL/FORMAT/LAYOUT` as `out/TOOL/FORMAT/LAYOUT`, and
//! `values numbers PATH` emits a Parquet file's column `n`.

use std::collections::BTreeMap;

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Utc};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use wisk_sdk::io::{EpochUnit, Reader};
use wisk_sdk::prelude::*;

#[derive(Default, Serialize, Deserialize)]
struct Kinds {
    id: i32,
    flag: Option<bool>,
    tiny: Option<i8>,
    big: Option<i64>,
    single: Option<f32>,
    ratio: Option<f64>,
    extreme: Option<f64>,
    price: Option<Decimal>,
    text: Option<String>,
    day: Option<NaiveDate>,
    clock: Option<NaiveTime>,
    local: Option<NaiveDateTime>,
    instant: Option<DateTime<Utc>>,
    uuid: Option<Uuid>,
    bytes: Option<serde_bytes::ByteBuf>,
    numbers: Option<Vec<Option<i64>>>,
    line: Option<Line>,
    counts: Option<BTreeMap<String, i64>>,
    region: String,
}

#[derive(Serialize, Deserialize)]
struct Line {
    name: String,
    cost: Decimal,
}

/// What Spark can write to CSV. With no header, the fields are taken in order.
#[derive(Serialize, Deserialize)]
struct SparkRow {
    id: i32,
    flag: Option<bool>,
    tiny: Option<i8>,
    big: Option<i64>,
    single: Option<f32>,
    ratio: Option<f64>,
    extreme: Option<f64>,
    price: Option<Decimal>,
    text: Option<String>,
    day: Option<NaiveDate>,
    local: Option<NaiveDateTime>,
    instant: Option<DateTime<Utc>>,
    uuid: Option<Uuid>,
    region: String,
}

#[derive(Serialize, Deserialize)]
struct Number {
    n: Option<i64>,
    /// Misspelt on purpose.
    nn: Option<i64>,
}

/// With an option only for what the files themselves leave open.
fn read(tool: &str, format: &str, reader: Reader) -> Rdd<Kinds> {
    match (tool, format) {
        ("spark", "csv") => reader.no_header().escape('\\').csv().map(|row: SparkRow| {
            let SparkRow { id, flag, tiny, big, single, ratio, extreme, price, .. } = row;
            let SparkRow { text, day, local, instant, uuid, region, .. } = row;
            let numbers =
                Kinds { id, flag, tiny, big, single, ratio, extreme, price, ..Kinds::default() };
            Kinds { text, day, local, instant, uuid, region, ..numbers }
        }),
        ("pandas", "jsonl") => reader.epoch_unit(EpochUnit::Millis).json_lines(),
        (_, "csv") => reader.csv(),
        (_, "jsonl") => reader.json_lines(),
        _ => reader.parquet(),
    }
}

fn copy(tool: &str, format: &str, layout: &str) -> Result<()> {
    let reader = Context::new().read(format!("in/{tool}/{format}/{layout}"));
    let rows = read(tool, format, reader);
    let writer = |suffix| {
        let writer = rows.save(format!("out/{tool}/{format}/{layout}{suffix}"));
        match layout {
            "partitioned" => writer.partition_by("region", |row| row.region.clone()),
            _ => writer,
        }
    };
    match format {
        "csv" => writer("").csv(),
        "jsonl" => writer("").json_lines(),
        _ => {
            writer("-as-text").as_text("clock").as_text("uuid").parquet()?;
            writer("").decimal("price", 18, 2).parquet()
        }
    }
    .map(drop)
}

fn main() -> Result<()> {
    let sc = Context::new();
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["copy"] => sc.list("in")?.iter().try_for_each(|tool| {
            let formats = ["parquet", "csv", "jsonl"].into_iter();
            let mut tables =
                formats.flat_map(|format| [(format, "plain"), (format, "partitioned")]);
            tables.try_for_each(|(format, layout)| copy(&tool.name, format, layout))
        }),
        ["numbers", path] => {
            sc.parquet::<Number>(path).collect()?.iter().try_for_each(|row| sc.emit(&row.n))
        }
        _ => Err("unknown case".into()),
    }
}
