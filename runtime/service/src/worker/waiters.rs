//! Requests that wait for a job to end. They hold no database connection.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::wire::Job;

/// Resolves when a job has ended or is gone; with the job, if it ended on this worker.
pub(crate) type Ended = oneshot::Receiver<Option<Job>>;

#[derive(Default)]
pub(crate) struct Waiters(Mutex<HashMap<i64, Vec<oneshot::Sender<Option<Job>>>>>);

impl Waiters {
    pub fn subscribe(&self, job: i64) -> Ended {
        let (sender, receiver) = oneshot::channel();
        self.0.lock().entry(job).or_default().push(sender);
        receiver
    }

    pub(super) fn wake(&self, id: i64, job: Option<Job>) {
        let waiters = self.0.lock().remove(&id);
        for waiter in waiters.into_iter().flatten() {
            // The request may have gone.
            let _ = waiter.send(job.clone());
        }
    }

    /// Those that someone still waits for.
    pub(super) fn jobs(&self) -> Vec<i64> {
        let mut jobs = self.0.lock();
        jobs.retain(|_, waiters| {
            waiters.retain(|waiter| !waiter.is_closed());
            !waiters.is_empty()
        });
        jobs.keys().copied().collect()
    }
}
