//! The rules that admit drivers, tasks, compiles and snapshots against the worker's memory. A
//! snapshot is counted at its size. The others are counted at their limits, whatever they use.
//!
//! Drivers and snapshots are *pinned*: they stay until their job goes on, for which it needs its
//! tasks. Tasks and compiles end by themselves. So no job waits for ever, as long as the pinned
//! memory leaves room for the largest task.
//!
//! `admit_drivers` and `next_job_for_slot` apply these rules, and `claim_capacity` tells the
//! service how large a job it may claim. `MemoryLimiter` holds a sandbox to what it was granted.

use super::job::{DriverState, JobAccount, WaitingWork};
use super::{AdmissionController, ClaimCapacity, JobKey};

const MIB: u64 = 1 << 20;
/// Besides a small job's limit, its first task needs as much as its driver really uses.
const SMALL_DRIVER_BYTES: u64 = 64 * MIB;

/// The memory that a set of jobs pins, and the largest task that any of them may run.
#[derive(Clone, Copy, Default)]
struct MemoryFootprint {
    jobs: u32,
    pinned: u64,
    largest_task: u64,
}

impl MemoryFootprint {
    fn with_job(self, pinned: u64, largest_task: u64) -> Self {
        let largest_task = self.largest_task.max(largest_task);
        Self { jobs: self.jobs + 1, pinned: self.pinned + pinned, largest_task }
    }

    /// A job that is alone always fits. Its tasks then get the memory that its driver does not use.
    fn fits(self, bytes: u64) -> bool {
        self.jobs <= 1 || self.pinned + self.largest_task <= bytes
    }
}

/// Jobs that a claim, or a request from another worker's driver, would add to this worker.
#[derive(Clone, Copy)]
struct ArrivingJobs {
    jobs: u32,
    sandbox_bytes: u64,
    has_driver: bool,
}

impl ArrivingJobs {
    fn driver(sandbox_bytes: u64) -> Self {
        Self { jobs: 1, sandbox_bytes, has_driver: true }
    }

    fn pinned(self) -> u64 {
        if self.has_driver { u64::from(self.jobs) * self.sandbox_bytes } else { 0 }
    }

    fn added_to(self, footprint: MemoryFootprint) -> MemoryFootprint {
        let jobs = footprint.jobs + self.jobs;
        MemoryFootprint { jobs, ..footprint.with_job(self.pinned(), self.sandbox_bytes) }
    }
}

impl AdmissionController {
    /// The memory that nothing has reserved. The pool of sandbox memories may use it.
    pub fn free_bytes(&self) -> u64 {
        self.config.total_bytes.saturating_sub(self.reserved_bytes())
    }

    pub fn reserved_bytes(&self) -> u64 {
        self.jobs.iter().map(|job| job.reserved_bytes_with(0)).sum()
    }

    /// `max_jobs` bounds the count of default jobs that is worked out.
    pub fn claim_capacity(&self, max_jobs: u32) -> ClaimCapacity {
        if self.jobs.iter().any(|job| job.driver == DriverState::Queued) {
            return ClaimCapacity::default();
        }
        let total = self.config.total_bytes;
        let fits = |arrival| self.can_admit(arrival, u64::MAX);
        let whole_mb = u32::try_from(total / MIB).unwrap_or(u32::MAX);
        let largest_mb =
            largest_that_fits(whole_mb, |mb| fits(ArrivingJobs::driver(u64::from(mb) * MIB)));
        let default = ArrivingJobs::driver(self.config.default_sandbox_bytes.min(total));
        ClaimCapacity {
            largest_mb: if largest_mb == whole_mb { u32::MAX } else { largest_mb },
            default_jobs: largest_that_fits(max_jobs, |jobs| {
                fits(ArrivingJobs { jobs, ..default })
            }),
            fits_passed_over: (self.passed_over)
                .is_some_and(|job| self.can_admit_driver(job.sandbox_bytes, job.since)),
        }
    }

    /// `since` is the sequence number at which the driver began to wait.
    pub(super) fn can_admit_driver(&self, sandbox_bytes: u64, since: u64) -> bool {
        self.can_admit(ArrivingJobs::driver(sandbox_bytes), since)
    }

