//! The owner of a worker's memory and task slots. It sends events to the [`AdmissionController`],
//! and carries out its decisions: it starts, pauses and resumes tasks.

mod job;
mod threads;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use wisk_abi::Fault;

pub(crate) use job::JobResources;
use threads::ThreadPool;

use crate::admission::{
    AdmissionConfig, AdmissionController, AdmissionDecision, AdmissionEvent, JobKey,
    JobRequirements, WorkId,
};
use crate::fault::io;
use crate::limits::mib_to_bytes;
use crate::sandbox::{InterruptHandle, MemoryPool};
use crate::{ClaimCapacity, JobSpec, Limits};

/// How long a pooled memory waits for the next sandbox that could use it.
const POOLED_MEMORY_IDLE_TIMEOUT: Duration = Duration::from_millis(100);

pub(crate) struct ResourceManager {
    pub threads: Arc<ThreadPool>,
    pub memory_pool: Arc<MemoryPool>,
    total_bytes: u64,
    state: Mutex<ResourceState>,
    /// Wakes drivers and compiles that wait for memory, and jobs that wait for their tasks to end.
    changed: Condvar,
    timer: OnceLock<Thread>,
    started_at: Instant,
    last_id: AtomicU64,
}

struct ResourceState {
    admission: AdmissionController,
    work: HashMap<WorkId, (JobKey, WorkItem)>,
    /// The drivers that have been admitted but have not woken yet.
    admitted_drivers: HashSet<JobKey>,
    /// The id of the queued job for which room is kept.
    passed_over: Option<i64>,
    next_timer_wakeup: Duration,
}

enum WorkItem {
    QueuedTask(TaskBody),
    StartedTask(Arc<InterruptHandle>),
    Compile { granted_bytes: Option<u64> },
}

pub(crate) type TaskBody = Box<dyn FnOnce(TaskGrant) + Send>;

/// What a sandbox is given to run with.
pub(crate) struct TaskGrant {
    pub memory_bytes: u64,
    pub interrupt: Arc<InterruptHandle>,
}

/// A task that has been admitted and needs a thread.
struct AdmittedTask {
    key: JobKey,
    work: WorkId,
    body: TaskBody,
    grant: TaskGrant,
}

impl ResourceManager {
    pub fn new(slots: u32, total_bytes: u64, limits: &Limits) -> Result<Arc<Self>, Fault> {
        let default_sandbox_bytes = mib_to_bytes(limits.sandbox_mb(None));
        let config = AdmissionConfig { slots: slots.max(1), total_bytes, default_sandbox_bytes };
        let resources = Arc::new(Self {
            threads: ThreadPool::new(limits),
            memory_pool: Arc::new(MemoryPool::new()),
            total_bytes,
            state: Mutex::new(ResourceState {
                admission: AdmissionController::new(config),
                work: HashMap::new(),
                admitted_drivers: HashSet::new(),
                passed_over: None,
                next_timer_wakeup: Duration::MAX,
            }),
            changed: Condvar::new(),
            timer: OnceLock::new(),
            started_at: Instant::now(),
            last_id: AtomicU64::new(0),
        });
        let weak = Arc::downgrade(&resources);
        let timer = thread::Builder::new().name("time-slices".into()).spawn(|| run_timer(weak));
        let timer = timer.map_err(io("start a thread"))?;
        resources.timer.get_or_init(|| timer.thread().clone());
        Ok(resources)
    }

    pub fn total_bytes(&self) -> u64 {
        self.total_bytes
    }

    /// Queues a job's driver. It counts from now on, so the next claim sees it.
    pub fn add_driver(self: &Arc<Self>, spec: &JobSpec, sandbox_bytes: u64) -> Arc<JobResources> {
        let (key, requirements) = (JobKey(self.new_id()), requirements(spec, sandbox_bytes));
        let mut state = self.state.lock();
        let was_passed_over = state.passed_over.take_if(|id| *id == spec.id.job).is_some();
        self.handle_event(
            state,
            AdmissionEvent::DriverArrived { key, requirements, was_passed_over },
        );
        JobResources::new(self, key)
    }

    /// Adds a job whose driver is on another worker. `None` if its tasks would not fit.
    pub fn add_remote_job(
        self: &Arc<Self>,
        spec: &JobSpec,
        bytes: u64,
    ) -> Option<Arc<JobResources>> {
        let key = JobKey(self.new_id());
        let event =
            AdmissionEvent::RemoteJobArrived { key, requirements: requirements(spec, bytes) };
        self.handle_event(self.state.lock(), event).then(|| JobResources::new(self, key))
    }

    /// Keeps memory for a queued job that did not fit. Takes its id and the limit of its sandboxes.
    pub fn reserve_for_passed_over_job(self: &Arc<Self>, job: Option<(i64, u64)>) {
        let (id, sandbox_bytes) = job.unzip();
        let mut state = self.state.lock();
        if std::mem::replace(&mut state.passed_over, id) != id {
            self.handle_event(state, AdmissionEvent::PassedOver(sandbox_bytes));
        }
    }

