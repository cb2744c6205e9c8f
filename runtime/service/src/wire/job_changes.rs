use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use wisk_engine::Parallelism;

use super::jobs::{Job, NewJob, parallelism_schema};

/// What a retry does differently. Each field is as in a new job, and one that is absent stays as it was.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobChanges {
    pub module: Option<String>,
    pub args: Option<Vec<String>>,
    /// Added to the job's own, as are `files`, `secrets` and `labels`.
    pub env: BTreeMap<String, String>,
    pub files: BTreeMap<String, String>,
    pub secrets: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub name: Option<String>,
    pub priority: Option<i32>,
    #[schema(minimum = 1)]
    pub timeout_secs: Option<u32>,
    #[schema(minimum = 1)]
    pub memory_mb: Option<u32>,
    #[schema(schema_with = parallelism_schema)]
    pub parallelism: Option<Parallelism>,
    #[schema(minimum = 1, maximum = 100)]
    pub max_attempts: Option<u32>,
    pub seed: Option<u64>,
    pub profile: Option<bool>,
    pub start_at: Option<DateTime<Utc>>,
}

impl JobChanges {
    /// The job that repeats `first`. Its `files` are only the new ones.
    pub fn applied_to(self, first: Job) -> NewJob {
        let mut secrets = first.secrets;
        secrets.retain(|name| !self.secrets.contains(name));
        NewJob {
            module: self.module.unwrap_or(first.module),
            args: self.args.unwrap_or(first.args),
            env: first.env.into_iter().chain(self.env).collect(),
            files: self.files,
            secrets: [secrets, self.secrets].concat(),
            labels: first.labels.into_iter().chain(self.labels).collect(),
            name: self.name.or(first.name),
            priority: self.priority.or(Some(first.priority)),
            timeout_secs: self.timeout_secs.or(first.timeout_secs),
            memory_mb: self.memory_mb.or(first.memory_mb),
            parallelism: self.parallelism.or(first.parallelism),
            max_attempts: self.max_attempts.or(Some(first.max_attempts)),
            seed: self.seed.or(Some(first.seed)),
            profile: self.profile.unwrap_or(first.profile),
            start_at: self.start_at,
        }
    }
}