    pub(super) fn can_admit_remote_job(&self, sandbox_bytes: u64) -> bool {
        sandbox_bytes <= self.config.total_bytes
            && self.can_admit(ArrivingJobs { jobs: 1, sandbox_bytes, has_driver: false }, u64::MAX)
    }

    /// Only cancelled tasks that have not yet stopped can still hold the memory that the driver lent.
    pub(super) fn can_resume_driver(&self, job: &JobAccount) -> bool {
        let work: u64 = job.started.iter().map(|started| started.bytes).sum();
        let growth = job.pinned_bytes() + work - job.reserved_bytes_with(0);
        growth == 0 || growth <= self.free_bytes() && self.oldest_wait().is_none()
    }

    /// A snapshot can go to disk instead, so it never takes memory for which something else is waiting.
    pub(super) fn can_admit_snapshot(&self, key: JobKey, bytes: u64) -> bool {
        let all = self.footprint(|_| true);
        let bytes =
            if bytes > SMALL_DRIVER_BYTES { bytes + self.small_job_headroom() } else { bytes };
        self.jobs.iter().any(|job| job.key == key && job.is_active())
            && bytes <= self.free_bytes()
            && all.pinned + bytes + all.largest_task <= self.config.total_bytes
            && self.oldest_wait().is_none_or(|since| self.has_work_older_than(since))
    }

    /// Whether there is memory for the job's first waiting work.
    pub(super) fn can_admit_task_or_compile(&self, job: &JobAccount) -> bool {
        let (growth, free) = (self.growth_by_next_work(job), self.free_bytes());
        if !job.started.is_empty() {
            // The job makes progress without this extra task, so other jobs come first.
            let is_whole = self.next_work_bytes(job) == job.requirements.sandbox_bytes;
            let leaves_enough = growth + self.small_job_headroom() <= free;
            return is_whole && leaves_enough && self.oldest_wait().is_none();
        }
        let since = job.lacks_memory_since.unwrap_or(u64::MAX);
        growth == 0 || growth <= free && self.can_overtake_oldest_wait(since)
    }

    /// The memory that the job's first waiting work asks for, capped at what this worker could ever give.
    pub(super) fn next_work_bytes(&self, job: &JobAccount) -> u64 {
        let wanted = match job.waiting.front() {
            Some(WaitingWork::Compile { bytes, .. }) => *bytes,
            _ => job.requirements.sandbox_bytes,
        };
        let lent = match job.driver {
            DriverState::Blocked { used_bytes } | DriverState::Unblocked { used_bytes } => {
                job.requirements.sandbox_bytes.saturating_sub(used_bytes)
            }
            _ => 0,
        };
        let unpinned = self.config.total_bytes.saturating_sub(self.footprint(|_| true).pinned);
        wanted.min(unpinned + lent)
    }

    /// Marks the jobs that can start nothing for lack of memory, so that other jobs stop taking it.
    pub(super) fn mark_jobs_lacking_memory(&mut self) {
        let free = self.free_bytes();
        for index in 0..self.jobs.len() {
            let job = &self.jobs[index];
            if job.waiting.is_empty() {
                self.jobs[index].lacks_memory_since = None;
            } else if job.started.is_empty()
                && job.lacks_memory_since.is_none()
                && self.growth_by_next_work(job) > free
            {
                self.jobs[index].lacks_memory_since = Some(self.next_in_sequence());
            }
        }
    }

    /// The memory kept free so that a small job can always start. Large drivers, large snapshots
    /// and every task but a job's first must leave this much.
    fn small_job_headroom(&self) -> u64 {
        (self.config.default_sandbox_bytes + SMALL_DRIVER_BYTES).min(self.config.total_bytes / 4)
    }

    fn growth_by_next_work(&self, job: &JobAccount) -> u64 {
        job.reserved_bytes_with(self.next_work_bytes(job)) - job.reserved_bytes_with(0)
    }

    fn can_admit(&self, arrival: ArrivingJobs, since: u64) -> bool {
        let fits_now =
            arrival.pinned() + self.required_headroom(arrival, |_| true) <= self.free_bytes();
        fits_now
            && self.fits_beside(arrival, |_| true)
            && self.can_overtake_oldest_wait(since)
            && self.waiting_drivers().all(|(sandbox_bytes, waits_since)| {
                waits_since >= since || self.can_backfill(arrival, sandbox_bytes, waits_since)
            })
    }

