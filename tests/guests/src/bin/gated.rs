//! `gated CASE [ARG]`: jobs that a test can halt at known places, to injure the cluster there.
//!
//! A gate is closed while a file of its name is in the data root, except to a partition that has a
//! file `NAME.PARTITION`. A task that waits at a gate panics if there is a file `panic`.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use wisk_sdk::prelude::*;

const PARTITIONS: usize = 12;

fn main() -> Result<()> {
    let sc = Context::new();
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args[0].as_str() {
        "sums" => sums(sc),
        "reuse" => reuse(sc),
        "ids" => ids(sc),
        "clock" => clock(sc),
        "loop" => rounds(sc),
        "cache" => cache(sc),
        "checkpoint" => checkpoint(sc),
        "wide" => wide(sc),
        "fine" => fine(sc),
        "pair" => sc.emit(&gate(&sc.range(0, 2, 1, 2), "map").collect()?),
        "spin" => sc.range(0, 64, 1, 64).for_each(|_| spin()),
        "save" => save(sc, &args[1]),
        other => panic!("there is no case {other}"),
    }
}

/// With the variable `PACE_MS`, even an open gate takes that long.
fn wait_at(name: &str, partition: usize) {
    let exists = |path: &str| Context::new().exists(path).unwrap();
    let is_closed = || exists(name) && !exists(&format!("{name}.{partition}"));
    if is_closed() {
        println!("waiting at {name}.{partition}");
    }
    while is_closed() {
        assert!(!exists("panic"), "told to panic");
        sleep(Duration::from_millis(20));
    }
    if let Ok(millis) = std::env::var("PACE_MS") {
        sleep(Duration::from_millis(millis.parse().unwrap()));
    }
    println!("passed {name}.{partition}");
}

fn gate<T: 'static>(rdd: &Rdd<T>, name: &'static str) -> Rdd<T> {
    rdd.map_partitions_with_index(move |partition, records| {
        wait_at(name, partition);
        records
    })
}

fn counted<T: 'static>(rdd: &Rdd<T>, name: &str) -> Rdd<T> {
    let counter = Context::new().counter(name);
    rdd.map(move |record| {
        counter.add(1);
        record
    })
}

fn digest(value: &impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish().to_string()
}

fn spin() {
    loop {
        std::hint::black_box(());
    }
}

fn summed(numbers: &Rdd<i64>) -> Rdd<(i64, i64)> {
    let pairs = counted(numbers, "mapped").map(|number| (number % 120, number));
    counted(&gate(&pairs.reduce_by_key(|a, b| a + b), "reduce"), "reduced")
}

fn numbers(sc: Context, partitions: usize) -> Rdd<i64> {
    gate(&sc.range(0, 6000, 1, partitions), "map")
}

fn sums(sc: Context) -> Result<()> {
    sc.emit(&summed(&numbers(sc, PARTITIONS)).collect()?)?;
    sc.emit(&["mapped", "reduced"].map(|name| sc.counter(name).value()))
}

/// Reads one shuffle in two actions.
fn reuse(sc: Context) -> Result<()> {
    let sums = summed(&numbers(sc, PARTITIONS));
    sc.emit(&sums.count()?)?;
    wait_at("driver", 0);
    sc.emit(&sums.collect()?)
}

fn ids(sc: Context) -> Result<()> {
    let once = gate(&numbers(sc, PARTITIONS).repartition(11), "middle");
    let ids = gate(&once.repartition(13), "reduce").collect()?;
    sc.emit(&(ids.len(), BTreeSet::from_iter(&ids).len()))?;
    sc.emit(&digest(&ids))
}

/// Each map task sends every reducer the time. Emits how many times the reducers saw between them.
fn clock(sc: Context) -> Result<()> {
    let stamped = gate(&sc.range(0, PARTITIONS as i64, 1, PARTITIONS), "map").flat_map(|map| {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
        (0..120).map(move |key| (key, (map, now)))
    });
    let seen = gate(&stamped.group_by_key(), "reduce").flat_map(|(_, stamps)| stamps).collect()?;
    sc.emit(&BTreeSet::from_iter(seen).len())
}

/// Every round's tasks read all of a table, of which the round before changed one entry.
fn rounds(sc: Context) -> Result<()> {
    let mut table: Vec<u64> = (0..50_000).collect();
    for round in 0..10 {
        let name = match round {
            0 => "first",
            9 => "last",
            _ => "between",
        };
        let captured = table.clone();
        let parts = gate(&sc.range(0, 6, 1, 6), name).map(move |part| {
            captured.iter().fold(part as u64, |sum, entry| sum.wrapping_mul(31) ^ entry)
        });
        let total = parts.collect()?.into_iter().fold(0, u64::wrapping_add);
        table[round * 5000] = total;
        sc.emit(&total.to_string())?;
    }
    Ok(())
}

fn cache(sc: Context) -> Result<()> {
    let cached = counted(&numbers(sc, 3), "mapped").cache();
    cached.count()?;
    sc.emit(&digest(&cached.collect()?))?;
    sc.emit(&digest(&cached.coalesce(1).collect()?))?;
    wait_at("driver", 0);
    sc.emit(&digest(&cached.collect()?))
}

fn checkpoint(sc: Context) -> Result<()> {
    let kept = numbers(sc, 3).checkpoint()?;
    wait_at("driver", 0);
    sc.emit(&digest(&kept.collect()?))
}

/// About 60 MB, with a few records that are larger than a batch.
fn wide(sc: Context) -> Result<()> {
    let text = |id: i64| format!("{id:09} ").repeat(if id % 2000 == 0 { 400_000 } else { 800 });
    let texts = gate(&numbers(sc, 6).map(text).repartition(4), "reduce");
    sc.emit(&digest(&texts.map(|text| digest(&text)).collect()?))
}

/// Most pairs of a map and a reducer have no record.
fn fine(sc: Context) -> Result<()> {
    sc.emit(&digest(&gate(&numbers(sc, 300).repartition(300), "reduce").collect()?))
}

fn save(sc: Context, path: &str) -> Result<()> {
    let lines = summed(&numbers(sc, PARTITIONS)).map(|(key, sum)| format!("{key} {sum}"));
    lines.save_as_text_file(path)?;
    sc.emit(&digest(&sc.text_file(path).map(|line| line.to_string()).collect()?))
}
