//! Requests that gather while one statement runs, so that the next statement serves them all.

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

/// Keeps a statement short.
const MOST_AT_ONCE: usize = 32;

pub(super) struct Batch<Request, Answer> {
    waiting: Mutex<Vec<(Request, oneshot::Sender<Answer>)>>,
    filled: Notify,
}

impl<Request, Answer> Batch<Request, Answer> {
    pub fn new() -> Self {
        Self { waiting: Mutex::default(), filled: Notify::new() }
    }

    /// `None` if the request was dropped unanswered.
    pub async fn ask(&self, request: Request) -> Option<Answer> {
        let (sender, answer) = oneshot::channel();
        self.waiting.lock().push((request, sender));
        self.filled.notify_one();
        answer.await.ok()
    }

    /// Resolves when some request waits.
    pub async fn filled(&self) {
        while self.waiting.lock().is_empty() {
            self.filled.notified().await;
        }
    }

    /// The oldest requests, and where their answers go.
    pub fn take(&self) -> (Vec<Request>, Vec<oneshot::Sender<Answer>>) {
        let mut waiting = self.waiting.lock();
        let count = waiting.len().min(MOST_AT_ONCE);
        waiting.drain(..count).unzip()
    }
}
