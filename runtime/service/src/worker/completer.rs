//! Stores the outcomes of runs, and announces them to whoever waits.

use std::sync::Arc;

use super::notifier::Notifier;
use super::request_batcher::RequestBatcher;
use super::waiters::JobWaiters;
use crate::store::{Notification, RunReport, Store, StoreResult};
use crate::wire::Job;

pub(super) struct JobCompleter {
    store: Store,
    notifier: Arc<Notifier>,
    waiters: Arc<JobWaiters>,
    small_reports: RequestBatcher<Arc<RunReport>, Option<Job>>,
}

impl JobCompleter {
    pub fn new(store: Store, notifier: Arc<Notifier>, waiters: Arc<JobWaiters>) -> Self {
        Self { store, notifier, waiters, small_reports: RequestBatcher::new() }
    }

    /// Returns the job as the report left it, or `None` if the run was already over.
    pub async fn store_final_report(&self, report: RunReport) -> StoreResult<Option<Job>> {
        let report = Arc::new(report);
        if report.is_small()
            && let Some(job) = self.small_reports.request(Arc::clone(&report)).await
        {
            return Ok(job);
        }
        self.store.retry(|| self.store.store_report(&report)).await
    }

    /// After a run, its job has either ended or gone back to the queue.
    pub fn announce_job_state(&self, job: Job) {
        if job.state.has_ended() {
            self.notifier.notify(Notification::JobEnded(job.id));
            self.waiters.wake(job.id, Some(job));
        } else {
            self.notifier.notify(Notification::JobQueued);
        }
    }

    /// Stores each batch of small reports in one commit. A report that was not stored gets no reply,
    /// so [`Self::store_final_report`] stores it alone and sees the error.
    pub async fn run(self: Arc<Self>) {
        loop {
            self.small_reports.wait_for_request().await;
            let (reports, replies) = self.small_reports.take_batch();
            let batch: Vec<_> = reports.iter().map(|report| &**report).collect();
            let mut stored = self.store.store_reports(&batch).await.unwrap_or_default();
            for (report, reply) in reports.iter().zip(replies) {
                if let Some(job) = stored.remove(&report.job_id()) {
                    drop(reply.send(job));
                }
            }
        }
    }
}
