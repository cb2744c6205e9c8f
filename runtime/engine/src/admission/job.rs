//! What the admission controller tracks for one job: its driver, its work and its memory.

use std::collections::VecDeque;
use std::time::Duration;

use super::{JobKey, JobRequirements, WorkId};

pub(super) struct JobAccount {
    pub key: JobKey,
    pub requirements: JobRequirements,
    pub driver: DriverState,
    /// The sequence number at which the job was admitted or, while its driver is queued, began to wait.
    pub since: u64,
    pub snapshot_bytes: u64,
    pub started: Vec<StartedWork>,
    pub waiting: VecDeque<WaitingWork>,
    /// Set while the job has waiting work, no started work, and too little memory to start any.
    pub lacks_memory_since: Option<u64>,
    /// The sequence number at which the job last got a slot.
    pub last_grant: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum DriverState {
    /// The driver runs on another worker.
    Remote,
    Queued,
    Running,
    /// The driver waits for an action or a compile, and lends its unused memory to that work.
    Blocked {
        used_bytes: u64,
    },
    /// The driver is ready to go on, and waits to get its lent memory back.
    Unblocked {
        used_bytes: u64,
    },
    Ended,
}

#[derive(Clone, Copy)]
pub(super) enum WaitingWork {
    Task(WorkId),
    Compile { work: WorkId, bytes: u64 },
}

pub(super) struct StartedWork {
    pub work: WorkId,
    pub bytes: u64,
    /// The sequence number at which it started.
    pub since: u64,
    pub state: WorkState,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum WorkState {
    Compiling,
    /// The task holds a slot.
    Running {
        slice_ends: Duration,
    },
    Paused {
        at: Duration,
    },
}

impl WaitingWork {
    pub fn work(self) -> WorkId {
        let (Self::Task(work) | Self::Compile { work, .. }) = self;
        work
    }
}

impl JobAccount {
    pub fn new(
        key: JobKey,
        requirements: JobRequirements,
        driver: DriverState,
        since: u64,
    ) -> Self {
        Self {
            key,
            requirements,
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
        if let DriverState::Blocked { used_bytes } = self.driver {
            self.driver = DriverState::Unblocked { used_bytes };
        }
    }

    pub fn end_work(&mut self, work: WorkId) {
        match self.started.iter().position(|started| started.work == work) {
            Some(index) => drop(self.started.swap_remove(index)),
            None => self.waiting.retain(|waiting| waiting.work() != work),
        }
    }

    pub fn end(&mut self) {
        self.driver = DriverState::Ended;
        self.waiting.clear();
    }

    pub fn has_ended(&self) -> bool {
        self.driver == DriverState::Ended
    }

    pub fn can_be_removed(&self) -> bool {
        self.has_ended() && self.started.is_empty() && self.snapshot_bytes == 0
    }

    /// Whether the job has been admitted and has not ended.
    pub fn is_active(&self) -> bool {
        !matches!(self.driver, DriverState::Queued | DriverState::Ended)
    }

    /// The memory that would be reserved for the job if its started work had `extra_bytes` more.
    pub fn reserved_bytes_with(&self, extra_bytes: u64) -> u64 {
        let work = self.started.iter().map(|started| started.bytes).sum::<u64>() + extra_bytes;
        let limit = self.requirements.sandbox_bytes;
        self.snapshot_bytes
            + match self.driver {
                DriverState::Remote | DriverState::Queued | DriverState::Ended => work,
                DriverState::Running => limit + work,
                DriverState::Blocked { used_bytes } | DriverState::Unblocked { used_bytes } => {
                    limit.max(used_bytes + work)
                }
            }
    }

    /// The memory that the job still holds when all of its started work has ended.
    pub fn pinned_bytes(&self) -> u64 {
        match self.driver {
            DriverState::Queued | DriverState::Ended => 0,
            DriverState::Remote => self.snapshot_bytes,
            _ => self.snapshot_bytes + self.requirements.sandbox_bytes,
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
            Some(WaitingWork::Task(_)) => self.waiting.len() as u32,
            _ => 0,
        }
    }

    fn count(&self, is_counted: impl Fn(WorkState) -> bool) -> u32 {
        self.started.iter().filter(|started| is_counted(started.state)).count() as u32
    }
}
