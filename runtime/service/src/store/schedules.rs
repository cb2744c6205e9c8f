//! Schedules, as their owners see and change them.

use wisk_engine::FaultCode;

use super::error::{StoreError, StoreResult};
use super::pool::Store;
use super::sql::{json_documents, json_without_nul, params};
use crate::wire::{NewSchedule, Schedule};

const SELECT: &str = "select to_jsonb(s) || jsonb_build_object(
        'job', job || jsonb_build_object('files', array(select jsonb_object_keys(job -> 'files'))),
        'last_job', (select jsonb_build_object('id', id, 'state', state) from wisk.jobs where id = last_job_id)
    ) as document from wisk.schedules s where tenant = $1";

pub(super) fn schedule_not_found(name: &str) -> StoreError {
    StoreError::refused(404, FaultCode::NotFound, format!("there is no schedule `{name:.100}`"))
}

impl Store {
    pub(crate) async fn put_schedule(
        &self,
        tenant: &str,
        name: &str,
        schedule: &NewSchedule,
    ) -> StoreResult<()> {
        let sql = "select wisk.put_schedule($2, cron, job ->> 'module', $4, coalesce(time_zone, 'UTC'),
                overlap, catch_up, job - 'module' - 'args', $1)
            from jsonb_to_record($3::jsonb) s (cron text, time_zone text, overlap text, catch_up text, job jsonb)";
        let params = params![tenant, name, json_without_nul(schedule), schedule.job.args];
        self.query(sql, params).await.map(drop)
    }

    pub(crate) async fn schedules(&self, tenant: &str) -> StoreResult<Vec<Schedule>> {
        json_documents(self.query(&format!("{SELECT} order by name"), params![tenant]).await?)
    }

    pub(crate) async fn schedule(&self, tenant: &str, name: &str) -> StoreResult<Schedule> {
        let rows = self.query(&format!("{SELECT} and name = $2"), params![tenant, name]).await?;
        json_documents(rows)?.pop().ok_or_else(|| schedule_not_found(name))
    }

    pub(crate) async fn pause_schedule(&self, tenant: &str, name: &str) -> StoreResult<()> {
        self.query("select wisk.pause_schedule($1, $2)", params![name, tenant]).await.map(drop)
    }

    pub(crate) async fn resume_schedule(&self, tenant: &str, name: &str) -> StoreResult<()> {
        self.query("select wisk.resume_schedule($1, $2)", params![name, tenant]).await.map(drop)
    }

    pub(crate) async fn delete_schedule(&self, tenant: &str, name: &str) -> StoreResult<()> {
        self.query("select wisk.delete_schedule($1, $2)", params![name, tenant]).await.map(drop)
    }
}
