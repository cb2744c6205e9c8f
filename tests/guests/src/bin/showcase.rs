//! Jobs for the command line and the web page to show. The first argument picks one.

use std::thread::sleep;
use std::time::Duration;

use wisk_sdk::prelude::*;

const HOSTILE: &str = "<img src=x onerror=alert(1)>\x1b[2J\u{9b}1m";

#[derive(serde::Serialize)]
struct Year {
    #[serde(rename = "2024")]
    later: u32,
    #[serde(rename = "2023")]
    earlier: u32,
    ids: Vec<u64>,
    note: String,
}

fn main() -> Result<()> {
    let sc = Context::new();
    let args: Vec<String> = std::env::args().collect();
    let orders = sc.parallelize(0..6000u64, 12).map(|n| (n % 3, n));
    match args[1].as_str() {
        // Two actions that share a shuffle and a cache. The second waits for a file to exist.
        "gated" => {
            let regions = [(0u64, "north"), (1, "south"), (2, "=west")];
            let regions = sc.parallelize(regions.map(|(id, name)| (id, name.to_owned())), 2);
            let totals = orders.reduce_by_key(|a, b| a + b).cache();
            println!("{} regions have orders", totals.count()?);
            while !sc.exists(&args[2])? {
                sleep(Duration::from_millis(20));
            }
            let named = totals.join(&regions).map(|(_, (total, name))| (name, total));
            for row in named.sort_by_key().collect()? {
                sc.emit(&row)?;
            }
            named
                .map(|(name, total)| format!("{name} {total}"))
                .save_as_text_file(format!("{}-out", args[2]))?;
            println!("done");
        }
        // The first stage ends, and the second never does.
        "stuck" => {
            orders.reduce_by_key(|a, b| a + b).map(|_| sleep(Duration::from_secs(3600))).count()?;
        }
        "panic" => {
            orders.map(|(_, n)| assert!(n != 4321, "order {n} is {HOSTILE}")).count()?;
        }
        // Tasks so short that more are launched than there are slots, and then ones that never end.
        "backlog" => {
            let numbers = sc.range(0, 4000, 1, 4000);
            numbers.for_each(|n| sleep(Duration::from_secs(if n < 3000 { 0 } else { 3600 })))?;
        }
        // One task of many never ends.
        "straggler" => {
            let numbers = sc.range(0, 40, 1, 40);
            numbers.for_each(|n| sleep(Duration::from_secs(if n == 17 { 3600 } else { 0 })))?;
        }
        "wrapped" => {
            let checked = orders.map(|(_, n)| assert!(n != 4321, "order {n} has no price"));
            checked.count().map_err(|_| "the nightly report failed")?;
        }
        "save" => orders.values().map(|n| format!("order {n}")).save_as_text_file(&args[2])?,
        // A quick stage, and a slow one in the next action, and a quick one again.
        "uneven" => {
            for millis in [0, 1500, 0] {
                sc.range(0, 1, 1, 1).for_each(|_| sleep(Duration::from_millis(millis)))?;
            }
        }
        // More than the half of the log that is kept from its start, and then it never ends.
        "flood" => {
            (0..2200).for_each(|line| println!("{line} {}", "x".repeat(1000)));
            sleep(Duration::from_secs(3600));
        }
        "terminal" => print!("\x1b[1;32mgreen\x1b[0m\r\n10%\r50%\r100%\n\x1b]0;title\x07last"),
        "awkward-rows" => {
            let note = format!("{} the end", "word ".repeat(200));
            sc.emit(&Year { later: 1, earlier: 2, ids: vec![u64::MAX], note })?;
        }
        "hostile" => {
            println!("{HOSTILE}");
            sc.emit(&(HOSTILE, u64::MAX))?;
        }
        "random" => sc.emit(&orders.map_with(Partition::rng, |rng, _| rng.below(1000)).take(9)?)?,
        other => panic!("there is no case {other}"),
    }
    Ok(())
}
