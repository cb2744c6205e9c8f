//! `resumable CASE [ARG]`: jobs whose driver a test stops, for a new attempt to resume.
//!
//! Each halts in a task until there is a file `go` in the data root. Tasks print a line when they
//! have done their work, so the log shows what ran twice.

use std::hash::{BuildHasher, RandomState};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use wisk_sdk::prelude::*;

fn main() -> Result<()> {
    let sc = Context::new();
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args[0].as_str() {
        "rounds" => rounds(sc),
        "everything" => everything(sc),
        "large" => large(sc),
        "shuffle" => shuffle(sc),
        "appends" => appends(sc),
        "unrepeatable" => unrepeatable(sc),
        "table" => count_twice(sc, sc.read_table("db", "numbers").rows()),
        "table-checkpoint" => {
            count_twice(sc, sc.read_table("db", "numbers").rows::<i64>().checkpoint()?)
        }
        "long-loop" => long_loop(sc, args[1].parse()?),
        "long-save" => long_save(sc, args[1].parse()?),
        other => panic!("there is no case {other}"),
    }
}

/// It goes on printing, so that a test can count the worker's reports.
fn wait_for_go() {
    while !Context::new().exists("go").unwrap() {
        println!("waiting");
        sleep(Duration::from_millis(50));
    }
}

fn halt(sc: Context) -> Result<()> {
    sc.range(0, 1, 1, 1).for_each(|_| wait_for_go())
}

fn now() -> Result<u64> {
    Ok(SystemTime::UNIX_EPOCH.elapsed()?.as_micros() as u64)
}

fn logged<T: 'static>(rdd: &Rdd<T>, name: String) -> Rdd<T> {
    rdd.map_partitions_with_index(move |partition, records| {
        println!("ran {name}.{partition};");
        records
    })
}

/// Each round mixes the time into the state, and emits the time and the state's sum.
fn rounds(sc: Context) -> Result<()> {
    let counter = sc.counter("mixed");
    let mut state = sc.range(0, 100, 1, 3).map(|key| (key as u64, 1u64));
    for round in 1..=12 {
        let (time, counter) = (now()?, counter.clone());
        let mixed = state.map(move |(key, value)| {
            if round == 8 {
                wait_for_go();
            }
            counter.add(1);
            ((key + 1) % 100, (value * 31 + key + time) % 1_000_003)
        });
        state = logged(&mixed, format!("round{round}")).reduce_by_key(|a, b| a + b).checkpoint()?;
        let sum: u64 = state.values().sum()?;
        println!("round {round} at {time} gave {sum}");
        sc.emit(&(time, sum))?;
    }
    Ok(())
}

/// Prints all that the host tells it before the halt, and emits the same after it.
fn everything(sc: Context) -> Result<()> {
    let began = Instant::now();
    let (counter, largest) = (sc.counter("seen"), sc.accumulator(0, i64::max));
    let numbers = logged(&sc.range(0, 100, 1, 2), "numbers".to_owned());
    numbers.for_each(|number| (counter.add(1), largest.add(number)).1)?;
    counter.add(1000);
    let failure = numbers.for_each(|number| assert_ne!(number, 7)).unwrap_err();
    sleep(Duration::from_millis(20));
    let told = format!(
        "{:?}",
        (
            (now()?, began.elapsed(), RandomState::new().hash_one(0)),
            (
                sc.list("inputs")?.len(),
                sc.read_to_string("inputs/a")?,
                sc.read_bytes("absent").is_err()
            ),
            (std::fs::read_to_string("attached")?, std::fs::metadata("attached")?.modified()?),
            (std::fs::read_dir(".")?.count(), largest.value(), counter.value(), failure.code()),
        )
    );
    println!("told {told}");
    let before = Instant::now();
    halt(sc)?;
    assert!(Instant::now() > before);
    sc.emit(&told)
}

/// Reads the file `large`, and collects as many bytes again.
fn large(sc: Context) -> Result<()> {
    let read = sc.read_bytes("large")?;
    let lines = logged(&sc.range(0, read.len() as i64 / 1000, 1, 2), "lines".to_owned());
    let collected = lines.map(|number| format!("{number:1000}")).collect()?;
    halt(sc)?;
    sc.emit(&(read.iter().map(|byte| u64::from(*byte)).sum::<u64>(), collected.concat().len()))
}

/// One action, halted in its last task. With a file `pace`, each map task takes a moment.
fn shuffle(sc: Context) -> Result<()> {
    let counter = sc.counter("mapped");
    let numbers = logged(&sc.range(0, 1200, 1, 12), "map".to_owned()).map(move |number| {
        if number % 100 == 0 && Context::new().exists("pace").unwrap() {
            sleep(Duration::from_millis(200));
        }
        counter.add(1);
        (number % 40, number)
    });
    let sums = halted_in(&numbers.reduce_by_key(|a, b| a + b), 11);
    sc.emit(&logged(&sums, "reduce".to_owned()).values().sum()?)
}

fn halted_in<T: 'static>(rdd: &Rdd<T>, halted: usize) -> Rdd<T> {
    rdd.map_partitions_with_index(move |partition, records| {
        if partition == halted {
            wait_for_go();
        }
        records
    })
}

/// Appends to one folder three times, and halts in the last task of the second save.
fn appends(sc: Context) -> Result<()> {
    for save in 0..3 {
        let numbers = sc.range(save * 40, save * 40 + 40, 1, 4);
        let numbers = if save == 1 { halted_in(&numbers, 3) } else { numbers };
        logged(&numbers, format!("save{save}")).save("out").append().text()?;
    }
    sc.emit(&sc.text_file("out").try_map(|line| Ok(line.parse::<i64>()?)).collect()?)
}

/// Caches what differs each time, and emits whether two actions saw the same.
fn unrepeatable(sc: Context) -> Result<()> {
    let times = sc.range(0, 2, 1, 2).try_map(|_| now()).cache();
    let first = times.collect()?;
    halt(sc)?;
    sc.emit(&(first == times.collect()?))
}

fn count_twice(sc: Context, numbers: Rdd<i64>) -> Result<()> {
    let first = numbers.count()?;
    halt(sc)?;
    sc.emit(&(first, numbers.count()?))
}

fn slowly<T: 'static>(rdd: &Rdd<T>) -> Rdd<T> {
    rdd.map_partitions(|records| {
        sleep(Duration::from_millis(250));
        records
    })
}

fn long_loop(sc: Context, rounds: u64) -> Result<()> {
    let mut state = sc.range(0, 100, 1, 6).map(|key| (key as u64, 0u64));
    for round in 0..rounds {
        let moved = slowly(&state).map(move |(key, value)| ((key + 1) % 100, value + round));
        state = moved.reduce_by_key(|a, b| a + b).checkpoint()?;
    }
    sc.emit(&state.values().sum()?)
}

fn long_save(sc: Context, tasks: usize) -> Result<()> {
    slowly(&sc.range(0, tasks as i64, 1, tasks)).save_as_text_file("long")?;
    let numbers = sc.text_file("long").try_map(|line| Ok(line.parse::<i64>()?));
    sc.emit(&(numbers.count()?, numbers.sum()?))
}
