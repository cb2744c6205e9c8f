//! Text, floats and keys with an order of their own.

use std::cmp::Reverse;
use std::collections::HashMap;

use proptest::prelude::*;
use wisk_sdk::prelude::*;

/// Around the length at which a `Text` allocates, with every kind of space and of near miss.
fn text() -> impl Strategy<Value = String> {
    let pieces = [
        "a", "b", "abcdefg", "\0", " ", "\t", "\n", "\x0b", "\x1f", "!", "é", "\u{85}", "\u{2003}",
    ];
    prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..14).prop_map(|all| all.concat())
}

proptest! {
    #![proptest_config(crate::seeded(3000))]

    #[test]
    fn text_behaves_as_a_string(shared in text(), a in text(), b in text()) {
        let (a, b) = (shared.clone() + &a, shared + &b);
        let (text, other) = (Text::from(a.as_str()), Text::from(b.clone()));
        prop_assert_eq!((text.as_str(), text.len(), text.is_empty()), (&*a, a.len(), a.is_empty()));
        prop_assert_eq!((text.cmp(&other), text == other), (a.cmp(&b), a == b));
        prop_assert!(HashMap::from([(text, ())]).contains_key(a.as_str()));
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

/// More keys than lookups are made for one by one, among them some whose hashes are all equal.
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
