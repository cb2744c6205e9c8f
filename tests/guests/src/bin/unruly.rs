//! Passes a limit or dies, as its arguments say: `[task] CASE [AMOUNT]`.

use std::hint::black_box;
use std::time::Duration;

use wisk_sdk::prelude::*;

fn main() -> Result<()> {
    let sc = Context::new();
    let args: Vec<String> = std::env::args().skip(1).collect();
    if args[0] != "task" {
        return misbehave(&sc, &args);
    }
    let second = sc.parallelize([false, true], 2).filter(|is_second| *is_second);
    second.try_map(move |_| misbehave(&Context::new(), &args[1..])).count().map(drop)
}

fn misbehave(sc: &Context, args: &[String]) -> Result<()> {
    let amount: usize = args.get(1).map_or(Ok(0), |amount| amount.parse())?;
    let kilobyte = "x".repeat(1024);
    let megabytes = || sc.range(0, amount as i64 * 1024, 1, 4).map(|key| (key, "x".repeat(1024)));
    match args[0].as_str() {
        "spin" => loop {
            black_box(());
        },
        "sleep" => std::thread::sleep(Duration::from_secs(3600)),
        "allocate" => loop {
            std::mem::forget(black_box(vec![1u8; 1 << 20]));
        },
        "recurse" => _ = black_box(recurse(black_box(0))),
        "recurse-with-buffers" => recurse_with(black_box(&[1; 4000])),
        "panic" => give_up("one too many"),
        "long-panic" => give_up(&kilobyte.repeat(100)),
        "exit" => {
            eprintln!("farewell");
            std::process::exit(3)
        }
        "abort" => {
            eprintln!("farewell");
            std::process::abort()
        }
        "print" => (0..amount).for_each(|line| println!("line {line} {kilobyte}")),
        "rows" => (0..amount).try_for_each(|_| sc.emit(&kilobyte))?,
        "counters" => {
            let counters: Vec<_> = (0..amount).map(|name| sc.counter(&name.to_string())).collect();
            sc.range(0, 1, 1, 1).for_each(|_| counters.iter().for_each(|it| it.add(1)))?;
        }
        "partitions" => sc.emit(&sc.range(0, 1, 1, amount).count()?)?,
        "lineage" => {
            let last = (0..amount).fold(sc.range(0, 1, 1, 1), |rdd, _| rdd.map(|n| n + 1));
            sc.emit(&last.first()?)?;
        }
        "capture" => {
            let table = vec![1u8; amount << 20];
            sc.emit(&sc.range(0, 1, 1, 1).map(move |at| table[at as usize]).count()?)?;
        }
        "shuffle" => sc.emit(&megabytes().reduce_by_key(|a, _| a).count()?)?,
        "cache" => sc.emit(&megabytes().cache().count()?)?,
        "collect" => sc.emit(&megabytes().collect()?.len())?,
        "save" => megabytes().values().save_as_text_file("out")?,
        other => panic!("no case {other}"),
    }
    Ok(())
}

#[inline(never)]
fn give_up(message: &str) {
    assert!(message.is_empty(), "{message}");
}

/// Fills WebAssembly's own stack.
#[inline(never)]
fn recurse(depth: u64) -> u64 {
    if depth == u64::MAX { 0 } else { recurse(depth + 1).rotate_left(1) ^ depth }
}

/// Fills the stack that Rust keeps in linear memory.
#[inline(never)]
fn recurse_with(outer: &[u8; 4000]) {
    if outer[0] == 1 {
        recurse_with(black_box(&[outer[0]; 4000]));
    }
}
