//! The owner of a worker's memory and task slots. It feeds [`Admission`] and carries out its decisions.

mod job;
mod threads;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use wisk_abi::Fault;

pub(crate) use job::{JobResources, SnapshotReservation};
use threads::ThreadPool;

use crate::admission::{Admission, Config, Decision, Event, JobKey, JobTerms, WorkId};
use crate::fault::io;
use crate::limits::mib;
use crate::sandbox::{Interrupt, SpareMemories};
use crate::{ClaimCapacity, JobSpec, Limits};

/// How long a spare memory waits for the next sandbox that could use it.
const SPARE_MEMORY_LIFE: Duration = Duration::from_millis(100);

pub(crate) struct Resources {
    pub threads: Arc<ThreadPool>,
    pub spares: Arc<SpareMemories>,
    total_bytes: u64,
    state: Mutex<State>,
    /// For drivers and compiles that wait for memory, and for jobs that wait for their tasks to end.
    changed: Condvar,
    timer: OnceLock<Thread>,
    began: Instant,
    last_id: AtomicU64,
}

struct State {
    admission: Admission,
    work: HashMap<WorkId, (JobKey, Work)>,
    /// Those that may run and have yet to notice.
    admitted_drivers: HashSet<JobKey>,
    /// The id of the queued job for which room is kept.
    passed_over: Option<i64>,
    timer_wakes: Duration,
}

enum Work {
    QueuedTask(TaskBody),
    StartedTask(Arc<Interrupt>),
    Compile { granted_bytes: Option<u64> },
}

pub(crate) type TaskBody = Box<dyn FnOnce(Grant) + Send>;

/// What a sandbox is given to run with.
pub(crate) struct Grant {
    pub memory_bytes: u64,
    pub interrupt: Arc<Interrupt>,
}

/// A task that has been admitted and needs a thread.
struct AdmittedTask {
    key: JobKey,
    work: WorkId,
    body: TaskBody,
    grant: Grant,
}

impl Resources {
    pub fn new(slots: u32, total_bytes: u64, limits: &Limits) -> Result<Arc<Self>, Fault> {
        let default_sandbox_bytes = mib(limits.sandbox_mb(None));
        let config = Config { slots: slots.max(1), total_bytes, default_sandbox_bytes };
        let resources = Arc::new(Self {
            threads: ThreadPool::new(limits),
            spares: Arc::new(SpareMemories::new()),
            total_bytes,
            state: Mutex::new(State {
                admission: Admission::new(config),
                work: HashMap::new(),
                admitted_drivers: HashSet::new(),
                passed_over: None,
                timer_wakes: Duration::MAX,
            }),
            changed: Condvar::new(),
            timer: OnceLock::new(),
            began: Instant::now(),
            last_id: AtomicU64::new(0),
        });
        let weak = Arc::downgrade(&resources);
        let timer = thread::Builder::new().name("time-slices".into()).spawn(|| keep_time(weak));
        let timer = timer.map_err(io("start a thread"))?;
        resources.timer.get_or_init(|| timer.thread().clone());
        Ok(resources)
    }

    pub fn total_bytes(&self) -> u64 {
        self.total_bytes
    }

    /// Queues a job's driver. It counts from now on, so the next claim sees it.
    pub fn add_driver(self: &Arc<Self>, spec: &JobSpec, sandbox_bytes: u64) -> Arc<JobResources> {
        let (key, terms) = (JobKey(self.new_id()), terms(spec, sandbox_bytes));
        let mut state = self.state.lock();
        let was_passed_over = state.passed_over.take_if(|id| *id == spec.id.job).is_some();
        self.feed(state, Event::DriverArrived { key, terms, was_passed_over });
        JobResources::new(self, key)
    }

    /// For a job whose driver is elsewhere. `None` if its tasks would not fit.
    pub fn enlist(self: &Arc<Self>, spec: &JobSpec, bytes: u64) -> Option<Arc<JobResources>> {
        let key = JobKey(self.new_id());
        let event = Event::Enlisted { key, terms: terms(spec, bytes) };
        self.feed(self.state.lock(), event).then(|| JobResources::new(self, key))
    }

    /// Takes a queued job's id and the limit of its sandboxes.
    pub fn keep_room_for(self: &Arc<Self>, job: Option<(i64, u64)>) {
        let (id, sandbox_bytes) = job.unzip();
        let mut state = self.state.lock();
        if std::mem::replace(&mut state.passed_over, id) != id {
            self.feed(state, Event::PassedOver(sandbox_bytes));
        }
    }

