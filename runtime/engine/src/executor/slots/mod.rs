//! A worker's task slots, shared fairly: among tenants first, then among a tenant's jobs.
//!
//! Each task has a thread, and a slot is the right to run. A task that has had its turn gives its
//! slot to a job with a better claim and waits, so no job is stuck behind another's long tasks.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use parking_lot::{Condvar, Mutex, MutexGuard};
use wisk_abi::Fault;

use crate::sandbox::{Turns, drop_spare_memory, note_rival, thread_builder};
use crate::stop::{POLL, Stop};
use crate::{AttemptId, JobSpec, Limits};

/// A task's first turn, and its longest.
const TURN: Duration = Duration::from_millis(20);
/// An idle thread keeps its last task's memory this long, for the next stage's.
const SPARE_MEMORY_LIFE: Duration = Duration::from_millis(100);
const IDLE_THREAD_LIFE: Duration = Duration::from_secs(10);

type Work = Box<dyn FnOnce(Slot) + Send>;

pub(crate) struct Slots {
    count: u32,
    limits: Limits,
    state: Mutex<State>,
    work_granted: Condvar,
    task_ended: Condvar,
}

#[derive(Default)]
struct State {
    held: u32,
    memory_budget: u64,
    task_memory: u64,
    driver_memory: u64,
    jobs: Vec<Share>,
    grants: u64,
    /// Tasks that have a slot and wait for a thread.
    granted: VecDeque<(AttemptId, Work)>,
    idle_threads: usize,
}

/// One job's tasks.
struct Share {
    id: AttemptId,
    tenant: Option<String>,
    tenant_slots: u32,
    sandbox_bytes: u64,
    held: u32,
    /// Those that have a sandbox, whether or not they hold a slot.
    started: u32,
    last_grant: u64,
    paused: VecDeque<Sender<()>>,
    waiting: VecDeque<Work>,
}

/// What a task's thread is given, to call as it runs.
pub(crate) struct Slot {
    slots: Arc<Slots>,
    job: AttemptId,
    turn_ends: Mutex<Instant>,
}

impl Slots {
    pub fn new(count: u32, memory_budget: u64, limits: &Limits) -> Arc<Self> {
        Arc::new(Self {
            count: count.max(1),
            limits: limits.clone(),
            state: Mutex::new(State { memory_budget, ..State::default() }),
            work_granted: Condvar::new(),
            task_ended: Condvar::new(),
        })
    }

    pub fn submit(self: &Arc<Self>, job: &JobSpec, sandbox_bytes: u64, work: Work) {
        let mut state = self.state.lock();
        match state.share(job.id) {
            Some(share) => share.waiting.push_back(work),
            None => state.jobs.push(Share {
                id: job.id,
                tenant: job.tenant.clone(),
                tenant_slots: job.tenant_slots.unwrap_or(u32::MAX).max(1),
                sandbox_bytes,
                held: 0,
                started: 0,
                last_grant: 0,
                paused: VecDeque::new(),
                waiting: VecDeque::from([work]),
            }),
        }
        self.dispatch(&mut state, 0);
        if state.held == self.count && state.jobs.len() > 1 {
            note_rival();
        }
    }

    /// Drops a job's waiting tasks, and waits a while for its started ones, which were told to stop.
    pub fn withdraw(&self, job: AttemptId, patience: Duration) {
        let mut state = self.state.lock();
        let dropped = state.share(job).map(|share| std::mem::take(&mut share.waiting));
        state.forget_idle_jobs();
        self.task_ended.wait_while_for(&mut state, |state| state.share(job).is_some(), patience);
        drop(state);
        drop(dropped);
    }

    /// Drivers may have half of the memory, so that they never leave their own tasks without.
    /// A first driver always fits.
    pub fn driver_room(&self) -> u64 {
        let state = self.state.lock();
        match state.driver_memory {
            0 => u64::MAX,
            used => (state.memory_budget / 2).saturating_sub(used),
        }
    }

    pub fn driver_started(&self, sandbox_bytes: u64) {
        self.state.lock().driver_memory += sandbox_bytes;
    }

    pub fn driver_ended(self: &Arc<Self>, sandbox_bytes: u64) {
        let mut state = self.state.lock();
        state.driver_memory -= sandbox_bytes;
        self.dispatch(&mut state, 0);
    }

    /// How many tasks have started, and how many wait to.
    pub fn load(&self) -> (u32, u32) {
        let add = |(started, waiting), job: &Share| {
            (started + job.started, waiting + job.waiting.len() as u32)
        };
        self.state.lock().jobs.iter().fold((0, 0), add)
    }

    /// Hands out the free slots. The caller will itself run `own_threads` of the new tasks.
    fn dispatch(self: &Arc<Self>, state: &mut State, own_threads: usize) {
        let before = state.granted.len();
        while state.held < self.count
            && let Some(index) = state.fairest(self.count)
        {
            state.grant(index);
        }
        for position in before.max(own_threads)..state.granted.len() {
            if position < state.idle_threads + own_threads {
                self.work_granted.notify_one();
                continue;
            }
            let slots = Arc::clone(self);
            if let Err(error) = thread_builder("task", &self.limits).spawn(move || slots.serve()) {
                tracing::error!(%error, "cannot start a thread; the task waits for another");
            }
        }
    }

