//! The RDD model in real sandboxes.

mod large;
mod plugins;
mod records;
mod spark;

use tempfile::TempDir;

/// A data root that holds one file.
fn folder_with(name: &str, text: &str) -> TempDir {
    let folder = wisk_tests::scratch();
    std::fs::write(folder.path().join(name), text).unwrap();
    folder
}

/// For each action, the task counts of the stages that ran, and how many stages were skipped.
fn plan(report: &wisk_tests::Value) -> Vec<(Vec<u64>, usize)> {
    let actions = report["actions"].as_array().unwrap().iter().map(|action| {
        let stages = action["stages"].as_array().unwrap();
        let ran = stages.iter().filter(|stage| stage["skipped"] == false);
        let tasks: Vec<u64> = ran.map(|stage| stage["tasks"].as_u64().unwrap()).collect();
        let skipped = stages.len() - tasks.len();
        (tasks, skipped)
    });
    actions.collect()
}
