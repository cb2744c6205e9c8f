//! The steps by which a worker stops without losing work.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use wisk_engine::Engine;

use super::active_runs::ActiveRuns;
use super::polling::POLL_INTERVAL;
use crate::store::Store;

/// The worker counts as idle after this many checks in a row, which is time for a task that was
/// already on its way to arrive.
const IDLE_CHECKS: u32 = 4;
const IDLE_CHECK_INTERVAL: Duration = Duration::from_millis(25);

#[derive(Clone, Default)]
pub(crate) struct ShutdownSignals {
    /// Cancelled when the worker stops taking work.
    pub draining: CancellationToken,
    /// Cancelled when the work is done or handed back. Requests that wait are then answered, the
    /// ports close and the lease is given up.
    pub closing: CancellationToken,
}

pub(crate) struct Drainer {
    pub(super) store: Store,
    pub(super) engine: Engine,
    pub(super) active_runs: Arc<ActiveRuns>,
    pub(super) draining: CancellationToken,
    pub(super) lease_wakeup: Arc<Notify>,
}

impl Drainer {
    pub fn stop_taking_work(&self) {
        self.draining.cancel();
        // The next heartbeat tells the other workers.
        self.lease_wakeup.notify_one();
    }

    /// Waits until the worker has no driver, task or block. Blocks count, since a job would have to
    /// compute them again.
    pub async fn wait_until_idle(&self) {
        let mut idle_checks = 0;
        while idle_checks < IDLE_CHECKS {
            sleep(IDLE_CHECK_INTERVAL).await;
            let load = self.engine.load();
            let is_busy = self.active_runs.is_any_permit_taken()
                || load.running_tasks + load.waiting_tasks > 0
                || load.block_memory_bytes + load.block_disk_bytes > 0;
            idle_checks = if is_busy { 0 } else { idle_checks + 1 };
        }
    }

    /// After `delay`, hands the jobs back to the queue as soon as another worker could claim them.
    /// It never returns, because this worker stays to serve those jobs' blocks.
    pub async fn hand_over_jobs_after(&self, delay: Duration) {
        sleep(delay).await;
        while !self.store.has_worker_taking_jobs().await.unwrap_or(false) {
            sleep(POLL_INTERVAL).await;
        }
        self.active_runs.stop_all();
        std::future::pending().await
    }

    /// Stops every run, and waits until each job is back in the queue.
    pub async fn hand_back_jobs(&self) {
        self.active_runs.stop_all();
        self.active_runs.wait_for_all_permits().await;
    }
}
