//! Follows a job to its end. Each step is a request of its own, so any worker can answer the next.

use std::pin::pin;
use std::time::Duration;

use anyhow::bail;
use wisk_service::speedscope::ProfileFile;
use wisk_service::wire::{Actions, Job, JobState};

use super::ApiClient;
use crate::progress::ProgressDisplay;
use crate::rows::RowFlags;
use crate::{terminal, top_functions, units};

const REFRESH_INTERVAL: Duration = Duration::from_millis(250);
/// How long one long-polling request waits. It must be below the timeout of any proxy on the way.
const LONG_POLL_SECS: u64 = 20;

/// How to show a job while waiting for it.
#[derive(clap::Args)]
pub struct DisplayFlags {
    /// Shows no progress, only what the job prints
    #[arg(long, short)]
    pub quiet: bool,
    #[command(flatten)]
    pub rows: RowFlags,
}

impl ApiClient {
    pub async fn job(&self, id: i64) -> anyhow::Result<Job> {
        self.json(self.get(&format!("jobs/{id}"))).await
    }

    pub async fn actions(&self, id: i64) -> anyhow::Result<Actions> {
        self.json(self.get(&format!("jobs/{id}/actions"))).await
    }

    pub async fn profile(&self, id: i64) -> anyhow::Result<ProfileFile> {
        self.json(self.get(&format!("jobs/{id}/profile"))).await
    }

    /// Cancels the job, and returns it once it has stopped.
    pub async fn cancel(&self, id: i64) -> anyhow::Result<Job> {
        let job: Job = self.json(self.post(&format!("jobs/{id}/cancel"))).await?;
        if job.state.has_ended() { Ok(job) } else { self.wait_for_end(id).await }
    }

    /// Fetches the job's log from `offset` on, and advances `offset`.
    pub async fn read_log_from(&self, job: &Job, offset: &mut i64) -> anyhow::Result<String> {
        if job.log_bytes <= *offset {
            return Ok(String::new());
        }
        let request = self.get(&format!("jobs/{}/logs", job.id)).query(&[("offset", *offset)]);
        let log = self.bytes(request).await?;
        *offset += log.len() as i64;
        Ok(String::from_utf8_lossy(&log).into_owned())
    }

    /// Calls `show` with the job as it goes on, and a last time when it has ended.
    pub async fn watch(
        &self,
        mut job: Job,
        mut show: impl AsyncFnMut(&Job) -> anyhow::Result<()>,
    ) -> anyhow::Result<Job> {
        let id = job.id;
        let mut end = pin!(self.wait_for_end(id));
        while !job.state.has_ended() {
            let refreshed = async {
                tokio::time::sleep(REFRESH_INTERVAL).await;
                self.job(id).await
            };
            job = tokio::select! {
                job = &mut end => job?,
                job = refreshed => job?,
            };
            if !job.state.has_ended() {
                show(&job).await?;
            }
        }
        show(&job).await?;
        Ok(job)
    }

    async fn wait_for_end(&self, id: i64) -> anyhow::Result<Job> {
        loop {
            let request = self.get(&format!("jobs/{id}")).query(&[("wait", LONG_POLL_SECS)]);
            let job: Job = self.json(request).await?;
            if job.state.has_ended() {
                return Ok(job);
            }
        }
    }

    /// Shows the job's progress and log, and returns the job when it has ended.
    pub async fn follow(&self, job: Job, quiet: bool) -> anyhow::Result<Job> {
        let mut display = ProgressDisplay::new(quiet);
        let mut offset = 0;
        let (mut attempt, mut waiting, mut progress) = (job.attempt.max(1), None, None);
        let mut error = None;
        let job = self
            .watch(job, async |job| {
                if let Some(reason) = job.waiting.as_ref().filter(|_| job.waiting != waiting) {
                    display.note(&format!("job {} is queued: {reason}", job.id));
                }
                if job.attempt > attempt {
                    attempt = job.attempt;
                    display.restart();
                    display.note(&format!("job {} starts again: attempt {}", job.id, job.attempt));
                }
                let log = self.read_log_from(job, &mut offset).await?;
                error = job.error.clone();
                match &mut error {
                    Some(error) => display.log_before_failure(&log, &mut error.message),
                    None => display.log(&log),
                }
                if !quiet && progress != Some((job.state, job.progress)) {
                    display.actions(&self.actions(job.id).await?.actions);
                }
                (waiting, progress) = (job.waiting.clone(), Some((job.state, job.progress)));
                Ok(())
            })
            .await?;
        display.finish(&job.counters);
        if job.profile {
            terminal::note(&top_functions::describe(&self.profile(job.id).await?));
        }
        if let (JobState::Succeeded, Some(time)) = (job.state, units::running_time(&job)) {
            display.note(&format!("job {} succeeded in {time} (seed {})", job.id, job.seed));
        }
        Ok(Job { error, ..job })
    }

    /// Prints the job's result, or fails with the reason that it has none.
    pub async fn print_result(&self, job: &Job, flags: &RowFlags) -> anyhow::Result<()> {
        let Job { id, state, seed, .. } = job;
        match (state, &job.error) {
            (JobState::Succeeded, _) => {}
            (JobState::Queued | JobState::Running, _) => {
                bail!("job {id} is still {state}; `wisk wait {id}` waits for its result")
            }
            (JobState::Failed, Some(error)) => {
                bail!("job {id} failed ({}, seed {seed}): {}", error.code, error.message)
            }
            _ => bail!("job {id} was {state}"),
        }
        let result = self.bytes(self.get(&format!("jobs/{id}/result"))).await?;
        flags.print(&str::from_utf8(&result)?.lines().collect::<Vec<_>>())
    }
}
