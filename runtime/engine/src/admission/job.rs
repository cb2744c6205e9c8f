//! What admission keeps about one job.

use std::collections::VecDeque;
use std::time::Duration;

use super::{JobKey, JobTerms, WorkId};

pub(super) struct Job {
    pub key: JobKey,
    pub terms: JobTerms,
    pub driver: Driver,
    /// When it was admitted or, while its driver is queued, when it began to wait.
    pub since: u64,
    pub snapshot_bytes: u64,
    pub started: Vec<Started>,
    pub waiting: VecDeque<Waiting>,
    /// Set while it has waiting work, none that runs, and too little memory to start any.
    pub lacks_memory_since: Option<u64>,
    /// When it last got a slot.
    pub last_grant: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Driver {
    /// On another worker.
    Elsewhere,
    Queued,
    Running,
    /// It lends the rest of its limit to its own job's work.
    Blocked {
        used_bytes: u64,
    },
    /// It waits to get that back.
    Unblocked {
        used_bytes: u64,
    },
    Ended,
}

#[derive(Clone, Copy)]
pub(super) enum Waiting {
    Task(WorkId),
    Compile { work: WorkId, bytes: u64 },
}

pub(super) struct Started {
    pub work: WorkId,
    pub bytes: u64,
    pub since: u64,
    pub state: WorkState,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum WorkState {
    Compiling,
    /// It holds a slot.
    Running {
        slice_ends: Duration,
    },
    Paused {
        at: Duration,
    },
}

impl Waiting {
    pub fn work(self) -> WorkId {
        let (Self::Task(work) | Self::Compile { work, .. }) = self;
        work
    }
}

impl Job {
    pub fn new(key: JobKey, terms: JobTerms, driver: Driver, since: u64) -> Self {
        Self {
            key,
            terms,
            driver,
            since,
            snapshot_bytes: 0,
            started: Vec::new(),
            waiting: VecDeque::new(),
            lacks_memory_since: None,
            last_grant: 0,
        }
    }

    pub fn unblock_driver(&mut self) {
        if let Driver::Blocked { used_bytes } = self.driver {
            self.driver = Driver::Unblocked { used_bytes };
        }
    }

    pub fn end_work(&mut self, work: WorkId) {
        match self.started.iter().position(|started| started.work == work) {
            Some(index) => drop(self.started.swap_remove(index)),
            None => self.waiting.retain(|waiting| waiting.work() != work),
        }
    }

    pub fn end(&mut self) {
        self.driver = Driver::Ended;
        self.waiting.clear();
    }

    pub fn has_ended(&self) -> bool {
        self.driver == Driver::Ended
    }

    pub fn is_gone(&self) -> bool {
        self.has_ended() && self.started.is_empty() && self.snapshot_bytes == 0
    }

    /// Whether it has been let in and has not ended.
    pub fn is_active(&self) -> bool {
        !matches!(self.driver, Driver::Queued | Driver::Ended)
    }

    /// All that is set aside for it, if its started work had `extra_bytes` more.
    pub fn reserved_with(&self, extra_bytes: u64) -> u64 {
        let work = self.started.iter().map(|started| started.bytes).sum::<u64>() + extra_bytes;
        let limit = self.terms.sandbox_bytes;
        self.snapshot_bytes
            + match self.driver {
                Driver::Elsewhere | Driver::Queued | Driver::Ended => work,
                Driver::Running => limit + work,
                Driver::Blocked { used_bytes } | Driver::Unblocked { used_bytes } => {
                    limit.max(used_bytes + work)
                }
            }
    }

    /// What it keeps when all of its started work has ended.
    pub fn pinned_bytes(&self) -> u64 {
        match self.driver {
            Driver::Queued | Driver::Ended => 0,
            Driver::Elsewhere => self.snapshot_bytes,
            _ => self.snapshot_bytes + self.terms.sandbox_bytes,
        }
    }

    pub fn slots_held(&self) -> u32 {
        self.count(|state| matches!(state, WorkState::Running { .. }))
    }

    pub fn paused_tasks(&self) -> u32 {
        self.count(|state| matches!(state, WorkState::Paused { .. }))
    }

    pub fn started_tasks(&self) -> u32 {
        self.count(|state| state != WorkState::Compiling)
    }

    /// A job's compile comes before any of its tasks.
    pub fn waiting_tasks(&self) -> u32 {
        match self.waiting.front() {
            Some(Waiting::Task(_)) => self.waiting.len() as u32,
            _ => 0,
        }
    }

    fn count(&self, is_counted: impl Fn(WorkState) -> bool) -> u32 {
        self.started.iter().filter(|started| is_counted(started.state)).count() as u32
    }
}
