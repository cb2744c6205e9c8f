//! Compares what this worker is doing with what Postgres says, and yields to Postgres.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use wisk_engine::AttemptId;

use super::{POLL, Worker, check, doze};
use crate::store::{Ending, Report, StoreResult};
use crate::trouble::Trouble;

/// A claim whose answer has not arrived after this long was lost with its connection.
const CLAIM_IN_FLIGHT: Duration = Duration::from_secs(5);

impl Worker {
    pub(super) async fn watch(self: Arc<Self>) {
        let mut trouble = Trouble::new("checking on jobs");
        let mut unknown_since = HashMap::new();
        loop {
            doze(&self.wake_watch, POLL).await;
            check(&mut trouble, self.reconcile(&mut unknown_since).await);
        }
    }

    async fn reconcile(&self, unknown_since: &mut HashMap<AttemptId, Instant>) -> StoreResult<()> {
        // Taken before asking, so that nothing is judged by an answer older than itself.
        let runs = self.runs.lock().clone();
        let guests = self.engine.guest_attempts();
        let mut retained = self.engine.retained_attempts();
        let awaited = self.waiters.jobs();
        let asked = guests
            .iter()
            .chain(&retained)
            .map(|run| run.job)
            .chain(awaited.iter().copied())
            .collect();
        let standing = self.store.standing(&self.member.id, asked).await?;

        for (run, stop) in &runs {
            if standing.owned.get(run).is_none_or(|&cancel_requested| cancel_requested) {
                stop.cancel();
            }
        }
        let is_over = |run: &AttemptId| {
            !standing.elsewhere.contains(run) && !standing.owned.contains_key(run)
        };
        for run in guests.into_iter().filter(is_over) {
            self.engine.drop_attempt(run, standing.resumable.contains(&run.job));
        }
        retained.retain(|run| is_over(run) && !standing.resumable.contains(&run.job));
        self.engine.free_retained(&retained);
        let running = standing.owned.keys().chain(&standing.elsewhere).map(|run| run.job);
        let unfinished: HashSet<_> = running.chain(standing.queued).collect();
        for job in awaited.into_iter().filter(|job| !unfinished.contains(job)) {
            self.waiters.wake(job, None);
        }

        let unknown = standing.owned.into_keys().filter(|run| !runs.contains_key(run));
        let now = Instant::now();
        *unknown_since =
            unknown.map(|run| (run, *unknown_since.get(&run).unwrap_or(&now))).collect();
        for (&run, _) in unknown_since.iter().filter(|(_, since)| since.elapsed() > CLAIM_IN_FLIGHT)
        {
            tracing::warn!(job = run.job, "handing back a job whose claim was never answered");
            let report = Report::empty(run).ending(Ending::HandedBack, false, &self.limits);
            if let Some(job) = self.store.report(&report).await? {
                self.spread(job);
            }
        }
        Ok(())
    }
}
