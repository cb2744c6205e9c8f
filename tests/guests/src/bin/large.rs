//! Jobs that are large in data, partitions or lineage: `large CASE SIZE`. Each emits one row.

use wisk_sdk::prelude::*;

/// A permutation of the numbers, in no useful order.
fn scrambled(n: i64) -> u64 {
    (n as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// A hundred bytes.
fn line(n: i64) -> String {
    format!("{:020}", scrambled(n)).repeat(5)
}

fn main() -> Result<()> {
    let sc = Context::new();
    let args: Vec<String> = std::env::args().skip(1).collect();
    let size: i64 = args[1].parse()?;
    let numbers = |partitions| sc.range(0, size, 1, partitions);
    // Key 0 has all the lines but the last, which key 1 has.
    let hot = || numbers(2).map(move |n| (u8::from(n == size - 1), line(n)));

    match args[0].as_str() {
        "sort" => {
            let sorted = numbers(2).map(line).sort_by(|line| Text::from(&line[..15]));
            let runs = sorted.map_partitions(|lines| {
                let runs = lines.map(|line| (1, Text::from(&line[..15]), Text::from(&line[..15])));
                runs.reduce(join_runs)
            });
            sc.emit(&runs.reduce(join_runs)?.0)
        }
        "reduce" => {
            let twice = numbers(2).union(&sc.range(0, size / 10, 1, 1));
            let counts = twice.map(|n| (scrambled(n), 1u64)).reduce_by_key_with(2, |a, b| a + b);
            let add = |a: [u64; 2], b: [u64; 2]| [a[0] + b[0], a[1] + b[1]];
            sc.emit(&counts.aggregate([0, 0], |sums, (_, count)| add(sums, [1, count]), add)?)
        }
        "hot-join" => {
            let few = sc.parallelize([(0, 'a'), (0, 'b'), (2, 'c')], 1);
            sc.emit(&few.full_outer_join(&hot()).count()?)
        }
        "hot-sorted-group" => {
            let groups = hot().map_sorted_groups(
                |line| Text::from(&line[..15]),
                |_, lines| {
                    let heads = lines.map(|line| Text::from(&line[..15]));
                    heads.map(|head| (1, head.clone(), head)).reduce(join_runs).map(|run| run.0)
                },
            );
            sc.emit(&groups.lookup(&0)?)
        }
        "hot-group" => sc.emit(&hot().group_by_key().count()?),
        "large-records" => {
            let megabytes = numbers(1).map(|n| vec![n as u8; 1 << 20]);
            sc.emit(&megabytes.filter(|bytes| bytes[7] % 2 == 0).count()?)
        }
        "wide-shuffle" => {
            let pairs = sc.range(0, size * size, 1, size as usize).map(move |n| (n % size, 1u64));
            sc.emit(&pairs.reduce_by_key(|a, b| a + b).values().sum()?)
        }
        "top" => {
            let rows = sc.range(0, size * 1000, 1, size as usize).map(|n| (n, line(n).repeat(3)));
            let top = rows.top_by(1000, |(n, _)| n % 1000)?;
            sc.emit(&top.iter().map(|(n, _)| n).collect::<Vec<_>>())
        }
        "self-zips" => {
            let mut doubled = sc.range(1, 3, 1, 2);
            for _ in 0..size {
                doubled = doubled.zip(&doubled).map(|(a, b)| a + b).cache();
            }
            sc.emit(&doubled.collect()?)
        }
        "loop" => {
            let mut pairs = sc.range(0, 1000, 1, 2).map(|n| (n as u64, 0u64));
            for _ in 0..size {
                let moved = pairs.map(|(key, rounds)| ((key + 1) % 1000, rounds + 1));
                pairs = moved.reduce_by_key(u64::max).checkpoint()?;
            }
            sc.emit(&pairs.values().sum()?)
        }
        other => Err(format!("there is no case {other}").into()),
    }
}

/// A sorted run's length, first key and last key.
type Run = (u64, Text, Text);

fn join_runs(earlier: Run, later: Run) -> Run {
    assert!(earlier.2 <= later.1, "{} comes before {}", earlier.2, later.1);
    (earlier.0 + later.0, earlier.1, later.2)
}
