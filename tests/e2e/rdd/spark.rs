use wisk_tests::*;

use super::plan;

/// The result stage stays last; the order of the others does not matter.
fn normalised(mut plan: Vec<(Vec<u64>, usize)>) -> Vec<(Vec<u64>, usize)> {
    for (_, parents) in plan.iter_mut().filter_map(|(tasks, _)| tasks.split_last_mut()) {
        parents.sort_unstable();
    }
    plan
}

#[test]
fn every_recorded_case_has_sparks_result_and_plan() {
    let names = Run::new("spark-cases").finish().rows();
    assert_eq!(names.len(), 82);
    for name in names.iter().map(|name| name.as_str().unwrap()) {
        eprintln!("case {name}");
        let (output, report) = Run::new("spark-cases").args([name]).finish_with_report();
        if let Some(expected) = serde_json::from_value(output.rows().remove(0)).unwrap() {
            assert_eq!(normalised(plan(&report)), normalised(expected), "{name}");
        }
    }
}
