//! Compares what this worker is doing with what Postgres says, which decides. This is where a worker
//! learns that one of its jobs has been cancelled.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use wisk_engine::{AttemptId, Engine, Limits};

use super::active_runs::ActiveRuns;
use super::completer::JobCompleter;
use super::polling::{POLL_INTERVAL, log_unless_transient, wait_for_wakeup};
use super::waiters::JobWaiters;
use crate::repeated_error_log::RepeatedErrorLog;
use crate::store::{RunOutcome, RunReport, RunStatuses, Store, StoreResult};

/// If the reply to a claim has not arrived after this long, it was lost with its connection.
const CLAIM_REPLY_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct RunReconciler {
    pub worker_id: String,
    pub store: Store,
    pub engine: Engine,
    pub limits: Limits,
    pub active_runs: Arc<ActiveRuns>,
    pub waiters: Arc<JobWaiters>,
    pub completer: Arc<JobCompleter>,
    pub wakeup: Arc<Notify>,
    /// The runs that Postgres says this worker owns, but that it has not started.
    pub unstarted_since: HashMap<AttemptId, Instant>,
}

impl RunReconciler {
    pub async fn run(mut self) {
        let mut errors = RepeatedErrorLog::new("checking on jobs");
        loop {
            wait_for_wakeup(&self.wakeup, POLL_INTERVAL).await;
            log_unless_transient(&mut errors, self.reconcile().await);
        }
    }

    async fn reconcile(&mut self) -> StoreResult<()> {
        // These are read before Postgres is asked, so that its answer is newer than all of them.
        let stop_tokens = self.active_runs.stop_tokens();
        let hosted = self.engine.attempts_with_remote_driver();
        let retained = self.engine.retained_attempts();
        let awaited = self.waiters.awaited_jobs();
        let jobs = hosted
            .iter()
            .chain(&retained)
            .map(|run| run.job)
            .chain(awaited.iter().copied())
            .collect();
        let statuses = self.store.run_statuses(&self.worker_id, jobs).await?;

        stop_cancelled_and_disowned_runs(&stop_tokens, &statuses);
        self.release_ended_runs(hosted, retained, &statuses);
        self.wake_waiters_of_ended_jobs(awaited, &statuses);
        let unstarted = statuses.owned.into_keys().filter(|run| !stop_tokens.contains_key(run));
        self.hand_back_lost_claims(unstarted).await
    }

    /// `hosted` are other workers' runs that have tasks here. `retained` are past runs whose blocks
    /// are kept here for their job's next attempt.
    fn release_ended_runs(
        &self,
        hosted: Vec<AttemptId>,
        mut retained: Vec<AttemptId>,
        statuses: &RunStatuses,
    ) {
        let has_ended = |run: &AttemptId| {
            !statuses.running_elsewhere.contains(run) && !statuses.owned.contains_key(run)
        };
        for run in hosted.into_iter().filter(has_ended) {
            self.engine.drop_attempt(run, statuses.resumable.contains(&run.job));
        }
        retained.retain(|run| has_ended(run) && !statuses.resumable.contains(&run.job));
        self.engine.free_retained(&retained);
    }

    fn wake_waiters_of_ended_jobs(&self, awaited: Vec<i64>, statuses: &RunStatuses) {
        let running = statuses.owned.keys().chain(&statuses.running_elsewhere).map(|run| run.job);
        let unfinished: HashSet<_> = running.chain(statuses.queued.iter().copied()).collect();
        for job in awaited.into_iter().filter(|job| !unfinished.contains(job)) {
            self.waiters.wake(job, None);
        }
    }

    async fn hand_back_lost_claims(
        &mut self,
        unstarted: impl Iterator<Item = AttemptId>,
    ) -> StoreResult<()> {
        let now = Instant::now();
        self.unstarted_since =
            unstarted.map(|run| (run, *self.unstarted_since.get(&run).unwrap_or(&now))).collect();
        for (&run, since) in &self.unstarted_since {
            if since.elapsed() <= CLAIM_REPLY_TIMEOUT {
                continue;
            }
            tracing::warn!(job = run.job, "handing back a job whose claim was never answered");
            let report =
                RunReport::empty(run).with_outcome(RunOutcome::HandedBack, false, &self.limits);
            if let Some(job) = self.store.store_report(&report).await? {
                self.completer.announce_job_state(job);
            }
        }
        Ok(())
    }
}

/// A run is disowned when Postgres no longer lists it as this worker's, as after a lost lease.
fn stop_cancelled_and_disowned_runs(
    stop_tokens: &HashMap<AttemptId, CancellationToken>,
    statuses: &RunStatuses,
) {
    for (run, stop_token) in stop_tokens {
        if statuses.owned.get(run).is_none_or(|&cancel_requested| cancel_requested) {
            stop_token.cancel();
        }
    }
}
