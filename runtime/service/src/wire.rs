//! The JSON of the HTTP API. Times are RFC 3339, except in the engine's reports.

mod errors;
mod job_changes;
mod jobs;
mod schedules;
mod secrets;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};
use wisk_engine::{ActionReport, TaskReport};

pub use errors::{ErrorBody, Problem};
pub use job_changes::JobChanges;
pub use jobs::{
    AttemptOutcome, EarlierAttempt, Job, JobFilter, JobProgress, JobState, Jobs, NewJob,
};
pub use schedules::{
    Backfill, Backfilled, CatchUp, LastJob, NewSchedule, Overlap, Schedule, Schedules, TickJob,
};
pub use secrets::{Secret, Secrets};

/// The longest that `?wait=` holds an answer, in seconds.
pub const MAX_WAIT_SECS: u64 = 300;

/// The header with which an operator's token acts as one tenant.
pub const TENANT_HEADER: &str = "wisk-tenant";

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Actions {
    /// Each with `id`, `name`, `site`, `state` and `stages`.
    #[schema(value_type = Vec<Object>)]
    pub actions: Vec<ActionReport>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct TaskFilter {
    pub stage: Option<u32>,
    /// `running`, `succeeded`, `failed`, `cancelled` or `lost`.
    pub state: Option<String>,
    /// The `next` of the page before.
    pub after: Option<String>,
    /// 1,000 by default, 10,000 at most.
    pub limit: Option<u32>,
}

/// In order of stage, partition and attempt.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Tasks {
    /// Each with `stage`, `partition`, `attempt`, `worker`, `state`, its times and `figures`.
    #[schema(value_type = Vec<Object>)]
    pub tasks: Vec<TaskReport>,
    /// The `after` of the next page, if there is one.
    pub next: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Quantiles {
    pub stages: Vec<StageQuantiles>,
}

/// Each list is the minimum, the three quartiles and the maximum over the tasks that succeeded.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StageQuantiles {
    pub stage: i64,
    pub tasks: i64,
    pub run_micros: Vec<i64>,
    pub records_in: Vec<i64>,
    pub input_bytes: Vec<i64>,
    pub shuffle_read_bytes: Vec<i64>,
    pub shuffle_write_bytes: Vec<i64>,
    pub spill_bytes: Vec<i64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Outputs {
    pub outputs: Vec<Output>,
}

/// What one `save` committed.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Output {
    pub path: String,
    pub format: String,
    pub records: u64,
    pub bytes: u64,
    /// Whether the files are in place.
    pub published: bool,
    /// The first 100 records.
    pub sample: Vec<Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Module {
    /// Its SHA-256, as 64 hex digits.
    pub digest: String,
    pub names: Vec<String>,
    /// The file that it was last uploaded from, if the client said.
    pub file_name: Option<String>,
    pub bytes: i64,
    pub uploaded_at: DateTime<Utc>,
    /// Why it could not be compiled. Its jobs fail with this at once.
    pub compile_error: Option<Problem>,
}

/// Latest upload first.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Modules {
    pub modules: Vec<Module>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Worker {
    pub id: String,
    /// Its public API, as `host:port`.
    pub address: String,
    pub pid: u32,
    /// The tasks that it runs at once.
    pub slots: u32,
    /// The drivers that it runs at once.
    pub drivers: u32,
    pub draining: bool,
    pub version: String,
    pub running_drivers: u32,
    pub running_tasks: u32,
    pub waiting_tasks: u32,
    pub block_memory_bytes: u64,
    pub block_disk_bytes: u64,
    pub started_at: DateTime<Utc>,
    pub heartbeat_at: DateTime<Utc>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Workers {
    pub workers: Vec<Worker>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Health {
    /// The worker's id.
    pub id: String,
    /// `ok` or `draining`.
    pub status: String,
    /// Whether the last heartbeat reached Postgres.
    pub database: bool,
    /// The YARN container that the launcher started this worker in, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
}

/// Whom the request's token stands for.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Identity {
    pub tenant: String,
    pub operator: bool,
    /// Whether the cluster has no token yet, and so asks for none.
    pub open: bool,
}
