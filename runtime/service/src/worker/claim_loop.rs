//! Stores batches of submissions and claims jobs, in one statement. There is only one such loop, so
//! no two claims count on the same free memory.

use std::sync::Arc;

use tokio::sync::{Notify, OwnedSemaphorePermit, oneshot};
use tokio_util::sync::CancellationToken;
use wisk_engine::{Engine, Limits};

use super::active_runs::ActiveRuns;
use super::notifier::Notifier;
use super::polling::{POLL_INTERVAL, log_unless_transient, wait_for_wakeup};
use super::runner::JobRunner;
use super::submitter::{SubmissionBatcher, SubmitOutcome};
use super::waiters::JobWaiters;
use crate::repeated_error_log::RepeatedErrorLog;
use crate::store::{
    ClaimOutcome, Notification, Store, StoreError, StoreResult, Submission, WorkerCapacity,
};
use crate::wire::JobState;

/// Small, so that other workers get their share of a long queue between two claims.
const MAX_JOBS_PER_CLAIM: usize = 8;

pub(super) struct ClaimLoop {
    pub worker_id: String,
    pub store: Store,
    pub engine: Engine,
    pub limits: Limits,
    pub submissions: Arc<SubmissionBatcher>,
    pub active_runs: Arc<ActiveRuns>,
    pub runner: Arc<JobRunner>,
    pub waiters: Arc<JobWaiters>,
    pub notifier: Arc<Notifier>,
    pub draining: CancellationToken,
    pub wakeup: Arc<Notify>,
    pub capacity_freed: Arc<Notify>,
}

/// When the loop claims next. A submission, a wake-up or the poll also ends either wait.
#[derive(PartialEq)]
enum NextClaim {
    Immediately,
    /// Jobs may be queued that wait for memory, a driver permit or their tenant's ceiling.
    WhenCapacityIsFreed,
    WhenJobIsQueued,
}

impl ClaimLoop {
    pub async fn run(self) {
        let mut errors = RepeatedErrorLog::new("claiming jobs");
        loop {
            let next = log_unless_transient(&mut errors, self.submit_and_claim().await)
                .unwrap_or(NextClaim::WhenCapacityIsFreed);
            if next != NextClaim::Immediately {
                tokio::select! {
                    () = self.submissions.wait_for_request() => {}
                    () = wait_for_wakeup(&self.wakeup, POLL_INTERVAL) => {}
                    () = self.capacity_freed.notified(), if next == NextClaim::WhenCapacityIsFreed => {}
                }
            }
        }
    }

    async fn submit_and_claim(&self) -> StoreResult<NextClaim> {
        let (submissions, replies) = self.submissions.take_batch();
        let wanted = MAX_JOBS_PER_CLAIM.max(submissions.len());
        let permits: Vec<_> = (0..wanted).map_while(|_| self.try_take_driver_permit()).collect();
        if self.draining.is_cancelled() {
            self.engine.reserve_for_passed_over_job(None);
        }
        let capacity = self.capacity(permits.len());
        if permits.is_empty() && submissions.is_empty() && capacity.passed_over.is_none() {
            return Ok(NextClaim::WhenCapacityIsFreed);
        }
        let ClaimOutcome { submitted, claimed, passed_over, has_backlog } =
            match self.store.submit_and_claim(&submissions, &capacity).await {
                Ok(outcome) => outcome,
                Err(error) => return self.handle_failed_batch(error, submissions, replies),
            };

        if has_backlog && submitted.iter().any(|job| job.state == JobState::Queued) {
            self.notifier.notify(Notification::JobQueued);
        }
        for (job, reply) in submitted.into_iter().zip(replies) {
            let job_end = self.waiters.subscribe(job.id);
            // The client may have gone.
            let _ = reply.send(SubmitOutcome::Added(Box::new(job), job_end));
        }
        let has_progressed =
            !claimed.is_empty() || passed_over.map(|(id, _)| id) != capacity.passed_over;
        for (job, permit) in claimed.into_iter().zip(permits) {
            self.runner.start_run(job, permit);
        }
        self.engine.reserve_for_passed_over_job(passed_over);
        Ok(match (has_backlog, has_progressed) {
            (true, true) => NextClaim::Immediately,
            (true, false) => NextClaim::WhenCapacityIsFreed,
            (false, _) => NextClaim::WhenJobIsQueued,
        })
    }

    /// Returns the error only if the batch was empty. Otherwise a submission may have caused it, and
    /// that submission's client is the one to hear of it.
    fn handle_failed_batch(
        &self,
        error: StoreError,
        submissions: Vec<Submission>,
        replies: Vec<oneshot::Sender<SubmitOutcome>>,
    ) -> StoreResult<NextClaim> {
        let is_unavailable = matches!(error, StoreError::Unavailable(_) | StoreError::TimedOut);
        let was_empty = submissions.is_empty();
        for (submission, reply) in submissions.into_iter().zip(replies) {
            let _ = reply.send(if is_unavailable {
                SubmitOutcome::DatabaseUnavailable
            } else {
                SubmitOutcome::RetryAlone(Box::new(submission))
            });
        }
        if matches!(error, StoreError::TimedOut) {
            // The submissions that came meanwhile would only wait for the same timeout.
            self.submissions.drop_waiting_requests();
        }
        if was_empty {
            return Err(error);
        }
        Ok(if is_unavailable { NextClaim::WhenCapacityIsFreed } else { NextClaim::Immediately })
    }

    fn try_take_driver_permit(&self) -> Option<OwnedSemaphorePermit> {
        self.active_runs.try_take_permit().filter(|_| !self.draining.is_cancelled())
    }

    fn capacity(&self, drivers: usize) -> WorkerCapacity<'_> {
        let (memory, passed_over) = self.engine.claim_capacity(drivers as u32);
        WorkerCapacity {
            worker: &self.worker_id,
            drivers,
            room_mb: memory.largest_mb,
            default_jobs: memory.default_jobs,
            total_mb: self.engine.total_memory_mb(),
            default_mb: self.limits.sandbox_mb(None),
            ceiling_mb: self.limits.sandbox_mb(Some(u64::MAX)),
            default_parallelism: self.limits.default_parallelism().partitions(),
            passed_over,
            fits_passed_over: memory.fits_passed_over,
        }
    }
}
