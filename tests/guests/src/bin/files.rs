//! Saves and reads files as its first argument says.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use wisk_sdk::prelude::*;

#[derive(Serialize, Deserialize)]
struct Visit {
    id: u32,
    note: Option<String>,
    day: Date,
    at: Timestamp,
    point: Point,
    counts: BTreeMap<String, i64>,
}

#[derive(Serialize, Deserialize)]
struct Point {
    coordinates: Vec<f64>,
}

#[derive(Serialize, Deserialize)]
struct Resident {
    id: i64,
    city: Option<String>,
}

/// Some of the columns that the other programs write, as a user would declare them.
#[derive(Serialize, Deserialize)]
struct Kinds {
    #[serde(rename = "Price")]
    price: Option<f64>,
    instant: Option<Timestamp>,
    local: Option<i64>,
    day: Option<Date>,
    bytes: Option<Vec<u8>>,
    pairs: Option<BTreeMap<u8, String>>,
    absent: Option<bool>,
}

fn wait_for_file(path: &str) -> Result<()> {
    eprintln!("waiting for {path}");
    while !Context::new().exists(path)? {
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// Lines `TAG 0`, `TAG 1`… in a partition each. The last task, or the driver after the save, may
/// wait for the file `go`; or the last task fails, or writes 50 MB.
fn save(path: &str, mode: &str, tag: &str, count: i64, twist: &str) -> Result<()> {
    let sc = Context::new();
    let (tag, task_twist) = (tag.to_owned(), twist.to_owned());
    let lines = sc.range(0, count, 1, count as usize).try_flat_map(move |index| {
        let mut repeats = 1;
        match task_twist.as_str() {
            _ if index < count - 1 => {}
            "wait-before" => wait_for_file("go")?,
            "fail" => return Err("the last task fails".into()),
            "large" => repeats = 50_000,
            _ => {}
        }
        let padding = if repeats > 1 { 1000 } else { 0 };
        Ok(std::iter::repeat_n(format!("{tag} {index}{:padding$}", ""), repeats))
    });
    let mode = match mode {
        "append" => SaveMode::Append,
        "overwrite" => SaveMode::Overwrite,
        _ => SaveMode::ErrorIfExists,
    };
    let saved = lines.save(path).mode(mode).text()?;
    if twist == "wait-after" {
        wait_for_file("go")?;
    }
    sc.emit(&saved.records)
}

/// For each tag that `save` has written there, how many lines have it and how many of them differ.
fn tally(path: &str) -> Result<()> {
    let sc = Context::new();
    let mut tags = BTreeMap::<String, Vec<String>>::new();
    for line in sc.text_file(path).collect()? {
        let (tag, index) = line.split_once(' ').ok_or("a line has no tag")?;
        tags.entry(tag.to_owned()).or_default().push(index.to_owned());
    }
    let count = |lines: &Vec<String>| [lines.len(), BTreeSet::from_iter(lines).len()];
    sc.emit(&BTreeMap::from_iter(tags.iter().map(|(tag, lines)| (tag, count(lines)))))
}

fn save_visits(path: &str) -> Result<()> {
    let at: Timestamp = "2026-03-04T05:06:07.000008Z".parse()?;
    let visits = Context::new().range(0, 2, 1, 3).map(move |id| Visit {
        id: id as u32,
        note: (id == 0).then(|| "é".to_owned()),
        day: at.date(),
        at,
        point: Point { coordinates: vec![0.5; id as usize] },
        counts: [("k".to_owned(), id)].into(),
    });
    let site = |visit: &Visit| ["a/b c", "é=%"][visit.id as usize];
    visits.save(path).partition_by("site", site).parquet().map(drop)
}

/// Residents with the ids up to `count`, in seven cities and 24 files.
fn save_residents(path: &str, count: i64) -> Result<()> {
    let resident = |id| Resident { id, city: Some(format!("city {}", id % 7)) };
    Context::new().range(0, count, 1, 24).map(resident).save(path).parquet().map(drop)
}

/// Saves the sum of each city's ids. The tasks that read wait for the file `go`.
fn sum_by_city(from: &str, path: &str) -> Result<()> {
    let has_waited = AtomicBool::new(false);
    let by_city =
        Context::new().read(from).min_partitions(24).parquet::<Resident>().try_map(move |row| {
            if !has_waited.swap(true, Relaxed) {
                wait_for_file("go")?;
            }
            Ok((row.city, row.id))
        });
    let sums = by_city.reduce_by_key(|a, b| a + b).map(|(city, id)| Resident { id, city });
    sums.save(path).parquet().map(drop)
}

fn main() -> Result<()> {
    let sc = Context::new();
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["save", path, mode, tag, count, twist] => save(path, mode, tag, count.parse()?, twist),
        ["tally", path] => tally(path),
        ["save-cities", from, path] => {
            let rows = sc.json_lines::<Resident>(from).save(path).overwrite_partitions();
            rows.partition_by("city", |row| row.city.clone()).parquet().map(drop)
        }
        ["save-residents", path, count] => save_residents(path, count.parse()?),
        ["sum-by-city", from, path] => sum_by_city(from, path),
        ["save-visits", path] => save_visits(path),
        ["kinds", path] => sc.emit(&sc.parquet::<Kinds>(path).first()?),
        ["count", path] => sc.emit(&sc.read(path).min_partitions(4).map_lines(|_| ()).count()?),
        _ => Err("unknown case".into()),
    }
}
