//! Membership: this worker's lease, the others', and what follows when one runs out.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::sleep;
use wisk_engine::Member;

use super::{POLL, Worker, check, doze};
use crate::store::{Heartbeat, News, Store, StoreError, StoreResult};
use crate::trouble::Trouble;

/// After this long with no answer to a heartbeat, the database counts as hung.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Lease {
    worker: Arc<Worker>,
    /// A connection of its own, so that no amount of other work delays a heartbeat.
    store: Store,
    members: Vec<Member>,
}

impl Worker {
    pub(super) async fn join(self: Arc<Self>) -> StoreResult<Lease> {
        let mut lease =
            Lease { store: self.store.with_connections(1), worker: self, members: Vec::new() };
        lease.renew().await?;
        Ok(lease)
    }

    pub(super) async fn reap(self: Arc<Self>) {
        let mut trouble = Trouble::new("looking for dead workers");
        loop {
            sleep(2 * POLL).await;
            let Some(reaped) = check(&mut trouble, self.store.reap(&self.member.id).await) else {
                continue;
            };
            for worker in &reaped.workers {
                tracing::warn!(worker, "a worker's lease ran out");
                self.metrics.lost_leases.inc();
                self.wake_lease.notify_one();
                self.tell(News::Workers);
            }
            for job in reaped.jobs {
                tracing::warn!(job, "a job lost the worker that ran its driver");
                self.metrics.run_lost();
            }
        }
    }
}

impl Lease {
    /// Renews until the worker closes, then gives the lease up.
    pub async fn keep(mut self) {
        let worker = self.worker.clone();
        let interval = (worker.config.lease / 5).min(Duration::from_secs(1));
        let mut trouble = Trouble::new("renewing the lease");
        loop {
            let pause = if worker.database_answers() { interval } else { interval.min(POLL) };
            if worker.closing.run_until_cancelled(doze(&worker.wake_lease, pause)).await.is_none() {
                break;
            }
            let renewed = self.renew().await;
            worker.database_answers.store(renewed.is_ok(), Ordering::Relaxed);
            worker
                .database_hangs
                .store(matches!(renewed, Err(StoreError::TimedOut)), Ordering::Relaxed);
            trouble.check(renewed);
        }
        let leave = async {
            self.store.remove_worker(&worker.member.id).await?;
            self.announce().await
        };
        if let Err(error) = leave.await {
            tracing::warn!(%error, "could not give up the lease, so it will have to run out");
        }
    }

    async fn renew(&mut self) -> StoreResult<()> {
        let worker = &self.worker;
        let load = worker.engine.load();
        let beat = Heartbeat {
            id: &worker.member.id,
            address: &worker.public_address.to_string(),
            internal_address: &worker.member.address,
            pid: std::process::id(),
            version: crate::VERSION,
            slots: worker.member.slots,
            drivers: worker.config.drivers,
            draining: worker.draining.is_cancelled(),
            running_drivers: load.drivers,
            running_tasks: load.running_tasks,
            waiting_tasks: load.waiting_tasks,
            block_memory_bytes: load.block_memory_bytes,
            block_disk_bytes: load.block_disk_bytes,
            room_mb: worker.capacity(0).room_mb,
            total_memory_mb: worker.engine.total_memory_mb(),
            default_memory_mb: worker.limits.sandbox_mb(None),
            lease: worker.config.lease.as_secs_f64().to_string(),
        };
        self.store.heartbeat(&beat, HEARTBEAT_TIMEOUT).await?;

        // An overdue worker keeps its place until it is reaped, since an outage makes all overdue.
        // But it gains none: it may be left from a cluster that died whole.
        let is_known = |member: &Member| self.members.iter().any(|known| known.id == member.id);
        let peers = self.store.peers().await?;
        let idle = peers.iter().filter(|peer| peer.is_idle && !peer.overdue);
        worker.engine.set_idle_members(idle.map(|peer| peer.member.id.clone()).collect());
        let members: Vec<_> = peers
            .into_iter()
            .filter(|peer| !peer.overdue || is_known(&peer.member))
            .map(|peer| peer.member)
            .collect();
        if members == self.members {
            return Ok(());
        }
        let own = |members: &[Member]| members.iter().find(|it| it.id == worker.member.id).cloned();
        let own_row_changed = own(&members) != own(&self.members);
        worker.engine.set_members(members.clone());
        self.members = members;
        if own_row_changed { self.announce().await } else { Ok(()) }
    }

    async fn announce(&self) -> StoreResult<()> {
        if self.worker.config.poll_only {
            Ok(())
        } else {
            self.store.announce([News::Workers]).await
        }
    }
}
