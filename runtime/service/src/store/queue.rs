//! Adding jobs to the queue and claiming them, and what a worker owns.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio_postgres::Row;
use wisk_engine::{AttemptId, Fault, FaultCode, Limits, TenantCeilings};

use super::error::StoreResult;
use super::jobs::{StoredJob, read_job};
use super::pool::{BULK_STATEMENT_TIMEOUT, Store};
use super::prepared::PreparedQuery;
use super::sql::{json_column, json_without_nul, params};
use crate::secret_keys::EncryptedSecret;
use crate::version::VERSION;
use crate::wire::{Job, NewJob};

/// How often a module must have timed out before its jobs fail at once. One worker may be slow.
pub(super) const MAX_COMPILE_TIMEOUTS: i32 = 3;

pub(crate) struct Submission {
    pub tenant: String,
    pub job: NewJob,
    pub idempotency_key: Option<String>,
    /// The job that this one repeats, and whose attached files it gets.
    pub retry_of: Option<i64>,
    /// The first lines of the job's log.
    pub log: Option<String>,
}

/// What a worker can take on. `wisk.submit_and_claim` reads these fields by name, and explains
/// them.
#[derive(Serialize)]
pub(crate) struct WorkerCapacity<'a> {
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
pub(crate) struct ClaimOutcome {
    /// One for each submission, in order.
    pub submitted: Vec<Job>,
    pub claimed: Vec<ClaimedJob>,
    /// The id and `memory_mb` of a job that was next but did not fit. The worker reserves memory
    /// for it.
    pub passed_over: Option<(i64, Option<u64>)>,
    /// Whether any job is still queued.
    pub has_backlog: bool,
}

/// A job that this worker now owns.
pub(crate) struct ClaimedJob {
    pub job: Job,
    /// Its `attempt` is the job's `run`, which never repeats.
    pub run: AttemptId,
    pub ceilings: TenantCeilings,
    pub compile_failure: Option<CompileFailure>,
    /// The job's secrets, without any that have been deleted.
    pub secrets: BTreeMap<String, EncryptedSecret>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct CompileFailure {
    error: Fault,
    compile_secs: u64,
    compile_mb: u64,
    version: String,
    /// How often the module has failed in this way. Postgres does the counting.
    #[serde(default)]
    times: i32,
}

impl Submission {
    /// The JSON that `wisk.add_job` takes.
    fn to_json(&self) -> Value {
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

    /// Whether the submission must stay out of a batch: it is large enough to delay the others, or
    /// it has a start time, whereas a job in a batch may start at once.
    pub fn needs_own_statement(&self) -> bool {
        let NewJob { args, env, files, start_at, .. } = &self.job;
        let text: usize = args.iter().chain(env.values()).map(|text| text.len() + 8).sum();
        !files.is_empty() || self.retry_of.is_some() || text > 16 << 10 || start_at.is_some()
    }
}

impl ClaimedJob {
    fn from_row(row: &Row) -> StoreResult<Self> {
        #[derive(Deserialize)]
        struct ClaimDocument {
            job: StoredJob,
            slots: Option<u32>,
            scratch_mb: Option<u64>,
            files_mb: Option<u64>,
            compile_failure: Value,
            secrets: Option<BTreeMap<String, EncryptedSecret>>,
        }
        let ClaimDocument { job, slots, scratch_mb, files_mb, compile_failure, secrets } =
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
    /// `None` unless the fault is a failure to compile the module.
    pub(super) fn from_fault(error: &Fault, limits: &Limits) -> Option<Self> {
        let codes = [FaultCode::CompileTimeout, FaultCode::CompileMemory, FaultCode::InvalidModule];
        codes.contains(&error.code).then(|| Self {
            error: error.clone(),
            compile_secs: limits.compile_secs,
            compile_mb: limits.compile_mb,
            version: VERSION.to_owned(),
            times: 1,
        })
    }

    /// Returns the error, unless higher limits, another version of wisk or a faster worker might
    /// now compile the module.
    pub fn permanent_error(&self, limits: &Limits) -> Option<&Fault> {
        (self.version == VERSION
            && limits.compile_secs <= self.compile_secs
            && limits.compile_mb <= self.compile_mb
            && (self.error.code != FaultCode::CompileTimeout || self.times >= MAX_COMPILE_TIMEOUTS))
            .then_some(&self.error)
    }
}

/// What Postgres says of the runs and jobs that a worker cares about.
#[derive(Default)]
pub(crate) struct RunStatuses {
    /// The worker's own runs, each with whether it is to be cancelled.
    pub owned: HashMap<AttemptId, bool>,
    /// The runs that other workers own, of the jobs that were asked about.
    pub running_elsewhere: HashSet<AttemptId>,
    /// The jobs that were asked about and are queued.
    pub queued: Vec<i64>,
    /// The jobs among all these that have a journal.
    pub resumable: HashSet<i64>,
}

impl Store {
    /// Queues one job.
    pub(crate) async fn submit(&self, submission: &Submission) -> StoreResult<Job> {
        let sql = "select to_json(job) as document from wisk.add_job($1::jsonb)";
        let request = json_without_nul(&submission.to_json());
        read_job(&self.query_with_timeout(BULK_STATEMENT_TIMEOUT, sql, params![request]).await?[0])
    }

    /// Adds jobs and, in the same commit, claims whatever is next and fits. On an idle cluster that is
    /// those jobs themselves. One submission that is refused fails them all.
    pub(crate) async fn submit_and_claim(
        &self,
        submissions: &[Submission],
        capacity: &WorkerCapacity<'_>,
    ) -> StoreResult<ClaimOutcome> {
        let sql = "select * from wisk.submit_and_claim($1::jsonb, $2::jsonb)";
        let requests: Vec<_> = submissions.iter().map(Submission::to_json).collect();
        let params = params![json_without_nul(&requests), json_without_nul(capacity)];
        let mut outcome = ClaimOutcome::default();
        for row in self.query_prepared(PreparedQuery { name: "claim", sql }, params).await? {
            match row.get("kind") {
                "submitted" => outcome.submitted.push(read_job(&row)?),
                "started" => {
                    let claim = ClaimedJob::from_row(&row)?;
                    outcome.submitted.push(claim.job.clone());
                    outcome.claimed.push(claim);
                }
                "claimed" => outcome.claimed.push(ClaimedJob::from_row(&row)?),
                "passed_over" => outcome.passed_over = json_column(&row, "document")?,
                _ => outcome.has_backlog = true,
            }
        }
        Ok(outcome)
    }

    pub(crate) async fn run_statuses(
        &self,
        worker: &str,
        jobs: Vec<i64>,
    ) -> StoreResult<RunStatuses> {
        let sql = "select *, exists (select from wisk.journals where job_id = id) from (
                select id, run, cancel_requested, 'owned' from wisk.jobs where state = 'running' and worker = $1
                union all
                select id, run, false, state from wisk.jobs
                where id = any($2) and finished_at is null and worker is distinct from $1
            ) unfinished";
        let mut statuses = RunStatuses::default();
        for row in self.query(sql, params![worker, jobs]).await? {
            let run = AttemptId { job: row.get(0), attempt: row.get(1) };
            statuses.resumable.extend(row.get::<_, bool>(4).then_some(run.job));
            match row.get(3) {
                "owned" => _ = statuses.owned.insert(run, row.get(2)),
                "running" => _ = statuses.running_elsewhere.insert(run),
                _ => statuses.queued.push(run.job),
            }
        }
        Ok(statuses)
    }
}
