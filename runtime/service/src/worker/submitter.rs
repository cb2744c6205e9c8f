//! Adds jobs to the queue. Most go through the claim loop, so that they can start in the same commit.

use std::sync::Arc;

use tokio::sync::Notify;

use super::notifier::Notifier;
use super::request_batcher::RequestBatcher;
use super::waiters::{JobEndReceiver, JobWaiters};
use crate::store::{Notification, Store, StoreError, StoreResult, Submission};
use crate::wire::Job;

pub(super) type SubmissionBatcher = RequestBatcher<Submission, SubmitOutcome>;

/// The claim loop's reply to one submission of a batch.
pub(super) enum SubmitOutcome {
    Added(Box<Job>, JobEndReceiver),
    /// The batch took no effect, perhaps because of another submission.
    RetryAlone(Box<Submission>),
    /// The batch may or may not have taken effect.
    DatabaseUnavailable,
}

pub(crate) struct JobSubmitter {
    pub(super) store: Store,
    pub(super) submissions: Arc<SubmissionBatcher>,
    pub(super) waiters: Arc<JobWaiters>,
    pub(super) notifier: Arc<Notifier>,
    pub(super) claim_wakeup: Arc<Notify>,
}

impl JobSubmitter {
    /// Queues a job. If it is next and this worker has capacity, the same commit starts it here.
    pub async fn submit(&self, submission: Submission) -> StoreResult<(Job, JobEndReceiver)> {
        if submission.needs_own_statement() {
            return self.submit_alone(&submission).await;
        }
        match self.submissions.request(submission).await {
            Some(SubmitOutcome::Added(job, job_end)) => Ok((*job, job_end)),
            Some(SubmitOutcome::RetryAlone(submission)) => self.submit_alone(&submission).await,
            Some(SubmitOutcome::DatabaseUnavailable) | None => Err(StoreError::TimedOut),
        }
    }

    async fn submit_alone(&self, submission: &Submission) -> StoreResult<(Job, JobEndReceiver)> {
        let job = self.store.submit(submission).await?;
        let job_end = self.waiters.subscribe(job.id);
        self.claim_wakeup.notify_one();
        self.notifier.notify(Notification::JobQueued);
        Ok((job, job_end))
    }
}
