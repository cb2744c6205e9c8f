//! The records on which `try_map` and its kin fail.

use serde_json::json;
use wisk_sdk::FailedRecord;
use wisk_sdk::prelude::*;

use crate::assert_fails;

/// Each partition has one text that is not a number.
fn texts() -> Rdd<Text> {
    Context::new().parallelize(["1", "x", "2", "y", "0", "z"].map(Text::from), 3)
}

fn parse(text: &str) -> Result<u8> {
    Ok(text.parse()?)
}

#[test]
fn each_operator_leaves_them_out_up_to_a_limit_on_all_partitions() -> Result<()> {
    assert_eq!(texts().skip_bad(3).try_map(|it| parse(&it)).collect()?, [1, 2, 0]);
    assert_eq!(texts().skip_bad(3).try_flat_map(|it| Ok(0..parse(&it)?)).collect()?, [0, 0, 1]);
    assert_eq!(texts().skip_bad(3).try_filter(|it| Ok(parse(it)? > 0)).collect()?, ["1", "2"]);
    let too_many = texts().skip_bad(2).try_map(|it| parse(&it)).take(1);
    let said = ["try_map at", "on 3 records", "allows 2", "\"x\": invalid digit"];
    assert_fails(too_many, "bad_record_limit", &said);
    Ok(())
}

#[test]
fn they_are_saved_and_counted_once_and_the_closure_sees_each_record_once() -> Result<()> {
    let (sc, root) = (Context::new(), tempfile::tempdir()?);
    wisk_sdk::testing::set_data_root(&root)?;
    let calls = sc.counter("calls");
    let pairs = texts().map(|text| (7, text)).partition_by(HashPartitioner::new(2));
    let kept = pairs.set_aside("bad", SaveMode::Overwrite).try_filter(move |(_, text)| {
        calls.add(1);
        Ok(parse(text)? > 0)
    });
    assert_eq!((kept.count()?, kept.count()?), (2, 2));
    assert_eq!(["calls", "bad_records"].map(|name| sc.counter(name).value()), [6, 3]);
    assert!(kept.partitioner().is_some() && kept.partitioner() == pairs.partitioner());
    let saved = sc.json_lines::<FailedRecord>("bad").map(|failed| failed.record).collect()?;
    assert_eq!(saved, ["x", "y", "z"].map(|text| json!([7, text])));
    Ok(())
}

#[test]
fn an_error_shows_the_start_of_a_long_record() {
    let long = Context::new().parallelize(["é".repeat(5000)], 1);
    let error = long.show_bad().try_flat_map(|it| Ok(0..parse(&it)?)).count().unwrap_err();
    assert!(error.message().ends_with("é…") && error.message().len() < 1500, "{error}");
}

#[test]
fn a_panic_is_never_skipped() {
    let mapped = texts().skip_bad(9).try_map(|it| Ok(parse(&it).unwrap()));
    assert_fails(mapped.count(), "panic", &["invalid digit"]);
}
