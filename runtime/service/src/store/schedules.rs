//! Schedules, as their owners see and change them.

use super::sql::{documents, params, storable_json};
use super::{Store, StoreError, StoreResult};
use crate::wire::{NewSchedule, Schedule};

const SELECT: &str = "select to_jsonb(s) || jsonb_build_object(
        'job', job || jsonb_build_object('files', array(select jsonb_object_keys(job -> 'files'))),
        'last_job', (select jsonb_build_object('id', id, 'state', state) from wisk.jobs where id = last_job_id)
    ) as document from wisk.schedules s where tenant = $1";

pub(super) fn no_schedule(name: &str) -> StoreError {
    StoreError::refused(404, "not_found", format!("there is no schedule `{name:.100}`"))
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
        let with = params![tenant, name, storable_json(schedule), schedule.job.args];
        self.rows(sql, with).await.map(drop)
    }

    pub(crate) async fn schedules(&self, tenant: &str) -> StoreResult<Vec<Schedule>> {
        documents(self.rows(&format!("{SELECT} order by name"), params![tenant]).await?)
    }

    pub(crate) async fn schedule(&self, tenant: &str, name: &str) -> StoreResult<Schedule> {
        let rows = self.rows(&format!("{SELECT} and name = $2"), params![tenant, name]).await?;
        documents(rows)?.pop().ok_or_else(|| no_schedule(name))
    }

    pub(crate) async fn pause_schedule(&self, tenant: &str, name: &str) -> StoreResult<()> {
        self.rows("select wisk.pause_schedule($1, $2)", params![name, tenant]).await.map(drop)
    }

    pub(crate) async fn resume_schedule(&self, tenant: &str, name: &str) -> StoreResult<()> {
        self.rows("select wisk.resume_schedule($1, $2)", params![name, tenant]).await.map(drop)
    }

    pub(crate) async fn delete_schedule(&self, tenant: &str, name: &str) -> StoreResult<()> {
        self.rows("select wisk.delete_schedule($1, $2)", params![name, tenant]).await.map(drop)
    }
}
