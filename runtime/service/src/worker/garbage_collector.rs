//! Removes what has been kept long enough, and looks for staged output that was abandoned.

use std::time::Duration;

use serde::Serialize;
use wisk_data::Roots;

use super::cleaner::{run_due_cleanups, schedule_abandoned_cleanups};
use super::polling::log_unless_transient;
use crate::repeated_error_log::RepeatedErrorLog;
use crate::store::{RemovedCounts, Retention, Store, StoreResult};

/// How often a worker asks whether the hourly collection is due.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize)]
pub struct GarbageCollectionCounts {
    #[serde(flatten)]
    pub removed: RemovedCounts,
    /// Runs whose staged output was published or discarded.
    pub cleaned_runs: u64,
}

/// Does now what workers do on a schedule. Without `roots` it leaves files alone.
pub async fn collect_garbage(
    store: &Store,
    keep: &Retention,
    roots: Option<&Roots>,
) -> StoreResult<GarbageCollectionCounts> {
    let cleaned_runs = match roots {
        Some(roots) => {
            let cluster_id = store.cluster_identity().await?.cluster_id;
            schedule_abandoned_cleanups(store, roots, &cluster_id).await?;
            run_due_cleanups(store, roots, &cluster_id).await?
        }
        None => 0,
    };
    Ok(GarbageCollectionCounts { removed: store.remove_expired(keep).await?, cleaned_runs })
}

pub(super) struct GarbageCollector {
    pub store: Store,
    pub roots: Roots,
    pub cluster_id: String,
}

impl GarbageCollector {
    pub async fn run(self) {
        let mut errors = RepeatedErrorLog::new("applying retention");
        loop {
            log_unless_transient(&mut errors, self.collect_if_due().await);
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }

    async fn collect_if_due(&self) -> StoreResult<()> {
        if self.store.claim_garbage_collection().await? {
            schedule_abandoned_cleanups(&self.store, &self.roots, &self.cluster_id).await?;
            let keep = self.store.retention().await?;
            let RemovedCounts { jobs, tasks, log_pieces, modules } =
                self.store.remove_expired(&keep).await?;
            tracing::info!(
                jobs,
                tasks,
                log_pieces,
                modules,
                "removed what had been kept long enough"
            );
        }
        Ok(())
    }
}
