//! Cleans up after runs that are over: publishes their committed saves, and discards what they staged.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use wisk_data::Roots;
use wisk_engine::Fault;

use super::polling::{log_unless_transient, wait_for_wakeup};
use super::staging::{parse_staging_name, staging_name};
use super::stalled_commits::resolve_output;
use crate::repeated_error_log::RepeatedErrorLog;
use crate::store::{PendingCleanup, Store, StoreResult, Tenant};

const CLEANUP_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct RunCleaner {
    pub store: Store,
    pub roots: Roots,
    pub cluster_id: String,
    pub wakeup: Arc<Notify>,
}

impl RunCleaner {
    pub async fn run(self) {
        let mut errors = RepeatedErrorLog::new("cleaning up after runs");
        loop {
            wait_for_wakeup(&self.wakeup, CLEANUP_INTERVAL).await;
            let cleaned = run_due_cleanups(&self.store, &self.roots, &self.cluster_id).await;
            log_unless_transient(&mut errors, cleaned);
        }
    }
}

/// Schedules a cleanup for each ended run that still has staged output. A worker that was frozen
/// may have staged more after its run's first cleanup.
pub(super) async fn schedule_abandoned_cleanups(
    store: &Store,
    roots: &Roots,
    cluster_id: &str,
) -> StoreResult<()> {
    for Tenant { name: tenant, .. } in store.tenants().await? {
        let staged = with_tenant_roots(roots, &tenant, |roots| roots.staging_folders())
            .await
            .unwrap_or_else(|error| {
                tracing::warn!(tenant, %error, "could not look for abandoned output");
                Default::default()
            });
        for run in staged.iter().filter_map(|name| parse_staging_name(cluster_id, name)) {
            store.schedule_cleanup(&PendingCleanup { run, tenant: tenant.clone() }).await?;
        }
    }
    Ok(())
}

/// Returns the number of runs that it cleaned up after.
pub(super) async fn run_due_cleanups(
    store: &Store,
    roots: &Roots,
    cluster_id: &str,
) -> StoreResult<u64> {
    store.remove_ended_journals().await?;
    let mut cleaned = 0;
    while let Some(cleanup) = store.claim_cleanup().await? {
        match clean_up_run(store, roots, cluster_id, &cleanup).await {
            Ok(()) => cleaned += 1,
            Err(error) => {
                tracing::warn!(job = cleanup.run.job, %error, "a job's output could not be cleaned up yet")
            }
        }
    }
    Ok(cleaned)
}

/// Resolves the run's saves, and only then discards its staging folder, which also records whether
/// they committed. The folder stays while the job has a journal, since a later attempt may go on
/// with a save.
async fn clean_up_run(
    store: &Store,
    roots: &Roots,
    cluster_id: &str,
    cleanup: &PendingCleanup,
) -> anyhow::Result<()> {
    let job = cleanup.run.job;
    let staged = staging_name(cluster_id, cleanup.run);
    for manifest in store.unpublished_outputs(job).await? {
        if manifest.staging() == Some(&staged) {
            resolve_output(store, roots, job, manifest).await?;
        }
    }
    if store.defer_cleanup(cleanup.run).await? {
        return Ok(());
    }
    with_tenant_roots(roots, &cleanup.tenant, move |roots| roots.discard_staged(&staged)).await?;
    Ok(store.finish_cleanup(cleanup.run).await?)
}

async fn with_tenant_roots<T: Send + 'static>(
    roots: &Roots,
    tenant: &str,
    work: impl FnOnce(Roots) -> Result<T, Fault> + Send + 'static,
) -> anyhow::Result<T> {
    let (roots, tenant) = (roots.clone(), tenant.to_owned());
    Ok(spawn_blocking(move || work(roots.for_tenant(&tenant)?)).await??)
}
