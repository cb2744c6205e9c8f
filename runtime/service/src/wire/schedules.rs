use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::jobs::{JobState, NewJob};

/// What a tick's job does while an earlier job of the schedule has not ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Overlap {
    /// It starts when the earlier ones have ended.
    #[default]
    Wait,
    /// It is cancelled at once, with the code `skipped`.
    Skip,
    /// It starts at once.
    Allow,
}

/// Which of the ticks that passed while no worker was up get a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CatchUp {
    #[default]
    All,
    Latest,
}

/// A schedule to add, or to put in another's place.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSchedule {
    /// Five fields: minute, hour, day of the month, month and day of the week.
    #[schema(example = "30 2 * * *")]
    pub cron: String,
    /// A name such as `Europe/Berlin`. UTC by default.
    pub time_zone: Option<String>,
    #[serde(default)]
    pub overlap: Overlap,
    #[serde(default)]
    pub catch_up: CatchUp,
    /// Its arguments may hold `{{date}}` and `{{time}}`.
    pub job: NewJob,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Schedule {
    pub tenant: String,
    pub name: String,
    pub cron: String,
    pub time_zone: String,
    pub overlap: Overlap,
    pub catch_up: CatchUp,
    pub paused: bool,
    /// As it was given, but with `files` as a list of their names.
    #[schema(value_type = Object)]
    pub job: Value,
    /// Null while it is paused.
    pub next_tick_at: Option<DateTime<Utc>>,
    /// The job of its latest tick, while that job is kept.
    pub last_job: Option<LastJob>,
    /// Why a tick has no job yet.
    pub error: Option<String>,
    pub updated_at: DateTime<Utc>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct LastJob {
    pub id: i64,
    pub state: JobState,
}

/// Sorted by name.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Schedules {
    pub schedules: Vec<Schedule>,
}

/// A range of past ticks, with both ends. A date, or a time with no offset, is in the schedule's zone.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Backfill {
    #[schema(example = "2026-03-01")]
    pub from: String,
    /// A date stands for the end of that day.
    #[schema(example = "2026-03-31")]
    pub to: String,
    /// Also submits the ticks that have a job already.
    #[serde(default)]
    pub rerun: bool,
}

/// Oldest first.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Backfilled {
    pub ticks: Vec<TickJob>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TickJob {
    pub scheduled_for: DateTime<Utc>,
    pub job_id: i64,
    /// False if the tick had this job already.
    pub is_new: bool,
}