    /// The memory that must stay free if the arriving jobs join the chosen ones.
    fn required_headroom(
        &self,
        arrival: ArrivingJobs,
        is_chosen: impl Fn(&JobAccount) -> bool,
    ) -> u64 {
        let headroom = self.small_job_headroom();
        let is_alone = self.footprint(is_chosen).jobs + arrival.jobs == 1;
        if is_alone || !arrival.has_driver || arrival.sandbox_bytes <= headroom {
            0
        } else {
            headroom
        }
    }

    /// Whether the arrival would fit beside the chosen jobs, once their started work had ended.
    fn fits_beside(
        &self,
        arrival: ArrivingJobs,
        is_chosen: impl Fn(&JobAccount) -> bool + Copy,
    ) -> bool {
        let available = self.config.total_bytes - self.required_headroom(arrival, is_chosen);
        arrival.added_to(self.footprint(is_chosen)).fits(available)
    }

    /// Whether the arriving jobs may go ahead of a driver that has waited longer. They may if that
    /// driver can still start as soon as the older jobs have ended. While the older jobs keep the
    /// driver out anyway, a few small jobs may pass too, so that one long job does not block them
    /// all.
    fn can_backfill(&self, arrival: ArrivingJobs, sandbox_bytes: u64, since: u64) -> bool {
        let (waiting, headroom) = (ArrivingJobs::driver(sandbox_bytes), self.small_job_headroom());
        let newer = arrival.added_to(self.footprint(|job| job.since > since));
        let required_headroom = if sandbox_bytes <= headroom { 0 } else { headroom };
        let is_small = newer.pinned.max(newer.largest_task) <= headroom;
        waiting.added_to(newer).fits(self.config.total_bytes - required_headroom)
            || is_small && !self.fits_beside(waiting, |job| job.since < since)
    }

    /// Whether a request that began to wait at `since` may take memory ahead of the oldest waiter.
    /// It may while work older than that waiter still runs, since the waiter must outlast that work
    /// anyway.
    fn can_overtake_oldest_wait(&self, since: u64) -> bool {
        self.oldest_wait().is_none_or(|oldest| since <= oldest || self.has_work_older_than(oldest))
    }

    fn has_work_older_than(&self, moment: u64) -> bool {
        self.jobs.iter().flat_map(|job| &job.started).any(|started| started.since < moment)
    }

    /// When the oldest waiter began to wait, among those that need only some started work to end.
    fn oldest_wait(&self) -> Option<u64> {
        let drivers = self.waiting_drivers().filter(|(sandbox_bytes, _)| {
            let driver = ArrivingJobs::driver(*sandbox_bytes);
            self.fits_beside(driver, |_| true)
                && driver.pinned() + self.required_headroom(driver, |_| true) > self.free_bytes()
        });
        let work = self.jobs.iter().filter_map(|job| job.lacks_memory_since);
        drivers.map(|(_, since)| since).chain(work).min()
    }

    /// Yields each waiting driver's memory limit, and when it began to wait.
    fn waiting_drivers(&self) -> impl Iterator<Item = (u64, u64)> {
        let queued = self.jobs.iter().filter(|job| job.driver == DriverState::Queued);
        let passed_over = self.passed_over.map(|job| (job.sandbox_bytes, job.since));
        queued.map(|job| (job.requirements.sandbox_bytes, job.since)).chain(passed_over)
    }

    fn footprint(&self, is_chosen: impl Fn(&JobAccount) -> bool) -> MemoryFootprint {
        let chosen = self.jobs.iter().filter(|job| job.is_active() && is_chosen(job));
        chosen.fold(MemoryFootprint::default(), |footprint, job| {
            footprint.with_job(job.pinned_bytes(), job.requirements.sandbox_bytes)
        })
    }
}

/// The largest number from 1 to `max` that fits, or 0. If a number fits, every smaller one must too.
fn largest_that_fits(max: u32, fits: impl Fn(u32) -> bool) -> u32 {
    let (mut low, mut high) = (0, max);
    while low < high {
        let middle = high - (high - low) / 2;
        if fits(middle) { low = middle } else { high = middle - 1 }
    }
    low
}
