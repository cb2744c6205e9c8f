//! More than a sandbox holds, and plans that are wide, deep or long.

use wisk_tests::*;

/// 200,000 lines of 100 bytes are more than this sandbox can hold.
fn in_16_mb(case: &str, size: u64) -> Run {
    Run::new("large").flags(["--memory", "16"]).args([case, &size.to_string()])
}

#[track_caller]
fn spills_and_gives(case: &str, size: u64, expected: Value) {
    let (output, report) = in_16_mb(case, size).finish_with_report();
    assert_eq!(output.rows(), [expected]);
    let stages =
        report["actions"].as_array().unwrap().last().unwrap()["stages"].as_array().unwrap();
    assert!(stages.last().unwrap()["figures"]["spill_bytes"].as_u64().unwrap() > 0, "{report:#}");
}

#[test]
fn a_sort_spills() {
    spills_and_gives("sort", 400_000, json!(400_000));
}

#[test]
fn an_aggregation_spills() {
    spills_and_gives("reduce", 1_500_000, json!([1_500_000, 1_650_000]));
}

#[test]
fn a_joins_hot_key_may_be_larger_than_the_sandbox() {
    spills_and_gives("hot-join", 200_001, json!(2 * 200_000 + 2));
}

#[test]
fn a_sorted_group_may_be_larger_than_the_sandbox() {
    spills_and_gives("hot-sorted-group", 200_001, json!([200_000]));
}

#[test]
fn a_group_that_cannot_be_one_vec_names_its_key_and_the_way_out() {
    let texts = ["the key 0", "reduce_by_key", "map_sorted_groups", "group_by_key at"];
    in_16_mb("hot-group", 200_001).finish().failure(1, &texts);
}

#[test]
fn large_records_make_short_batches() {
    let run = Run::new("large").flags(["--memory", "48"]).args(["large-records", "400"]);
    assert_eq!(run.finish().rows(), [200]);
}

#[test]
fn thirty_nested_self_zips_are_planned_once_each() {
    assert_eq!(in_16_mb("self-zips", 30).finish().rows(), [json!([1u64 << 30, 1u64 << 31])]);
}

#[test]
fn a_shuffle_with_many_reducers_fits_in_a_small_sandbox() {
    assert_eq!(in_16_mb("wide-shuffle", 600).finish().rows(), [600 * 600]);
}

#[test]
fn top_by_does_not_send_every_partitions_candidates_to_the_driver() {
    // They are 31 MB in all. Of equal keys, the earlier record wins.
    let expected = (990..1000).rev().flat_map(|key| (0..100).map(move |part| part * 1000 + key));
    let output = in_16_mb("top", 100).flags(["--limit", "collect_mb=8"]).finish();
    assert_eq!(output.rows(), [Value::from_iter(expected)]);
}

#[test]
fn a_loop_frees_its_earlier_rounds() {
    // A round shuffles and caches 20 kB, so the loop would pass both limits if it kept them.
    let limits = ["--limit", "shuffle_mb=1", "--limit", "cache_mb=1"];
    assert_eq!(in_16_mb("loop", 150).flags(limits).finish().rows(), [150_000]);
}
