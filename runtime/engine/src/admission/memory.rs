//! The rules for memory. Everything is counted at its limit, whatever it really uses.
//!
//! Drivers and snapshots are *pinned*: they stay until their job ends. Tasks and compiles end by
//! themselves. So no job waits for ever, as long as what is pinned leaves room for the largest task.

use super::job::{Driver, Job, Waiting};
use super::{Admission, ClaimCapacity, JobKey};

const MIB: u64 = 1 << 20;
/// Besides a small job's limit, its first task needs as much as its driver really uses.
const SMALL_DRIVER_BYTES: u64 = 64 * MIB;

/// What some jobs pin, and the largest task that any of them may run.
#[derive(Clone, Copy, Default)]
struct Footprint {
    jobs: u32,
    pinned: u64,
    largest_task: u64,
}

impl Footprint {
    fn with(self, pinned: u64, largest_task: u64) -> Self {
        let largest_task = self.largest_task.max(largest_task);
        Self { jobs: self.jobs + 1, pinned: self.pinned + pinned, largest_task }
    }

    /// A job that is alone always fits. Its tasks then get what its driver leaves.
    fn fits(self, bytes: u64) -> bool {
        self.jobs <= 1 || self.pinned + self.largest_task <= bytes
    }
}

/// Jobs that are not here yet, as a claim or another worker's driver would add them.
#[derive(Clone, Copy)]
struct Arrival {
    jobs: u32,
    sandbox_bytes: u64,
    has_driver: bool,
}

impl Arrival {
    fn driver(sandbox_bytes: u64) -> Self {
        Self { jobs: 1, sandbox_bytes, has_driver: true }
    }

    fn pinned(self) -> u64 {
        if self.has_driver { u64::from(self.jobs) * self.sandbox_bytes } else { 0 }
    }

    fn added_to(self, footprint: Footprint) -> Footprint {
        let jobs = footprint.jobs + self.jobs;
        Footprint { jobs, ..footprint.with(self.pinned(), self.sandbox_bytes) }
    }
}

impl Admission {
    /// What nothing has reserved. Spare memories may use it.
    pub fn free_bytes(&self) -> u64 {
        self.config.total_bytes.saturating_sub(self.reserved_bytes())
    }

    pub fn reserved_bytes(&self) -> u64 {
        self.jobs.iter().map(|job| job.reserved_with(0)).sum()
    }

    /// `most_jobs` bounds the count of default jobs that is worked out.
    pub fn claim_capacity(&self, most_jobs: u32) -> ClaimCapacity {
        if self.jobs.iter().any(|job| job.driver == Driver::Queued) {
            return ClaimCapacity::default();
        }
        let total = self.config.total_bytes;
        let fits = |arrival| self.may_arrive(arrival, u64::MAX);
        let whole_mb = u32::try_from(total / MIB).unwrap_or(u32::MAX);
        let largest_mb = largest(whole_mb, |mb| fits(Arrival::driver(u64::from(mb) * MIB)));
        let default = Arrival::driver(self.config.default_sandbox_bytes.min(total));
        ClaimCapacity {
            largest_mb: if largest_mb == whole_mb { u32::MAX } else { largest_mb },
            default_jobs: largest(most_jobs, |jobs| fits(Arrival { jobs, ..default })),
            fits_passed_over: (self.passed_over)
                .is_some_and(|job| self.may_start_driver(job.sandbox_bytes, job.since)),
        }
    }

    /// For a driver that has waited `since` then.
    pub(super) fn may_start_driver(&self, sandbox_bytes: u64, since: u64) -> bool {
        self.may_arrive(Arrival::driver(sandbox_bytes), since)
    }

    pub(super) fn may_enlist(&self, sandbox_bytes: u64) -> bool {
        sandbox_bytes <= self.config.total_bytes
            && self.may_arrive(Arrival { jobs: 1, sandbox_bytes, has_driver: false }, u64::MAX)
    }

    /// Only tasks that were cancelled and have yet to stop can be in its way.
    pub(super) fn may_resume_driver(&self, job: &Job) -> bool {
        let work: u64 = job.started.iter().map(|started| started.bytes).sum();
        let growth = job.pinned_bytes() + work - job.reserved_with(0);
        growth == 0 || growth <= self.free_bytes() && self.oldest_wait().is_none()
    }

    /// A snapshot can go to disk instead, so it takes nothing that anyone waits for.
    pub(super) fn may_keep_snapshot(&self, key: JobKey, bytes: u64) -> bool {
        let all = self.footprint(|_| true);
        let bytes =
            if bytes > SMALL_DRIVER_BYTES { bytes + self.kept_for_small_jobs() } else { bytes };
        self.jobs.iter().any(|job| job.key == key && job.is_active())
            && bytes <= self.free_bytes()
            && all.pinned + bytes + all.largest_task <= self.config.total_bytes
            && self.oldest_wait().is_none_or(|since| self.has_work_older_than(since))
    }

    /// Whether there is memory for the job's first waiting work.
    pub(super) fn may_start(&self, job: &Job) -> bool {
        let (growth, free) = (self.growth_by_next_work(job), self.free_bytes());
        if !job.started.is_empty() {
            // The job goes on without this one, so others come first.
            let is_whole = self.next_work_bytes(job) == job.terms.sandbox_bytes;
            let leaves_enough = growth + self.kept_for_small_jobs() <= free;
            return is_whole && leaves_enough && self.oldest_wait().is_none();
        }
        let since = job.lacks_memory_since.unwrap_or(u64::MAX);
        growth == 0 || growth <= free && self.may_overtake(since)
    }