    fn serve(self: Arc<Self>) {
        let mut state = self.state.lock();
        loop {
            let next = self.next_work(&mut state, SPARE_MEMORY_LIFE).or_else(|| {
                MutexGuard::unlocked(&mut state, drop_spare_memory);
                self.next_work(&mut state, IDLE_THREAD_LIFE)
            });
            let Some((job, work)) = next else { return };
            drop(state);
            let turn_ends = Mutex::new(Instant::now() + TURN);
            work(Slot { slots: Arc::clone(&self), job, turn_ends });
            state = self.state.lock();
            state.give_up_slot(job);
            state.end_task(job);
            self.task_ended.notify_all();
            self.dispatch(&mut state, 1);
        }
    }

    fn next_work(
        &self,
        state: &mut MutexGuard<State>,
        patience: Duration,
    ) -> Option<(AttemptId, Work)> {
        state.idle_threads += 1;
        self.work_granted.wait_while_for(state, |state| state.granted.is_empty(), patience);
        state.idle_threads -= 1;
        state.granted.pop_front()
    }
}

impl State {
    fn share(&mut self, job: AttemptId) -> Option<&mut Share> {
        self.jobs.iter_mut().find(|share| share.id == job)
    }

    /// The job with the best claim to a free slot.
    fn fairest(&self, slots: u32) -> Option<usize> {
        // A quarter is kept for drivers yet to come.
        let room =
            self.memory_budget.saturating_sub(self.driver_memory.max(self.memory_budget / 4));
        let claim = |(index, job): (usize, &Share)| {
            let fits = self.task_memory == 0 || self.task_memory + job.sandbox_bytes <= room;
            let can_start = !job.waiting.is_empty() && job.started < slots && fits;
            if !can_start && job.paused.is_empty() {
                return None;
            }
            let siblings = self.jobs.iter().filter(|other| other.tenant == job.tenant);
            let (held, last_grant) = siblings.fold((0, 0), |(held, last), other| {
                (held + other.held, other.last_grant.max(last))
            });
            (held < job.tenant_slots).then_some((held, last_grant, job.held, job.last_grant, index))
        };
        self.jobs.iter().enumerate().filter_map(claim).min().map(|(.., index)| index)
    }

    fn grant(&mut self, index: usize) {
        self.grants += 1;
        self.held += 1;
        let job = &mut self.jobs[index];
        job.held += 1;
        job.last_grant = self.grants;
        if let Some(paused) = job.paused.pop_front() {
            let _ = paused.send(());
        } else if let Some(work) = job.waiting.pop_front() {
            job.started += 1;
            self.task_memory += job.sandbox_bytes;
            self.granted.push_back((job.id, work));
        }
    }

    fn give_up_slot(&mut self, job: AttemptId) {
        self.held -= 1;
        if let Some(share) = self.share(job) {
            share.held -= 1;
        }
    }

    fn end_task(&mut self, job: AttemptId) {
        if let Some(share) = self.share(job) {
            share.started -= 1;
            self.task_memory -= share.sandbox_bytes;
        }
        self.forget_idle_jobs();
    }

    fn forget_idle_jobs(&mut self) {
        self.jobs.retain(|job| job.started > 0 || !job.waiting.is_empty());
    }
}

impl Turns for Slot {
    fn turn_ends(&self) -> Instant {
        *self.turn_ends.lock()
    }

    fn has_rival(&self) -> bool {
        let waits = |job: &Share| !job.waiting.is_empty() || !job.paused.is_empty();
        self.slots.state.lock().jobs.iter().any(|job| job.id != self.job && waits(job))
    }

    fn share(&self, stop: &Stop) -> Result<(), Fault> {
        let paused = Instant::now();
        if paused < self.turn_ends() {
            return Ok(());
        }
        let (resume, resumed) = crossbeam_channel::bounded(1);
        let mut state = self.slots.state.lock();
        state.give_up_slot(self.job);
        if let Some(share) = state.share(self.job) {
            // In front, since a job gains nothing by swapping one of its own tasks for another.
            share.paused.push_front(resume.clone());
        }
        self.slots.dispatch(&mut state, 0);
        let has_given_way = resumed.is_empty();
        drop(state);

        let waited = stop.wait(&resumed, || true);
        // Only as long as it waited, or each short task of another job would cost that job a whole turn.
        let turn = if has_given_way { paused.elapsed().min(TURN) } else { POLL };
        *self.turn_ends.lock() = Instant::now() + turn;
        if waited.is_err() {
            // It only has to unwind, so it takes a slot out of turn rather than wait for one.
            let mut state = self.slots.state.lock();
            if let Some(share) = state.share(self.job)
                && let Some(at) = share.paused.iter().position(|other| other.same_channel(&resume))
            {
                share.paused.remove(at);
                share.held += 1;
                state.held += 1;
            }
        }
        waited.map(drop)
    }
}

#[cfg(test)]
mod tests;
