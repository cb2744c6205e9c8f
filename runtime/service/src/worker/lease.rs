//! Keeps this worker's lease with heartbeats, and tells the engine which other workers are alive.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::Notify;
use wisk_engine::{Engine, WorkerInfo};

use super::config::WorkerConfig;
use super::polling::{POLL_INTERVAL, wait_for_wakeup};
use super::shutdown::ShutdownSignals;
use crate::repeated_error_log::RepeatedErrorLog;
use crate::store::{Notification, Store, StoreError, StoreResult, WorkerHeartbeat};
use crate::version::VERSION;

/// After this long with no answer to a heartbeat, the database counts as hung.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(5);

/// What the last heartbeat showed of the database.
#[derive(Default)]
pub(crate) struct DatabaseHealth {
    has_failed: AtomicBool,
    has_timed_out: AtomicBool,
}

impl DatabaseHealth {
    pub fn is_reachable(&self) -> bool {
        !self.has_failed.load(Ordering::Relaxed)
    }

    /// While the database is hung, the API fails each request at once rather than after a timeout.
    pub fn is_hung(&self) -> bool {
        self.has_timed_out.load(Ordering::Relaxed)
    }

    fn record(&self, renewal: &StoreResult<()>) {
        self.has_failed.store(renewal.is_err(), Ordering::Relaxed);
        self.has_timed_out.store(matches!(renewal, Err(StoreError::TimedOut)), Ordering::Relaxed);
    }
}

pub(super) struct LeaseKeeper {
    pub config: Arc<WorkerConfig>,
    /// Has a connection of its own, so that no amount of other work delays a heartbeat.
    pub store: Store,
    pub engine: Engine,
    pub own_member: WorkerInfo,
    pub public_address: SocketAddr,
    pub default_memory_mb: u64,
    pub database_health: Arc<DatabaseHealth>,
    pub shutdown: ShutdownSignals,
    pub wakeup: Arc<Notify>,
    /// The cluster's members, as the engine was last told them.
    pub members: Vec<WorkerInfo>,
}

impl LeaseKeeper {
    /// Renews the lease until the worker closes, and then gives it up.
    pub async fn run(mut self) {
        let interval = (self.config.lease / 5).min(Duration::from_secs(1));
        let mut errors = RepeatedErrorLog::new("renewing the lease");
        loop {
            let is_reachable = self.database_health.is_reachable();
            let pause = if is_reachable { interval } else { interval.min(POLL_INTERVAL) };
            let wait = wait_for_wakeup(&self.wakeup, pause);
            if self.shutdown.closing.run_until_cancelled(wait).await.is_none() {
                break;
            }
            let renewal = self.renew().await;
            self.database_health.record(&renewal);
            errors.record(renewal);
        }
        if let Err(error) = self.release().await {
            tracing::warn!(%error, "could not give up the lease, so it will have to run out");
        }
    }

    /// The first renewal adds the worker to the cluster.
    pub async fn renew(&mut self) -> StoreResult<()> {
        self.send_heartbeat().await?;
        self.refresh_members().await
    }

    async fn release(&self) -> StoreResult<()> {
        self.store.remove_worker(&self.own_member.id).await?;
        self.notify_workers_changed().await
    }

    async fn send_heartbeat(&self) -> StoreResult<()> {
        let load = self.engine.load();
        let heartbeat = WorkerHeartbeat {
            id: &self.own_member.id,
            address: &self.public_address.to_string(),
            internal_address: &self.own_member.address,
            pid: std::process::id(),
            version: VERSION,
            slots: self.own_member.slots,
            drivers: self.config.drivers,
            draining: self.shutdown.draining.is_cancelled(),
            running_drivers: load.drivers,
            running_tasks: load.running_tasks,
            waiting_tasks: load.waiting_tasks,
            block_memory_bytes: load.block_memory_bytes,
            block_disk_bytes: load.block_disk_bytes,
            room_mb: self.engine.claim_capacity(0).0.largest_mb,
            total_memory_mb: self.engine.total_memory_mb(),
            default_memory_mb: self.default_memory_mb,
            lease: self.config.lease.as_secs_f64().to_string(),
        };
        self.store.heartbeat(&heartbeat, HEARTBEAT_TIMEOUT).await
    }

    async fn refresh_members(&mut self) -> StoreResult<()> {
        let workers = self.store.registered_workers().await?;
        let idle = workers.iter().filter(|worker| worker.is_idle && !worker.is_overdue);
        self.engine.set_idle_members(idle.map(|worker| worker.member.id.clone()).collect());
        // An overdue member stays until it is reaped, since an outage makes every worker overdue. But
        // an overdue worker does not become a member: it may be left from a cluster that died whole.
        let is_known = |member: &WorkerInfo| self.members.iter().any(|known| known.id == member.id);
        let members: Vec<_> = workers
            .into_iter()
            .filter(|worker| !worker.is_overdue || is_known(&worker.member))
            .map(|worker| worker.member)
            .collect();
        if members == self.members {
            return Ok(());
        }
        let own_row =
            |members: &[WorkerInfo]| members.iter().find(|it| it.id == self.own_member.id).cloned();
        let has_own_row_changed = own_row(&members) != own_row(&self.members);
        self.engine.set_members(members.clone());
        self.members = members;
        if has_own_row_changed { self.notify_workers_changed().await } else { Ok(()) }
    }

    async fn notify_workers_changed(&self) -> StoreResult<()> {
        if self.config.poll_only {
            Ok(())
        } else {
            self.store.notify([Notification::WorkersChanged]).await
        }
    }
}
