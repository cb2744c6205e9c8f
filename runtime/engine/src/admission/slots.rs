//! The rules for slots, which are shared fairly: among tenants first, then among a tenant's jobs.
//!
//! A task whose time slice is over loses its slot to a job with a smaller share, so no job is stuck
//! behind another's long tasks.

use std::time::Duration;

use super::job::{JobAccount, WorkState};
use super::{AdmissionController, AdmissionDecision};

/// A task's first time slice, and its longest.
pub(super) const TIME_SLICE: Duration = Duration::from_millis(20);
/// How much longer a task runs if no other job is due a slot when its slice ends.
const SLICE_EXTENSION: Duration = Duration::from_millis(10);

impl AdmissionController {
    /// When [`AdmissionEvent::Tick`](super::AdmissionEvent::Tick) is next due.
    pub fn next_tick(&self) -> Option<Duration> {
        self.preemption_candidates().map(|(slice_ends, ..)| slice_ends).min()
    }

    pub(super) fn fill_slots(&mut self, now: Duration, decisions: &mut Vec<AdmissionDecision>) {
        while self.jobs.iter().map(JobAccount::slots_held).sum::<u32>() < self.config.slots
            && let Some(index) = self.next_job_for_slot()
        {
            self.grant_slot(index, now, decisions);
        }
    }

    pub(super) fn preempt(&mut self, now: Duration, decisions: &mut Vec<AdmissionDecision>) {
        // The loop ends, because each round pauses or extends one expired slice.
        while let Some((_, index, position)) =
            self.preemption_candidates().filter(|(slice_ends, ..)| *slice_ends <= now).min()
        {
            let task = &mut self.jobs[index].started[position];
            let work = task.work;
            task.state = WorkState::Paused { at: now };
            match self.next_job_for_slot().filter(|best| *best != index) {
                Some(best) => {
                    decisions.push(AdmissionDecision::Pause(work));
                    self.grant_slot(best, now, decisions);
                }
                None => {
                    self.jobs[index].last_grant = self.next_in_sequence();
                    self.jobs[index].started[position].state =
                        WorkState::Running { slice_ends: now + SLICE_EXTENSION };
                }
            }
        }
    }

    /// For each task that holds a slot which another job wants: the end of its slice, the index of
    /// its job, and its position there.
    fn preemption_candidates(&self) -> impl Iterator<Item = (Duration, usize, usize)> {
        let wants_slot = |job: &JobAccount| job.waiting_tasks() + job.paused_tasks() > 0;
        let jobs_wanting_slot = self.jobs.iter().filter(|job| wants_slot(job)).count();
        let contested = (self.jobs.iter().enumerate())
            .filter(move |(_, job)| jobs_wanting_slot > usize::from(wants_slot(job)));
        contested.flat_map(|(index, job)| {
            job.started.iter().enumerate().filter_map(move |(position, task)| match task.state {
                WorkState::Running { slice_ends } => Some((slice_ends, index, position)),
                _ => None,
            })
        })
    }

    /// The index of the job that gets the next free slot: the one with the smallest share so far.
    fn next_job_for_slot(&self) -> Option<usize> {
        let priority = |(index, job): (usize, &JobAccount)| {
            let can_start = job.waiting_tasks() > 0 && job.started_tasks() < self.config.slots;
            if job.paused_tasks() == 0 && !(can_start && self.can_admit_task_or_compile(job)) {
                return None;
            }
            let siblings = self
                .jobs
                .iter()
                .filter(|other| other.requirements.tenant == job.requirements.tenant);
            let (held, last_grant) = siblings.fold((0, 0), |(held, last), other| {
                (held + other.slots_held(), other.last_grant.max(last))
            });
            let order = (held, last_grant, job.slots_held(), job.last_grant, index);
            (held < job.requirements.tenant_slots).then_some(order)
        };
        self.jobs.iter().enumerate().filter_map(priority).min().map(|(.., index)| index)
    }

    fn grant_slot(&mut self, index: usize, now: Duration, decisions: &mut Vec<AdmissionDecision>) {
        self.jobs[index].last_grant = self.next_in_sequence();
        let paused = self.jobs[index].started.iter_mut().filter_map(|task| match task.state {
            WorkState::Paused { at } => Some((at, task)),
            _ => None,
        });
        let Some((paused_at, task)) = paused.min_by_key(|(at, _)| *at) else {
            let state = WorkState::Running { slice_ends: now + TIME_SLICE };
            return self.start_next(index, state, decisions);
        };
        // A resumed task keeps the slot for at most as long as it waited. Otherwise each short task
        // of another job would cost that job a whole slice.
        let slice = now.saturating_sub(paused_at).clamp(Duration::from_micros(1), TIME_SLICE);
        task.state = WorkState::Running { slice_ends: now + slice };
        decisions.push(AdmissionDecision::Resume(task.work));
    }
}
