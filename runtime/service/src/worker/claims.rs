//! Adds jobs to the queue and takes jobs from it. One loop does both, so only one claim at a time
//! counts on the worker's free memory.

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;

use super::waiters::Ended;
use super::{POLL, Worker, check, doze};
use crate::store::{Capacity, Claimed, News, StoreError, StoreResult, Submission};
use crate::trouble::Trouble;
use crate::wire::{Job, JobState};

/// Other workers get their turn at a long queue between two claims.
const MOST_CLAIMS_AT_ONCE: usize = 8;

/// What became of a submission in a batch.
pub(super) enum Submitted {
    Added(Box<Job>, Ended),
    /// The batch took no effect, perhaps because of another submission.
    TryAlone(Box<Submission>),
    /// It may or may not have taken effect.
    DatabaseAway,
}

impl Worker {
    /// Queues a job, and starts it here in the same commit if it is next and there is room.
    pub(crate) async fn submit(&self, submission: Submission) -> StoreResult<(Job, Ended)> {
        let outcome = if submission.needs_own_statement() {
            Some(Submitted::TryAlone(Box::new(submission)))
        } else {
            self.submissions.ask(submission).await
        };
        match outcome {
            Some(Submitted::Added(job, ended)) => Ok((*job, ended)),
            Some(Submitted::TryAlone(submission)) => {
                let job = self.store.submit(&submission).await?;
                let ended = self.waiters.subscribe(job.id);
                self.wake_claims.notify_one();
                self.tell(News::Queue);
                Ok((job, ended))
            }
            Some(Submitted::DatabaseAway) | None => Err(StoreError::TimedOut),
        }
    }

    pub(super) async fn claim_jobs(self: Arc<Self>) {
        let mut trouble = Trouble::new("claiming jobs");
        loop {
            let (has_backlog, may_claim_more) =
                check(&mut trouble, self.submit_and_claim().await).unwrap_or((true, false));
            if !may_claim_more {
                tokio::select! {
                    () = self.submissions.filled() => {}
                    () = doze(&self.wake_claims, POLL) => {}
                    // Its end may be what the next job waits for, under a ceiling or for memory.
                    () = self.run_ended.notified(), if has_backlog => {}
                }
            }
        }
    }

    /// Says whether jobs may be left in the queue, and whether another claim might get one at once.
    async fn submit_and_claim(self: &Arc<Self>) -> StoreResult<(bool, bool)> {
        let (submissions, answers) = self.submissions.take();
        let wanted = MOST_CLAIMS_AT_ONCE.max(submissions.len());
        let permits: Vec<_> = (0..wanted).map_while(|_| self.free_driver()).collect();
        if self.draining.is_cancelled() {
            self.engine.keep_room_for(None);
        }
        let capacity = self.capacity(permits.len());
        if permits.is_empty() && submissions.is_empty() && capacity.passed_over.is_none() {
            return Ok((true, false));
        }
        let claimed = match self.store.submit_and_claim(&submissions, &capacity).await {
            Ok(claimed) => claimed,
            Err(error) => {
                let is_away = matches!(error, StoreError::Unavailable(_) | StoreError::TimedOut);
                let is_explained = !submissions.is_empty();
                for (submission, answer) in submissions.into_iter().zip(answers) {
                    let alone = Submitted::TryAlone(Box::new(submission));
                    let _ = answer.send(if is_away { Submitted::DatabaseAway } else { alone });
                }
                // Those that came meanwhile would only wait as long again.
                while matches!(error, StoreError::TimedOut) && !self.submissions.take().0.is_empty()
                {
                }
                return if is_explained { Ok((true, !is_away)) } else { Err(error) };
            }
        };

        let Claimed { submitted, claims, passed_over, has_backlog } = claimed;
        if has_backlog && submitted.iter().any(|job| job.state == JobState::Queued) {
            self.tell(News::Queue);
        }
        for (job, answer) in submitted.into_iter().zip(answers) {
            let ended = self.waiters.subscribe(job.id);
            // The client may have gone.
            let _ = answer.send(Submitted::Added(Box::new(job), ended));
        }
        let has_changed =
            !claims.is_empty() || passed_over.map(|(id, _)| id) != capacity.passed_over;
        for (claim, permit) in claims.into_iter().zip(permits) {
            self.start_run(claim, permit);
        }
        self.engine.keep_room_for(passed_over);
        Ok((has_backlog, has_backlog && has_changed))
    }

    fn free_driver(&self) -> Option<OwnedSemaphorePermit> {
        self.drivers.clone().try_acquire_owned().ok().filter(|_| !self.draining.is_cancelled())
    }

    pub(super) fn capacity(&self, drivers: usize) -> Capacity<'_> {
        let (memory, passed_over) = self.engine.claim_capacity(drivers as u32);
        Capacity {
            worker: &self.member.id,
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