    /// What the job's first waiting work asks for, or as much of that as it could ever get.
    pub(super) fn next_work_bytes(&self, job: &Job) -> u64 {
        let wanted = match job.waiting.front() {
            Some(Waiting::Compile { bytes, .. }) => *bytes,
            _ => job.terms.sandbox_bytes,
        };
        let lent = match job.driver {
            Driver::Blocked { used_bytes } | Driver::Unblocked { used_bytes } => {
                job.terms.sandbox_bytes.saturating_sub(used_bytes)
            }
            _ => 0,
        };
        let unpinned = self.config.total_bytes.saturating_sub(self.footprint(|_| true).pinned);
        wanted.min(unpinned + lent)
    }

    /// Notes which jobs can do nothing for lack of memory, so that others stop taking it.
    pub(super) fn note_memory_waits(&mut self) {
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

    /// Large drivers and snapshots, and every task but a job's first, leave this much for jobs no larger than it.
    fn kept_for_small_jobs(&self) -> u64 {
        (self.config.default_sandbox_bytes + SMALL_DRIVER_BYTES).min(self.config.total_bytes / 4)
    }

    fn growth_by_next_work(&self, job: &Job) -> u64 {
        job.reserved_with(self.next_work_bytes(job)) - job.reserved_with(0)
    }

    fn may_arrive(&self, arrival: Arrival, since: u64) -> bool {
        let fits_now = arrival.pinned() + self.margin(arrival, |_| true) <= self.free_bytes();
        fits_now
            && self.fits_beside(arrival, |_| true)
            && self.may_overtake(since)
            && self.waiting_drivers().all(|(sandbox_bytes, waits_since)| {
                waits_since >= since || self.may_backfill(arrival, sandbox_bytes, waits_since)
            })
    }

    /// What an arrival must leave free beside the chosen jobs.
    fn margin(&self, arrival: Arrival, is_chosen: impl Fn(&Job) -> bool) -> u64 {
        let kept = self.kept_for_small_jobs();
        let is_alone = self.footprint(is_chosen).jobs + arrival.jobs == 1;
        if is_alone || !arrival.has_driver || arrival.sandbox_bytes <= kept { 0 } else { kept }
    }

    /// Whether the arrival would fit beside the chosen jobs, once their started work had ended.
    fn fits_beside(&self, arrival: Arrival, is_chosen: impl Fn(&Job) -> bool + Copy) -> bool {
        let room = self.config.total_bytes - self.margin(arrival, is_chosen);
        arrival.added_to(self.footprint(is_chosen)).fits(room)
    }

    /// Whether an arrival may go ahead of a driver that has waited longer. It may if that driver
    /// can still start as soon as the older jobs have ended. While those keep the driver out in any
    /// case, a few small jobs may pass too, so that one long job does not stop them all.
    fn may_backfill(&self, arrival: Arrival, sandbox_bytes: u64, since: u64) -> bool {
        let (waiting, kept) = (Arrival::driver(sandbox_bytes), self.kept_for_small_jobs());
        let newer = arrival.added_to(self.footprint(|job| job.since > since));
        let margin = if sandbox_bytes <= kept { 0 } else { kept };
        let is_small = newer.pinned.max(newer.largest_task) <= kept;
        waiting.added_to(newer).fits(self.config.total_bytes - margin)
            || is_small && !self.fits_beside(waiting, |job| job.since < since)
    }

    /// Whether something that has waited `since` then may take memory before the oldest wait is
    /// over. It may while that wait has work older than itself to outlast in any case.
    fn may_overtake(&self, since: u64) -> bool {
        self.oldest_wait().is_none_or(|oldest| since <= oldest || self.has_work_older_than(oldest))
    }

    fn has_work_older_than(&self, moment: u64) -> bool {
        self.jobs.iter().flat_map(|job| &job.started).any(|started| started.since < moment)
    }

    /// When the longest wait began that only the end of started work can end.
    fn oldest_wait(&self) -> Option<u64> {
        let drivers = self.waiting_drivers().filter(|(sandbox_bytes, _)| {
            let driver = Arrival::driver(*sandbox_bytes);
            self.fits_beside(driver, |_| true)
                && driver.pinned() + self.margin(driver, |_| true) > self.free_bytes()
        });
        let work = self.jobs.iter().filter_map(|job| job.lacks_memory_since);
        drivers.map(|(_, since)| since).chain(work).min()
    }

    /// Each with its limit, and when it began to wait.
    fn waiting_drivers(&self) -> impl Iterator<Item = (u64, u64)> {
        let queued = self.jobs.iter().filter(|job| job.driver == Driver::Queued);
        let passed_over = self.passed_over.map(|job| (job.sandbox_bytes, job.since));
        queued.map(|job| (job.terms.sandbox_bytes, job.since)).chain(passed_over)
    }

    fn footprint(&self, is_chosen: impl Fn(&Job) -> bool) -> Footprint {
        let chosen = self.jobs.iter().filter(|job| job.is_active() && is_chosen(job));
        chosen.fold(Footprint::default(), |footprint, job| {
            footprint.with(job.pinned_bytes(), job.terms.sandbox_bytes)
        })
    }
}

/// The largest number from 1 to `most` that fits, or 0. Whatever is smaller must fit too.
fn largest(most: u32, fits: impl Fn(u32) -> bool) -> u32 {
    let (mut low, mut high) = (0, most);
    while low < high {
        let middle = high - (high - low) / 2;
        if fits(middle) { low = middle } else { high = middle - 1 }
    }
    low
}
