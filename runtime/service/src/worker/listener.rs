//! Receives notifications with Postgres' LISTEN, and wakes whatever each one concerns.

use std::sync::Arc;

use tokio::sync::Notify;
use tokio::time::sleep;

use super::polling::{POLL_INTERVAL, log_unless_transient};
use super::waiters::JobWaiters;
use crate::repeated_error_log::RepeatedErrorLog;
use crate::store::{Notification, Store};

pub(super) struct NotificationListener {
    pub store: Store,
    pub claim_wakeup: Arc<Notify>,
    pub reconciler_wakeup: Arc<Notify>,
    pub lease_wakeup: Arc<Notify>,
    pub waiters: Arc<JobWaiters>,
}

impl NotificationListener {
    pub async fn run(self) {
        let mut errors = RepeatedErrorLog::new("LISTEN");
        loop {
            let ended = self.store.listen(|notification| self.dispatch(notification)).await;
            log_unless_transient(&mut errors, ended);
            sleep(2 * POLL_INTERVAL).await;
        }
    }

    fn dispatch(&self, notification: Notification) {
        match notification {
            Notification::JobQueued => self.claim_wakeup.notify_one(),
            Notification::CancelRequested => self.reconciler_wakeup.notify_one(),
            Notification::WorkersChanged => self.lease_wakeup.notify_one(),
            Notification::JobEnded(job) => self.waiters.wake(job, None),
        }
    }
}
