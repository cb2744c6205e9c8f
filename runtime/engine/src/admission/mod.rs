//! Decides what may use a worker's memory and task slots.
//!
//! A state machine with no I/O and no clock: [`AdmissionEvent`]s and the time go in, [`AdmissionDecision`]s come out.
//! [`resources`](crate::resources) carries the decisions out.

mod job;
mod memory;
mod messages;
mod slots;
#[cfg(test)]
mod tests;

use std::time::Duration;

use job::{DriverState, JobAccount, StartedWork, WaitingWork, WorkState};
pub use messages::ClaimCapacity;
pub(crate) use messages::{
    AdmissionConfig, AdmissionDecision, AdmissionEvent, JobKey, JobRequirements, WorkId,
};

pub(crate) struct AdmissionController {
    config: AdmissionConfig,
    jobs: Vec<JobAccount>,
    /// The job in the cluster's queue for which room is kept.
    passed_over: Option<PassedOverJob>,
    /// A logical clock, which orders arrivals, waits and grants.
    sequence: u64,
}

#[derive(Clone, Copy)]
struct PassedOverJob {
    sandbox_bytes: u64,
    since: u64,
}

impl AdmissionController {
    pub fn new(config: AdmissionConfig) -> Self {
        Self { config, jobs: Vec::new(), passed_over: None, sequence: 0 }
    }

    /// `now` counts from any fixed moment.
    pub fn handle(&mut self, now: Duration, event: AdmissionEvent) -> Vec<AdmissionDecision> {
        let mut decisions = Vec::new();
        if !self.apply(event) {
            decisions.push(AdmissionDecision::Refuse);
        }
        self.jobs.retain(|job| !job.can_be_removed());
        self.mark_jobs_lacking_memory();
        loop {
            let waits = self.count_memory_waits();
            self.admit_drivers(&mut decisions);
            self.start_compiles(&mut decisions);
            self.fill_slots(now, &mut decisions);
            self.preempt(now, &mut decisions);
            let waits_left = self.count_memory_waits();
            self.mark_jobs_lacking_memory();
            // A job that has stopped waiting may have been blocking others, so those get another pass.
            if waits_left == waits {
                return decisions;
            }
        }
    }

    /// How many tasks have started, and how many are waiting.
    pub fn task_counts(&self) -> (u32, u32) {
        self.jobs.iter().fold((0, 0), |(started, waiting), job| {
            (started + job.started_tasks(), waiting + job.waiting_tasks())
        })
    }

    /// How many of the slots the jobs other than `key` would use if they were alone.
    pub fn other_jobs_task_count(&self, key: JobKey) -> u32 {
        let others = self.jobs.iter().filter(|job| job.key != key);
        others.map(|job| (job.started_tasks() + job.waiting_tasks()).min(self.config.slots)).sum()
    }

    fn count_memory_waits(&self) -> usize {
        let waits = |job: &&JobAccount| {
            job.lacks_memory_since.is_some() || job.driver == DriverState::Queued
        };
        self.jobs.iter().filter(waits).count()
    }

