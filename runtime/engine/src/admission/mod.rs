//! Decides what may use a worker's memory and task slots.
//!
//! A state machine with no I/O and no clock: [`Event`]s and the time go in, [`Decision`]s come out.
//! [`resources`](crate::resources) carries the decisions out.

mod job;
mod memory;
mod messages;
mod slots;
#[cfg(test)]
mod tests;

use std::time::Duration;

use job::{Driver, Job, Started, Waiting, WorkState};
pub use messages::ClaimCapacity;
pub(crate) use messages::{Config, Decision, Event, JobKey, JobTerms, WorkId};

pub(crate) struct Admission {
    config: Config,
    jobs: Vec<Job>,
    /// The job in the cluster's queue for which room is kept.
    passed_over: Option<PassedOver>,
    /// Puts arrivals, waits and grants in one order.
    sequence: u64,
}

#[derive(Clone, Copy)]
struct PassedOver {
    sandbox_bytes: u64,
    since: u64,
}

impl Admission {
    pub fn new(config: Config) -> Self {
        Self { config, jobs: Vec::new(), passed_over: None, sequence: 0 }
    }

    /// `now` counts from any fixed moment.
    pub fn handle(&mut self, now: Duration, event: Event) -> Vec<Decision> {
        let mut decisions = Vec::new();
        if !self.apply(event) {
            decisions.push(Decision::Refuse);
        }
        self.jobs.retain(|job| !job.is_gone());
        self.note_memory_waits();
        loop {
            let waits = self.memory_waits();
            self.run_drivers(&mut decisions);
            self.start_compiles(&mut decisions);
            self.fill_slots(now, &mut decisions);
            self.preempt(now, &mut decisions);
            let waits_left = self.memory_waits();
            self.note_memory_waits();
            // A wait that is over may have been all that held others back.
            if waits_left == waits {
                return decisions;
            }
        }
    }

    /// How many tasks have started, and how many wait to.
    pub fn task_counts(&self) -> (u32, u32) {
        self.jobs.iter().fold((0, 0), |(started, waiting), job| {
            (started + job.started_tasks(), waiting + job.waiting_tasks())
        })
    }

    /// How many of the slots the jobs other than `key` would use if they were alone.
    pub fn tasks_of_others(&self, key: JobKey) -> u32 {
        let others = self.jobs.iter().filter(|job| job.key != key);
        others.map(|job| (job.started_tasks() + job.waiting_tasks()).min(self.config.slots)).sum()
    }

    fn memory_waits(&self) -> usize {
        let waits = |job: &&Job| job.lacks_memory_since.is_some() || job.driver == Driver::Queued;
        self.jobs.iter().filter(waits).count()
    }

    /// Returns false if the event asked for something that is refused.
    fn apply(&mut self, event: Event) -> bool {
        let now = self.next_in_sequence();
        match event {
            Event::DriverArrived { key, terms, was_passed_over } => {
                let kept_since = self.passed_over.take_if(|_| was_passed_over).map(|it| it.since);
                let since = kept_since.unwrap_or(now);
                self.jobs.push(Job::new(key, self.within_total(terms), Driver::Queued, since));
            }
            Event::Enlisted { key, terms } => {
                if !self.may_enlist(terms.sandbox_bytes) {
                    return false;
                }
                self.jobs.push(Job::new(key, terms, Driver::Elsewhere, now));
            }
            Event::PassedOver(sandbox_bytes) => {
                self.passed_over = sandbox_bytes.map(|bytes| PassedOver {
                    sandbox_bytes: bytes.min(self.config.total_bytes),
                    since: now,
                });
            }
            Event::SnapshotWanted { key, bytes } => {
                return self.may_keep_snapshot(key, bytes)
                    && self.update(key, |job| job.snapshot_bytes += bytes);
            }
            Event::SnapshotDropped { key, bytes } => {
                self.update(key, |job| job.snapshot_bytes -= bytes);
            }
            Event::DriverBlocked { key, used_bytes } => {
                self.update(key, |job| job.driver = Driver::Blocked { used_bytes });
            }
            Event::DriverUnblocked(key) => _ = self.update(key, Job::unblock_driver),
            Event::TaskQueued { key, work } => return self.queue(key, Waiting::Task(work)),
            Event::CompileQueued { key, work, bytes } => {
                return self.queue(key, Waiting::Compile { work, bytes });
            }
            Event::WorkEnded { key, work } => _ = self.update(key, |job| job.end_work(work)),
            Event::JobEnded(key) => _ = self.update(key, Job::end),
            Event::Tick => {}
        }
        true
    }

    fn queue(&mut self, key: JobKey, waiting: Waiting) -> bool {
        let job = self.jobs.iter_mut().find(|job| job.key == key && !job.has_ended());
        job.map(|job| job.waiting.push_back(waiting)).is_some()
    }

    /// Says whether the job is known.
    fn update(&mut self, key: JobKey, change: impl FnOnce(&mut Job)) -> bool {
        self.jobs.iter_mut().find(|job| job.key == key).map(change).is_some()
    }

    fn within_total(&self, terms: JobTerms) -> JobTerms {
        JobTerms { sandbox_bytes: terms.sandbox_bytes.min(self.config.total_bytes), ..terms }
    }

    fn run_drivers(&mut self, decisions: &mut Vec<Decision>) {
        for index in 0..self.jobs.len() {
            let job = &self.jobs[index];
            let may_run = match job.driver {
                Driver::Queued => self.may_start_driver(job.terms.sandbox_bytes, job.since),
                Driver::Unblocked { .. } => self.may_resume_driver(job),
                _ => false,
            };
            if may_run {
                let admitted = self.next_in_sequence();
                let job = &mut self.jobs[index];
                if job.driver == Driver::Queued {
                    job.since = admitted;
                }
                job.driver = Driver::Running;
                decisions.push(Decision::RunDriver(job.key));
            }
        }
    }

    /// A compile needs memory but no slot.
    fn start_compiles(&mut self, decisions: &mut Vec<Decision>) {
        for index in 0..self.jobs.len() {
            let job = &self.jobs[index];
            if matches!(job.waiting.front(), Some(Waiting::Compile { .. })) && self.may_start(job) {
                self.start_next(index, WorkState::Compiling, decisions);
            }
        }
    }

    /// Starts the first waiting work of a job.
    fn start_next(&mut self, index: usize, state: WorkState, decisions: &mut Vec<Decision>) {
        let (bytes, since) = (self.next_work_bytes(&self.jobs[index]), self.next_in_sequence());
        let job = &mut self.jobs[index];
        if let Some(work) = job.waiting.pop_front().map(Waiting::work) {
            job.started.push(Started { work, bytes, since, state });
            job.lacks_memory_since = None;
            decisions.push(Decision::Start { work, bytes });
        }
    }

    fn next_in_sequence(&mut self) -> u64 {
        self.sequence += 1;
        self.sequence
    }
}
