//! Sees one run of a job through, from its claim to its stored end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::OwnedSemaphorePermit;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use wisk_engine::{
    AttemptId, Fault, FaultCode, JobHandle, JobSpec, Outcome, Parallelism, Progress, ResultRows,
};

use super::journal::JournalFlusher;
use super::ledger::RunHost;
use super::{POLL, Worker, staging};
use crate::store::{Claim, Ending, News, Report, StoreError, StoreResult};
use crate::wire::Job;

struct Run {
    worker: Arc<Worker>,
    id: AttemptId,
    stop: CancellationToken,
    reports: i64,
    has_stored_pieces: bool,
}

/// A driver that has been started.
struct Started {
    handle: JobHandle,
    host: Arc<RunHost>,
}

impl Worker {
    /// The engine counts the job's memory by the time that this returns.
    pub(super) fn start_run(self: &Arc<Self>, claim: Claim, permit: OwnedSemaphorePermit) {
        let (worker, stop) = (self.clone(), self.halt.child_token());
        let run = Run { worker, id: claim.run, stop, reports: 0, has_stored_pieces: false };
        self.runs.lock().insert(run.id, run.stop.clone());
        let (job, worker) = (&claim.job, self.clone());
        let span =
            tracing::info_span!("run", job = job.id, attempt = job.attempt, tenant = job.tenant);
        let (started, failed_before) = (run.start(&claim), claim.compile_failure.is_some());
        let work = async move {
            run.see_through(started, failed_before).await;
            drop(permit);
            worker.run_ended.notify_one();
        };
        tokio::spawn(work.instrument(span));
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

    /// Stores the small endings that have gathered, in one commit. Whichever is left unanswered is
    /// then stored alone by its run, which also deals with any error.
    pub(super) async fn store_endings(self: Arc<Self>) {
        loop {
            self.endings.filled().await;
            let (reports, answers) = self.endings.take();
            let all: Vec<_> = reports.iter().map(|(_, report)| &**report).collect();
            let mut stored = self.store.report_all(&all).await.unwrap_or_default();
            for ((job, _), answer) in reports.iter().zip(answers) {
                if let Some(job) = stored.remove(job) {
                    drop(answer.send(job));
                }
            }
        }
    }
}

impl Run {
    fn start(&self, claim: &Claim) -> Result<Started, Fault> {
        let (worker, job) = (&self.worker, &claim.job);
        let failure = claim.compile_failure.as_ref();
        if let Some(fault) = failure.and_then(|failure| failure.lasting_error(&worker.limits)) {
            return Err(fault.clone());
        }
        let spec = JobSpec {
            id: self.id,
            tenant: Some(job.tenant.clone()),
            ceilings: claim.ceilings,
            staging: staging(&worker.cluster_id, self.id),
            module: job.module.parse().map_err(|cause| Fault::new(FaultCode::Internal, cause))?,
            args: job.args.clone(),
            env: job.env.clone(),
            secrets: worker.config.secret_keys.decrypt_for(job, &claim.secrets)?,
            files: job.files.keys().cloned().collect(),
            seed: job.seed,
            profile: job.profile,
            // The claim has made it a number.
            parallelism: job.parallelism.and_then(Parallelism::partitions).unwrap_or(1),
            memory_mb: job.memory_mb.map(u64::from),
            timeout: job.timeout_secs.map(|secs| Duration::from_secs(secs.into())),
        };
        let host = Arc::new(RunHost::new(worker, self.id, job, self.stop.clone()));
        Ok(Started { handle: worker.engine.start_job(spec, host.clone()), host })
    }

    async fn see_through(
        mut self,
        started: Result<Started, Fault>,
        failed_to_compile_before: bool,
    ) {
        tracing::debug!("the job started");
        let began = Instant::now();
        let (last, ending, clean) = match started {
            Ok(started) => self.execute(started).await,
            Err(fault) => (Report::empty(self.id), Ending::Failed(fault), false),
        };
        let mut last = last.ending(ending, clean, &self.worker.limits);
        if failed_to_compile_before {
            last.clear_compile_failure();
        }
        let stored = self.store_end(last, clean).await;
        if self.has_stored_pieces
            && let Err(error) = self.worker.store.discard_result_pieces(self.id).await
        {
            tracing::warn!(%error, "part of a result is left until its job is deleted");
        }
        let Some(job) = stored else {
            return tracing::warn!(
                "the run was already over in the database, so its end was ignored"
            );
        };
        let error = job.error.as_ref().map(|error| &error.code);
        tracing::info!(state = %job.state, error, millis = began.elapsed().as_millis() as u64, "the run ended");
        self.worker.metrics.run_ended(&job, began.elapsed());
        self.worker.spread(job);
        if clean {
            self.worker.wake_upkeep.notify_one();
        }
    }

