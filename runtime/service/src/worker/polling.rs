//! What the worker's loops share. Each polls Postgres, and a wake-up only shortens its wait.

use std::time::Duration;

use tokio::sync::Notify;

use crate::repeated_error_log::RepeatedErrorLog;
use crate::store::StoreResult;

/// How often a loop asks Postgres in case it missed a notification, and a run stores its progress.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub(super) async fn wait_for_wakeup(wakeup: &Notify, max_wait: Duration) {
    let _ = tokio::time::timeout(max_wait, wakeup.notified()).await;
}

/// An outage of the database is left out, because the lease keeper logs it for all the loops.
pub(super) fn log_unless_transient<T>(
    errors: &mut RepeatedErrorLog,
    outcome: StoreResult<T>,
) -> Option<T> {
    match outcome {
        Err(error) if error.is_transient() => None,
        outcome => errors.record(outcome),
    }
}
