//! Programs whose results and plans were recorded from Apache Spark 4.3.
//!
//! With no argument it emits the cases' names. Given one, it runs that case, which asserts Spark's
//! result, and emits the plan that Spark made, for the test to compare with the report.

mod actions;
mod keyed;
mod narrow;
mod plans;

use std::fmt::Debug;

use wisk_sdk::prelude::*;

/// For each action, the task count of each stage that ran and the number of skipped stages.
/// `None` where the plan is one of Spark's heuristics.
type Plan = Option<&'static [(&'static [u32], u32)]>;

type Case = (&'static str, Plan, fn(Context) -> Result<()>);

/// Each case is `"name" PLAN => BODY`, where the plan is `heuristic` or `[[tasks…] - skipped, …]`.
macro_rules! cases {
    (@plan heuristic) => { None };
    (@plan [$([$($tasks:literal),*] $(- $skipped:literal)?),*]) => {
        Some(&[$((&[$($tasks),*], 0 $(+ $skipped)?)),*])
    };
    ($sc:ident; $($name:literal $plan:tt => $body:block)*) => {
        pub const CASES: &[Case] = &[$(($name, cases!(@plan $plan), |$sc: Context| { let _ = $sc; $body; Ok(()) })),*];
    };
}
use cases;

fn main() -> Result<()> {
    let sc = Context::new();
    let mut cases =
        [narrow::CASES, keyed::CASES, actions::CASES, plans::CASES].into_iter().flatten();
    let Some(wanted) = std::env::args().nth(1) else {
        return cases.try_for_each(|(name, ..)| sc.emit(name));
    };
    let (_, plan, run) = cases.find(|(name, ..)| *name == wanted).ok_or("no such case")?;
    run(sc)?;
    sc.emit(plan)
}

/// Key `k` goes to partition `k % n`.
#[derive(PartialEq)]
struct Modulo(usize);

impl Partitioner<i32> for Modulo {
    fn num_partitions(&self) -> usize {
        self.0
    }

    fn partition(&self, key: &i32) -> usize {
        *key as usize % self.0
    }
}

#[track_caller]
fn sized<T: 'static>(out: Rdd<T>, partitions: usize) -> Rdd<T> {
    assert_eq!(out.num_partitions().unwrap(), partitions);
    out
}

/// Only pairs can have a partitioner.
#[track_caller]
fn placed<K: 'static, V: 'static>(out: Rdd<(K, V)>, partitions: usize) -> Rdd<(K, V)> {
    assert!(out.partitioner().is_some());
    sized(out, partitions)
}

#[track_caller]
fn unplaced<K: 'static, V: 'static>(out: Rdd<(K, V)>, partitions: usize) -> Rdd<(K, V)> {
    assert!(out.partitioner().is_none());
    sized(out, partitions)
}

#[track_caller]
fn in_any_order<T: Data + Debug + PartialEq>(out: Rdd<T>, expected: &[T]) {
    let found = out.collect().unwrap();
    let count = |all: &[T], record| all.iter().filter(|&other| other == record).count();
    let same = expected.iter().all(|record| count(&found, record) == count(expected, record));
    assert!(same && found.len() == expected.len(), "{found:?} is not {expected:?}");
}

#[track_caller]
fn in_partitions<T: Data + Debug + PartialEq>(out: Rdd<T>, expected: &[&[T]]) {
    assert_eq!(out.glom().collect().unwrap(), expected);
}

#[track_caller]
fn fails<T>(outcome: Result<T>, cause: &str) {
    let error = outcome.err().expect("it should have failed");
    assert!(error.message().contains(cause), "{error}");
}

fn numbers(records: impl IntoIterator<Item = i32>, partitions: usize) -> Rdd<i32> {
    Context::new().parallelize(Vec::from_iter(records), partitions)
}

fn letters(letters: &str, partitions: usize) -> Rdd<char> {
    Context::new().parallelize(letters.chars(), partitions)
}

/// Written as `1a 2b`.
fn labels(pairs: &str, partitions: usize) -> Rdd<(i32, char)> {
    let pair = |pair: &str| (pair[..1].parse().unwrap(), pair.as_bytes()[1].into());
    Context::new().parallelize(pairs.split(' ').map(pair), partitions)
}

fn scores() -> Rdd<(char, i32)> {
    Context::new().parallelize("abacba".chars().zip(1..), 3)
}

fn left() -> Rdd<(i32, char)> {
    labels("1a 2b 2c 3d", 2)
}

fn right() -> Rdd<(i32, i32)> {
    Context::new().parallelize([(2, 20), (2, 21), (3, 30), (4, 40)], 3)
}

fn add(a: i32, b: i32) -> i32 {
    a + b
}

const SUMS: &[(char, i32)] = &[('a', 10), ('b', 7), ('c', 4)];
