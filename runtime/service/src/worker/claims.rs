//! Takes jobs from the queue.

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;

use super::waiters::Ended;
use super::{POLL, Worker, check, doze};
use crate::store::{News, Room, StoreResult, Submission};
use crate::trouble::Trouble;
use crate::wire::Job;

impl Worker {
    /// Queues a job, and starts it here in the same commit if it is next and there is room.
    /// It must run to its end, or a claim could be left with no run.
    pub(crate) async fn submit(
        self: Arc<Self>,
        submission: Submission,
    ) -> StoreResult<(Job, Ended)> {
        let permit = self.free_driver();
        let room = self.room(usize::from(permit.is_some()));
        let (job, claim) = self.store.submit(&submission, &room).await?;
        let ended = self.waiters.subscribe(job.id);
        let started_here = claim.as_ref().is_some_and(|claim| claim.job.id == job.id);
        if let Some((claim, permit)) = claim.zip(permit) {
            drop(self.start_run(claim, permit));
        }
        if !started_here {
            self.wake_claims.notify_one();
            self.tell(News::Queue);
        }
        Ok((job, ended))
    }

    pub(super) async fn claim_jobs(self: Arc<Self>) {
        let mut trouble = Trouble::new("claiming jobs");
        while let Ok(first) = self.drivers.clone().acquire_owned().await {
            if self.draining.is_cancelled() {
                break;
            }
            // Half of the rest stay free for submissions that arrive meanwhile.
            let spare = self.drivers.available_permits() / 2;
            let mut permits: Vec<_> = (0..spare).map_while(|_| self.free_driver()).collect();
            permits.push(first);
            let claims = check(&mut trouble, self.store.claim(&self.room(permits.len())).await);
            let claims = claims.unwrap_or_default();
            let more_may_wait = claims.len() == permits.len();
            for (claim, permit) in claims.into_iter().zip(permits) {
                let (run, worker) = (self.start_run(claim, permit), self.clone());
                // Its end may be what the next job waits for, under a ceiling or for memory.
                tokio::spawn(async move {
                    let _ = run.await;
                    worker.wake_claims.notify_one();
                });
            }
            if !more_may_wait {
                doze(&self.wake_claims, POLL).await;
            }
        }
        std::future::pending().await
    }

    fn free_driver(&self) -> Option<OwnedSemaphorePermit> {
        self.drivers.clone().try_acquire_owned().ok().filter(|_| !self.draining.is_cancelled())
    }

    pub(super) fn room(&self, drivers: usize) -> Room {
        Room {
            worker: self.member.id.clone(),
            drivers: drivers as i32,
            memory_mb: self.engine.driver_room_mb().try_into().unwrap_or(i64::MAX),
            default_memory_mb: self.limits.default_memory_mb.cast_signed(),
            memory_ceiling_mb: self.limits.memory_mb.cast_signed(),
            default_parallelism: self
                .limits
                .default_parallelism()
                .partitions()
                .map(u32::cast_signed),
        }
    }
}
