//! Text, floats and keys with an order of their own.

use std::cell::Cell;
use std::cmp::{Ordering, Reverse};
use std::hash::{BuildHasher, RandomState};

use proptest::prelude::*;
use wisk_sdk::prelude::*;

/// Texts of about the length at which a `Text` allocates, with every kind of whitespace and
/// characters that resemble it.
fn text() -> impl Strategy<Value = String> {
    let pieces = [
        "a", "b", "abcdefg", "\0", " ", "\t", "\n", "\x0b", "\x1f", "!", "é", "\u{85}", "\u{2003}",
    ];
    prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..14).prop_map(|all| all.concat())
}

proptest! {
    #![proptest_config(crate::seeded_config(3000))]

    #[test]
    fn text_behaves_as_a_string(shared in text(), a in text(), b in text()) {
        let (a, b) = (shared.clone() + &a, shared + &b);
        let (text, other) = (Text::from(a.as_str()), Text::from(b.clone()));
        prop_assert_eq!((text.as_str(), text.len(), text.is_empty()), (&*a, a.len(), a.is_empty()));
        prop_assert_eq!((text.cmp(&other), text == other), (a.cmp(&b), a == b));
        let hasher = RandomState::new();
        prop_assert_eq!(hasher.hash_one(&text), hasher.hash_one(a.as_str()));
        prop_assert_eq!(String::from(other), b);
    }

    #[test]
    fn words_are_the_standard_librarys(pieces in prop::collection::vec(text(), 0..12)) {
        let line = pieces.concat();
        let text = Text::from(&line);
        prop_assert!(text.split_whitespace().eq(line.split_whitespace()));
        prop_assert!(text.split_whitespace().rev().eq(line.split_whitespace().rev()));
    }
}

#[track_caller]
fn assert_sorts_stably<K: SortKey + Ord + Clone + Send + Sync>(keys: Vec<K>) {
    let numbered = Context::new().parallelize(keys.iter().cloned().zip(0..), 1);
    let mut expected: Vec<usize> = (0..keys.len()).collect();
    expected.sort_by_key(|&at| &keys[at]);
    assert_eq!(numbered.sort_by_key().values().collect().unwrap(), expected);
    expected.sort_by_key(|&at| Reverse(&keys[at]));
    assert_eq!(numbered.sort_by_key_with(1, false).values().collect().unwrap(), expected);
}

proptest! {
    #![proptest_config(crate::seeded_config(40))]

    #[test]
    fn keys_that_begin_alike_are_sorted_by_the_rest(
        shared in 0..150usize,
        ends in prop::collection::vec((text(), -2..3i64, 0..3u8), 0..400),
    ) {
        let long = |end: &str| "x".repeat(shared) + end;
        assert_sorts_stably(ends.iter().map(|(end, n, _)| (long(end), *n)).collect());
        assert_sorts_stably(ends.iter().map(|(end, n, m)| (Reverse(*n), *m, long(end))).collect());
        assert_sorts_stably(ends.iter().map(|(_, n, m)| (vec![*n; *m as usize], Reverse(*m))).collect());
    }
}

#[test]
fn keys_that_begin_alike_are_seldom_compared() -> Result<()> {
    thread_local!(static COMPARISONS: Cell<i64> = const { Cell::new(0) });
    #[derive(PartialEq, serde::Serialize, serde::Deserialize)]
    struct Counted(Reverse<i64>, String);
    impl PartialOrd for Counted {
        fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
            COMPARISONS.set(COMPARISONS.get() + 1);
            (self.0, &self.1).partial_cmp(&(other.0, &other.1))
        }
    }
    const KEYS: i64 = 20_000;
    let key = |&n: &i64| Counted(Reverse(n % 3), format!("/shop/items/{}", n * 7919 % KEYS));
    assert_eq!(Context::new().range(0, KEYS, 1, 1).sort_by(key).first()? % 3, 2);
    assert!((KEYS - 1..4 * KEYS).contains(&COMPARISONS.get()), "{}", COMPARISONS.get());
    Ok(())
}

#[test]
fn nan_sorts_last_and_zeros_tie() -> Result<()> {
    let floats = [f64::NAN, 0.0, f64::INFINITY, -0.0, -f64::NAN, -1.5, 0.0];
    let numbered = Context::new().parallelize(floats.into_iter().zip(0..), 3);
    assert_eq!(numbered.sort_by_key().values().collect()?, [5, 1, 3, 6, 2, 0, 4]);
    assert_eq!(numbered.sort_by_key_with(2, false).values().collect()?, [0, 4, 2, 1, 3, 6, 5]);
    assert_eq!(
        numbered.map(|(x, n)| ((1, x, -n), n)).sort_by_key().values().collect()?,
        [5, 6, 3, 1, 2, 4, 0]
    );
    assert!(numbered.keys().max()?.is_nan());
    assert_eq!(numbered.keys().min()?, -1.5);

    let counts = numbered.keys().map(Float).count_by_value()?;
    assert_eq!((counts[&Float(-0.0)], counts[&Float(f64::NAN)], counts.len()), (3, 2, 4));
    Ok(())
}

#[test]
fn a_keys_own_order_wins_over_its_bytes() -> Result<()> {
    let numbers = Context::new().range(0, 1000, 1, 3);
    let mut expected: Vec<i64> = (0..1000).collect();
    expected.sort_by_key(|n| (Reverse(n % 7), n % 2));
    assert_eq!(numbers.sort_by(|n| (Reverse(n % 7), n % 2)).collect()?, expected);
    Ok(())
}

/// Uses enough keys for lookups to be prefetched, including some whose hashes are all equal.
#[test]
fn large_tables_find_every_key() -> Result<()> {
    #[derive(Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
    struct Clashing(i64);
    impl std::hash::Hash for Clashing {
        fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
            self.0.max(30).hash(state);
        }
    }
    let keys = Context::new().range(0, 60_000, 1, 1).map(|n| (Clashing(n * 7919 % 20_000), 1));
    let counts = keys.reduce_by_key(|a, b| a + b);
    let mut joined = keys.join(&counts).map(|(key, (_, count))| (key.0, count)).collect()?;
    joined.sort();
    assert!(joined.into_iter().eq((0..60_000).map(|n| (n / 3, 3))));
    Ok(())
}

#[test]
fn similar_keys_spread_evenly() -> Result<()> {
    let numbers = Context::new().range(0, 16_000, 1, 2);
    let strided = numbers.map(|n| (n << 20, ())).partition_by(16).map_partitions(|it| [it.count()]);
    let named = numbers.map(|n| (format!("user-{n}"), ())).partition_by(16);
    for sizes in [strided, named.map_partitions(|it| [it.count()])] {
        assert!(sizes.collect()?.iter().all(|size| (850..1150).contains(size)));
    }
    let ranges =
        numbers.sort_by_with(8, true, |n| n * 7919 % 16_001).map_partitions(|it| [it.count()]);
    assert!(ranges.collect()?.iter().all(|size| (1500..2500).contains(size)));
    Ok(())
}
