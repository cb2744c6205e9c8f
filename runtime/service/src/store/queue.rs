//! Adding jobs to the queue and claiming them, and what a worker owns.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio_postgres::Row;
use wisk_engine::{AttemptId, Fault, FaultCode, Limits, TenantCeilings};

use super::jobs::{StoredJob, read_job};
use super::prepared::Prepared;
use super::sql::{json_column, params, storable_json};
use super::{PATIENT, Store, StoreResult};
use crate::secret_keys::EncryptedSecret;
use crate::wire::{Job, NewJob};

/// How often a module must have timed out before its jobs fail at once. One worker may be slow.
pub(super) const LASTING_TIMEOUTS: i32 = 3;

pub(crate) struct Submission {
    pub tenant: String,
    pub job: NewJob,
    pub idempotency_key: Option<String>,
    /// The new job gets that one's attached files.
    pub retry_of: Option<i64>,
    /// Lines with which its log starts.
    pub log: Option<String>,
}

/// What a worker can take on. `wisk.submit_and_claim` explains the fields.
#[derive(Serialize)]
pub(crate) struct Capacity<'a> {
    pub worker: &'a str,
    pub drivers: usize,
    pub room_mb: u32,
    pub default_jobs: u32,
    pub total_mb: u64,
    pub default_mb: u64,
    pub ceiling_mb: u64,
    /// `None` for `auto`.
    pub default_parallelism: Option<u32>,
    pub passed_over: Option<i64>,
    pub fits_passed_over: bool,
}

#[derive(Default)]
pub(crate) struct Claimed {
    /// One for each submission, in order.
    pub submitted: Vec<Job>,
    pub claims: Vec<Claim>,
    /// The id and `memory_mb` of the job to keep room for.
    pub passed_over: Option<(i64, Option<u64>)>,
    /// Whether any job is still queued.
    pub has_backlog: bool,
}

/// A job that this worker now owns.
pub(crate) struct Claim {
    pub job: Job,
    /// Its `attempt` is the job's `run`, which never repeats.
    pub run: AttemptId,
    pub ceilings: TenantCeilings,
    pub compile_failure: Option<CompileFailure>,
    /// Those of the job's secrets that still exist.
    pub secrets: BTreeMap<String, EncryptedSecret>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct CompileFailure {
    error: Fault,
    compile_secs: u64,
    compile_mb: u64,
    version: String,
    /// Postgres counts them.
    #[serde(default)]
    times: i32,
}

impl Submission {
    /// As `wisk.add_job` takes it.
    fn request(&self) -> Value {
        let mut request = json!(self.job);
        request["tenant"] = json!(self.tenant);
        request["idempotency_key"] = json!(self.idempotency_key);
        request["retry_of"] = json!(self.retry_of);
        request["seed"] = json!(self.job.seed.map(u64::cast_signed));
        if let Some(log) = &self.log {
            request["log"] = json!(log);
        }
        request
    }

    /// Whether it would hold up the others in a batch, or must not start at once as those may.
    pub fn needs_own_statement(&self) -> bool {
        let NewJob { args, env, files, start_at, .. } = &self.job;
        let text: usize = args.iter().chain(env.values()).map(|text| text.len() + 8).sum();
        !files.is_empty() || self.retry_of.is_some() || text > 16 << 10 || start_at.is_some()
    }
}

impl Claim {
    fn read(row: &Row) -> StoreResult<Self> {
        #[derive(Deserialize)]
        struct Described {
            job: StoredJob,
            slots: Option<u32>,
            scratch_mb: Option<u64>,
            files_mb: Option<u64>,
            compile_failure: Value,
            secrets: Option<BTreeMap<String, EncryptedSecret>>,
        }
        let Described { job, slots, scratch_mb, files_mb, compile_failure, secrets } =
            json_column(row, "document")?;
        let (attempt, job) = (job.run, Job::from(job));
        Ok(Self {
            run: AttemptId { job: job.id, attempt },
            job,
            ceilings: TenantCeilings { slots, scratch_mb, files_mb },
            compile_failure: serde_json::from_value(compile_failure).ok(),
            secrets: secrets.unwrap_or_default(),
        })
    }
}

impl CompileFailure {
    /// `None` for a fault that is not the module's.
    pub(super) fn of(error: &Fault, limits: &Limits) -> Option<Self> {
        let codes = [FaultCode::CompileTimeout, FaultCode::CompileMemory, FaultCode::InvalidModule];
        codes.contains(&error.code).then(|| Self {
            error: error.clone(),
            compile_secs: limits.compile_secs,
            compile_mb: limits.compile_mb,
            version: crate::VERSION.to_owned(),
            times: 1,
        })
    }

