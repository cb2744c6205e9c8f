//! The names of the folders in which runs stage their output in the data root.

use wisk_engine::AttemptId;

pub(super) fn staging_name(cluster_id: &str, run: AttemptId) -> String {
    format!("{cluster_id}-{}-{}", run.job, run.attempt)
}

/// A job's journal is staged like the output of its run 0, a number that no real run has.
pub(super) fn journal_folder(cluster_id: &str, job: i64) -> String {
    staging_name(cluster_id, AttemptId { job, attempt: 0 })
}

/// `None` unless [`staging_name`] made the name for this cluster.
pub(super) fn parse_staging_name(cluster_id: &str, name: &str) -> Option<AttemptId> {
    let (job, run) = name.strip_prefix(cluster_id)?.strip_prefix('-')?.split_once('-')?;
    Some(AttemptId { job: job.parse().ok()?, attempt: run.parse().ok()? })
}
