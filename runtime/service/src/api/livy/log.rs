//! A job's log as Livy shows it. A client sees nothing else of a failure, so it ends with the error.

use crate::store::{Store, StoreResult};
use crate::wire::{Job, JobState};

const LAST_LINES: usize = 10;
/// How far from the log's end the last lines are looked for.
const LAST_BYTES: i64 = 16 << 10;

pub(super) async fn text_from(store: &Store, job: &Job, start: i64) -> StoreResult<String> {
    let mut bytes = Vec::new();
    while let position = start + bytes.len() as i64
        && position < job.log_bytes
    {
        let piece = store.log_from(job.id, position).await?;
        // Retention may have taken the log.
        if piece.is_empty() {
            break;
        }
        bytes.extend(piece);
    }
    let mut text = String::from_utf8_lossy(&bytes).into_owned();
    if let Some(error) = job.error.as_ref().filter(|_| job.state == JobState::Failed) {
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        text += &format!("wisk: the job failed ({}): {}\n", error.code, error.message);
    }
    Ok(text)
}

pub(super) async fn last_lines(store: &Store, job: &Job) -> StoreResult<Vec<String>> {
    let text = text_from(store, job, (job.log_bytes - LAST_BYTES).max(0)).await?;
    let earlier = text.lines().count().saturating_sub(LAST_LINES);
    Ok(text.lines().skip(earlier).map(str::to_owned).collect())
}