    /// The error, unless higher limits, another compiler or another worker might now succeed.
    pub fn lasting_error(&self, limits: &Limits) -> Option<&Fault> {
        (self.version == crate::VERSION
            && limits.compile_secs <= self.compile_secs
            && limits.compile_mb <= self.compile_mb
            && (self.error.code != FaultCode::CompileTimeout || self.times >= LASTING_TIMEOUTS))
            .then_some(&self.error)
    }
}

/// What Postgres says of the runs and jobs that a worker cares about.
#[derive(Default)]
pub(crate) struct Standing {
    /// The worker's own runs, each with whether it is to be cancelled.
    pub owned: HashMap<AttemptId, bool>,
    /// Of the jobs asked about, those that run elsewhere.
    pub elsewhere: HashSet<AttemptId>,
    /// Of the jobs asked about, those that are queued.
    pub queued: Vec<i64>,
    /// The jobs among all these that have a journal.
    pub resumable: HashSet<i64>,
}

impl Store {
    /// Queues one job.
    pub(crate) async fn submit(&self, submission: &Submission) -> StoreResult<Job> {
        let sql = "select to_json(job) as document from wisk.add_job($1::jsonb)";
        let request = storable_json(&submission.request());
        read_job(&self.rows_within(PATIENT, sql, params![request]).await?[0])
    }

    /// Adds jobs and, in the same commit, claims whatever is next and fits. On an idle cluster that is
    /// those jobs themselves. One submission that is refused fails them all.
    pub(crate) async fn submit_and_claim(
        &self,
        submissions: &[Submission],
        capacity: &Capacity<'_>,
    ) -> StoreResult<Claimed> {
        let sql = "select * from wisk.submit_and_claim($1::jsonb, $2::jsonb)";
        let requests: Vec<_> = submissions.iter().map(Submission::request).collect();
        let with = params![storable_json(&requests), storable_json(capacity)];
        let mut claimed = Claimed::default();
        for row in self.prepared(Prepared { name: "claim", sql }, with).await? {
            match row.get("kind") {
                "submitted" => claimed.submitted.push(read_job(&row)?),
                "started" => {
                    let claim = Claim::read(&row)?;
                    claimed.submitted.push(claim.job.clone());
                    claimed.claims.push(claim);
                }
                "claimed" => claimed.claims.push(Claim::read(&row)?),
                "passed_over" => claimed.passed_over = json_column(&row, "document")?,
                _ => claimed.has_backlog = true,
            }
        }
        Ok(claimed)
    }

    pub(crate) async fn standing(&self, worker: &str, jobs: Vec<i64>) -> StoreResult<Standing> {
        let sql = "select *, exists (select from wisk.journals where job_id = id) from (
                select id, run, cancel_requested, 'owned' from wisk.jobs where state = 'running' and worker = $1
                union all
                select id, run, false, state from wisk.jobs
                where id = any($2) and finished_at is null and worker is distinct from $1
            ) unfinished";
        let mut standing = Standing::default();
        for row in self.rows(sql, params![worker, jobs]).await? {
            let run = AttemptId { job: row.get(0), attempt: row.get(1) };
            standing.resumable.extend(row.get::<_, bool>(4).then_some(run.job));
            match row.get(3) {
                "owned" => _ = standing.owned.insert(run, row.get(2)),
                "running" => _ = standing.elsewhere.insert(run),
                _ => standing.queued.push(run.job),
            }
        }
        Ok(standing)
    }
}
