//! Finishes the saves that other processes committed and did not publish. It takes no driver.

use std::collections::HashMap;
use std::time::Duration;

use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::sleep;
use wisk_data::{Manifest, Roots};
use wisk_engine::Fault;

use crate::store::{Store, StoreResult};
use crate::trouble::Trouble;

const LONGEST_INTERVAL: Duration = Duration::from_secs(5);

/// Looks in the data root rather than in Postgres, so it also finds what `wisk run` left.
pub(super) async fn finish_stalled_commits(roots: Roots, lease: Duration) {
    let mut trouble = Trouble::new("finishing committed saves");
    // A thread for each, since one may take long.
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
        // While one is being tried again, it is not yet known to have recovered.
        if outcome.is_err() || finishing.is_empty() {
            trouble.check(outcome);
        }
        sleep((lease / 2).min(LONGEST_INTERVAL)).await;
    }
}

/// Settles a save in the data root, and records what became of it.
pub(super) async fn resolve_output(
    store: &Store,
    roots: &Roots,
    job: i64,
    manifest: Manifest,
) -> anyhow::Result<()> {
    let (roots, copy) = (roots.clone(), manifest.clone());
    let is_published = spawn_blocking(move || roots.resolve(&copy)).await??;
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
