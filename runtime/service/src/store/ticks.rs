//! Submitting the jobs of schedules' ticks, and releasing jobs that are held.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::error::StoreResult;
use super::pool::Store;
use super::schedules::schedule_not_found;
use super::sql::{json_documents, json_without_nul, params, replace_nul};
use crate::wire::{CatchUp, TickJob};

/// Turns a row `s` of `wisk.schedules` into a [`ScheduleState`].
const SCHEDULE_STATE_JSON: &str = "json_build_object(
    'tenant', s.tenant, 'name', s.name, 'cron', cron, 'time_zone', time_zone, 'catch_up', catch_up,
    'args', job -> 'args', 'updated_at', updated_at, 'ticked_through', ticked_through, 'now', now())";

/// What it takes to work out a schedule's ticks. A write made from it takes no effect if the schedule
/// has changed since.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ScheduleState {
    pub tenant: String,
    pub name: String,
    pub cron: String,
    pub time_zone: String,
    pub catch_up: CatchUp,
    pub args: Vec<String>,
    pub updated_at: DateTime<Utc>,
    pub ticked_through: DateTime<Utc>,
    /// The time by Postgres' clock, so that a worker's wrong clock brings no tick forward.
    pub now: DateTime<Utc>,
}

#[derive(Serialize)]
pub(crate) struct Tick {
    pub at: DateTime<Utc>,
    pub args: Vec<String>,
}

/// A backfill that a user asked for in SQL, with `wisk.backfill`, and that no worker has finished.
#[derive(Deserialize)]
pub(crate) struct PendingBackfill {
    pub id: i64,
    pub schedule: ScheduleState,
    pub range: (DateTime<Utc>, DateTime<Utc>),
    pub rerun: bool,
}

/// Identifies a backfill, so that repeating it submits no job twice.
pub(crate) struct BackfillOrigin {
    /// Set for a rerun. Each tick then gets one more job for each distinct key.
    pub rerun_key: Option<String>,
    /// The id of a [`PendingBackfill`]. Once that is finished, nothing more is submitted for it.
    pub pending: Option<i64>,
}

impl Store {
    /// Returns the 100 schedules that have been due longest.
    pub(crate) async fn due_schedules(&self) -> StoreResult<Vec<ScheduleState>> {
        let sql = format!(
            "select {SCHEDULE_STATE_JSON} as document from wisk.schedules s
            where not paused and check_at <= now() order by check_at limit 100"
        );
        json_documents(self.query(&sql, &[]).await?)
    }

    pub(crate) async fn schedule_state(
        &self,
        tenant: &str,
        name: &str,
    ) -> StoreResult<ScheduleState> {
        let sql = format!(
            "select {SCHEDULE_STATE_JSON} as document from wisk.schedules s where tenant = $1 and name = $2"
        );
        let rows = self.query(&sql, params![tenant, name]).await?;
        json_documents(rows)?.pop().ok_or_else(|| schedule_not_found(name))
    }

    pub(crate) async fn advance_schedule(
        &self,
        schedule: &ScheduleState,
        ticks: &[Tick],
        next: Option<DateTime<Utc>>,
    ) -> StoreResult<()> {
        let sql = "select wisk.advance_schedule($1::jsonb, $2::jsonb, $3::timestamptz, null)";
        let next = next.map(|next| next.to_rfc3339());
        let params = params![json_without_nul(schedule), json_without_nul(&ticks), next];
        self.query(sql, params).await.map(drop)
    }

    /// Records the error. The schedule's ticks stay due, and are tried again shortly.
    pub(crate) async fn postpone_schedule(
        &self,
        schedule: &ScheduleState,
        error: &str,
    ) -> StoreResult<()> {
        let sql = "select wisk.advance_schedule($1::jsonb, null, null, $2)";
        self.query(sql, params![json_without_nul(schedule), replace_nul(error)]).await.map(drop)
    }

    pub(crate) async fn add_backfill_jobs(
        &self,
        schedule: &ScheduleState,
        ticks: &[Tick],
        BackfillOrigin { rerun_key, pending }: &BackfillOrigin,
    ) -> StoreResult<Vec<TickJob>> {
        let sql = "select * from wisk.add_backfill_jobs($1::jsonb, $2::jsonb, $3, $4)";
        let params =
            params![json_without_nul(schedule), json_without_nul(&ticks), rerun_key, pending];
        let rows = self.query(sql, params).await?;
        let jobs = ticks.iter().zip(rows).map(|(tick, row)| TickJob {
            scheduled_for: tick.at,
            job_id: row.get("job_id"),
            is_new: row.get("is_new"),
        });
        Ok(jobs.collect())
    }

    pub(crate) async fn oldest_pending_backfill(&self) -> StoreResult<Option<PendingBackfill>> {
        let sql = format!(
            "select json_build_object(
                'id', id, 'schedule', {SCHEDULE_STATE_JSON}, 'range', array[first_at, last_at], 'rerun', rerun) as document
            from wisk.backfills b join wisk.schedules s on (s.tenant, s.name) = (b.tenant, b.schedule)
            order by id limit 1"
        );
        Ok(json_documents(self.query(&sql, &[]).await?)?.pop())
    }

    /// If the backfill failed, its schedule shows the error.
    pub(crate) async fn finish_backfill(&self, id: i64, error: Option<String>) -> StoreResult<()> {
        let sql = "with finished as (delete from wisk.backfills where id = $1 returning *)
            update wisk.schedules s set error = 'a backfill stopped: ' || $2 from finished b
            where (s.tenant, s.name) = (b.tenant, b.schedule) and $2 is not null";
        self.query(sql, params![id, error.as_deref().map(replace_nul)]).await.map(drop)
    }

    /// Returns whether it released any job.
    pub(crate) async fn release_held_jobs(&self) -> StoreResult<bool> {
        Ok(self.query_one("select wisk.release_held_jobs()", &[]).await?.get(0))
    }
}
