//! Tells other workers what happened here, and hears the same from them.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::{POLL, Worker, check};
use crate::store::News;
use crate::trouble::Trouble;

/// Under load, what happens within this time goes out together.
const GATHER: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Outbox {
    news: Mutex<HashSet<News>>,
    filled: Notify,
}

impl Outbox {
    pub fn add(&self, news: News) {
        self.news.lock().insert(news);
        self.filled.notify_one();
    }
}

impl Worker {
    pub(super) async fn send_news(self: Arc<Self>) {
        let mut trouble = Trouble::new("NOTIFY");
        loop {
            self.outbox.filled.notified().await;
            let news = std::mem::take(&mut *self.outbox.news.lock());
            if !news.is_empty() {
                check(&mut trouble, self.store.announce(news).await);
                sleep(GATHER).await;
            }
        }
    }

    pub(super) async fn listen(self: Arc<Self>) {
        let mut trouble = Trouble::new("LISTEN");
        loop {
            check(&mut trouble, self.store.listen(|news| self.hear(news)).await);
            sleep(2 * POLL).await;
        }
    }

    pub(crate) fn hear(&self, news: News) {
        match news {
            News::Queue => self.wake_claims.notify_one(),
            News::Cancel => self.wake_watch.notify_one(),
            News::Workers => self.wake_lease.notify_one(),
            News::Ended(job) => self.waiters.wake(job, None),
        }
    }
}
