//! Submits the jobs of schedules, and queues held jobs when their time comes.

use std::time::Duration;

use tokio::time::sleep;

use super::polling::log_unless_transient;
use crate::repeated_error_log::RepeatedErrorLog;
use crate::schedules;
use crate::store::{BackfillOrigin, PendingBackfill, Store, StoreResult};

const IDLE_INTERVAL: Duration = Duration::from_millis(500);
/// The pause after a round that found work, since more work often follows.
const BUSY_INTERVAL: Duration = Duration::from_millis(50);

pub(super) async fn run(store: Store) {
    let mut errors = ["submitting scheduled jobs", "backfilling", "releasing held jobs"]
        .map(RepeatedErrorLog::new);
    loop {
        let outcomes = [
            advance_due_schedules(&store).await,
            run_pending_backfill(&store).await,
            store.release_held_jobs().await,
        ];
        let mut has_found_work = false;
        for (errors, outcome) in errors.iter_mut().zip(outcomes) {
            has_found_work |= log_unless_transient(errors, outcome) == Some(true);
        }
        sleep(if has_found_work { BUSY_INTERVAL } else { IDLE_INTERVAL }).await;
    }
}

async fn advance_due_schedules(store: &Store) -> StoreResult<bool> {
    let due = store.due_schedules().await?;
    for schedule in &due {
        schedules::advance(store, schedule).await?;
    }
    Ok(!due.is_empty())
}

async fn run_pending_backfill(store: &Store) -> StoreResult<bool> {
    let Some(PendingBackfill { id, schedule, range, rerun }) =
        store.oldest_pending_backfill().await?
    else {
        return Ok(false);
    };
    let origin =
        BackfillOrigin { rerun_key: rerun.then(|| format!("backfill {id}")), pending: Some(id) };
    match schedules::backfill(store, &schedule, range, &origin).await {
        Err(error) if error.is_transient() => return Err(error),
        outcome => store.finish_backfill(id, outcome.err().map(|it| it.to_string())).await?,
    }
    Ok(true)
}
