//! Caches, checkpoints and accumulators.

use std::sync::Arc;

use wisk_sdk::prelude::*;

fn counted(name: &str) -> Rdd<i64> {
    let calls = Context::new().counter(name);
    Context::new().range(0, 10, 1, 2).map(move |n| {
        calls.add(1);
        n
    })
}

#[test]
fn a_cache_holds_whole_partitions_until_it_is_given_up() -> Result<()> {
    let (numbers, calls) = (counted("calls").cache(), Context::new().counter("calls"));
    assert_eq!((numbers.first()?, calls.value()), (0, 5));
    assert_eq!((numbers.sum()?, numbers.sum()?, calls.value()), (45, 45, 10));
    numbers.unpersist();
    assert_eq!((numbers.sum()?, numbers.sum()?, calls.value()), (45, 45, 30));
    Ok(())
}

#[test]
fn a_checkpoint_lets_go_of_its_lineage_and_keeps_its_partitioner() -> Result<()> {
    let captured = Arc::new(3);
    let modulus = captured.clone();
    let placed = counted("calls").key_by(move |n| n % *modulus).partition_by(2);
    let (partitioner, kept) = (placed.partitioner(), placed.checkpoint()?);
    drop(placed);
    kept.unpersist();
    assert_eq!(Arc::strong_count(&captured), 1);
    assert!(kept.partitioner() == partitioner);
    assert_eq!((kept.lookup(&2)?, Context::new().counter("calls").value()), (vec![2, 5, 8], 10));
    Ok(())
}

#[test]
fn accumulators_merge_in_order_and_skip_failed_actions() -> Result<()> {
    let sc = Context::new();
    let seen = sc.accumulator(vec![-1], |a, b| [a, b].concat());
    let total = sc.accumulator(0.5, |a, b| a + b);
    let visit = |n| {
        assert!(n < 5, "too large");
        seen.add(vec![n]);
        total.add(1.0);
    };
    sc.range(0, 5, 1, 3).for_each(visit)?;
    assert!(sc.range(0, 6, 1, 3).for_each(visit).is_err());
    seen.add(vec![9]);
    assert_eq!((seen.value(), total.value()), (vec![-1, 0, 1, 2, 3, 4, 9], 5.5));
    Ok(())
}
