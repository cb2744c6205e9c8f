//! Tells the other workers what happened here, with Postgres' NOTIFY.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::polling::log_unless_transient;
use crate::repeated_error_log::RepeatedErrorLog;
use crate::store::{Notification, Store};

/// Under load, the notifications of this long go out in one statement.
const MIN_SEND_INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct Notifier {
    is_enabled: bool,
    unsent: Mutex<HashSet<Notification>>,
    wakeup: Notify,
}

impl Notifier {
    /// A notifier that is not enabled drops every notification.
    pub fn new(is_enabled: bool) -> Self {
        Self { is_enabled, unsent: Mutex::default(), wakeup: Notify::new() }
    }

    pub fn notify(&self, notification: Notification) {
        if self.is_enabled {
            self.unsent.lock().insert(notification);
            self.wakeup.notify_one();
        }
    }

    pub async fn run(self: Arc<Self>, store: Store) {
        let mut errors = RepeatedErrorLog::new("NOTIFY");
        loop {
            self.wakeup.notified().await;
            let notifications = std::mem::take(&mut *self.unsent.lock());
            if !notifications.is_empty() {
                log_unless_transient(&mut errors, store.notify(notifications).await);
                sleep(MIN_SEND_INTERVAL).await;
            }
        }
    }
}
