//! Collects the requests that arrive while one statement runs, so that the next statement serves
//! them all.

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

/// Keeps a statement short.
const MAX_BATCH_SIZE: usize = 32;

pub(super) struct RequestBatcher<Request, Reply> {
    waiting: Mutex<Vec<(Request, oneshot::Sender<Reply>)>>,
    request_added: Notify,
}

impl<Request, Reply> RequestBatcher<Request, Reply> {
    pub fn new() -> Self {
        Self { waiting: Mutex::default(), request_added: Notify::new() }
    }

    /// Waits for the reply. Returns `None` if the request was dropped without one.
    pub async fn request(&self, request: Request) -> Option<Reply> {
        let (sender, reply) = oneshot::channel();
        self.waiting.lock().push((request, sender));
        self.request_added.notify_one();
        reply.await.ok()
    }

    pub async fn wait_for_request(&self) {
        while self.waiting.lock().is_empty() {
            self.request_added.notified().await;
        }
    }

    /// Each caller of [`Self::request`] gets `None`.
    pub fn drop_waiting_requests(&self) {
        while !self.take_batch().0.is_empty() {}
    }

    /// Removes the oldest requests, and returns them with the senders of their replies.
    pub fn take_batch(&self) -> (Vec<Request>, Vec<oneshot::Sender<Reply>>) {
        let mut waiting = self.waiting.lock();
        let count = waiting.len().min(MAX_BATCH_SIZE);
        waiting.drain(..count).unzip()
    }
}
