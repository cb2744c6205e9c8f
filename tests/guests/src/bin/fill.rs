//! `fill DRIVER_MB TASKS TASK_MB GATE`: the driver, then each task, writes to that much memory.
//! Whichever does so last holds it until the file GATE exists, or for a moment if GATE is `-`.

use std::hint::black_box;
use std::time::Duration;

use wisk_sdk::prelude::*;

fn main() -> Result<()> {
    let sc = Context::new();
    let args: Vec<String> = std::env::args().skip(1).collect();
    let (driver_mb, tasks, task_mb): (usize, i64, usize) =
        (args[0].parse()?, args[1].parse()?, args[2].parse()?);
    let (held, gate) = (fill(driver_mb), args[3].clone());
    if tasks == 0 {
        hold(&gate)?;
    } else {
        let run = move |_| {
            let held = fill(task_mb);
            hold(&gate).map(|()| black_box(held).len())
        };
        sc.range(0, tasks, 1, tasks as usize).try_map(run).collect()?;
    }
    sc.emit(&black_box(held).len())
}

fn fill(mb: usize) -> Vec<Vec<u8>> {
    black_box((0..mb.div_ceil(10)).map(|_| vec![1; 10 << 20]).collect())
}

fn hold(gate: &str) -> Result<()> {
    println!("started");
    loop {
        std::thread::sleep(Duration::from_millis(100));
        if gate == "-" || Context::new().exists(gate)? {
            return Ok(());
        }
    }
}
