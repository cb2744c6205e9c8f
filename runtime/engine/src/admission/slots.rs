//! The rules for slots, which are shared fairly: among tenants first, then among a tenant's jobs.
//!
//! A task whose time slice is over loses its slot to a job with a better claim, so no job is stuck
//! behind another's long tasks.

use std::time::Duration;

use super::job::{Job, WorkState};
use super::{Admission, Decision};

/// A task's first time slice, and its longest.
pub(super) const TIME_SLICE: Duration = Duration::from_millis(20);
/// How much longer a task runs if nobody has a better claim when its slice ends.
const EXTENSION: Duration = Duration::from_millis(10);

impl Admission {
    /// When [`Event::Tick`](super::Event::Tick) is next due.
    pub fn next_tick(&self) -> Option<Duration> {
        self.contested_slices().map(|(slice_ends, ..)| slice_ends).min()
    }

    pub(super) fn fill_slots(&mut self, now: Duration, decisions: &mut Vec<Decision>) {
        while self.jobs.iter().map(Job::slots_held).sum::<u32>() < self.config.slots
            && let Some(index) = self.best_claim()
        {
            self.grant_slot(index, now, decisions);
        }
    }

    pub(super) fn preempt(&mut self, now: Duration, decisions: &mut Vec<Decision>) {
        // Each round leaves one slice fewer that is over.
        while let Some((_, index, position)) =
            self.contested_slices().filter(|(slice_ends, ..)| *slice_ends <= now).min()
        {
            let task = &mut self.jobs[index].started[position];
            let work = task.work;
            task.state = WorkState::Paused { at: now };
            match self.best_claim().filter(|best| *best != index) {
                Some(best) => {
                    decisions.push(Decision::Pause(work));
                    self.grant_slot(best, now, decisions);
                }
                None => {
                    self.jobs[index].last_grant = self.next_in_sequence();
                    self.jobs[index].started[position].state =
                        WorkState::Running { slice_ends: now + EXTENSION };
                }
            }
        }
    }

    /// For each task that holds a slot which another job wants: the end of its slice, the index of
    /// its job, and its position there.
    fn contested_slices(&self) -> impl Iterator<Item = (Duration, usize, usize)> {
        let wants_slot = |job: &Job| job.waiting_tasks() + job.paused_tasks() > 0;
        let rivals = self.jobs.iter().filter(|job| wants_slot(job)).count();
        let contested = (self.jobs.iter().enumerate())
            .filter(move |(_, job)| rivals > usize::from(wants_slot(job)));
        contested.flat_map(|(index, job)| {
            job.started.iter().enumerate().filter_map(move |(position, task)| match task.state {
                WorkState::Running { slice_ends } => Some((slice_ends, index, position)),
                _ => None,
            })
        })
    }

    /// The index of the job with the best claim to a free slot.
    fn best_claim(&self) -> Option<usize> {
        let claim = |(index, job): (usize, &Job)| {
            let can_start = job.waiting_tasks() > 0 && job.started_tasks() < self.config.slots;
            if job.paused_tasks() == 0 && !(can_start && self.may_start(job)) {
                return None;
            }
            let siblings = self.jobs.iter().filter(|other| other.terms.tenant == job.terms.tenant);
            let (held, last_grant) = siblings.fold((0, 0), |(held, last), other| {
                (held + other.slots_held(), other.last_grant.max(last))
            });
            let order = (held, last_grant, job.slots_held(), job.last_grant, index);
            (held < job.terms.tenant_slots).then_some(order)
        };
        self.jobs.iter().enumerate().filter_map(claim).min().map(|(.., index)| index)
    }

    fn grant_slot(&mut self, index: usize, now: Duration, decisions: &mut Vec<Decision>) {
        self.jobs[index].last_grant = self.next_in_sequence();
        let paused = self.jobs[index].started.iter_mut().filter_map(|task| match task.state {
            WorkState::Paused { at } => Some((at, task)),
            _ => None,
        });
        let Some((paused_at, task)) = paused.min_by_key(|(at, _)| *at) else {
            let state = WorkState::Running { slice_ends: now + TIME_SLICE };
            return self.start_next(index, state, decisions);
        };
        // It keeps the slot only as long as it waited. Otherwise each short task of another job
        // would cost that job a whole slice.
        let slice = now.saturating_sub(paused_at).clamp(Duration::from_micros(1), TIME_SLICE);
        task.state = WorkState::Running { slice_ends: now + slice };
        decisions.push(Decision::Resume(task.work));
    }
}
