//! The journals from which new attempts resume their jobs.

use wisk_engine::AttemptId;

use super::error::StoreResult;
use super::pool::{BULK_STATEMENT_TIMEOUT, Store};
use super::sql::params;

/// A segment has at most about 256 KiB.
const SEGMENTS_PER_READ: i64 = 64;

impl Store {
    pub(crate) async fn journal_segments(&self, job: i64) -> StoreResult<u64> {
        let sql = "select segments from wisk.journals where job_id = $1";
        Ok(self
            .query_opt(sql, params![job])
            .await?
            .map_or(0, |row| row.get::<_, i64>(0).cast_unsigned()))
    }

    pub(crate) async fn read_journal(&self, job: i64, position: u64) -> StoreResult<Vec<Vec<u8>>> {
        let sql = "select content from wisk.journal_segments
            where job_id = $1 and position >= $2 and position < $2 + $3 order by position";
        let params = params![job, position.cast_signed(), SEGMENTS_PER_READ];
        Ok(self
            .query_with_timeout(BULK_STATEMENT_TIMEOUT, sql, params)
            .await?
            .iter()
            .map(|row| row.get(0))
            .collect())
    }

    /// Returns false if the run is over, as do `append_journal` and `truncate_journal`.
    pub(crate) async fn register_journal(&self, run: AttemptId) -> StoreResult<bool> {
        let sql = "select wisk.register_journal($1, $2)";
        Ok(self.query_one(sql, params![run.job, run.attempt]).await?.get(0))
    }

    pub(crate) async fn append_journal(
        &self,
        run: AttemptId,
        position: u64,
        segment: &[u8],
        has_new_work: bool,
    ) -> StoreResult<bool> {
        let params = params![run.job, run.attempt, position.cast_signed(), segment, has_new_work];
        Ok(self.query_one("select wisk.append_journal($1, $2, $3, $4, $5)", params).await?.get(0))
    }

    pub(crate) async fn truncate_journal(
        &self,
        run: AttemptId,
        segments: u64,
    ) -> StoreResult<bool> {
        let params = params![run.job, run.attempt, segments.cast_signed()];
        Ok(self.query_one("select wisk.truncate_journal($1, $2, $3)", params).await?.get(0))
    }

    /// If the run's job has a journal, puts off the run's cleanup until the journal is removed, and
    /// returns true.
    pub(crate) async fn defer_cleanup(&self, run: AttemptId) -> StoreResult<bool> {
        let sql = "with deferred as (
                update wisk.journals set staged_runs = array_remove(staged_runs, $2) || $2 where job_id = $1 returning 1
            ), finished as (
                delete from wisk.cleanups where job_id = $1 and run = $2 and exists (select from deferred))
            select from deferred";
        Ok(self.query_opt(sql, params![run.job, run.attempt]).await?.is_some())
    }

    /// Removes the journals of jobs that have ended, and schedules a cleanup of each one's files.
    pub(crate) async fn remove_ended_journals(&self) -> StoreResult<()> {
        while self.query_one("select wisk.remove_ended_journal()", &[]).await?.get(0) {}
        Ok(())
    }
}
