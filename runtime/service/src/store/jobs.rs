//! Finding, cancelling and deleting jobs.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::Deserialize;
use tokio_postgres::Row;
use wisk_engine::{FaultCode, Parallelism};

use super::error::{StoreError, StoreResult};
use super::pool::{BULK_STATEMENT_TIMEOUT, Store};
use super::sql::{json_column, json_without_nul, params, replace_nul};
use crate::error_code::ErrorCode;
use crate::wire::{EarlierAttempt, Job, JobFilter, JobProgress, JobState, Jobs, Problem};

/// The columns of a row `j` that [`read_job_with_wait_reason`] needs.
const JOB_COLUMNS: &str = "to_json(j) as document,
    case when j.state = 'queued' then wisk.why_waiting(j) end as waiting";

/// Whose jobs a caller sees: one tenant's, or with `None` everyone's.
#[derive(Clone, Copy)]
pub(crate) struct TenantScope<'a>(pub Option<&'a str>);

/// A row of `wisk.jobs`. It travels as JSON, since Postgres takes longer to plan its many columns.
#[derive(Deserialize)]
pub(super) struct StoredJob {
    id: i64,
    state: JobState,
    attempt: i32,
    uncounted_attempts: i32,
    replayed_actions: i64,
    earlier_attempts: Option<Vec<EarlierAttempt>>,
    pub run: i32,
    worker: Option<String>,
    error_code: Option<String>,
    error_message: Option<String>,
    tasks_done: i64,
    tasks_total: i64,
    cancel_requested: bool,
    tenant: String,
    name: Option<String>,
    module: String,
    args: Vec<String>,
    env: Option<BTreeMap<String, String>>,
    files: Option<BTreeMap<String, u64>>,
    secrets: Option<Vec<String>>,
    labels: BTreeMap<String, String>,
    priority: i32,
    timeout_secs: Option<u32>,
    memory_mb: Option<u32>,
    parallelism: Option<Parallelism>,
    auto_parallelism: bool,
    max_attempts: u32,
    seed: i64,
    profile: bool,
    retry_of: Option<i64>,
    start_at: Option<DateTime<Utc>>,
    schedule: Option<String>,
    scheduled_for: Option<DateTime<Utc>>,
    counters: BTreeMap<String, i64>,
    result_rows: Option<i64>,
    log_bytes: i64,
    created_at: DateTime<Utc>,
    started_at: Option<DateTime<Utc>>,
    finished_at: Option<DateTime<Utc>>,
}

impl From<StoredJob> for Job {
    fn from(row: StoredJob) -> Self {
        let error = row.error_code.zip(row.error_message).filter(|_| row.state.has_ended());
        Self {
            id: row.id,
            state: row.state,
            attempt: row.attempt,
            uncounted_attempts: row.uncounted_attempts,
            replayed_actions: row.replayed_actions,
            earlier_attempts: row.earlier_attempts.unwrap_or_default(),
            worker: row.worker,
            error: error.map(|(code, message)| Problem { code, message }),
            progress: JobProgress { tasks_done: row.tasks_done, tasks_total: row.tasks_total },
            waiting: None,
            cancel_requested: row.cancel_requested,
            tenant: row.tenant,
            name: row.name,
            module: row.module,
            args: row.args,
            env: row.env.unwrap_or_default(),
            files: row.files.unwrap_or_default(),
            secrets: row.secrets.unwrap_or_default(),
            labels: row.labels,
            priority: row.priority,
            timeout_secs: row.timeout_secs,
            memory_mb: row.memory_mb,
            parallelism: row.parallelism.or(row.auto_parallelism.then_some(Parallelism::Auto)),
            max_attempts: row.max_attempts,
            seed: row.seed.cast_unsigned(),
            profile: row.profile,
            retry_of: row.retry_of,
            start_at: row.start_at,
            schedule: row.schedule,
            scheduled_for: row.scheduled_for,
            counters: row.counters,
            result_rows: row.result_rows,
            log_bytes: row.log_bytes,
            created_at: row.created_at,
            started_at: row.started_at,
            finished_at: row.finished_at,
        }
    }
}

pub(super) fn read_job(row: &Row) -> StoreResult<Job> {
    json_column::<StoredJob>(row, "document").map(Job::from)
}

/// Reads a job together with the reason why it is still queued.
fn read_job_with_wait_reason(row: &Row) -> StoreResult<Job> {
    Ok(Job { waiting: row.get("waiting"), ..read_job(row)? })
}

