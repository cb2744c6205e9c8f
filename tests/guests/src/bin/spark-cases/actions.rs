//! Actions.

use super::*;

cases! { sc;
    "lookup-scans-without-partitioner" [[3], [3]] => {
        let out = unplaced(scores(), 3);
        assert_eq!((out.lookup(&'a')?, out.lookup(&'z')?), (vec![1, 3, 6], vec![]));
    }
    "lookup-reads-one-partition" [[3, 1], [1] - 1] => {
        let out = placed(scores().partition_by(4), 4);
        assert_eq!((out.lookup(&'a')?, out.lookup(&'z')?), (vec![1, 3, 6], vec![]));
    }
    "count-by-key" heuristic => {
        assert_eq!(scores().count_by_key()?, [('a', 3), ('b', 2), ('c', 1)].into());
    }
    "count-by-value" heuristic => {
        assert_eq!(letters("xyxzxy", 4).count_by_value()?, [('x', 3), ('y', 2), ('z', 1)].into());
    }
    "collect-as-map-last-wins" [[3]] => {
        assert_eq!(scores().collect_as_map()?, [('a', 6), ('b', 5), ('c', 4)].into());
    }
    "reduce-skips-empty-partitions" [[6]] => {
        assert_eq!(numbers([2, 3, 7], 6).reduce(|a, b| a * b)?, 42);
    }
    "reduce-on-empty" [[3]] => {
        fails(numbers([], 3).reduce(add), "empty");
    }
    "fold-zero-per-partition-plus-one" [[4]] => {
        assert_eq!(numbers(1..=3, 4).fold(100, add)?, 506);
    }
    "aggregate" [[3]] => {
        let words = sc.parallelize(["ox", "hen", "goat", "cow", "horse"], 3);
        let merge = |a: (i32, i32), b: (i32, i32)| (a.0 + b.0, a.1 + b.1);
        let sums = words.aggregate((1000, 0), |sum, word| merge(sum, (word.len() as i32, 1)), merge)?;
        assert_eq!(sums, (4017, 5));
    }
    "tree-reduce" heuristic => {
        assert_eq!(numbers(1..=100, 16).tree_reduce(2, add)?, 5050);
    }
    "tree-aggregate-few-partitions" heuristic => {
        assert_eq!(numbers(1..=20, 4).tree_aggregate(2, 0, |sum, n| sum + n * n, add)?, 2870);
    }
    "count-and-first" heuristic => {
        let out = numbers(1..=12, 4).filter(|&n| n > 1);
        assert_eq!((out.count()?, out.first()?), (11, 2));
    }
    "first-on-empty" heuristic => {
        fails(numbers([], 3).first(), "empty");
    }
    "take-widens-its-search" heuristic => {
        assert_eq!(numbers(1..=60, 30).filter(|&n| n > 20).take(3)?, [21, 22, 23]);
    }
    "take-zero-and-too-many" heuristic => {
        let out = numbers(1..=4, 2);
        assert_eq!((out.take(0)?, out.take(10)?), (vec![], vec![1, 2, 3, 4]));
    }
    "take-ordered-and-top" [[3], [3], [3]] => {
        let out = numbers([5, 1, 9, 3, 9, 1, 7], 3);
        assert_eq!((out.take_ordered(3)?, out.top(3)?), (vec![1, 1, 3], vec![9, 9, 7]));
        assert_eq!(out.top(20)?, [9, 9, 7, 5, 3, 1, 1]);
    }
    "min-max-sum-mean" [[3], [3], [3], [3]] => {
        let out = sc.parallelize([2.5, -1.0, 8.0, 4.5], 3);
        assert_close([out.min()?, out.max()?, out.sum()?, out.mean()?], [-1.0, 8.0, 14.0, 3.5]);
    }
    "stats" [[3]] => {
        let it = sc.parallelize([1.0, 2.0, 4.0, 8.0, 10.0], 3).stats()?;
        assert_close([it.count as f64, it.mean, it.min, it.max], [5.0, 5.0, 1.0, 10.0]);
        assert_close(
            [it.variance(), it.stdev(), it.sample_variance(), it.sample_stdev()],
            [12.0, 3.4641016151377544, 15.0, 3.872983346207417],
        );
    }
    "histogram-even-buckets" [[3], [3]] => {
        let it = sc.parallelize([0.0, 1.0, 2.0, 2.5, 4.0, 7.9, 8.0], 3).histogram(4)?;
        assert_eq!((it.edges, it.counts), (vec![0.0, 2.0, 4.0, 6.0, 8.0], vec![2, 2, 1, 2]));
    }
    "histogram-given-edges" [[2]] => {
        let out = sc.parallelize([-1.0, 0.0, 0.5, 1.0, 9.0, 10.0, 100.0, 101.0], 2);
        assert_eq!(out.histogram_with_edges(&[0.0, 1.0, 10.0, 100.0])?, [2, 2, 2]);
    }
    "is-empty" heuristic => {
        let out = numbers(1..=8, 4);
        assert_eq!((out.is_empty()?, out.filter(|&n| n > 8).is_empty()?), (false, true));
    }
    "empty-rdd-has-no-partitions" heuristic => {
        let out = sized(sc.empty().map(|n: i32| n + 1), 0);
        assert_eq!((out.collect()?, out.count()?), (vec![], 0));
        assert_eq!((out.fold(7, add)?, out.is_empty()?), (7, true));
    }
    "accumulators-in-foreach" [[4], [4]] => {
        let (total, halves) = (sc.counter("total"), sc.accumulator(0.0, |a, b| a + b));
        let out = numbers(1..=10, 4);
        out.for_each(|n| {
            total.add(n.into());
            halves.add(f64::from(n) / 2.0);
        })?;
        out.for_each_partition(|_| total.add(1000))?;
        assert_eq!((total.value(), halves.value()), (4055, 27.5));
    }
}

#[track_caller]
fn assert_close(found: [f64; 4], expected: [f64; 4]) {
    let close =
        found.iter().zip(expected).all(|(found, expected)| (found / expected - 1.0).abs() < 1e-9);
    assert!(close, "{found:?} is not {expected:?}");
}
