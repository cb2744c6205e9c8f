//! Runs a claimed job: starts its driver, and stores its progress, its result and its outcome.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, OwnedSemaphorePermit};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use wisk_engine::{
    AttemptId, AttemptResult, Engine, Fault, FaultCode, JobHandle, JobSpec, Limits, Parallelism,
    ProgressUpdate, ResultRows,
};

use super::active_runs::ActiveRuns;
use super::completer::JobCompleter;
use super::job_host::RunHost;
use super::journal::JournalFlusher;
use super::polling::POLL_INTERVAL;
use super::staging::staging_name;
use crate::metrics::Metrics;
use crate::secret_keys::SecretKeys;
use crate::store::{ClaimedJob, RunOutcome, RunReport, Store, StoreError, StoreResult};
use crate::wire::Job;

/// What the runs of one worker share.
pub(super) struct JobRunner {
    pub store: Store,
    pub engine: Engine,
    pub limits: Limits,
    pub cluster_id: String,
    pub secret_keys: Arc<SecretKeys>,
    pub metrics: Arc<Metrics>,
    pub active_runs: Arc<ActiveRuns>,
    pub completer: Arc<JobCompleter>,
    pub draining: CancellationToken,
    /// Wakes the claim loop when a run frees its memory, and again when it frees its driver permit.
    pub capacity_freed: Arc<Notify>,
    pub cleaner_wakeup: Arc<Notify>,
}

struct JobRun {
    runner: Arc<JobRunner>,
    id: AttemptId,
    stop_token: CancellationToken,
    last_report_serial: i64,
    has_stored_pieces: bool,
}

struct StartedDriver {
    handle: JobHandle,
    host: Arc<RunHost>,
}

impl JobRunner {
    /// When this returns, the driver is queued for admission, so the next claim counts its memory.
    pub fn start_run(self: &Arc<Self>, claim: ClaimedJob, permit: OwnedSemaphorePermit) {
        let run = JobRun {
            runner: self.clone(),
            id: claim.run,
            stop_token: self.active_runs.register(claim.run),
            last_report_serial: 0,
            has_stored_pieces: false,
        };
        let (job, capacity_freed) = (&claim.job, self.capacity_freed.clone());
        let span =
            tracing::info_span!("run", job = job.id, attempt = job.attempt, tenant = job.tenant);
        let (started, failed_before) = (run.start_driver(&claim), claim.compile_failure.is_some());
        let work = async move {
            run.run_to_completion(started, failed_before).await;
            drop(permit);
            capacity_freed.notify_one();
        };
        tokio::spawn(work.instrument(span));
    }
}

impl JobRun {
    fn start_driver(&self, claim: &ClaimedJob) -> Result<StartedDriver, Fault> {
        let (runner, job) = (&self.runner, &claim.job);
        let failure = claim.compile_failure.as_ref();
        if let Some(fault) = failure.and_then(|failure| failure.permanent_error(&runner.limits)) {
            return Err(fault.clone());
        }
        let spec = JobSpec {
            id: self.id,
            tenant: Some(job.tenant.clone()),
            ceilings: claim.ceilings,
            staging: staging_name(&runner.cluster_id, self.id),
            module: job.module.parse().map_err(|cause| Fault::new(FaultCode::Internal, cause))?,
            args: job.args.clone(),
            env: job.env.clone(),
            secrets: runner.secret_keys.decrypt_job_secrets(job, &claim.secrets)?,
            files: job.files.keys().cloned().collect(),
            seed: job.seed,
            profile: job.profile,
            // The claim has replaced `auto` and the default with a number.
            parallelism: job.parallelism.and_then(Parallelism::partitions).unwrap_or(1),
            memory_mb: job.memory_mb.map(u64::from),
            timeout: job.timeout_secs.map(|secs| Duration::from_secs(secs.into())),
        };
        let host = Arc::new(RunHost::new(
            &runner.store,
            &runner.cluster_id,
            &runner.secret_keys,
            self.id,
            job,
            self.stop_token.clone(),
        ));
        Ok(StartedDriver { handle: runner.engine.start_job(spec, host.clone()), host })
    }

