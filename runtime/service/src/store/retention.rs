//! Removes what has been kept long enough.

use serde::Serialize;

use super::error::{StoreError, StoreResult};
use super::pool::{BULK_STATEMENT_TIMEOUT, Store};
use super::sql::params;
use crate::error_code::ErrorCode;

/// Keeps each transaction short.
const JOBS_PER_STATEMENT: i64 = 500;

/// A Postgres interval such as `7 days`, or with `None` for ever.
pub type RetentionPeriod = Option<String>;

/// How long things are kept after their job ends, and unused modules after their upload.
#[derive(Clone, Debug, Serialize)]
pub struct Retention {
    pub jobs: RetentionPeriod,
    pub tasks: RetentionPeriod,
    pub logs: RetentionPeriod,
    pub modules: RetentionPeriod,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct RemovedCounts {
    pub jobs: i64,
    /// Counts only the tasks of jobs that were kept. So does `log_pieces`.
    pub tasks: i64,
    pub log_pieces: i64,
    pub modules: i64,
}

impl Store {
    pub async fn retention(&self) -> StoreResult<Retention> {
        let sql = "select keep_jobs::text, keep_tasks::text, keep_logs::text, keep_modules::text from wisk.settings";
        let row = self.query_one(sql, &[]).await?;
        Ok(Retention { jobs: row.get(0), tasks: row.get(1), logs: row.get(2), modules: row.get(3) })
    }

    pub async fn set_retention(&self, keep: &Retention) -> StoreResult<()> {
        self.check_periods(keep).await?;
        let sql = "update wisk.settings set keep_jobs = $1::interval, keep_tasks = $2::interval,
            keep_logs = $3::interval, keep_modules = $4::interval";
        self.query(sql, params![keep.jobs, keep.tasks, keep.logs, keep.modules]).await.map(drop)
    }

    /// Postgres would read `7` as seconds and `7 days ago` as negative, and so remove everything.
    async fn check_periods(&self, keep: &Retention) -> StoreResult<()> {
        let sql = "select time from unnest(array[$1, $2, $3, $4]) time
            where time::interval < '0' or time::interval > '0' and time !~* '[a-z:]'";
        let Some(row) =
            self.query_opt(sql, params![keep.jobs, keep.tasks, keep.logs, keep.modules]).await?
        else {
            return Ok(());
        };
        let message =
            format!("`{}` is not a length of time such as `7 days`", row.get::<_, &str>(0));
        Err(StoreError::refused(422, ErrorCode::InvalidRequest, message))
    }

    /// Returns true to one caller each hour, which should then collect garbage.
    pub(crate) async fn claim_garbage_collection(&self) -> StoreResult<bool> {
        let sql = "update wisk.settings set gc_due_at = now() + '1 hour' where gc_due_at <= now() returning true";
        Ok(self.query_opt(sql, &[]).await?.is_some())
    }

    pub async fn remove_expired(&self, keep: &Retention) -> StoreResult<RemovedCounts> {
        self.check_periods(keep).await?;
        let mut removed = RemovedCounts::default();
        let mut after = 0_i64;
        let sql = "with batch as (
                select id, now() - finished_at as age from wisk.jobs
                where id > $1 and now() - finished_at >= least($3::interval, $4::interval, $5::interval)
                order by id limit $2
            ), jobs as (
                delete from wisk.jobs j where id = any(array(select id from batch where age >= $3::interval))
                    and not exists (select from wisk.outputs where job_id = j.id and published_at is null)
                returning id
            ), kept as (
                select * from batch where id not in (select id from jobs)
            ), tasks as (
                delete from wisk.tasks where job_id = any(array(select id from kept where age >= $4::interval)) returning 1
            ), profiles as (
                delete from wisk.profiles where job_id = any(array(select id from kept where age >= $4::interval))
            ), logs as (
                delete from wisk.logs where job_id = any(array(select id from kept where age >= $5::interval)) returning 1
            )
            select max(id), (select count(*) from jobs), (select count(*) from tasks), (select count(*) from logs)
            from batch having count(*) > 0";
        while let Some(row) = self
            .query_with_timeout(
                BULK_STATEMENT_TIMEOUT,
                sql,
                params![after, JOBS_PER_STATEMENT, keep.jobs, keep.tasks, keep.logs],
            )
            .await?
            .pop()
        {
            after = row.get(0);
            removed.jobs += row.get::<_, i64>(1);
            removed.tasks += row.get::<_, i64>(2);
            removed.log_pieces += row.get::<_, i64>(3);
        }
        let rows = self
            .query_with_timeout(
                BULK_STATEMENT_TIMEOUT,
                "select wisk.remove_unused_modules($1::interval)",
                params![keep.modules],
            )
            .await?;
        removed.modules = rows[0].get(0);
        Ok(removed)
    }
}
