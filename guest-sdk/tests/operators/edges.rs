//! Empty input, bad arguments, failures and extreme lineages.

use wisk_sdk::prelude::*;

use crate::assert_fails;

#[test]
fn every_action_has_a_result_with_no_partitions_and_with_empty_ones() -> Result<()> {
    let sc = Context::new();
    for none in [sc.empty::<i64>(), sc.range(0, 0, 1, 9)] {
        let add = |a, b| a + b;
        let lists = [none.collect()?, none.take(1)?, none.top(1)?, none.take_ordered(1)?];
        assert!(lists.iter().all(Vec::is_empty));
        assert!(
            none.take_sample(true, 2, 0)?.is_empty() && none.take_sample(false, 2, 0)?.is_empty()
        );
        assert!(none.is_empty()? && none.count()? == 0 && none.to_local_iterator().count() == 0);
        assert_eq!([none.sum()?, none.fold(0, add)?, none.tree_aggregate(2, 0, add, add)?], [0; 3]);
        assert_eq!((none.mean()?, none.stats()?.count), (0.0, 0));
        assert!(none.stats()?.variance().is_nan() && none.count_by_value()?.is_empty());
        assert_eq!(none.histogram_with_edges(&[0.0, 1.0])?, [0]);
        none.for_each(|_| panic!("there is no record"))?;
        for outcome in
            [none.first(), none.min(), none.max(), none.reduce(add), none.tree_reduce(2, add)]
        {
            assert_fails(outcome, "empty_rdd", &["empty", "edges.rs"]);
        }
        assert_fails(none.histogram(2), "empty_rdd", &[]);

        let pairs = none.key_by(|&n| n);
        assert!(pairs.collect_as_map()?.is_empty() && pairs.count_by_key()?.is_empty());
        assert!(pairs.group_by_key().lookup(&1)?.is_empty());
        let some = sc.parallelize([(1, 1)], 2);
        let derived = [
            pairs.sort_by_key(),
            pairs.distinct().coalesce(2).checkpoint()?,
            pairs.repartition(2),
            pairs.subtract(&some),
            pairs.subtract_by_key(&some),
            pairs.intersection(&some),
            pairs.join(&some).values(),
            pairs.cartesian(&some).keys(),
            some.cartesian(&pairs).keys(),
            pairs.zip_with_index().keys(),
            pairs.union(&pairs),
        ];
        assert_eq!(sc.union(derived).count()?, 0);
    }
    Ok(())
}

#[test]
fn small_partitions_are_repartitioned_evenly() -> Result<()> {
    let sizes =
        Context::new().range(0, 100, 1, 50).repartition(4).map_partitions(|it| [it.count()]);
    let sizes = sizes.collect()?;
    assert!(sizes.iter().all(|size| (23..=27).contains(size)), "{sizes:?}");
    Ok(())
}

#[test]
fn a_bad_argument_is_an_error_that_names_the_call() {
    let sc = Context::new();
    let numbers = sc.range(0, 9, 1, 2);
    let bad = [
        sc.range(0, 9, 0, 2),
        sc.parallelize([1], 0),
        numbers.coalesce(0),
        numbers.repartition(0),
        numbers.distinct_with(0),
        numbers.sort_by_with(0, true, |&n| n),
        numbers.sample(false, 1.5, 0),
        numbers.sample(true, f64::NAN, 0),
        numbers.random_split(&[0.0], 0).remove(0),
        numbers.zip(&sc.range(0, 9, 1, 3)).keys(),
    ];
    for rdd in bad {
        assert_fails(rdd.union(&numbers).map(|n| n).count(), "invalid_argument", &["edges.rs"]);
        assert!(rdd.take(0).is_err() && rdd.to_local_iterator().map(|it| it.is_err()).eq([true]));
    }
    assert_fails(numbers.histogram_with_edges(&[2.0, 1.0]), "invalid_argument", &["ascending"]);
    assert_fails(numbers.repartition(usize::MAX).count(), "partition_limit", &["1000000"]);
}