    async fn run_to_completion(
        mut self,
        started: Result<StartedDriver, Fault>,
        failed_to_compile_before: bool,
    ) {
        tracing::debug!("the job started");
        let started_at = Instant::now();
        let (final_report, run_outcome, needs_cleanup) = match started {
            Ok(started) => self.supervise_driver(started).await,
            Err(fault) => (RunReport::empty(self.id), RunOutcome::Failed(fault), false),
        };
        let mut final_report =
            final_report.with_outcome(run_outcome, needs_cleanup, &self.runner.limits);
        if failed_to_compile_before {
            final_report.clear_compile_failure();
        }
        let stored = self.store_final_report(final_report, needs_cleanup).await;
        if self.has_stored_pieces
            && let Err(error) = self.runner.store.discard_result_pieces(self.id).await
        {
            tracing::warn!(%error, "part of a result is left until its job is deleted");
        }
        let Some(job) = stored else {
            return tracing::warn!(
                "the run was already over in the database, so its end was ignored"
            );
        };
        let error = job.error.as_ref().map(|error| &error.code);
        tracing::info!(state = %job.state, error, millis = started_at.elapsed().as_millis() as u64, "the run ended");
        self.runner.metrics.record_ended_run(&job, started_at.elapsed());
        self.runner.completer.announce_job_state(job);
        if needs_cleanup {
            self.runner.cleaner_wakeup.notify_one();
        }
    }

    /// Returns three things: the last report of progress, which is not yet stored; the outcome; and
    /// whether the run may have staged output.
    async fn supervise_driver(
        &mut self,
        StartedDriver { handle, host }: StartedDriver,
    ) -> (RunReport, RunOutcome, bool) {
        let (stop_token, mut journal) =
            (self.stop_token.clone(), JournalFlusher::new(handle.journal()));
        let outcome = tokio::select! {
            biased;
            never = stop_job_when_asked(&stop_token, &handle) => never,
            outcome = self.store_progress_until_finished(&handle, &mut journal) => outcome,
        };
        // The engine has freed the job's memory, so another job may fit.
        self.runner.capacity_freed.notify_one();
        let progress = self.take_progress(&handle).await;
        let mut reports = self.split_into_reports(&progress);
        let final_report = reports.pop().unwrap_or_else(|| RunReport::empty(self.id));
        self.store_progress(reports).await;
        // A stopped run is reported as handed back. If a cancel was requested, Postgres cancels the
        // job instead.
        let run_outcome = match outcome {
            AttemptResult::Succeeded { rows } => self
                .store_result(rows)
                .await
                .unwrap_or_else(|error| RunOutcome::Failed(log_storage_failure("result", &error))),
            AttemptResult::Failed(fault) if !stop_token.is_cancelled() => RunOutcome::Failed(fault),
            AttemptResult::Retry(fault)
                if !stop_token.is_cancelled() && !self.runner.draining.is_cancelled() =>
            {
                RunOutcome::Lost(fault)
            }
            _ => RunOutcome::HandedBack,
        };
        let is_handed_over =
            matches!(run_outcome, RunOutcome::HandedBack) && self.runner.draining.is_cancelled();
        if is_handed_over || matches!(run_outcome, RunOutcome::Lost(_)) {
            journal.finish().await;
        }
        (final_report, run_outcome, host.may_have_staged_output())
    }

    /// Stores progress and the journal until the job ends. A short job ends before the first write.
    async fn store_progress_until_finished(
        &mut self,
        handle: &JobHandle,
        journal: &mut JournalFlusher,
    ) -> AttemptResult {
        loop {
            if let Ok(outcome) = timeout(POLL_INTERVAL, handle.finished()).await {
                return outcome;
            }
            // The log is stored first, since a later attempt does not print what it replays.
            let has_batch = journal.seal();
            let progress = self.take_progress(handle).await;
            if !progress.is_empty() {
                let reports = self.split_into_reports(&progress);
                self.store_progress(reports).await;
            }
            if has_batch {
                journal.start_storing();
            }
        }
    }

