//! Sources, and operators that keep records in order.

use super::*;

cases! { sc;
    "parallelize-uneven" [[4]] => {
        in_partitions(numbers(1..=10, 4), &[&[1, 2], &[3, 4, 5], &[6, 7], &[8, 9, 10]]);
    }
    "parallelize-more-slices-than-items" [[5]] => {
        in_partitions(numbers(1..=3, 5), &[&[], &[1], &[], &[2], &[3]]);
    }
    "range-with-step" [[3]] => {
        in_partitions(sc.range(0, 20, 3, 3), &[&[0, 3], &[6, 9], &[12, 15, 18]]);
    }
    "range-descending" [[3]] => {
        in_partitions(sc.range(10, -5, -4, 3), &[&[10], &[6], &[2, -2]]);
    }
    "map-filter-flat-map" [[3]] => {
        let out = numbers(1..=9, 3).map(|n| n * 3).filter(|n| n % 2 == 0).flat_map(|n| [n, -n]);
        in_partitions(out, &[&[6, -6], &[12, -12, 18, -18], &[24, -24]]);
    }
    "map-partitions-sees-empty-partitions" [[4]] => {
        let out = numbers([5, 7], 4).map_partitions(|part| [part.sum::<i32>()]);
        assert_eq!(sized(out, 4).collect()?, [0, 5, 0, 7]);
    }
    "map-partitions-with-index" [[3]] => {
        let out = letters("abcde", 3).map_partitions_with_index(|i, it| it.map(move |c| (i as i32, c)));
        assert_eq!(unplaced(out, 3).collect()?, [(0, 'a'), (1, 'b'), (1, 'c'), (2, 'd'), (2, 'e')]);
    }
    "key-by-keys-values" [[2], [2], [2]] => {
        let words = ["ox", "hen", "goat", "cow"].map(String::from);
        let out = unplaced(sc.parallelize(words.clone(), 2).key_by(|word| word.len() as i32), 2);
        assert!(out.collect()?.into_iter().eq([2, 3, 4, 3].into_iter().zip(words.clone())));
        assert_eq!(out.keys().collect()?, [2, 3, 4, 3]);
        assert_eq!(out.values().collect()?, words);
    }
    "zip" [[2]] => {
        let out = unplaced(numbers(1..=5, 2).zip(&letters("abcde", 2)), 2);
        in_partitions(out, &[&[(1, 'a'), (2, 'b')], &[(3, 'c'), (4, 'd'), (5, 'e')]]);
    }
    "zip-unequal-sizes" [[2]] => {
        let out = unplaced(numbers(1..=4, 2).zip(&numbers(1..=3, 2)), 2);
        fails(out.collect(), "same number of records");
    }
    "zip-unequal-partition-counts" [] => {
        let out = numbers(1..=4, 2).zip(&numbers(1..=4, 4));
        fails(out.num_partitions(), "not 2 and 4");
        fails(out.collect(), "not 2 and 4");
    }
    "zip-partitions" [[3]] => {
        let sums = |a: Records<i32>, b: Records<i32>| [(a.sum::<i32>(), b.sum::<i32>())];
        let out = numbers(1..=7, 3).zip_partitions(&numbers([10, 20], 3), sums);
        assert_eq!(unplaced(out, 3).collect()?, [(3, 0), (7, 10), (18, 20)]);
    }
    "zip-with-index" heuristic => {
        let out = unplaced(numbers(1..=12, 4).filter(|n| !(3..=7).contains(n)).zip_with_index(), 4);
        in_partitions(out, &[&[(1, 0), (2, 1)], &[], &[(8, 2), (9, 3)], &[(10, 4), (11, 5), (12, 6)]]);
    }
    "zip-with-unique-id" [[3]] => {
        in_partitions(
            unplaced(letters("abcdefg", 3).zip_with_unique_id(), 3),
            &[&[('a', 0), ('b', 3)], &[('c', 1), ('d', 4)], &[('e', 2), ('f', 5), ('g', 8)]],
        );
    }
    "union-appends-partitions" [[5]] => {
        in_partitions(numbers(1..=3, 2).union(&numbers(3..=5, 3)), &[&[1], &[2, 3], &[3], &[4], &[5]]);
    }
    "union-partitioner-aware" [[2, 4, 3]] => {
        let [a, b] = [labels("0a 1b 2c", 2), labels("3x 1y", 4)].map(|it| it.partition_by(Modulo(3)));
        in_partitions(placed(a.union(&b), 3), &[&[(0, 'a'), (3, 'x')], &[(1, 'b'), (1, 'y')], &[(2, 'c')]]);
    }
    "union-different-partitioners" [[2, 4, 5]] => {
        let out = labels("0a 1b 2c", 2).partition_by(2).union(&labels("3x 1y", 4).partition_by(3));
        in_any_order(unplaced(out, 5), &[(0, 'a'), (1, 'b'), (1, 'y'), (2, 'c'), (3, 'x')]);
    }
    "cartesian" [[6]] => {
        in_partitions(unplaced(numbers(1..=3, 2).cartesian(&letters("abcd", 3)), 6), &[
            &[(1, 'a')],
            &[(1, 'b')],
            &[(1, 'c'), (1, 'd')],
            &[(2, 'a'), (3, 'a')],
            &[(2, 'b'), (3, 'b')],
            &[(2, 'c'), (2, 'd'), (3, 'c'), (3, 'd')],
        ]);
    }
    "coalesce-down" [[3]] => {
        let expected: &[&[i32]] = &[&[1, 2, 3, 4], &[5, 6, 7, 8], &[9, 10, 11, 12, 13, 14]];
        in_partitions(numbers(1..=14, 7).coalesce(3), expected);
    }
    "coalesce-cannot-grow" [[3]] => {
        in_partitions(numbers(1..=6, 3).coalesce(8), &[&[1, 2], &[3, 4], &[5, 6]]);
    }
    "broadcast-lookup" [[2]] => {
        let names = sc.broadcast(std::collections::HashMap::from([(1, "one"), (2, "two")]));
        let out = numbers([2, 3, 1], 2).map(move |n| names.value().get(&n).unwrap_or(&"?").to_string());
        assert_eq!(sized(out, 2).collect()?, ["two", "?", "one"]);
    }
    "user-code-fails" [[3]] => {
        let out = numbers(1..=6, 3).map(|n| if n == 4 { panic!("bad record 4") } else { n });
        fails(sized(out, 3).collect(), "bad record 4");
    }
}
