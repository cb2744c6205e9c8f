use std::collections::BTreeMap;
use std::fmt;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::openapi::{ObjectBuilder, OneOfBuilder, Type};
use utoipa::{IntoParams, ToSchema};
use wisk_engine::Parallelism;

use super::errors::Problem;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Queued,
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

impl JobState {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.as_str())
    }
}

pub(super) fn parallelism_schema() -> OneOfBuilder {
    OneOfBuilder::new()
        .item(ObjectBuilder::new().schema_type(Type::Integer).minimum(Some(1)))
        .item(ObjectBuilder::new().schema_type(Type::String).enum_values(Some(["auto"])))
        .item(ObjectBuilder::new().schema_type(Type::Null))
        .description(Some(
            "The default number of partitions; `auto` for the cluster's slots, or null for the \
             operator's default. A job that has started has a number.",
        ))
}

/// A job to submit.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewJob {
    /// An uploaded module's digest or name.
    pub module: String,
    #[serde(default)]
    pub args: Vec<String>,
    /// Environment variables, for `main` and for tasks.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// Files that the job can read by these names, each in Base64.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, String>,
    /// The names of the tenant's secrets that the job gets as variables.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    /// The job does not start before this time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_at: Option<DateTime<Utc>>,
    /// By default the module's name, if it is given by one.
    pub name: Option<String>,
    /// Higher goes first. 0 by default.
    pub priority: Option<i32>,
    /// Counts running time only.
    #[schema(minimum = 1)]
    pub timeout_secs: Option<u32>,
    /// For each sandbox.
    #[schema(minimum = 1)]
    pub memory_mb: Option<u32>,
    // Left out when it is not set, since an older server refuses a field that it does not know.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(schema_with = parallelism_schema)]
    pub parallelism: Option<Parallelism>,
    /// 3 by default.
    #[schema(minimum = 1, maximum = 100)]
    pub max_attempts: Option<u32>,
    /// Seeds the job's random sources. Random by default.
    pub seed: Option<u64>,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// Samples the job's tasks, for `/profile`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub profile: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Job {
    pub id: i64,
    pub state: JobState,
    /// Counts from 1; 0 until the job first starts.
    pub attempt: i32,
    /// Lost attempts that finished new work, and so did not use up `max_attempts`.
    #[serde(default)]
    pub uncounted_attempts: i32,
    /// How many actions the latest attempt took from the job's journal, without running them.
    #[serde(default)]
    pub replayed_actions: i64,
    /// Oldest first; at most the last 200.
    #[serde(default)]
    pub earlier_attempts: Vec<EarlierAttempt>,
    /// The worker that runs, or last ran, the driver.
    pub worker: Option<String>,
    /// Why the job failed or was cancelled.
    pub error: Option<Problem>,
    pub progress: JobProgress,
    /// Why a queued job has not started.
    pub waiting: Option<String>,
    pub cancel_requested: bool,
    pub tenant: String,
    pub name: Option<String>,
    /// The module's digest.
    pub module: String,
    pub args: Vec<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// The size in bytes of each attached file, by its name.
    #[serde(default)]
    pub files: BTreeMap<String, u64>,
    /// The names of its secrets.
    #[serde(default)]
    pub secrets: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub priority: i32,
    pub timeout_secs: Option<u32>,
    pub memory_mb: Option<u32>,
    #[serde(default)]
    #[schema(schema_with = parallelism_schema)]
    pub parallelism: Option<Parallelism>,
    pub max_attempts: u32,
    pub seed: u64,
    /// Whether its tasks are sampled.
    #[serde(default)]
    pub profile: bool,
    /// The job that this one repeats.
    pub retry_of: Option<i64>,
    /// It does not start before this time.
    pub start_at: Option<DateTime<Utc>>,
    /// The name of the schedule that submitted it.
    pub schedule: Option<String>,
    /// The tick of that schedule.
    pub scheduled_for: Option<DateTime<Utc>>,
    pub counters: BTreeMap<String, i64>,
    /// Set once the job has succeeded.
    pub result_rows: Option<i64>,
    pub log_bytes: i64,
    pub created_at: DateTime<Utc>,
    /// When the latest attempt started.
    pub started_at: Option<DateTime<Utc>>,
    pub finished_at: Option<DateTime<Utc>>,
}

/// An attempt after which its job went back to the queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct EarlierAttempt {
    /// One that is handed back has the same number as the next.
    pub attempt: i32,
    pub worker: String,
    pub started_at: DateTime<Utc>,
    pub finished_at: DateTime<Utc>,
    /// Also the id of the action at which it began to run tasks.
    pub replayed_actions: i64,
    pub outcome: AttemptOutcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AttemptOutcome {
    Lost,
    HandedBack,
}

/// Over the latest attempt, without skipped stages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct JobProgress {
    pub tasks_done: i64,
    pub tasks_total: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct JobFilter {
    pub state: Option<JobState>,
    /// Text that the job's name contains, in any letter case.
    pub name: Option<String>,
    /// A module's digest or name. A name also finds the jobs of modules that had it earlier.
    pub module: Option<String>,
    /// A schedule's name.
    pub schedule: Option<String>,
    /// `key=value`, or a key alone.
    pub label: Option<String>,
    /// Only jobs with a smaller id: the `next` of the page before.
    pub before: Option<i64>,
    /// 100 by default, 1,000 at most.
    pub limit: Option<u32>,
}

/// Newest first.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Jobs {
    pub jobs: Vec<Job>,
    /// The `before` of the next page, if there is one.
    pub next: Option<i64>,
}
