//! Lets one simulated process run at a time, in an order that follows from a seed.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};
use std::time::Duration;

use crate::clock::ClockAndRandom;

/// Far more than any schedule takes, unless processes keep each other from finishing.
const MAX_STEPS: u64 = 200_000;
const LONG_STALL: Duration = Duration::from_mins(10);

pub struct Random {
    seed: u64,
    drawn: u64,
}

impl Random {
    pub fn new(seed: u64) -> Self {
        Self { seed, drawn: 0 }
    }

    pub fn below(&mut self, bound: u64) -> u64 {
        self.drawn += 1;
        xxhash_rust::xxh3::xxh3_64_with_seed(&self.drawn.to_le_bytes(), self.seed) % bound
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InjectedFault {
    /// A stall that lasts until the other processes have done all that they can.
    LongStall,
    Stall(Duration),
    Death,
    /// The request takes effect, and its caller is told that it failed.
    LostReply,
}

#[derive(Clone, Copy, Debug)]
pub enum FaultPlan {
    None,
    At(u64, InjectedFault),
    Random,
}

#[derive(Default)]
struct ProcessState {
    thread: Option<Thread>,
    wakes_at: Duration,
    stalled_since: Option<Duration>,
    is_dead: bool,
    has_ended: bool,
}

pub struct SchedulerState {
    random: Random,
    pub faults: FaultPlan,
    now: Duration,
    step_time: Duration,
    /// Another process gets a turn after about this many steps.
    run_length: u64,
    running: Option<usize>,
    process_states: Vec<ProcessState>,
    pub steps: u64,
    /// Whether any process has died or lost a reply.
    pub has_failures: bool,
    pub history: Vec<(usize, &'static str, String)>,
}

pub struct ProcessScheduler(Mutex<SchedulerState>);

#[derive(Clone)]
pub struct Process {
    pub scheduler: Arc<ProcessScheduler>,
    pub id: usize,
}

impl SchedulerState {
    /// Picks who runs next, and moves time on if all are asleep.
    fn switch(&mut self) {
        let live = || self.process_states.iter().enumerate().filter(|(_, slot)| !slot.has_ended);
        let Some(earliest) = live().map(|(_, slot)| slot.wakes_at).min() else { return };
        let now = self.now.max(earliest);
        let ready: Vec<usize> = live().filter(|it| it.1.wakes_at <= now).map(|it| it.0).collect();
        let next = self.random.pick(&ready);
        (self.now, self.running) = (now, Some(next));
        self.process_states[next].thread.iter().for_each(Thread::unpark);
    }

    fn next_fault(&mut self, is_change: bool) -> Option<InjectedFault> {
        match self.faults {
            FaultPlan::At(step, fault) if step == self.steps => Some(fault),
            // Rarely enough that most saves get to their commit, and soon never, so that all end.
            FaultPlan::Random
                if self.steps < 3000
                    && self.random.below(if is_change { 30 } else { 150 }) == 0 =>
            {
                let stall = InjectedFault::Stall(Duration::from_millis(self.random.below(8000)));
                let faults = [
                    stall,
                    stall,
                    stall,
                    InjectedFault::LongStall,
                    InjectedFault::Death,
                    InjectedFault::LostReply,
                ];
                Some(self.random.pick(&faults))
            }
            _ => None,
        }
    }
}

impl ProcessScheduler {
    pub fn new(seed: u64, faults: FaultPlan) -> Arc<Self> {
        let mut random = Random::new(!seed);
        let step_time = Duration::from_millis(random.pick(&[1, 1, 10, 40]));
        let run_length = random.pick(&[2, 8, 30, 100]);
        Arc::new(Self(Mutex::new(SchedulerState {
            random,
            faults,
            now: Duration::from_secs(1 << 30),
            step_time,
            run_length,
            running: None,
            process_states: Vec::new(),
            steps: 0,
            has_failures: false,
            history: Vec::new(),
        })))
    }

    pub fn state(&self) -> MutexGuard<'_, SchedulerState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add_process(self: &Arc<Self>) -> Process {
        let mut state = self.state();
        state.process_states.push(ProcessState::default());
        Process { scheduler: Arc::clone(self), id: state.process_states.len() - 1 }
    }

    /// Runs each process to its end, on a thread of its own.
    pub fn run<'a>(&self, processes: Vec<(Process, Box<dyn FnOnce() + Send + 'a>)>) {
        thread::scope(|scope| {
            for (process, work) in processes {
                let id = process.id;
                let handle = scope.spawn(move || {
                    let _ending = ProcessExitGuard(&process);
                    process.await_turn();
                    work();
                });
                self.state().process_states[id].thread = Some(handle.thread().clone());
            }
            self.state().switch();
        });
    }
}

/// Lets the others go on even after a panic.
struct ProcessExitGuard<'a>(&'a Process);

impl Drop for ProcessExitGuard<'_> {
    fn drop(&mut self) {
        let mut state = self.0.scheduler.state();
        state.process_states[self.0.id].has_ended = true;
        state.switch();
    }
}

impl Process {
    fn await_turn(&self) {
        while self.scheduler.state().running != Some(self.id) {
            thread::park();
        }
    }

    /// One request of this process, before which others may run and anything may happen to it.
    pub fn step<T>(
        &self,
        (verb, is_change): (&'static str, bool),
        key: &str,
        request: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        let mut state = self.scheduler.state();
        if state.process_states[self.id].is_dead || thread::panicking() {
            return Err(io::Error::other("the process is dead"));
        }
        assert!(state.steps < MAX_STEPS, "the processes do not come to an end");
        let fault = state.next_fault(is_change);
        let (now, run_length) = (state.now + state.step_time, state.run_length);
        (state.steps, state.now) = (state.steps + 1, now);
        state.has_failures |=
            matches!(fault, Some(InjectedFault::Death | InjectedFault::LostReply));
        let stall = match fault {
            Some(InjectedFault::Death) => {
                state.process_states[self.id].is_dead = true;
                state.history.push((self.id, "dies", String::new()));
                return Err(io::Error::other("the process is dead"));
            }
            Some(InjectedFault::LongStall) => Some(LONG_STALL),
            Some(InjectedFault::Stall(time)) => Some(time),
            Some(InjectedFault::LostReply) | None => None,
        };
        if stall.is_some() || state.random.below(run_length) == 0 {
            state.process_states[self.id].stalled_since = stall.map(|_| now);
            drop(state);
            self.sleep(stall.unwrap_or_default());
            state = self.scheduler.state();
            state.process_states[self.id].stalled_since = None;
        }
        if is_change {
            state.history.push((self.id, verb, key.to_owned()));
        }
        drop(state);
        let result = request();
        if fault == Some(InjectedFault::LostReply) {
            Err(io::Error::other("no reply"))
        } else {
            result
        }
    }

    /// Whether a cluster would consider this process dead.
    pub fn is_over(&self, lease: Duration) -> bool {
        let state = self.scheduler.state();
        let slot = &state.process_states[self.id];
        slot.has_ended || slot.stalled_since.is_some_and(|since| since + lease <= state.now)
    }
}

impl ClockAndRandom for Process {
    fn now(&self) -> Duration {
        self.scheduler.state().now
    }

    fn sleep(&self, time: Duration) {
        let mut state = self.scheduler.state();
        state.process_states[self.id].wakes_at = state.now + time;
        state.switch();
        drop(state);
        self.await_turn();
    }

    fn random(&self) -> u64 {
        self.scheduler.state().random.below(u64::MAX)
    }
}
