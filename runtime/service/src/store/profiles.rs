//! The sampled call stacks of jobs that are profiled.

use wisk_engine::{AttemptId, StackTime};

use super::error::StoreResult;
use super::pool::{BULK_STATEMENT_TIMEOUT, Store};
use super::sql::{json_documents, json_without_nul, params};

/// Keeps each statement small.
const STACKS_PER_STATEMENT: usize = 100;

impl Store {
    /// Each stack has its total so far, so storing it twice is harmless. Does nothing if the run is over.
    pub(crate) async fn store_stacks(
        &self,
        run: AttemptId,
        stacks: &[StackTime],
    ) -> StoreResult<()> {
        let sql = "insert into wisk.profiles
            select j.id, j.run, s.* from wisk.jobs j,
                jsonb_to_recordset($3::jsonb) s (id bigint, stage bigint, frames text[], micros bigint)
            where j.id = $1 and j.run = $2 and j.state = 'running'
            on conflict (job_id, run, id) do update set micros = greatest(profiles.micros, excluded.micros)";
        for some in stacks.chunks(STACKS_PER_STATEMENT) {
            self.query(sql, params![run.job, run.attempt, json_without_nul(&some)]).await?;
        }
        Ok(())
    }

    /// Returns the stacks of the latest attempt. The caller has checked who may read them.
    pub(crate) async fn stacks(&self, job: i64, stage: Option<u32>) -> StoreResult<Vec<StackTime>> {
        let sql = "select json_build_object('id', id, 'stage', stage_id, 'frames', frames, 'micros', micros) as document
            from wisk.profiles
            where job_id = $1 and run = (select run from wisk.jobs where id = $1 and state <> 'queued')
                and ($2 is null or stage_id = $2)
            order by frames";
        json_documents(
            self.query_with_timeout(
                BULK_STATEMENT_TIMEOUT,
                sql,
                params![job, stage.map(i64::from)],
            )
            .await?,
        )
    }
}
