//! The SDK's allocator.

use wisk_tests::*;

fn in_64_mb(case: &str) -> Vec<Value> {
    Run::new("allocations").flags(["--memory", "64"]).args([case]).finish().rows()
}

#[test]
fn blocks_keep_their_content_and_alignment() {
    assert_eq!(in_64_mb("churn"), [json!(400_000), json!(true)]);
}

#[test]
fn memory_that_one_size_has_freed_serves_another() {
    assert_eq!(in_64_mb("phases"), [625_000 + 100_000 + 400 + 312_500 + 1]);
}

#[test]
fn a_refused_allocation_leaves_the_old_one_whole() {
    assert_eq!(in_64_mb("refusal"), [json!([[true, true], true])]);
}

#[test]
fn a_job_may_have_its_own() {
    assert_eq!(Run::new("own-allocator").finish().rows(), [json!([1000, true])]);
}
