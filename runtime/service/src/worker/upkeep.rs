//! Cleans up after runs that are over, and applies retention.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::task::spawn_blocking;
use wisk_data::Roots;
use wisk_engine::Fault;

use super::commits::resolve_output;
use super::{Worker, check, doze, staged_run, staging};
use crate::store::{Cleanup, Removed, Retention, Store, StoreResult, Tenant};
use crate::trouble::Trouble;

const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Serialize)]
pub struct Collected {
    #[serde(flatten)]
    pub removed: Removed,
    /// Runs whose staged output was published or discarded.
    pub cleaned_runs: u64,
}

/// Does now what workers do on a schedule. Without `roots` it leaves files alone.
pub async fn collect_garbage(
    store: &Store,
    keep: &Retention,
    roots: Option<&Roots>,
) -> StoreResult<Collected> {
    let cleaned_runs = match roots {
        Some(roots) => {
            let cluster_id = store.identity().await?.cluster_id;
            find_abandoned(store, roots, &cluster_id).await?;
            clean_up(store, roots, &cluster_id).await?
        }
        None => 0,
    };
    Ok(Collected { removed: store.remove_expired(keep).await?, cleaned_runs })
}

impl Worker {
    pub(super) async fn keep_up(self: Arc<Self>) {
        let cleanups = async {
            let mut trouble = Trouble::new("cleaning up after runs");
            loop {
                doze(&self.wake_upkeep, INTERVAL).await;
                check(&mut trouble, clean_up(&self.store, &self.roots, &self.cluster_id).await);
            }
        };
        let retention = async {
            let mut trouble = Trouble::new("applying retention");
            loop {
                check(&mut trouble, self.apply_retention().await);
                tokio::time::sleep(5 * INTERVAL).await;
            }
        };
        tokio::join!(cleanups, retention);
    }

    async fn apply_retention(&self) -> StoreResult<()> {
        if self.store.take_gc_turn().await? {
            find_abandoned(&self.store, &self.roots, &self.cluster_id).await?;
            let keep = self.store.retention().await?;
            let Removed { jobs, tasks, log_pieces, modules } =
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

/// A worker that was frozen may have staged more after its run's cleanup.
async fn find_abandoned(store: &Store, roots: &Roots, cluster_id: &str) -> StoreResult<()> {
    for Tenant { name: tenant, .. } in store.tenants().await? {
        let staged =
            with_files(roots, &tenant, |roots| roots.staged()).await.unwrap_or_else(|error| {
                tracing::warn!(tenant, %error, "could not look for abandoned output");
                Default::default()
            });
        for run in staged.iter().filter_map(|name| staged_run(cluster_id, name)) {
            store.ask_for_cleanup(&Cleanup { run, tenant: tenant.clone() }).await?;
        }
    }
    Ok(())
}

async fn clean_up(store: &Store, roots: &Roots, cluster_id: &str) -> StoreResult<u64> {
    store.remove_ended_journals().await?;
    let mut cleaned = 0;
    while let Some(cleanup) = store.take_cleanup().await? {
        match clean_up_run(store, roots, cluster_id, &cleanup).await {
            Ok(()) => cleaned += 1,
            Err(error) => {
                tracing::warn!(job = cleanup.run.job, %error, "a job's output could not be cleaned up yet")
            }
        }
    }
    Ok(cleaned)
}

/// Settles the run's saves, and only then discards what it staged, their outcomes included.
/// That waits while the job has a journal, since a later attempt may go on with a save.
async fn clean_up_run(
    store: &Store,
    roots: &Roots,
    cluster_id: &str,
    cleanup: &Cleanup,
) -> anyhow::Result<()> {
    let job = cleanup.run.job;
    let staged = staging(cluster_id, cleanup.run);
    for manifest in store.unpublished_outputs(job).await? {
        if manifest.staging() == Some(&staged) {
            resolve_output(store, roots, job, manifest).await?;
        }
    }
    if store.defer_cleanup(cleanup.run).await? {
        return Ok(());
    }
    with_files(roots, &cleanup.tenant, move |roots| roots.discard_staged(&staged)).await?;
    Ok(store.finish_cleanup(cleanup.run).await?)
}

async fn with_files<T: Send + 'static>(
    roots: &Roots,
    tenant: &str,
    work: impl FnOnce(Roots) -> Result<T, Fault> + Send + 'static,
) -> anyhow::Result<T> {
    let (roots, tenant) = (roots.clone(), tenant.to_owned());
    Ok(spawn_blocking(move || work(roots.for_tenant(&tenant)?)).await??)
}
