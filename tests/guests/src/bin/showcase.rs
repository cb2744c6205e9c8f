//! Jobs for the command line and the web page to show. The first argument picks one.

use std::thread::sleep;
use std::time::Duration;

use wisk_sdk::prelude::*;

const HOSTILE: &str = "<img src=x onerror=alert(1)>\x1b[2J\u{9b}1m";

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
        "hostile" => {
            println!("{HOSTILE}");
            sc.emit(&(HOSTILE, u64::MAX))?;
        }
        "random" => sc.emit(&orders.map_with(Partition::rng, |rng, _| rng.below(1000)).take(9)?)?,
        other => panic!("there is no case {other}"),
    }
    Ok(())
}
