//! Reads with a declared filter.

use serde::Deserialize;
use wisk_sdk::io::{Condition, column};
use wisk_sdk::prelude::*;

/// As `tests/data/statistics_tables.py` writes it.
#[derive(Deserialize)]
struct Sample {
    id: i64,
    unsigned: u32,
    ratio: f64,
    price: f64,
    name: String,
    day: Date,
    at: Timestamp,
    rare: Option<i64>,
}

/// Emits the ids that the condition keeps, those that the closure keeps, and what was skipped.
fn compare(
    path: &str,
    (name, condition): (&str, Condition),
    keeps: impl Fn(&Sample) -> bool + Send + Sync + 'static,
) -> Result<()> {
    let sc = Context::new();
    let skipped = || ["row_groups_skipped", "pages_skipped"].map(|name| sc.counter(name).value());
    let ids = |rows: Rdd<Sample>| rows.map(|row| row.id).collect();
    let before = skipped();
    let declared = ids(sc.read(path).min_partitions(2).filter(condition).parquet())?;
    let [groups, pages] = [0, 1].map(|index| skipped()[index] - before[index]);
    let is_same = declared == ids(sc.parquet(path).filter(keeps))?;
    sc.emit(&serde_json::json!({
        "column": name, "rows": declared.len(), "is_same": is_same, "groups": groups, "pages": pages,
    }))
}

fn compare_all(path: &str) -> Result<()> {
    let (day, at): (Date, Timestamp) = ("2000-01-03".parse()?, "1999-12-31T23:59:50Z".parse()?);
    let name = format!("{}12345{}", "é".repeat(10), "x".repeat(100));
    let range = (1 << 31) - 2..(1 << 31) + 2_u32;
    let unsigned = column("unsigned").within(range.clone());
    compare(path, ("id", column("id").is_in(&[-9999, 7])), |row| [-9999, 7].contains(&row.id))?;
    compare(path, ("unsigned", unsigned), move |row| range.contains(&row.unsigned))?;
    compare(path, ("ratio", column("ratio").at_least(&2499.0)), |row| row.ratio >= 2499.0)?;
    compare(path, ("ratio", column("ratio").not_equals(&0.0)), |row| row.ratio != 0.0)?;
    compare(path, ("price", column("price").equals(&-0.07)), |row| row.price == -0.07)?;
    compare(path, ("name", column("name").equals(&name)), move |row| row.name == name)?;
    compare(path, ("day", column("day").equals(&day)), move |row| row.day == day)?;
    compare(path, ("at", column("at").equals(&at)), move |row| row.at == at)?;
    compare(path, ("rare", column("rare").is_not_null()), |row| row.rare.is_some())
}

fn main() -> Result<()> {
    let sc = Context::new();
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["compare", path] => compare_all(path),
        ["save-days", path, days] => {
            let rows = sc.range(0, days.parse()?, 1, 1).map(|day| (day * 10, day));
            rows.save(path).partition_by("day", |row| row.1).parquet().map(drop)
        }
        ["save-large", path] => {
            let rows = sc.range(0, 400_000, 1, 1).map(|id| (id, format!("{id:0300}")));
            rows.save(path).parquet().map(drop)
        }
        ["read-last", path] => {
            let rows = sc.read(path).filter(column("_1").at_least(&399_999));
            sc.emit(&rows.parquet::<(i64, String)>().keys().collect()?)
        }
        ["read", path] => sc.emit(&sc.parquet::<(i64,)>(path).collect()?),
        ["read-day", path, day] => {
            let reader = sc.read(path).filter(column("day").equals(&day.parse::<i64>()?));
            sc.emit(&reader.parquet::<(i64,)>().collect()?)
        }
        _ => Err("unknown case".into()),
    }
}
