//! The rows of workers with their leases, and the launchers' shared settings.

use std::time::Duration;

use serde::Serialize;
use wisk_engine::WorkerInfo;

use super::error::StoreResult;
use super::pool::{STATEMENT_TIMEOUT, Store};
use super::sql::{json_documents, json_without_nul, params};
use crate::wire::Worker;

/// A row of `wisk.workers`.
#[derive(Serialize)]
pub(crate) struct WorkerHeartbeat<'a> {
    pub id: &'a str,
    pub address: &'a str,
    pub internal_address: &'a str,
    pub pid: u32,
    pub version: &'a str,
    pub slots: u32,
    pub drivers: u32,
    pub draining: bool,
    pub running_drivers: u32,
    pub running_tasks: u32,
    pub waiting_tasks: u32,
    pub block_memory_bytes: u64,
    pub block_disk_bytes: u64,
    /// The largest `memory_mb` of a job that the worker could start now.
    pub room_mb: u32,
    pub total_memory_mb: u64,
    pub default_memory_mb: u64,
    /// In seconds.
    pub lease: String,
}

/// A worker that has not been declared dead, though its lease may be overdue.
pub(crate) struct RegisteredWorker {
    pub member: WorkerInfo,
    pub is_overdue: bool,
    /// Whether it had a slot free at its last heartbeat.
    pub is_idle: bool,
}

pub(crate) struct ReapedWorkers {
    pub workers: Vec<String>,
    pub jobs: Vec<i64>,
}

pub(crate) struct ClusterIdentity {
    pub cluster_id: String,
    pub secret: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct QueueDepth {
    pub queued: u64,
    pub running: u64,
    /// The age of the oldest queued job.
    pub oldest_queued: Duration,
    /// Whether a schedule or a held job needs a worker to queue it. `queued` does not count held
    /// jobs.
    pub has_due_work: bool,
}

impl Store {
    /// Renews the worker's lease, or adds the worker.
    pub(crate) async fn heartbeat(
        &self,
        heartbeat: &WorkerHeartbeat<'_>,
        timeout: Duration,
    ) -> StoreResult<()> {
        let sql = "select wisk.heartbeat($1::jsonb)";
        self.query_with_timeout(
            timeout.min(STATEMENT_TIMEOUT),
            sql,
            params![json_without_nul(heartbeat)],
        )
        .await
        .map(drop)
    }

    pub(crate) async fn has_worker_taking_jobs(&self) -> StoreResult<bool> {
        let sql = "select from wisk.workers where drivers > 0 and not draining and heartbeat_at + lease >= now() limit 1";
        Ok(self.query_opt(sql, &[]).await?.is_some())
    }

    pub(crate) async fn remove_worker(&self, id: &str) -> StoreResult<()> {
        self.query("delete from wisk.workers where id = $1", params![id]).await.map(drop)
    }

    pub(crate) async fn registered_workers(&self) -> StoreResult<Vec<RegisteredWorker>> {
        let sql = "select id, internal_address, slots, draining, heartbeat_at + lease < now(),
                not draining and greatest(running_tasks + waiting_tasks, running_drivers) < slots
            from wisk.workers order by id";
        let rows = self.query(sql, &[]).await?;
        let workers = rows.iter().map(|row| RegisteredWorker {
            member: WorkerInfo {
                id: row.get(0),
                address: row.get(1),
                slots: row.get::<_, i32>(2).cast_unsigned(),
                draining: row.get(3),
            },
            is_overdue: row.get(4),
            is_idle: row.get(5),
        });
        Ok(workers.collect())
    }

    pub(crate) async fn reap_dead_workers(&self, reaper: &str) -> StoreResult<ReapedWorkers> {
        let row = self.query_one("select * from wisk.reap($1)", params![reaper]).await?;
        Ok(ReapedWorkers { workers: row.get(0), jobs: row.get(1) })
    }

    pub(crate) async fn cluster_identity(&self) -> StoreResult<ClusterIdentity> {
        let sql =
            "select cluster_id, value from wisk.settings, wisk.secrets where name = 'internal'";
        let row = self.query_one(sql, &[]).await?;
        Ok(ClusterIdentity { cluster_id: row.get(0), secret: row.get(1) })
    }

    /// The workers whose lease has not run out, oldest first.
    pub async fn live_workers(&self) -> StoreResult<Vec<Worker>> {
        let sql = "select to_json(w) as document from wisk.workers w
            where heartbeat_at + lease >= now() order by started_at, id";
        json_documents(self.query(sql, &[]).await?)
    }

    pub async fn queue_depth(&self) -> StoreResult<QueueDepth> {
        let sql = "select count(*), (select count(*) from wisk.jobs where state = 'running'),
                greatest(extract(epoch from now() - min(greatest(created_at, start_at))), 0)::float8,
                exists (select from wisk.schedules where not paused and check_at <= now())
                    or exists (select from wisk.backfills)
                    or exists (select from wisk.jobs where held and finished_at is null and schedule is not null)
                    or exists (select from wisk.jobs
                        where held and finished_at is null and schedule is null and start_at <= now())
            from wisk.jobs where state = 'queued' and not held";
        let row = self.query_one(sql, &[]).await?;
        Ok(QueueDepth {
            queued: row.get::<_, i64>(0).cast_unsigned(),
            running: row.get::<_, i64>(1).cast_unsigned(),
            oldest_queued: Duration::from_secs_f64(row.get(2)),
            has_due_work: row.get(3),
        })
    }

    /// `None` until it is first set.
    pub async fn wanted_workers(&self) -> StoreResult<Option<u32>> {
        let row = self.query_one("select wanted_workers from wisk.settings", &[]).await?;
        Ok(row.get::<_, Option<i32>>(0).map(i32::cast_unsigned))
    }

    pub async fn set_wanted_workers(&self, count: u32) -> StoreResult<()> {
        self.query("update wisk.settings set wanted_workers = $1", params![i64::from(count)])
            .await
            .map(drop)
    }

    /// Takes or renews the one lease for launchers, and says whether `launcher` holds it.
    pub async fn try_lead_launchers(&self, launcher: &str, lease: Duration) -> StoreResult<bool> {
        let sql = "update wisk.settings set launcher = $1, launcher_expires_at = now() + $2 * interval '1 second'
            where launcher is null or launcher = $1 or launcher_expires_at < now() returning true";
        Ok(self.query_opt(sql, params![launcher, lease.as_secs_f64()]).await?.is_some())
    }

    /// Lets another launcher lead without waiting for the lease to run out.
    pub async fn resign_launcher(&self, launcher: &str) -> StoreResult<()> {
        let sql = "update wisk.settings set launcher = null where launcher = $1";
        self.query(sql, params![launcher]).await.map(drop)
    }
}