    /// Takes the engine's progress, stores the profile's stacks from it, and returns the rest.
    async fn take_progress(&self, handle: &JobHandle) -> ProgressUpdate {
        let (store, mut progress) = (&self.runner.store, handle.take_progress());
        let stacks = std::mem::take(&mut progress.stacks);
        if !stacks.is_empty()
            && let Err(error) = store.retry(|| store.store_stacks(self.id, &stacks)).await
        {
            tracing::error!(%error, "some of the job's profile could not be stored");
        }
        progress
    }

    fn split_into_reports(&mut self, progress: &ProgressUpdate) -> Vec<RunReport> {
        self.runner.metrics.record_ended_tasks(&progress.tasks);
        let reports = RunReport::split(self.id, self.last_report_serial, progress);
        self.last_report_serial += reports.len() as i64;
        reports
    }

    async fn store_progress(&self, reports: Vec<RunReport>) {
        let store = &self.runner.store;
        for report in reports {
            match store.retry(|| store.store_report(&report)).await {
                Ok(Some(job)) if !job.cancel_requested => {}
                Ok(Some(_)) => self.stop_token.cancel(),
                Ok(None) => return self.stop_token.cancel(),
                // The remaining reports would most likely take as long to fail.
                Err(error) => {
                    return tracing::error!(%error, "some of the job's progress could not be stored");
                }
            }
        }
    }

    /// Stores a large result piece by piece. A small one is stored with the outcome.
    async fn store_result(&mut self, rows: ResultRows) -> StoreResult<RunOutcome> {
        let (store, id, count) = (&self.runner.store, self.id, rows.count());
        let unreadable = |error: &dyn ToString| StoreError::Failed(error.to_string());
        if id.attempt > 1 {
            store.discard_result_pieces(id).await?;
        }
        let mut pieces = rows.pieces();
        if rows.is_one_piece() {
            let only_piece = pieces.next().transpose().map_err(|fault| unreadable(&fault))?;
            return Ok(RunOutcome::Succeeded { rows: count, only_piece });
        }
        self.has_stored_pieces = true;
        loop {
            let next;
            let read = spawn_blocking(move || (pieces.next(), pieces)).await;
            (next, pieces) = read.map_err(|error| unreadable(&error))?;
            let Some(piece) = next.transpose().map_err(|fault| unreadable(&fault))? else {
                return Ok(RunOutcome::Succeeded { rows: count, only_piece: None });
            };
            let stored = store.retry(|| store.store_result_piece(id, &piece));
            if self.stop_token.run_until_cancelled(stored).await.transpose()? != Some(true) {
                return Ok(RunOutcome::HandedBack);
            }
        }
    }

    async fn store_final_report(&self, report: RunReport, needs_cleanup: bool) -> Option<Job> {
        let JobRunner { store, limits, completer, .. } = &*self.runner;
        let error = match completer.store_final_report(report).await {
            Ok(job) => return job,
            Err(error) => error,
        };
        // Whatever Postgres objects to, the job must not be left running.
        let failure = RunReport::empty(self.id).with_outcome(
            RunOutcome::Failed(log_storage_failure("end", &error)),
            needs_cleanup,
            limits,
        );
        store.retry(|| store.store_report(&failure)).await.ok().flatten()
    }
}

/// Never returns, so that the caller goes on to wait for the engine's outcome.
async fn stop_job_when_asked(stop_token: &CancellationToken, handle: &JobHandle) -> AttemptResult {
    stop_token.cancelled().await;
    handle.stop();
    std::future::pending().await
}

fn log_storage_failure(what: &str, error: &StoreError) -> Fault {
    let message = format!("the job's {what} could not be stored: {error}");
    tracing::error!("{message}");
    Fault::new(FaultCode::Internal, message)
}

impl Drop for JobRun {
    fn drop(&mut self) {
        self.runner.active_runs.unregister(self.id);
        self.stop_token.cancel();
    }
}
