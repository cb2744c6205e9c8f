//! Publishes the saves that another process committed and then left unfinished. The job need not
//! run again for that.

use std::collections::HashMap;
use std::time::Duration;

use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::sleep;
use wisk_data::{Roots, SaveManifest};
use wisk_engine::Fault;

use crate::repeated_error_log::RepeatedErrorLog;
use crate::store::{Store, StoreResult};

const MAX_SCAN_INTERVAL: Duration = Duration::from_secs(5);

/// Looks in the data root rather than in Postgres, so it also finds what `wisk run` left.
pub(super) async fn finish_stalled_commits(roots: Roots, lease: Duration) {
    let mut errors = RepeatedErrorLog::new("finishing committed saves");
    // Each commit gets a thread, since one may take long.
    let mut finishing: HashMap<String, JoinHandle<Result<(), Fault>>> = HashMap::new();
    loop {
        let roots = roots.clone();
        let found = spawn_blocking(move || roots.unfinished_commits()).await.unwrap_or_default();
        let mut outcome = Ok(());
        let ended: Vec<_> = finishing.extract_if(|_, thread| thread.is_finished()).collect();
        for (_, thread) in ended {
            outcome = outcome.and(thread.await.unwrap_or(Ok(())));
        }
        for commit in found {
            match commit {
                Ok(commit) => {
                    let thread = finishing.entry(commit.id().to_owned());
                    thread.or_insert_with(|| spawn_blocking(move || commit.finish()));
                }
                Err(fault) => outcome = Err(fault),
            }
        }
        // A recovery is not logged while a commit is still being tried again.
        if outcome.is_err() || finishing.is_empty() {
            errors.record(outcome);
        }
        sleep((lease / 2).min(MAX_SCAN_INTERVAL)).await;
    }
}

/// Asks the data root whether a save committed, publishes it if so, and records the answer in
/// Postgres.
pub(super) async fn resolve_output(
    store: &Store,
    roots: &Roots,
    job: i64,
    manifest: SaveManifest,
) -> anyhow::Result<()> {
    let (roots, copy) = (roots.clone(), manifest.clone());
    let is_published = spawn_blocking(move || roots.abort_or_finish_save(&copy)).await??;
    store.resolve_output(job, &manifest, is_published).await?;
    tracing::info!(job, ordinal = manifest.ordinal, is_published, "settled a save of a past run");
    Ok(())
}

/// Version 0.1.0 kept a commit only in Postgres, where later saves to its path do not look. So a
/// worker publishes those before it runs any job.
pub(super) async fn publish_legacy_outputs(store: &Store, roots: &Roots) -> StoreResult<()> {
    for (job, manifest) in store.unpublished_legacy_outputs().await? {
        if let Err(error) = resolve_output(store, roots, job, manifest).await {
            tracing::warn!(job, %error, "a job's output could not be published yet");
        }
    }
    Ok(())
}
