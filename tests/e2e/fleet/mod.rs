//! One job on several workers, and what happens when they are lost. The guest is `gated`.

mod cleanup;
mod losses;
mod resume;
mod sharing;
mod slowness;

use wisk_tests::*;

/// Each record of `sums` is counted once, however often its task ran.
#[track_caller]
fn assert_sums_right(job: &GatedJob) {
    assert_eq!(job.assert_right()[1], json!([6000, 120]));
    assert_eq!(job.get("counters"), json!({"mapped": 6000, "reduced": 120}));
}

fn open(nodes: &[Node], gate: &str) {
    nodes.iter().for_each(|node| node.open(gate));
}
