//! Sees one run of a job through, from its claim to its stored end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::OwnedSemaphorePermit;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use wisk_engine::{AttemptId, Fault, JobHandle, JobSpec, Outcome, Parallelism, Progress, code};

use super::ledger::RunHost;
use super::{POLL, Worker, persist, staging};
use crate::store::{Claim, Ending, News, Report};
use crate::wire::Job;

struct Run {
    worker: Arc<Worker>,
    id: AttemptId,
    stop: CancellationToken,
    reports: i64,
}

impl Worker {
    pub(super) fn start_run(
        self: &Arc<Self>,
        claim: Claim,
        permit: OwnedSemaphorePermit,
    ) -> JoinHandle<()> {
        let run =
            Run { worker: self.clone(), id: claim.run, stop: self.halt.child_token(), reports: 0 };
        self.runs.lock().insert(run.id, run.stop.clone());
        let job = &claim.job;
        let span =
            tracing::info_span!("run", job = job.id, attempt = job.attempt, tenant = job.tenant);
        let work = async move {
            run.see_through(claim).await;
            drop(permit);
        };
        tokio::spawn(work.instrument(span))
    }

    /// Passes on the state in which a run left its job.
    pub(super) fn spread(&self, job: Job) {
        if job.state.has_ended() {
            self.tell(News::Ended(job.id));
            self.waiters.wake(job.id, Some(job));
        } else {
            self.tell(News::Queue);
        }
    }
}

impl Run {
    async fn see_through(mut self, claim: Claim) {
        tracing::debug!("the job started");
        let started = Instant::now();
        let (last, ending, clean) = match claim.known_failure(&self.worker.limits) {
            Some(fault) => {
                (self.report(&Progress::default()), Ending::Failed(fault.clone()), false)
            }
            None => self.execute(&claim.job, claim.tenant_slots).await,
        };
        let Some(job) = self.store_end(last, ending, clean).await else {
            return tracing::warn!(
                "the run was already over in the database, so its end was ignored"
            );
        };
        let error = job.error.as_ref().map(|error| &error.code);
        tracing::info!(state = %job.state, error, millis = started.elapsed().as_millis() as u64, "the run ended");
        self.worker.metrics.run_ended(&job, started.elapsed());
        self.worker.spread(job);
        if clean {
            self.worker.wake_upkeep.notify_one();
        }
    }

    /// Returns the last progress, the ending, and whether output may have been staged.
    async fn execute(&mut self, job: &Job, tenant_slots: Option<u32>) -> (Report, Ending, bool) {
        let module = match job.module.parse() {
            Ok(digest) => digest,
            Err(cause) => {
                let ending = Ending::Failed(Fault::new(code::INTERNAL, cause));
                return (self.report(&Progress::default()), ending, false);
            }
        };
        let spec = JobSpec {
            id: self.id,
            tenant: Some(job.tenant.clone()),
            tenant_slots,
            staging: staging(&self.worker.cluster_id, self.id),
            module,
            args: job.args.clone(),
            seed: job.seed,
            // The claim has made it a number.
            parallelism: job.parallelism.and_then(Parallelism::partitions).unwrap_or(1),
            memory_mb: job.memory_mb.map(u64::from),
            timeout: job.timeout_secs.map(|secs| Duration::from_secs(secs.into())),
        };
        let host =
            Arc::new(RunHost::new(self.worker.store.clone(), self.id, job, self.stop.clone()));
        let handle = self.worker.engine.start_job(spec, host.clone());

        let stop = self.stop.clone();
        let stop_when_asked = async {
            stop.cancelled().await;
            handle.stop();
            std::future::pending().await
        };
        let outcome = tokio::select! {
            biased;
            never = stop_when_asked => never,
            outcome = self.follow(&handle) => outcome,
        };
        // Postgres knows whether a stop means a cancel, a hand-back or nothing at all.
        let ending = match outcome {
            Outcome::Succeeded { rows } => Ending::Succeeded(rows),
            Outcome::Failed(fault) if !stop.is_cancelled() => Ending::Failed(fault),
            Outcome::Retry(fault)
                if !stop.is_cancelled() && !self.worker.draining.is_cancelled() =>
            {
                Ending::Lost(fault)
            }
            _ => Ending::HandedBack,
        };
        (self.report(&handle.take_progress()), ending, host.was_asked_about_output())
    }

    /// Writes progress until the end. A short job gets there before the first write.
    async fn follow(&mut self, handle: &JobHandle) -> Outcome {
        loop {
            if let Ok(outcome) = timeout(POLL, handle.finished()).await {
                return outcome;
            }
            let progress = handle.take_progress();
            if progress.is_empty() {
                continue;
            }
            let report = self.report(&progress);
            match persist(|| self.worker.store.report(&report)).await {
                Ok(Some(job)) if !job.cancel_requested => {}
                Ok(_) => self.stop.cancel(),
                Err(error) => {
                    tracing::error!(%error, "some of the job's progress could not be stored")
                }
            }
        }
    }

    fn report(&mut self, progress: &Progress) -> Report {
        self.worker.metrics.tasks_changed(&progress.tasks);
        self.reports += 1;
        Report::new(self.id, self.reports, progress)
    }

    async fn store_end(&self, last: Report, ending: Ending, clean: bool) -> Option<Job> {
        let Worker { store, limits, .. } = &*self.worker;
        let report = last.ending(ending, clean, limits);
        let error = match persist(|| store.report(&report)).await {
            Ok(job) => return job,
            Err(error) => error,
        };
        // Whatever Postgres objects to, the job must not be left running.
        tracing::error!(%error, "the job's end could not be stored");
        let fault =
            Fault::new(code::INTERNAL, format!("the job's end could not be stored: {error}"));
        let bare = Report::new(self.id, 0, &Progress::default()).ending(
            Ending::Failed(fault),
            clean,
            limits,
        );
        persist(|| store.report(&bare)).await.ok().flatten()
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.worker.runs.lock().remove(&self.id);
        self.stop.cancel();
    }
}