    /// Returns the last progress, the ending, and whether output may have been staged.
    async fn execute(&mut self, Started { handle, host }: Started) -> (Report, Ending, bool) {
        let (stop, mut journal) = (self.stop.clone(), JournalFlusher::new(handle.journal()));
        let stop_when_asked = async {
            stop.cancelled().await;
            handle.stop();
            std::future::pending().await
        };
        let outcome = tokio::select! {
            biased;
            never = stop_when_asked => never,
            outcome = self.follow(&handle, &mut journal) => outcome,
        };
        // Its memory is free already.
        self.worker.run_ended.notify_one();
        let progress = self.take_progress(&handle).await;
        let mut reports = self.reports_of(&progress);
        let last = reports.pop().unwrap_or_else(|| Report::empty(self.id));
        self.store_progress(reports).await;
        // Postgres knows whether a stop means a cancel, a hand-back or nothing at all.
        let ending = match outcome {
            Outcome::Succeeded { rows } => self
                .store_result(rows)
                .await
                .unwrap_or_else(|error| Ending::Failed(not_stored("result", &error))),
            Outcome::Failed(fault) if !stop.is_cancelled() => Ending::Failed(fault),
            Outcome::Retry(fault)
                if !stop.is_cancelled() && !self.worker.draining.is_cancelled() =>
            {
                Ending::Lost(fault)
            }
            _ => Ending::HandedBack,
        };
        let is_handed_over =
            matches!(ending, Ending::HandedBack) && self.worker.draining.is_cancelled();
        if is_handed_over || matches!(ending, Ending::Lost(_)) {
            journal.finish().await;
        }
        (last, ending, host.may_have_staged_output())
    }

    /// Writes progress and the journal until the end. A short job gets there before the first write.
    async fn follow(&mut self, handle: &JobHandle, journal: &mut JournalFlusher) -> Outcome {
        loop {
            if let Ok(outcome) = timeout(POLL, handle.finished()).await {
                return outcome;
            }
            // The log is stored first, since a later attempt does not print what it replays.
            let has_batch = journal.seal();
            let progress = self.take_progress(handle).await;
            if !progress.is_empty() {
                let reports = self.reports_of(&progress);
                self.store_progress(reports).await;
            }
            if has_batch {
                journal.start_storing();
            }
        }
    }

    /// Stores the profile's part itself, and returns the rest.
    async fn take_progress(&self, handle: &JobHandle) -> Progress {
        let (store, mut progress) = (&self.worker.store, handle.take_progress());
        let stacks = std::mem::take(&mut progress.stacks);
        if !stacks.is_empty()
            && let Err(error) = store.retry(|| store.store_stacks(self.id, &stacks)).await
        {
            tracing::error!(%error, "some of the job's profile could not be stored");
        }
        progress
    }

    fn reports_of(&mut self, progress: &Progress) -> Vec<Report> {
        self.worker.metrics.tasks_changed(&progress.tasks);
        let reports = Report::split(self.id, self.reports, progress);
        self.reports += reports.len() as i64;
        reports
    }

    async fn store_progress(&self, reports: Vec<Report>) {
        let store = &self.worker.store;
        for report in reports {
            match store.retry(|| store.report(&report)).await {
                Ok(Some(job)) if !job.cancel_requested => {}
                Ok(Some(_)) => self.stop.cancel(),
                Ok(None) => return self.stop.cancel(),
                // The rest would most likely take as long to fail.
                Err(error) => {
                    return tracing::error!(%error, "some of the job's progress could not be stored");
                }
            }
        }
    }

    /// Stores a large result piece by piece. A small one goes with the ending.
    async fn store_result(&mut self, rows: ResultRows) -> StoreResult<Ending> {
        let (store, id, count) = (&self.worker.store, self.id, rows.count());
        let unreadable = |error: &dyn ToString| StoreError::Failed(error.to_string());
        if id.attempt > 1 {
            store.discard_result_pieces(id).await?;
        }
        let mut pieces = rows.pieces();
        if rows.is_one_piece() {
            let only_piece = pieces.next().transpose().map_err(|fault| unreadable(&fault))?;
            return Ok(Ending::Succeeded { rows: count, only_piece });
        }
        self.has_stored_pieces = true;
        loop {
            let next;
            let read = spawn_blocking(move || (pieces.next(), pieces)).await;
            (next, pieces) = read.map_err(|error| unreadable(&error))?;
            let Some(piece) = next.transpose().map_err(|fault| unreadable(&fault))? else {
                return Ok(Ending::Succeeded { rows: count, only_piece: None });
            };
            let stored = store.retry(|| store.store_result_piece(id, &piece));
            if self.stop.run_until_cancelled(stored).await.transpose()? != Some(true) {
                return Ok(Ending::HandedBack);
            }
        }
    }

    async fn store_end(&self, report: Report, clean: bool) -> Option<Job> {
        let (Worker { store, limits, endings, .. }, report) = (&*self.worker, Arc::new(report));
        if report.is_small()
            && let Some(job) = endings.ask((self.id.job, Arc::clone(&report))).await
        {
            return job;
        }
        let error = match store.retry(|| store.report(&report)).await {
            Ok(job) => return job,
            Err(error) => error,
        };
        // Whatever Postgres objects to, the job must not be left running.
        let bare =
            Report::empty(self.id).ending(Ending::Failed(not_stored("end", &error)), clean, limits);
        store.retry(|| store.report(&bare)).await.ok().flatten()
    }
}

fn not_stored(what: &str, error: &StoreError) -> Fault {
    let message = format!("the job's {what} could not be stored: {error}");
    tracing::error!("{message}");
    Fault::new(FaultCode::Internal, message)
}

impl Drop for Run {
    fn drop(&mut self) {
        self.worker.runs.lock().remove(&self.id);
        self.stop.cancel();
    }
}
