//! Cancels a job. The cancel reaches a running job in these steps:
//!
//! 1. The SQL function `wisk.cancel` sets `cancel_requested` in the job's row, and Postgres sends
//!    `Notification::CancelRequested`. The HTTP API calls it from [`JobCanceller::request_cancel`].
//! 2. On the job's worker, the `NotificationListener` wakes the `RunReconciler`, which also polls.
//! 3. `stop_cancelled_and_disowned_runs` cancels the run's stop token in `ActiveRuns`. The run does
//!    so itself if it sees the request first, in the reply to a report of its progress.
//! 4. `stop_job_when_asked`, in `runner.rs`, calls the engine's `JobHandle::stop`. The engine's
//!    `cancellation.rs` says how that stops the driver and its tasks.
//! 5. The `JobCompleter` stores the run's outcome, and Postgres marks the job as cancelled.

use std::sync::Arc;

use tokio::sync::Notify;

use crate::store::{Store, StoreResult};

pub(crate) struct JobCanceller {
    pub(super) store: Store,
    pub(super) reconciler_wakeup: Arc<Notify>,
}

impl JobCanceller {
    pub async fn request_cancel(&self, job: i64) -> StoreResult<()> {
        self.store.request_cancel(job).await?;
        // If the job runs on this worker, it stops without waiting for the notification.
        self.reconciler_wakeup.notify_one();
        Ok(())
    }
}
