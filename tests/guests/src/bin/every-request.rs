//! Makes every request of the ABI and checks the answers. Each release keeps a build of it.
//!
//! `every-request save FOLDER` works in that folder, `wait FILE` ends once the file exists, and
//! `panic` fails in a task. `tables CONNECTION` fills `sales (shop bigint, cents bigint)` and reads it.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use wisk_sdk::prelude::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Sale {
    shop: i64,
    cents: i64,
}

fn main() -> Result<()> {
    let sc = Context::new();
    let args: Vec<String> = std::env::args().collect();
    match args[1].as_str() {
        "save" => save(&sc, &args[2]),
        "tables" => tables(&sc, &args[2]),
        "wait" => {
            let start = Instant::now();
            while !sc.exists(&args[2])? {
                std::thread::sleep(Duration::from_millis(20));
            }
            sc.emit(&(start.elapsed() < Duration::from_secs(3600)))
        }
        _ => sc.range(0, 4, 1, 2).for_each(|n| assert_ne!(n, 3, "three is refused")),
    }
}

fn save(sc: &Context, folder: &str) -> Result<()> {
    let sales = totals(sc)?;
    sales.save(format!("{folder}/table")).parquet()?;
    assert_eq!(sc.parquet::<Sale>(format!("{folder}/table")).collect()?, sales.collect()?);

    let lines = format!("{folder}/lines");
    sales.take(2)?.iter().try_for_each(|sale| sc.emit(sale))?;
    sc.parallelize(["7", "seven"], 1).save_as_text_file(&lines)?;
    assert_eq!(sc.read_to_string(format!("{lines}/part-00000"))?, "7\nseven\n");
    assert_eq!(sc.list(&lines)?.len(), 2);
    let commented = sc.read(&lines).no_header().comment('s').csv::<(u8,)>();
    assert_eq!(commented.collect()?, [(7,)]);
    let numbers = sc.read(&lines).try_map_lines(|line| Ok(line.parse::<u8>()?));
    assert!(numbers.count().is_err_and(|error| error.message().contains("line 2")));
    assert!(format!("{:?}", Error::msg("traced")).contains("every_request::"));
    println!("saved");
    Ok(())
}

fn tables(sc: &Context, connection: &str) -> Result<()> {
    let sales = totals(sc)?;
    assert_eq!(sales.save_table(connection, "sales").replace()?.records, 200);
    let stored = sc.read_table(connection, "sales").split_by("shop").partitions(2).rows::<Sale>();
    assert_eq!(stored.sort_by(|sale| sale.shop).collect()?, sales.collect()?);
    let query = sc.read_query(connection, "select * from sales where shop < $1 order by shop");
    query.bind(2).rows::<Sale>().collect()?.iter().try_for_each(|sale| sc.emit(sale))
}

/// Shuffles, spills, caches and counts.
fn totals(sc: &Context) -> Result<Rdd<Sale>> {
    sc.set_spill_threshold(2048);
    let (calls, largest) = (sc.counter("calls"), sc.accumulator(0, i64::max));
    let counted = calls.clone();
    let numbers = sc.range(0, 600, 1, 2).map(move |n| (counted.add(1), n).1).cache();
    numbers.for_each(|n| largest.add(n))?;
    let totals = numbers.map(|n| (n % 200, n)).reduce_by_key(|a, b| a + b).sort_by_key();
    let totals = totals.map(|(shop, cents)| Sale { shop, cents }).checkpoint()?;
    numbers.unpersist();
    assert_eq!((calls.value(), largest.value()), (600, 599));
    Ok(totals)
}
