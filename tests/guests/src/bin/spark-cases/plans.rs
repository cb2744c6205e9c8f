//! Which shuffles are needed, and what is computed only once.

use super::*;

cases! { sc;
    "three-stage-join" [[3, 4, 2]] => {
        let doubled = labels("1A 2B 3C 4L", 2).map(|(key, letter)| (key, format!("{letter}{letter}")));
        let others = doubled.union(&labels("3G 5A 3Z 4A", 2).map_values(String::from));
        let out = labels("1a 2b 3c 4a 5h 3g 2l 1x", 3).partition_by(2).join(&others).values();
        let expected = "aA aAA aLL bBB cCC cG cZ gCC gG gZ hA lBB xAA".split(' ');
        let expected = expected.map(|pair| (pair.as_bytes()[0].into(), pair[1..].to_owned()));
        in_any_order(unplaced(out, 2), &Vec::from_iter(expected));
    }
    "map-values-and-filter-keep-partitioner" [[3, 2]] => {
        let out = scores().partition_by(2).map_values(|n| n * 10).filter(|&(_, n)| n > 10);
        in_any_order(placed(out.reduce_by_key(add), 2), &[('a', 90), ('b', 70), ('c', 40)]);
    }
    "flat-map-values-keeps-partitioner" [[3, 2]] => {
        let out = scores().partition_by(2).flat_map_values(|n| vec![n; n as usize % 3]);
        in_any_order(placed(out.reduce_by_key(add), 2), &[('a', 1), ('b', 14), ('c', 4)]);
    }
    "map-loses-partitioner" [[3, 2, 2]] => {
        in_any_order(placed(scores().partition_by(2).map(|pair| pair).reduce_by_key(add), 2), SUMS);
    }
    "partition-by-equal-partitioner-is-free" [[3, 2]] => {
        let out = scores().partition_by(2).partition_by(HashPartitioner::new(2));
        in_any_order(placed(out, 2), &[('a', 1), ('a', 3), ('a', 6), ('b', 2), ('b', 5), ('c', 4)]);
    }
    "shuffle-reused-by-later-actions" [[3, 2], [2] - 1] => {
        let out = placed(scores().reduce_by_key_with(2, add), 2);
        assert_eq!(out.count()?, 3);
        in_any_order(out, SUMS);
    }
    "uncached-is-recomputed" [[3], [3]] => {
        let out = counted_doubles();
        assert_eq!((out.count()?, out.reduce(add)?, sc.counter("calls").value()), (6, 42, 12));
    }
    "cached-is-computed-once" [[3], [3]] => {
        let (out, calls) = (counted_doubles().cache(), sc.counter("calls"));
        assert_eq!((calls.value(), out.count()?, out.reduce(add)?, calls.value()), (0, 6, 42, 6));
    }
    "co-partitioned-join-adds-no-shuffle" [[2, 3, 4]] => {
        let out = left().partition_by(4).join(&right().reduce_by_key_with(4, add));
        in_any_order(placed(out, 4), &[(2, ('b', 41)), (2, ('c', 41)), (3, ('d', 30))]);
    }
    "default-partitioner-existing-one-wins" [[3, 19, 2]] => {
        in_any_order(placed(join_with_wider(19), 2), &[(1, ('a', 10)), (2, ('b', 20))]);
    }
    "default-partitioner-ten-times-larger" [[3, 2, 20, 20]] => {
        in_any_order(placed(join_with_wider(20), 20), &[(1, ('a', 10)), (2, ('b', 20))]);
    }
    "diamond-shares-one-shuffle" [[3, 2]] => {
        let base = scores().reduce_by_key_with(2, add);
        let out = base.map_values(|n| n + 1).join(&base.filter(|&(_, n)| n > 4));
        in_any_order(placed(out, 2), &[('a', (11, 10)), ('b', (8, 7))]);
    }
    "self-join" [[3, 3, 3]] => {
        let pairs = labels("1a 1b 2c", 3);
        in_any_order(
            placed(pairs.join(&pairs), 3),
            &[(1, ('a', 'a')), (1, ('a', 'b')), (1, ('b', 'a')), (1, ('b', 'b')), (2, ('c', 'c'))],
        );
    }
    "empty-partitions-through-a-shuffle" [[3, 2]] => {
        let out = sc.parallelize(Vec::<(char, i32)>::new(), 3).reduce_by_key_with(2, add);
        in_any_order(placed(out, 2), &[]);
    }
}

fn counted_doubles() -> Rdd<i32> {
    let calls = Context::new().counter("calls");
    numbers(1..=6, 3).map(move |n| {
        calls.add(1);
        n * 2
    })
}

fn join_with_wider(partitions: usize) -> Rdd<(i32, (char, i32))> {
    labels("1a 2b", 3).partition_by(2).join(&numbers(1..=3, partitions).map(|n| (n, n * 10)))
}