    /// Also returns the id of the job for which room is kept.
    pub fn claim_capacity(&self, max_jobs: u32) -> (ClaimCapacity, Option<i64>) {
        let state = self.state.lock();
        (state.admission.claim_capacity(max_jobs), state.passed_over)
    }

    /// How many tasks have started, how many are waiting, and how much memory is reserved.
    pub fn load(&self) -> (u32, u32, u64) {
        let admission = &self.state.lock().admission;
        let (started, waiting) = admission.task_counts();
        (started, waiting, admission.reserved_bytes())
    }

    /// Returns false if the event was refused.
    fn handle_event(
        self: &Arc<Self>,
        state: MutexGuard<ResourceState>,
        event: AdmissionEvent,
    ) -> bool {
        let (is_accepted, tasks) = self.apply_decisions(state, event);
        tasks.into_iter().for_each(|task| self.spawn(task));
        is_accepted
    }

    /// Handles an event and carries out the decisions, except that it returns the tasks to start.
    fn apply_decisions(
        &self,
        mut state: MutexGuard<ResourceState>,
        event: AdmissionEvent,
    ) -> (bool, Vec<AdmittedTask>) {
        let (mut is_accepted, mut tasks) = (true, Vec::new());
        for decision in state.admission.handle(self.started_at.elapsed(), event) {
            match decision {
                AdmissionDecision::Refuse => is_accepted = false,
                AdmissionDecision::RunDriver(key) => _ = state.admitted_drivers.insert(key),
                AdmissionDecision::Start { work, bytes } => tasks.extend(state.start(work, bytes)),
                AdmissionDecision::Pause(work) => {
                    state.interrupt(work).into_iter().for_each(InterruptHandle::pause)
                }
                AdmissionDecision::Resume(work) => {
                    state.interrupt(work).into_iter().for_each(InterruptHandle::resume);
                }
            }
        }
        if let Some(tick) =
            state.admission.next_tick().filter(|tick| *tick < state.next_timer_wakeup)
        {
            state.next_timer_wakeup = tick;
            self.timer.get().into_iter().for_each(Thread::unpark);
        }
        let free_bytes = state.admission.free_bytes();
        drop(state);
        self.memory_pool.shrink_to(free_bytes);
        self.changed.notify_all();
        (is_accepted, tasks)
    }

    fn spawn(self: &Arc<Self>, task: AdmittedTask) {
        let resources = Arc::clone(self);
        if let Err(error) = self.threads.spawn(move || resources.run_tasks(task)) {
            tracing::error!(%error, "cannot start a thread; the task waits for another");
        }
    }

    /// Runs `first`, and then whichever task gets its slot next, which saves waking another thread.
    fn run_tasks(self: &Arc<Self>, first: AdmittedTask) {
        let mut next = Some(first);
        while let Some(AdmittedTask { key, work, body, grant }) = next {
            body(grant);
            let mut state = self.state.lock();
            state.work.remove(&work);
            let mut tasks =
                self.apply_decisions(state, AdmissionEvent::WorkEnded { key, work }).1.into_iter();
            next = tasks.next();
            tasks.for_each(|task| self.spawn(task));
        }
    }

    fn new_id(&self) -> u64 {
        self.last_id.fetch_add(1, Relaxed)
    }
}

impl ResourceState {
    fn start(&mut self, work: WorkId, memory_bytes: u64) -> Option<AdmittedTask> {
        let (key, entry) = self.work.get_mut(&work)?;
        if let WorkItem::Compile { granted_bytes } = entry {
            *granted_bytes = Some(memory_bytes);
            return None;
        }
        let grant = TaskGrant { memory_bytes, interrupt: Arc::default() };
        match std::mem::replace(entry, WorkItem::StartedTask(Arc::clone(&grant.interrupt))) {
            WorkItem::QueuedTask(body) => Some(AdmittedTask { key: *key, work, body, grant }),
            _ => None,
        }
    }

    fn interrupt(&self, work: WorkId) -> Option<&InterruptHandle> {
        match self.work.get(&work) {
            Some((_, WorkItem::StartedTask(interrupt))) => Some(interrupt),
            _ => None,
        }
    }
}

fn requirements(spec: &JobSpec, sandbox_bytes: u64) -> JobRequirements {
    let tenant_slots = spec.ceilings.slots.unwrap_or(u32::MAX).max(1);
    JobRequirements { tenant: spec.tenant.clone(), tenant_slots, sandbox_bytes }
}

/// Ends time slices, and drops the pooled memories that have been idle too long.
fn run_timer(resources: Weak<ResourceManager>) {
    while let Some(resources) = resources.upgrade() {
        resources.memory_pool.expire(POOLED_MEMORY_IDLE_TIMEOUT);
        resources.handle_event(resources.state.lock(), AdmissionEvent::Tick);
        let (mut state, now) = (resources.state.lock(), resources.started_at.elapsed());
        let wakes = state.admission.next_tick().unwrap_or(now + POOLED_MEMORY_IDLE_TIMEOUT);
        state.next_timer_wakeup = wakes;
        drop(state);
        drop(resources);
        thread::park_timeout(wakes.saturating_sub(now));
    }
}
