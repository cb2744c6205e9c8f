//! Operators that shuffle.

use super::*;

cases! { sc;
    "repartition" [[2, 5]] => {
        in_any_order(sized(numbers(1..=10, 2).repartition(5), 5), &Vec::from_iter(1..=10));
    }
    "distinct" [[3, 3]] => {
        in_any_order(sized(numbers([3, 1, 3, 2, 1, 3, 4], 3).distinct(), 3), &[1, 2, 3, 4]);
    }
    "distinct-on-partitioned-input" [[3, 2]] => {
        let out = labels("1a 1a 1b 2a 2a", 3).partition_by(2).distinct();
        in_any_order(placed(out, 2), &[(1, 'a'), (1, 'b'), (2, 'a')]);
    }
    "intersection-drops-duplicates" [[2, 3, 3]] => {
        let out = numbers([1, 2, 2, 3, 3, 4], 2).intersection(&numbers([2, 2, 3, 5], 3));
        in_any_order(sized(out, 3), &[2, 3]);
    }
    "subtract-keeps-duplicates" [[2, 5, 2]] => {
        let out = numbers([1, 1, 2, 2, 3, 4], 2).subtract(&numbers([2, 4, 9], 5));
        in_any_order(sized(out, 2), &[1, 1, 3]);
    }
    "sort-by" heuristic => {
        let out = numbers([5, -3, 9, 1, -7, 2, 8, -6, 4], 3).sort_by(|n| n * n);
        assert_eq!(sized(out, 3).collect()?, [1, 2, -3, 4, 5, -6, -7, 8, 9]);
    }
    "sort-by-key-descending" heuristic => {
        let words = ["pear", "Zoo", "apple", "fig", "", "figs"].map(String::from);
        let out = sc.parallelize(words.into_iter().zip(1..), 3).sort_by_key_with(2, false);
        let (keys, values): (Vec<String>, Vec<i32>) = placed(out, 2).collect()?.into_iter().unzip();
        assert_eq!(keys, ["pear", "figs", "fig", "apple", "Zoo", ""]);
        assert_eq!(values, [1, 6, 4, 3, 2, 5]);
    }
    "sort-by-key-few-distinct-keys" heuristic => {
        let out = numbers([2, 1, 2, 1, 2, 1], 2).map(|key| (key, 0)).sort_by_key_with(6, true);
        assert_eq!(placed(out, 3).collect()?, [[(1, 0); 3], [(2, 0); 3]].concat());
    }
    "sort-into-one-partition" [[3, 1]] => {
        let out = numbers([4, 2, 5, 1, 3], 3).sort_by_with(1, true, |&n| n);
        assert_eq!(sized(out, 1).collect()?, [1, 2, 3, 4, 5]);
    }
    "group-by" [[4, 4]] => {
        let out = placed(numbers(1..=10, 4).group_by(|n| n % 3), 4);
        in_any_order(out, &[(0, vec![3, 6, 9]), (1, vec![1, 4, 7, 10]), (2, vec![2, 5, 8])]);
    }
    "reduce-by-key" [[3, 3]] => {
        in_any_order(placed(scores().reduce_by_key(add), 3), SUMS);
    }
    "fold-by-key-zero-per-partition" [[3, 2]] => {
        let out = sc.parallelize("aababc".chars().zip(1..), 3).fold_by_key_with(2, 100, add);
        in_any_order(placed(out, 2), &[('a', 207), ('b', 208), ('c', 106)]);
    }
    "aggregate-by-key" [[3, 2]] => {
        let merge = |a: (i32, i32), b: (i32, i32)| (a.0 + b.0, a.1 + b.1);
        let out = scores().aggregate_by_key_with(2, (0, 0), move |sum, n| merge(sum, (n, 1)), merge);
        in_any_order(placed(out, 2), &[('a', (10, 3)), ('b', (7, 2)), ('c', (4, 1))]);
    }
    "combine-by-key-counts-calls" [[2, 3]] => {
        let out = letters("aaababbc", 2).map(|key| (key, 0)).combine_by_key_with(
            3,
            |_| [1, 0, 0],
            |[creates, adds, merges], _| [creates, adds + 1, merges],
            |a, b| [a[0] + b[0], a[1] + b[1], a[2] + b[2] + 1],
        );
        in_any_order(placed(out, 3), &[('a', [2, 2, 1]), ('b', [2, 1, 1]), ('c', [1, 0, 0])]);
    }
    "group-by-key" [[3, 5]] => {
        let out = placed(scores().group_by_key_with(5), 5);
        in_any_order(out, &[('a', vec![1, 3, 6]), ('b', vec![2, 5]), ('c', vec![4])]);
    }
    "cogroup" [[2, 3, 3]] => {
        in_any_order(placed(left().cogroup(&right()), 3), &[
            (1, (vec!['a'], vec![])),
            (2, (vec!['b', 'c'], vec![20, 21])),
            (3, (vec!['d'], vec![30])),
            (4, (vec![], vec![40])),
        ]);
    }
    "join-duplicate-keys" [[2, 3, 3]] => {
        in_any_order(placed(left().join(&right()), 3), &MATCHES);
    }
    "left-outer-join" [[2, 3, 3]] => {
        let matches = MATCHES.map(|(key, (a, b))| (key, (a, Some(b))));
        let expected = [&matches[..], &[(1, ('a', None))]].concat();
        in_any_order(placed(left().left_outer_join(&right()), 3), &expected);
    }
    "right-outer-join" [[2, 3, 4]] => {
        let matches = MATCHES.map(|(key, (a, b))| (key, (Some(a), b)));
        let expected = [&matches[..], &[(4, (None, 40))]].concat();
        in_any_order(placed(left().right_outer_join_with(4, &right()), 4), &expected);
    }
    "full-outer-join" [[2, 3, 3]] => {
        let matches = MATCHES.map(|(key, (a, b))| (key, (Some(a), Some(b))));
        let expected = [&matches[..], &[(1, (Some('a'), None)), (4, (None, Some(40)))]].concat();
        in_any_order(placed(left().full_outer_join(&right()), 3), &expected);
    }
    "subtract-by-key" [[2, 4, 2]] => {
        let out = labels("1a 1a 2b 3c", 2).subtract_by_key(&sc.parallelize([(2, 0), (9, 0)], 4));
        in_any_order(placed(out, 2), &[(1, 'a'), (1, 'a'), (3, 'c')]);
    }
    "partition-by-custom" [[2, 4]] => {
        let out = numbers([7, 0, 4, 9, 1, 8, 12], 2).map(|n| (n, n * n)).partition_by(Modulo(4));
        let expected: &[&[_]] = &[&[(0, 0), (4, 16), (8, 64), (12, 144)], &[(1, 1), (9, 81)], &[], &[(7, 49)]];
        let mut found = placed(out, 4).glom().collect()?;
        found.iter_mut().for_each(|partition| partition.sort());
        assert_eq!(found, expected);
    }
    "repartition-and-sort-within-partitions" [[3, 2]] => {
        let pairs = numbers([8, 3, 5, 0, 9, 4, 1, 6], 3).map(|n| (n, -n));
        in_partitions(
            placed(pairs.repartition_and_sort_within_partitions(Modulo(2)), 2),
            &[&[(0, 0), (4, -4), (6, -6), (8, -8)], &[(1, -1), (3, -3), (5, -5), (9, -9)]],
        );
    }
}

const MATCHES: [(i32, (char, i32)); 5] =
    [(2, ('b', 20)), (2, ('b', 21)), (2, ('c', 20)), (2, ('c', 21)), (3, ('d', 30))];