impl Store {
    pub(crate) async fn job(&self, scope: TenantScope<'_>, id: i64) -> StoreResult<Job> {
        let sql = format!("select {JOB_COLUMNS} from wisk.jobs j where id = $1");
        let job = self
            .query_opt(&sql, params![id])
            .await?
            .as_ref()
            .map(read_job_with_wait_reason)
            .transpose()?;
        job.filter(|job| scope.0.is_none_or(|tenant| tenant == job.tenant)).ok_or_else(|| {
            StoreError::refused(404, FaultCode::NotFound, format!("there is no job {id}"))
        })
    }

    pub(crate) async fn jobs(
        &self,
        scope: TenantScope<'_>,
        filter: &JobFilter,
    ) -> StoreResult<Jobs> {
        let limit = filter.limit.unwrap_or(100).clamp(1, 1000) as usize;
        let (key, pair) = match filter.label.as_deref().map(|label| (label, label.split_once('=')))
        {
            Some((_, Some(pair))) => (None, Some(json_without_nul(&BTreeMap::from([pair])))),
            other => (other.map(|(key, _)| replace_nul(key)), None),
        };
        let sql = format!(
            "select {JOB_COLUMNS} from wisk.jobs j
            where ($1 is null or tenant = $1) and ($2 is null or state = $2) and ($3 is null or id < $3)
                and ($4 is null or strpos(lower(name), lower($4)) > 0) and ($9 is null or schedule = $9)
                and ($5 is null or module = lower($5) or module_name = $5 or (tenant, module) in (
                    select tenant, digest from wisk.module_names where name = $5))
                and ($6 is null or labels ? $6) and ($7 is null or labels @> $7::jsonb)
            order by id desc limit $8"
        );
        let params = params![
            scope.0,
            filter.state.map(|state| state.as_str()),
            filter.before,
            filter.name.as_deref().map(replace_nul),
            filter.module,
            key,
            pair,
            limit as i64 + 1,
            filter.schedule,
        ];
        let rows = self.query(&sql, params).await?;
        let jobs = rows
            .iter()
            .take(limit)
            .map(read_job_with_wait_reason)
            .collect::<StoreResult<Vec<_>>>()?;
        let next = jobs.last().filter(|_| rows.len() > limit).map(|job| job.id);
        Ok(Jobs { jobs, next })
    }

    /// Returns one page of jobs, and the number of jobs on all pages.
    pub(crate) async fn jobs_oldest_first(
        &self,
        scope: TenantScope<'_>,
        offset: i64,
        limit: i64,
    ) -> StoreResult<(Vec<Job>, i64)> {
        let sql = "select to_json(j) as document from (
            select * from wisk.jobs where $1 is null or tenant = $1 order by id offset $2 limit $3) j";
        let rows = self.query(sql, params![scope.0, offset, limit]).await?;
        let sql = "select count(*) from wisk.jobs where $1 is null or tenant = $1";
        let total = self.query_one(sql, params![scope.0]).await?.get(0);
        Ok((rows.iter().map(read_job).collect::<StoreResult<_>>()?, total))
    }

    pub(crate) async fn attached_file(&self, job: i64, name: &str) -> StoreResult<Vec<u8>> {
        let sql = "select content from wisk.job_files where job_id = $1 and name = $2";
        let row =
            self.query_with_timeout(BULK_STATEMENT_TIMEOUT, sql, params![job, name]).await?.pop();
        let gone = || {
            StoreError::refused(
                404,
                FaultCode::NotFound,
                format!("the attached file `{name}` is gone"),
            )
        };
        row.map(|row| row.get(0)).ok_or_else(gone)
    }

    pub(crate) async fn request_cancel(&self, id: i64) -> StoreResult<()> {
        self.query("select wisk.cancel($1)", params![id]).await.map(drop)
    }

    /// The job must have ended.
    pub(crate) async fn delete_job(&self, id: i64) -> StoreResult<()> {
        let sql = "with unpublished as (select from wisk.outputs where job_id = $1 and published_at is null),
                deleted as (delete from wisk.jobs where id = $1 and not exists (select from unpublished))
            select from unpublished";
        if self.query_with_timeout(BULK_STATEMENT_TIMEOUT, sql, params![id]).await?.is_empty() {
            return Ok(());
        }
        let message = format!("the output of job {id} is still being published; try again shortly");
        Err(StoreError::refused(409, ErrorCode::OutputUnpublished, message))
    }
}
