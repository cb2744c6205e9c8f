//! Requests that wait for a job to end. They hold no database connection.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::wire::Job;

/// Resolves when a job has ended or been deleted. It carries the job only if that ended on this
/// worker.
pub(crate) type JobEndReceiver = oneshot::Receiver<Option<Job>>;

#[derive(Default)]
pub(crate) struct JobWaiters(Mutex<HashMap<i64, Vec<oneshot::Sender<Option<Job>>>>>);

impl JobWaiters {
    pub fn subscribe(&self, job: i64) -> JobEndReceiver {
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

    /// Returns the jobs that some request still waits for, and forgets the others.
    pub(super) fn awaited_jobs(&self) -> Vec<i64> {
        let mut jobs = self.0.lock();
        jobs.retain(|_, waiters| {
            waiters.retain(|waiter| !waiter.is_closed());
            !waiters.is_empty()
        });
        jobs.keys().copied().collect()
    }
}
