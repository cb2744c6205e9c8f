//! How one job asks for its worker's memory and slots.

use std::sync::Arc;
use std::time::{Duration, Instant};

use wisk_abi::{Fault, FaultCode};

use super::{ResourceManager, ResourceState, TaskBody, WorkItem};
use crate::admission::{AdmissionEvent, JobKey, WorkId};
use crate::cancellation::{CancelToken, POLL_INTERVAL};

/// One job's handle on the worker's memory and slots. Dropping it releases all that the job still holds.
pub(crate) struct JobResources {
    resources: Arc<ResourceManager>,
    key: JobKey,
}

/// Memory for a snapshot, until this is dropped.
pub(crate) struct SnapshotReservation {
    job: Arc<JobResources>,
    bytes: u64,
}

impl JobResources {
    pub(super) fn new(resources: &Arc<ResourceManager>, key: JobKey) -> Arc<Self> {
        Arc::new(Self { resources: Arc::clone(resources), key })
    }

    /// Waits until the driver may run. Fails as cancelled if that takes longer than `timeout`.
    pub fn wait_for_driver_admission(
        &self,
        cancel_token: &CancelToken,
        timeout: Duration,
    ) -> Result<(), Fault> {
        let is_admitted = |state: &mut ResourceState| state.admitted_drivers.take(&self.key);
        self.wait(cancel_token, timeout, is_admitted).map(drop)
    }

    /// While `work` runs, the job's tasks and compiles may have the part of the driver's limit that
    /// the driver does not use. The driver must not grow meanwhile.
    pub fn lend_driver_memory_during<T>(
        &self,
        used_bytes: u64,
        cancel_token: &CancelToken,
        work: impl FnOnce() -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        self.handle_event(AdmissionEvent::DriverBlocked { key: self.key, used_bytes });
        let result = work();
        self.handle_event(AdmissionEvent::DriverUnblocked(self.key));
        let resumed = self.wait_for_driver_admission(cancel_token, Duration::MAX);
        result.and_then(|value| resumed.map(|()| value))
    }

    /// Drops `body` if the job ends before it gets a slot.
    pub fn queue_task(&self, body: TaskBody) {
        let work = WorkId(self.resources.new_id());
        self.queue(
            work,
            WorkItem::QueuedTask(body),
            AdmissionEvent::TaskQueued { key: self.key, work },
        );
    }

    /// Waits for memory, and passes `compile` the bytes that it got.
    pub fn with_compile_memory<T>(
        &self,
        bytes: u64,
        cancel_token: &CancelToken,
        compile: impl FnOnce(u64) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let (key, work) = (self.key, WorkId(self.resources.new_id()));
        let waiting = WorkItem::Compile { granted_bytes: None };
        self.queue(work, waiting, AdmissionEvent::CompileQueued { key, work, bytes });
        let granted = self.wait(cancel_token, Duration::MAX, |state| match state.work.get(&work) {
            Some((_, WorkItem::Compile { granted_bytes })) => *granted_bytes,
            _ => None,
        });
        let result = granted.and_then(compile);
        let mut state = self.resources.state.lock();
        state.work.remove(&work);
        self.resources.handle_event(state, AdmissionEvent::WorkEnded { key, work });
        result
    }

    /// `None` if the snapshot must go to disk.
    pub fn reserve_snapshot(self: &Arc<Self>, bytes: u64) -> Option<SnapshotReservation> {
        let is_granted = self.handle_event(AdmissionEvent::SnapshotWanted { key: self.key, bytes });
        is_granted.then(|| SnapshotReservation { job: Arc::clone(self), bytes })
    }

    /// How many of this worker's slots the other jobs are using or waiting for.
    pub fn other_jobs_task_count(&self) -> u32 {
        self.resources.state.lock().admission.other_jobs_task_count(self.key)
    }

    /// Drops the job's waiting tasks, and waits up to `timeout` for its started ones, which the
    /// caller has cancelled.
    pub fn end(&self, timeout: Duration) {
        let mut state = self.resources.state.lock();
        state.admitted_drivers.remove(&self.key);
        let is_queued = |_: &WorkId, (key, work): &mut (JobKey, WorkItem)| {
            *key == self.key && matches!(work, WorkItem::QueuedTask(_))
        };
        // These are dropped after the lock is released, since dropping what they captured may take
        // that lock.
        let dropped: Vec<_> = state.work.extract_if(is_queued).collect();
        self.resources.handle_event(state, AdmissionEvent::JobEnded(self.key));
        drop(dropped);
        let has_work =
            |state: &mut ResourceState| state.work.values().any(|(key, _)| *key == self.key);
        self.resources.changed.wait_while_for(&mut self.resources.state.lock(), has_work, timeout);
    }

    fn queue(&self, id: WorkId, work: WorkItem, event: AdmissionEvent) {
        let mut state = self.resources.state.lock();
        state.work.insert(id, (self.key, work));
        if !self.resources.handle_event(state, event) {
            let refused = self.resources.state.lock().work.remove(&id);
            drop(refused);
        }
    }

    fn wait<T>(
        &self,
        cancel_token: &CancelToken,
        timeout: Duration,
        mut answer: impl FnMut(&mut ResourceState) -> Option<T>,
    ) -> Result<T, Fault> {
        let (mut state, since) = (self.resources.state.lock(), Instant::now());
        loop {
            if let Some(answer) = answer(&mut state) {
                return Ok(answer);
            }
            cancel_token.check()?;
            if since.elapsed() > timeout {
                return Err(Fault::new(FaultCode::Cancelled, "the worker has no room for the job"));
            }
            self.resources.changed.wait_for(&mut state, POLL_INTERVAL);
        }
    }

    fn handle_event(&self, event: AdmissionEvent) -> bool {
        self.resources.handle_event(self.resources.state.lock(), event)
    }
}

impl Drop for JobResources {
    fn drop(&mut self) {
        self.end(Duration::ZERO);
    }
}

impl Drop for SnapshotReservation {
    fn drop(&mut self) {
        self.job
            .handle_event(AdmissionEvent::SnapshotDropped { key: self.job.key, bytes: self.bytes });
    }
}