#[test]
fn a_partitioner_that_oversteps_is_an_error() {
    #[derive(PartialEq)]
    struct Overstep;
    impl Partitioner<u8> for Overstep {
        fn num_partitions(&self) -> usize {
            2
        }
        fn partition(&self, _: &u8) -> usize {
            2
        }
    }
    let placed = Context::new().parallelize([(1, 1)], 1).partition_by(Overstep);
    assert_fails(placed.count(), "invalid_argument", &["partition 2", "partition_by at"]);
}

#[test]
fn a_failure_names_its_operator_and_the_job_goes_on() -> Result<()> {
    let numbers = Context::new().range(0, 6, 1, 3);
    let (panicking, line) =
        (numbers.filter(|&n| if n == 4 { panic!("no {n}") } else { true }), line!());
    let site = format!("in filter at {}:{line}", file!());
    assert_fails(
        panicking.map(|n| n).repartition(2).count(),
        "panic",
        &["no 4", "partition 2", &site],
    );

    let (failing, line) = (numbers.try_map(|n| Ok(u8::try_from(n - 1)?)), line!());
    let origin = format!("raised at {}:{line}", file!());
    assert_fails(failing.collect(), "job_error", &["out of range", &origin, "in try_map"]);

    let inner = numbers.clone();
    assert_fails(numbers.map(move |_| inner.count().ok()).count(), "nested_action", &["count at"]);
    assert_eq!(numbers.count()?, 6);
    Ok(())
}

#[test]
fn take_computes_only_what_it_needs() -> Result<()> {
    let sc = Context::new();
    let calls = sc.counter("calls");
    let counted = sc.range(0, 1_000_000, 1, 4).repartition(2).map(move |_| calls.add(1));
    assert_eq!((counted.take(3)?.len(), sc.counter("calls").value()), (3, 3));
    assert_eq!(sc.parallelize([5], 1).flat_map(|n| n..).filter(|n| n % 2 == 0).take(2)?, [6, 8]);
    Ok(())
}

#[test]
fn a_very_deep_lineage_is_planned_and_dropped() -> Result<()> {
    let mut rdd = Context::new().empty::<(u8, u8)>();
    for step in 0..60_000 {
        rdd = if step % 3 == 0 { rdd.reduce_by_key(u8::max) } else { rdd.map(|pair| pair) };
    }
    assert_eq!(rdd.count()?, 0);
    Ok(())
}

#[test]
fn ranges_reach_the_ends_of_i64() -> Result<()> {
    let wide = Context::new().range(i64::MIN, i64::MAX, i64::MAX, 2);
    assert_eq!(wide.collect()?, [i64::MIN, -1, i64::MAX - 1]);
    assert!(Context::new().range(5, 0, 1, 2).is_empty()?);
    Ok(())
}

#[test]
fn tree_reduce_keeps_the_order() -> Result<()> {
    let letters = Context::new().parallelize(('a'..='z').map(String::from), 26);
    assert_eq!(letters.tree_reduce(3, |a, b| a + &b)?, String::from_iter('a'..='z'));
    Ok(())
}

#[test]
fn samples_are_repeatable_and_of_the_expected_size() -> Result<()> {
    let numbers = Context::new().range(0, 10_000, 1, 4);
    assert!((24_400..25_600).contains(&numbers.sample(true, 2.5, 1).count()?));
    let sample = |seed| numbers.sample(false, 0.1, seed).collect();
    assert!(sample(1)? == sample(1)? && sample(1)? != sample(2)?);
    let chosen = Context::new().parallelize(numbers.take_sample(false, 500, 1)?, 1);
    assert_eq!(chosen.distinct().count()?, 500);
    assert!((4500.0..5500.0).contains(&chosen.mean()?));
    Ok(())
}
