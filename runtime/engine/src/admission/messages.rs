//! The events that the admission controller takes, and the decisions that it returns.

#[derive(Clone, Copy, Debug)]
pub(crate) struct AdmissionConfig {
    pub slots: u32,
    /// The memory that drivers, tasks, snapshots, compiles and pooled memories share.
    pub total_bytes: u64,
    /// The limit of a sandbox whose job asks for none.
    pub default_sandbox_bytes: u64,
}

/// Identifies an attempt while it is on this worker. An attempt that leaves and returns gets a new key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct JobKey(pub u64);

/// A task or a compile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct WorkId(pub u64);

#[derive(Clone, Debug)]
pub(crate) struct JobRequirements {
    pub tenant: Option<String>,
    /// The most slots that the tenant may hold.
    pub tenant_slots: u32,
    /// The memory limit of each of the job's sandboxes.
    pub sandbox_bytes: u64,
}

#[derive(Clone, Debug)]
pub(crate) enum AdmissionEvent {
    /// This worker claimed a job. `was_passed_over` says that it is the job for which room was kept.
    DriverArrived {
        key: JobKey,
        requirements: JobRequirements,
        was_passed_over: bool,
    },
    /// Another worker's driver wants to run tasks here. May be refused.
    RemoteJobArrived {
        key: JobKey,
        requirements: JobRequirements,
    },
    /// The next job in the cluster's queue needs this much memory and did not fit. `None` says that
    /// no such job is left.
    PassedOver(Option<u64>),
    /// The driver waits for an action or a compile, and cannot grow beyond `used_bytes` meanwhile.
    DriverBlocked {
        key: JobKey,
        used_bytes: u64,
    },
    /// The driver wants its whole limit back.
    DriverUnblocked(JobKey),
    /// Refused if the job has ended.
    TaskQueued {
        key: JobKey,
        work: WorkId,
    },
    /// Refused if the job has ended.
    CompileQueued {
        key: JobKey,
        work: WorkId,
        bytes: u64,
    },
    /// A task or a compile is over, whether or not it had started.
    WorkEnded {
        key: JobKey,
        work: WorkId,
    },
    /// May be refused, and then the snapshot goes to disk.
    SnapshotWanted {
        key: JobKey,
        bytes: u64,
    },
    SnapshotDropped {
        key: JobKey,
        bytes: u64,
    },
    /// The job's driver and its waiting work are gone. Its started work ends by itself.
    JobEnded(JobKey),
    /// Time has passed, so a task's time slice may be over.
    Tick,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AdmissionDecision {
    /// The event's request is refused.
    Refuse,
    /// The driver may start or go on, and grow to its limit.
    RunDriver(JobKey),
    /// `bytes` is less than was asked for only if the worker could never give more.
    Start {
        work: WorkId,
        bytes: u64,
    },
    /// The task has lost its slot, but keeps its memory.
    Pause(WorkId),
    Resume(WorkId),
}

/// The jobs whose drivers a worker could start now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClaimCapacity {
    /// The largest sandbox, in MiB, that one job could have. `u32::MAX` if the worker is idle, since
    /// it then takes any job.
    pub largest_mb: u32,
    /// How many jobs of at most the default size fit together.
    pub default_jobs: u32,
    /// Whether the job that was passed over fits.
    pub fits_passed_over: bool,
}
