//! A job to profile: `TASKS MILLIS|forever`. Each task of the first stage spends that time in `grind`,
//! and a tenth of it each in `polish` and asleep. The second stage only sleeps.

use std::hint::black_box;
use std::time::{Duration, Instant};

use wisk_sdk::prelude::*;

fn main() -> Result<()> {
    let sc = Context::new();
    let args: Vec<String> = std::env::args().collect();
    let tasks: usize = args[1].parse()?;
    let time = args[2].parse().map_or(Duration::MAX, Duration::from_millis);
    let pairs = sc.range(0, tasks as i64, 1, tasks).map(move |key| {
        let sum = grind(time) ^ polish(time / 10);
        std::thread::sleep(time / 10);
        (key % 2, sum)
    });
    let sums = pairs.reduce_by_key(|a, b| a ^ b);
    sc.emit(&sums.map(move |_| std::thread::sleep(time / 4)).count()?)
}

#[inline(never)]
fn grind(time: Duration) -> u64 {
    spin(time, 3)
}

#[inline(never)]
fn polish(time: Duration) -> u64 {
    spin(time, 5)
}

#[inline(always)]
fn spin(time: Duration, factor: u64) -> u64 {
    let (started, mut state) = (Instant::now(), 1u64);
    while started.elapsed() < time {
        // For ever, it makes no call at all.
        for _ in 0..if time == Duration::MAX { u64::MAX } else { 100_000 } {
            state = black_box(state.wrapping_mul(factor) ^ 7);
        }
    }
    state
}
