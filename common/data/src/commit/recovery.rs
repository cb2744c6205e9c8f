//! Finishing or aborting the commits of processes that stopped, and removing what they staged.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use wisk_abi::data::SaveMode;
use wisk_abi::{Fault, FaultCode};

use super::intent::{CommitHandle, CommitIntent, CommitOutcome, staging_folder};
use super::legacy;
use super::wait::CommitWaiter;
use crate::error::{AtPath, Result};
use crate::meter::unmetered;
use crate::roots::StorageRoot;
use crate::store::STAGING_FOLDER;
use crate::{ResourceMeter, Roots, SaveManifest, path};

/// An uncommitted intent of this age was probably left by a `wisk run` that was killed.
const ABANDONED_AFTER: Duration = Duration::from_hours(1);

/// The [`SaveManifest::commit_reference`] of a save to files. The fields' names are a released format.
#[derive(Serialize, Deserialize)]
pub(crate) struct CommitReference {
    /// The mount's name; empty for the data root.
    pub root: String,
    pub staging: String,
    pub commit: String,
    pub mode: SaveMode,
}

/// A commit that is being published, or whose publisher has stopped.
pub struct UnfinishedCommit {
    roots: Roots,
    commit: CommitHandle,
}

impl UnfinishedCommit {
    pub fn id(&self) -> &str {
        &self.commit.intent.id
    }

    /// Waits while the commit's publisher makes progress, and takes over if it stalls.
    pub fn finish(&self) -> Result<(), Fault> {
        CommitWaiter::new(&self.roots, &unmetered())
            .finish(&self.commit)
            .at(&self.commit.intent.key)
    }
}

/// Aborts the commit of an attempt that is over or, if it is too late for that, finishes it.
fn abort_or_finish(
    roots: &Roots,
    commit: &CommitHandle,
    meter: &Arc<dyn ResourceMeter>,
) -> io::Result<()> {
    if commit.intent_exists()? && commit.abort_unless_committed()? {
        CommitWaiter::new(roots, meter).finish(commit)?;
    }
    Ok(())
}

impl Roots {
    fn writable_roots(&self) -> impl Iterator<Item = &StorageRoot> {
        self.all.iter().filter(|root| root.writable)
    }

    /// Aborts a recorded save, or finishes it if it has committed, and returns whether it is
    /// published. The answer is final. Store it in the ledger before discarding the attempt's
    /// staged files.
    pub fn abort_or_finish_save(&self, manifest: &SaveManifest) -> Result<bool, Fault> {
        self.abort_or_finish_save_with_meter(manifest, &unmetered())
    }

    pub(crate) fn abort_or_finish_save_with_meter(
        &self,
        manifest: &SaveManifest,
        meter: &Arc<dyn ResourceMeter>,
    ) -> Result<bool> {
        if manifest.format == SaveManifest::TABLE_FORMAT {
            let field = |name: &str| manifest.commit_reference[name].as_str().unwrap_or_default();
            let database = &self.connection(field("connection"))?.database;
            return database.abort_unless_committed(field("transaction"), meter);
        }
        let name = manifest.commit_reference["root"].as_str().unwrap_or_default();
        let root = self.all.iter().find(|root| root.name == name).ok_or_else(|| {
            let path = &manifest.path;
            let message = format!("`{path}` lies in the mount `{name}`, which this worker lacks");
            Fault::new(FaultCode::InvalidRoot, message)
        })?;
        if manifest.commit_id().is_none() {
            return legacy::publish(self, root, manifest, meter).map(|()| true);
        }
        let CommitReference { staging, commit: id, .. } = manifest.parse_commit_reference()?;
        let resolve = || {
            let commits = CommitHandle::list_in_root(root, meter)?;
            if let Some(commit) = commits.iter().find(|commit| commit.intent.id == id) {
                abort_or_finish(self, commit, meter)?;
            }
            CommitHandle::new(root, meter, CommitIntent { id, staging, ..CommitIntent::default() })
                .outcome()
        };
        Ok(resolve().at(&manifest.path)? == CommitOutcome::Published)
    }

    /// Aborts or finishes the commits of an attempt that is over, and removes all that it staged.
    pub fn discard_staged(&self, staging: &str) -> Result<(), Fault> {
        let (folder, meter) = (staging_folder(staging)?, unmetered());
        for root in self.writable_roots() {
            // Most jobs save nothing.
            if !root.store.exists(STAGING_FOLDER).at(STAGING_FOLDER)? {
                continue;
            }
            for commit in CommitHandle::list_in_root(root, &meter).at(STAGING_FOLDER)? {
                if commit.intent.staging == staging {
                    abort_or_finish(self, &commit, &meter).at(&commit.intent.key)?;
                }
            }
            root.store.remove(&folder).at(STAGING_FOLDER)?;
            legacy::remove_lease_files(&*root.store, staging).at(STAGING_FOLDER)?;
            root.store.remove_if_empty(STAGING_FOLDER);
        }
        Ok(())
    }

    /// The attempts that have a staging folder, in any root.
    pub fn staging_folders(&self) -> Result<BTreeSet<String>, Fault> {
        let mut attempts = BTreeSet::new();
        for root in self.writable_roots() {
            let names = root
                .store
                .list(STAGING_FOLDER)
                .at(STAGING_FOLDER)?
                .into_iter()
                .map(|(name, _)| name);
            attempts.extend(names.filter(|name| path::is_plain_name(name)));
        }
        Ok(attempts)
    }

    /// The commits that any process has left unpublished, and an error for each root that cannot be
    /// listed.
    pub fn unfinished_commits(&self) -> Vec<Result<UnfinishedCommit, Fault>> {
        let long_ago = self.clock.now().saturating_sub(ABANDONED_AFTER).as_micros() as u64;
        let mut unfinished = Vec::new();
        for root in self.writable_roots() {
            let mut add = || {
                for commit in CommitHandle::list_in_root(root, &unmetered())? {
                    if commit.intent.since < long_ago || commit.is_committed()? {
                        unfinished.push(Ok(UnfinishedCommit { roots: self.clone(), commit }));
                    }
                }
                Ok(())
            };
            if let Err(fault) = add().at(&path::join(&root.name, STAGING_FOLDER)) {
                unfinished.push(Err(fault));
            }
        }
        unfinished
    }
}
