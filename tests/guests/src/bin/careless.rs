//! Lets the secrets TOKEN and PEM slip into its log, its counters and its errors.

use std::env::var;
use std::time::Duration;

use wisk_sdk::prelude::*;

fn main() -> Result<()> {
    let sc = Context::new();
    match std::env::args().nth(1).unwrap().as_str() {
        // Emits each value backwards, so that a test can tell it from a leak.
        "print" => {
            let in_tasks = sc.range(0, 8, 1, 8).try_map(|_| {
                std::thread::sleep(Duration::from_millis(20));
                println!("task: {}", var("TOKEN")?);
                Ok(var("TOKEN")?.chars().rev().collect::<String>())
            });
            let mut in_tasks = in_tasks.collect()?;
            in_tasks.dedup();
            sc.emit(&(in_tasks, var("PEM")?.chars().rev().collect::<String>()))?;
            println!("driver: {} {:?}", var("PEM")?, var("PEM")?);
            var("TOKEN")?.chars().for_each(|letter| eprint!("{letter}"));
            sc.counter(&format!("calls with {}", var("TOKEN")?)).add(1);
        }
        "panic" => {
            sc.range(0, 1, 1, 1).map(|n| assert!(n > 0, "bad {:?}", var("TOKEN"))).count()?;
        }
        "return" => return Err(format!("bad {}", var("TOKEN")?).into()),
        "path" => _ = sc.text_file(format!("bad/{}", var("TOKEN")?)).count()?,
        // The middle of a long error is left out, and each cut falls inside a copy of the value.
        "long" => return Err(format!("bad {}", format!("{} ", var("TOKEN")?).repeat(1000)).into()),
        other => panic!("no case {other}"),
    }
    Ok(())
}
