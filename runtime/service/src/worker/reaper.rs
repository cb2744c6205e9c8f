//! Removes workers whose lease has run out, and ends the runs that they owned.

use std::sync::Arc;

use tokio::sync::Notify;
use tokio::time::sleep;

use super::notifier::Notifier;
use super::polling::{POLL_INTERVAL, log_unless_transient};
use crate::metrics::Metrics;
use crate::repeated_error_log::RepeatedErrorLog;
use crate::store::{Notification, Store};

pub(super) struct DeadWorkerReaper {
    pub worker_id: String,
    pub store: Store,
    pub metrics: Arc<Metrics>,
    pub notifier: Arc<Notifier>,
    pub lease_wakeup: Arc<Notify>,
}

impl DeadWorkerReaper {
    pub async fn run(self) {
        let mut errors = RepeatedErrorLog::new("looking for dead workers");
        loop {
            sleep(2 * POLL_INTERVAL).await;
            let reaped = self.store.reap_dead_workers(&self.worker_id).await;
            let Some(reaped) = log_unless_transient(&mut errors, reaped) else { continue };
            for worker in &reaped.workers {
                tracing::warn!(worker, "a worker's lease ran out");
                self.metrics.lost_leases.inc();
                self.lease_wakeup.notify_one();
                self.notifier.notify(Notification::WorkersChanged);
            }
            for job in reaped.jobs {
                tracing::warn!(job, "a job lost the worker that ran its driver");
                self.metrics.record_lost_run();
            }
        }
    }
}
