//! Shows what closures bring to their tasks, as its first argument says.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use regex::Regex;
use wisk_sdk::Rng;
use wisk_sdk::prelude::*;

fn main() -> Result<()> {
    let sc = Context::new();
    let tasks = |count| sc.range(0, count, 1, count as usize);
    match std::env::args().nth(1).unwrap().as_str() {
        "captures" => captures(&sc),
        "half-lines" => {
            print!("before, ");
            tasks(3).for_each(|task| print!("task {task}"))?;
            println!("after");
            Ok(())
        }
        "generators" => {
            let generator = Arc::new(Mutex::new(Rng::new(1)));
            let shared = Arc::clone(&generator);
            let draws = tasks(4).map(move |_| shared.lock().unwrap().next_u64());
            sc.emit(&draws.collect()?)?;
            sc.emit(&tasks(4).map_with(Partition::rng, |rng, _| rng.next_u64()).collect()?)?;
            sc.on_task_start(move |partition| *generator.lock().unwrap() = partition.rng());
            sc.emit(&draws.collect()?)
        }
        "clock" => {
            const PAUSE: Duration = Duration::from_millis(200);
            let start = Instant::now();
            std::thread::sleep(PAUSE);
            let seen = move |_| (start.elapsed() >= PAUSE, Vec::from_iter(std::env::args()));
            sc.emit(&tasks(1).map(seen).first()?)
        }
        "writes" => {
            static TOTAL: AtomicU64 = AtomicU64::new(0);
            TOTAL.store(10, Relaxed);
            let counter = sc.counter("tasks");
            let in_task = counter.clone();
            let add = move |_| {
                in_task.add(1);
                TOTAL.fetch_add(1, Relaxed) + 1
            };
            let in_tasks = tasks(3).map(add).collect()?;
            sc.emit(&(in_tasks, TOTAL.load(Relaxed), counter.value()))
        }
        other => panic!("no case {other}"),
    }
}

/// The cost of each order that is for more than the smallest.
fn captures(sc: &Context) -> Result<()> {
    let pattern = Regex::new("^([0-9]+) x ([a-z]+)$")?;
    let prices = HashMap::from([("apple", 2), ("pear", 1), ("fig", 4)]);
    let lines = sc.parallelize(["3 x apple", "5 x pear", "no order", "7 x fig"], 3);
    let orders = lines.flat_map(move |line| {
        let (_, [count, fruit]) = pattern.captures(line)?.extract();
        Some((fruit.to_owned(), count.parse::<u32>().ok()?))
    });
    let smallest = orders.values().collect()?.into_iter().min();
    let costs =
        orders.filter(move |(_, count)| Some(*count) > smallest).map(move |(fruit, count)| {
            let cost = count * prices[fruit.as_str()];
            (fruit, cost)
        });
    costs.collect()?.iter().try_for_each(|row| sc.emit(row))
}
