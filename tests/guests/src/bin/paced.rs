//! `paced TASKS MILLIS`: each task sleeps, then adds its number to a sum that crosses a shuffle.

use std::time::Duration;

use wisk_sdk::prelude::*;

fn main() -> Result<()> {
    let args: Vec<u64> = std::env::args().skip(1).map(|arg| arg.parse().unwrap()).collect();
    let [tasks, millis] = args[..] else { panic!("usage: paced TASKS MILLIS") };
    let sc = Context::new();
    let sums = sc
        .parallelize((1..=tasks).collect::<Vec<_>>(), tasks as usize)
        .map(move |number| {
            std::thread::sleep(Duration::from_millis(millis));
            (0u8, number)
        })
        .reduce_by_key(|a, b| a + b);
    for (_, sum) in sums.collect()? {
        sc.emit(&sum)?;
    }
    Ok(())
}
