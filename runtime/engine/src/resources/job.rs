//! How one job asks for its worker's memory and slots.

use std::sync::Arc;
use std::time::{Duration, Instant};

use wisk_abi::{Fault, FaultCode};

use super::{Resources, State, TaskBody, Work};
use crate::admission::{Event, JobKey, WorkId};
use crate::stop::{POLL, Stop};

/// A job that admission knows of. Dropping it gives back all that the job still has.
pub(crate) struct JobResources {
    resources: Arc<Resources>,
    key: JobKey,
}

/// Memory for a snapshot, until this is dropped.
pub(crate) struct SnapshotReservation {
    job: Arc<JobResources>,
    bytes: u64,
}

impl JobResources {
    pub(super) fn new(resources: &Arc<Resources>, key: JobKey) -> Arc<Self> {
        Arc::new(Self { resources: Arc::clone(resources), key })
    }

    /// Waits until the driver may run. Fails as cancelled if that takes longer than `patience`.
    pub fn wait_for_driver(&self, stop: &Stop, patience: Duration) -> Result<(), Fault> {
        let is_admitted = |state: &mut State| state.admitted_drivers.take(&self.key);
        self.wait(stop, patience, is_admitted).map(drop)
    }

    /// While `work` runs, the job's tasks and compiles may have the part of the driver's limit that
    /// the driver does not use. The driver must not grow meanwhile.
    pub fn while_driver_blocks<T>(
        &self,
        used_bytes: u64,
        stop: &Stop,
        work: impl FnOnce() -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        self.feed(Event::DriverBlocked { key: self.key, used_bytes });
        let result = work();
        self.feed(Event::DriverUnblocked(self.key));
        let resumed = self.wait_for_driver(stop, Duration::MAX);
        result.and_then(|value| resumed.map(|()| value))
    }

    /// Drops `body` if the job ends before it gets a slot.
    pub fn queue_task(&self, body: TaskBody) {
        let work = WorkId(self.resources.new_id());
        self.queue(work, Work::QueuedTask(body), Event::TaskQueued { key: self.key, work });
    }

    /// Waits for memory, and passes `compile` the bytes that it got.
    pub fn compile<T>(
        &self,
        bytes: u64,
        stop: &Stop,
        compile: impl FnOnce(u64) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let (key, work) = (self.key, WorkId(self.resources.new_id()));
        let waiting = Work::Compile { granted_bytes: None };
        self.queue(work, waiting, Event::CompileQueued { key, work, bytes });
        let granted = self.wait(stop, Duration::MAX, |state| match state.work.get(&work) {
            Some((_, Work::Compile { granted_bytes })) => *granted_bytes,
            _ => None,
        });
        let result = granted.and_then(compile);
        let mut state = self.resources.state.lock();
        state.work.remove(&work);
        self.resources.feed(state, Event::WorkEnded { key, work });
        result
    }

    /// `None` if the snapshot must go to disk.
    pub fn reserve_snapshot(self: &Arc<Self>, bytes: u64) -> Option<SnapshotReservation> {
        let is_granted = self.feed(Event::SnapshotWanted { key: self.key, bytes });
        is_granted.then(|| SnapshotReservation { job: Arc::clone(self), bytes })
    }

    /// How many of this worker's slots the other jobs want.
    pub fn tasks_of_others(&self) -> u32 {
        self.resources.state.lock().admission.tasks_of_others(self.key)
    }

    /// Drops the job's waiting tasks, and waits a while for its started ones, which were told to stop.
    pub fn end(&self, patience: Duration) {
        let mut state = self.resources.state.lock();
        state.admitted_drivers.remove(&self.key);
        let is_queued = |_: &WorkId, (key, work): &mut (JobKey, Work)| {
            *key == self.key && matches!(work, Work::QueuedTask(_))
        };
        // They may hold the last reference to something that needs the lock.
        let dropped: Vec<_> = state.work.extract_if(is_queued).collect();
        self.resources.feed(state, Event::JobEnded(self.key));
        drop(dropped);
        let has_work = |state: &mut State| state.work.values().any(|(key, _)| *key == self.key);
        self.resources.changed.wait_while_for(&mut self.resources.state.lock(), has_work, patience);
    }

    fn queue(&self, id: WorkId, work: Work, event: Event) {
        let mut state = self.resources.state.lock();
        state.work.insert(id, (self.key, work));
        if !self.resources.feed(state, event) {
            let refused = self.resources.state.lock().work.remove(&id);
            drop(refused);
        }
    }

    fn wait<T>(
        &self,
        stop: &Stop,
        patience: Duration,
        mut answer: impl FnMut(&mut State) -> Option<T>,
    ) -> Result<T, Fault> {
        let (mut state, since) = (self.resources.state.lock(), Instant::now());
        loop {
            if let Some(answer) = answer(&mut state) {
                return Ok(answer);
            }
            stop.check()?;
            if since.elapsed() > patience {
                return Err(Fault::new(FaultCode::Cancelled, "the worker has no room for the job"));
            }
            self.resources.changed.wait_for(&mut state, POLL);
        }
    }

    fn feed(&self, event: Event) -> bool {
        self.resources.feed(self.resources.state.lock(), event)
    }
}

impl Drop for JobResources {
    fn drop(&mut self) {
        self.end(Duration::ZERO);
    }
}

impl Drop for SnapshotReservation {
    fn drop(&mut self) {
        self.job.feed(Event::SnapshotDropped { key: self.job.key, bytes: self.bytes });
    }
}