    /// Returns false if the event asked for something that is refused.
    fn apply(&mut self, event: AdmissionEvent) -> bool {
        let now = self.next_in_sequence();
        match event {
            AdmissionEvent::DriverArrived { key, requirements, was_passed_over } => {
                let kept_since = self.passed_over.take_if(|_| was_passed_over).map(|it| it.since);
                let since = kept_since.unwrap_or(now);
                self.jobs.push(JobAccount::new(
                    key,
                    self.cap_to_total(requirements),
                    DriverState::Queued,
                    since,
                ));
            }
            AdmissionEvent::RemoteJobArrived { key, requirements } => {
                if !self.can_admit_remote_job(requirements.sandbox_bytes) {
                    return false;
                }
                self.jobs.push(JobAccount::new(key, requirements, DriverState::Remote, now));
            }
            AdmissionEvent::PassedOver(sandbox_bytes) => {
                self.passed_over = sandbox_bytes.map(|bytes| PassedOverJob {
                    sandbox_bytes: bytes.min(self.config.total_bytes),
                    since: now,
                });
            }
            AdmissionEvent::SnapshotWanted { key, bytes } => {
                return self.can_admit_snapshot(key, bytes)
                    && self.update(key, |job| job.snapshot_bytes += bytes);
            }
            AdmissionEvent::SnapshotDropped { key, bytes } => {
                self.update(key, |job| job.snapshot_bytes -= bytes);
            }
            AdmissionEvent::DriverBlocked { key, used_bytes } => {
                self.update(key, |job| job.driver = DriverState::Blocked { used_bytes });
            }
            AdmissionEvent::DriverUnblocked(key) => {
                _ = self.update(key, JobAccount::unblock_driver)
            }
            AdmissionEvent::TaskQueued { key, work } => {
                return self.queue(key, WaitingWork::Task(work));
            }
            AdmissionEvent::CompileQueued { key, work, bytes } => {
                return self.queue(key, WaitingWork::Compile { work, bytes });
            }
            AdmissionEvent::WorkEnded { key, work } => {
                _ = self.update(key, |job| job.end_work(work))
            }
            AdmissionEvent::JobEnded(key) => _ = self.update(key, JobAccount::end),
            AdmissionEvent::Tick => {}
        }
        true
    }

    fn queue(&mut self, key: JobKey, waiting: WaitingWork) -> bool {
        let job = self.jobs.iter_mut().find(|job| job.key == key && !job.has_ended());
        job.map(|job| job.waiting.push_back(waiting)).is_some()
    }

    /// Returns whether the job is known.
    fn update(&mut self, key: JobKey, change: impl FnOnce(&mut JobAccount)) -> bool {
        self.jobs.iter_mut().find(|job| job.key == key).map(change).is_some()
    }

    fn cap_to_total(&self, requirements: JobRequirements) -> JobRequirements {
        JobRequirements {
            sandbox_bytes: requirements.sandbox_bytes.min(self.config.total_bytes),
            ..requirements
        }
    }

    fn admit_drivers(&mut self, decisions: &mut Vec<AdmissionDecision>) {
        for index in 0..self.jobs.len() {
            let job = &self.jobs[index];
            let may_run = match job.driver {
                DriverState::Queued => {
                    self.can_admit_driver(job.requirements.sandbox_bytes, job.since)
                }
                DriverState::Unblocked { .. } => self.can_resume_driver(job),
                _ => false,
            };
            if may_run {
                let admitted = self.next_in_sequence();
                let job = &mut self.jobs[index];
                if job.driver == DriverState::Queued {
                    job.since = admitted;
                }
                job.driver = DriverState::Running;
                decisions.push(AdmissionDecision::RunDriver(job.key));
            }
        }
    }

    /// A compile needs memory but no slot.
    fn start_compiles(&mut self, decisions: &mut Vec<AdmissionDecision>) {
        for index in 0..self.jobs.len() {
            let job = &self.jobs[index];
            if matches!(job.waiting.front(), Some(WaitingWork::Compile { .. }))
                && self.can_admit_task_or_compile(job)
            {
                self.start_next(index, WorkState::Compiling, decisions);
            }
        }
    }

    /// Starts the first waiting work of a job.
    fn start_next(
        &mut self,
        index: usize,
        state: WorkState,
        decisions: &mut Vec<AdmissionDecision>,
    ) {
        let (bytes, since) = (self.next_work_bytes(&self.jobs[index]), self.next_in_sequence());
        let job = &mut self.jobs[index];
        if let Some(work) = job.waiting.pop_front().map(WaitingWork::work) {
            job.started.push(StartedWork { work, bytes, since, state });
            job.lacks_memory_since = None;
            decisions.push(AdmissionDecision::Start { work, bytes });
        }
    }

    fn next_in_sequence(&mut self) -> u64 {
        self.sequence += 1;
        self.sequence
    }
}
