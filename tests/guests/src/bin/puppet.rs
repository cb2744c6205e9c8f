//! Does as its arguments say, for the tests of the service.

use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::thread::sleep;
use std::time::Duration;

use wisk_sdk::prelude::*;

const HOSTILE: &str =
    "nul\0 <script>alert(1)</script> \x1b[2J '; drop table wisk.jobs; -- \\u0000 é";

fn main() -> Result<()> {
    let sc = Context::new();
    let args: Vec<String> = std::env::args().skip(1).collect();
    let number = || args[1].parse::<u64>().unwrap();
    match args[0].as_str() {
        "echo" => args[1..].iter().try_for_each(|arg| sc.emit(arg))?,
        "json" => {
            args[1..].iter().try_for_each(|row| sc.emit(&row.parse::<serde_json::Value>()?))?
        }
        "sum" => sc.emit(&sum(&sc, number())?)?,
        // Emits a mark that tells this run from any other, once the named file exists.
        "gate" => {
            let mark = RandomState::new().hash_one(0).to_string();
            let before = sum(&sc, 100)?;
            println!("started {mark}");
            while !sc.exists(&args[1])? {
                sleep(Duration::from_millis(10));
            }
            println!("passed {mark}");
            sc.emit(&(mark, before + sum(&sc, 100)?))?;
        }
        // Emits the job's parallelism and a file's partitions and lines, after any gate has opened.
        "split" => {
            println!("started");
            while !sc.exists(&args[args.len() - 1])? {
                sleep(Duration::from_millis(10));
            }
            let lines = sc.text_file(&args[1]);
            sc.emit(&(sc.default_parallelism(), lines.num_partitions()?, lines.count()?))?;
        }
        "rows" => (0..number()).try_for_each(|row| sc.emit(&(row, "x".repeat(100))))?,
        "spin" => spin(),
        "sleep" => {
            println!("started");
            sleep(Duration::from_secs(3600));
        }
        "spin-in-tasks" => _ = sc.parallelize(vec![0; 8], 8).map(|_: u8| spin()).count()?,
        "panic" => {
            let numbers = sc.parallelize(vec![0, 1, 2], 3);
            numbers.map(|n: u8| assert!(n != 2, "two is too many")).count()?;
        }
        "hostile" => {
            println!("{HOSTILE}");
            std::io::stdout().write_all(b"bad \xff\xfe bytes\n").unwrap();
            sc.emit(&HOSTILE)?;
        }
        "hostile-panic" => {
            sc.parallelize(vec![0], 1).map(|n: u8| assert!(n != 0, "{HOSTILE}")).count()?;
        }
        other => panic!("no case {other}"),
    }
    Ok(())
}

/// Of the numbers below `end`, by way of a shuffle.
fn sum(sc: &Context, end: u64) -> Result<u64> {
    let pairs = sc.parallelize((0..end).collect::<Vec<_>>(), 4).map(|n| (n % 7, n));
    Ok(pairs.reduce_by_key(|a, b| a + b).collect()?.into_iter().map(|(_, sum)| sum).sum())
}

fn spin() {
    println!("started");
    loop {
        std::hint::black_box(());
    }
}