    /// With the id of the job for which room is kept.
    pub fn claim_capacity(&self, most_jobs: u32) -> (ClaimCapacity, Option<i64>) {
        let state = self.state.lock();
        (state.admission.claim_capacity(most_jobs), state.passed_over)
    }

    /// How many tasks have started, how many wait to, and the memory that is reserved.
    pub fn load(&self) -> (u32, u32, u64) {
        let admission = &self.state.lock().admission;
        let (started, waiting) = admission.task_counts();
        (started, waiting, admission.reserved_bytes())
    }

    /// Returns false if the event was refused.
    fn feed(self: &Arc<Self>, state: MutexGuard<State>, event: Event) -> bool {
        let (is_accepted, tasks) = self.decide(state, event);
        tasks.into_iter().for_each(|task| self.spawn(task));
        is_accepted
    }

    /// Carries out all decisions but the start of tasks, which it returns.
    fn decide(&self, mut state: MutexGuard<State>, event: Event) -> (bool, Vec<AdmittedTask>) {
        let (mut is_accepted, mut tasks) = (true, Vec::new());
        for decision in state.admission.handle(self.began.elapsed(), event) {
            match decision {
                Decision::Refuse => is_accepted = false,
                Decision::RunDriver(key) => _ = state.admitted_drivers.insert(key),
                Decision::Start { work, bytes } => tasks.extend(state.start(work, bytes)),
                Decision::Pause(work) => {
                    state.interrupt(work).into_iter().for_each(Interrupt::pause)
                }
                Decision::Resume(work) => {
                    state.interrupt(work).into_iter().for_each(Interrupt::resume);
                }
            }
        }
        if let Some(tick) = state.admission.next_tick().filter(|tick| *tick < state.timer_wakes) {
            state.timer_wakes = tick;
            self.timer.get().into_iter().for_each(Thread::unpark);
        }
        let free_bytes = state.admission.free_bytes();
        drop(state);
        self.spares.shrink_to(free_bytes);
        self.changed.notify_all();
        (is_accepted, tasks)
    }

    fn spawn(self: &Arc<Self>, task: AdmittedTask) {
        let resources = Arc::clone(self);
        if let Err(error) = self.threads.spawn(move || resources.run_tasks(task)) {
            tracing::error!(%error, "cannot start a thread; the task waits for another");
        }
    }

    /// Goes on with whichever task gets the slot next, which saves waking another thread.
    fn run_tasks(self: &Arc<Self>, first: AdmittedTask) {
        let mut next = Some(first);
        while let Some(AdmittedTask { key, work, body, grant }) = next {
            body(grant);
            let mut state = self.state.lock();
            state.work.remove(&work);
            let mut tasks = self.decide(state, Event::WorkEnded { key, work }).1.into_iter();
            next = tasks.next();
            tasks.for_each(|task| self.spawn(task));
        }
    }

    fn new_id(&self) -> u64 {
        self.last_id.fetch_add(1, Relaxed)
    }
}

impl State {
    fn start(&mut self, work: WorkId, memory_bytes: u64) -> Option<AdmittedTask> {
        let (key, entry) = self.work.get_mut(&work)?;
        if let Work::Compile { granted_bytes } = entry {
            *granted_bytes = Some(memory_bytes);
            return None;
        }
        let grant = Grant { memory_bytes, interrupt: Arc::default() };
        match std::mem::replace(entry, Work::StartedTask(Arc::clone(&grant.interrupt))) {
            Work::QueuedTask(body) => Some(AdmittedTask { key: *key, work, body, grant }),
            _ => None,
        }
    }

    fn interrupt(&self, work: WorkId) -> Option<&Interrupt> {
        match self.work.get(&work) {
            Some((_, Work::StartedTask(interrupt))) => Some(interrupt),
            _ => None,
        }
    }
}

fn terms(spec: &JobSpec, sandbox_bytes: u64) -> JobTerms {
    let tenant_slots = spec.ceilings.slots.unwrap_or(u32::MAX).max(1);
    JobTerms { tenant: spec.tenant.clone(), tenant_slots, sandbox_bytes }
}

/// Ends time slices, and drops the spare memories that nobody came for.
fn keep_time(resources: Weak<Resources>) {
    while let Some(resources) = resources.upgrade() {
        resources.spares.expire(SPARE_MEMORY_LIFE);
        resources.feed(resources.state.lock(), Event::Tick);
        let (mut state, now) = (resources.state.lock(), resources.began.elapsed());
        let wakes = state.admission.next_tick().unwrap_or(now + SPARE_MEMORY_LIFE);
        state.timer_wakes = wakes;
        drop(state);
        drop(resources);
        thread::park_timeout(wakes.saturating_sub(now));
    }
}
