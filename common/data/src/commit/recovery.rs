//! Finishing or aborting the commits of processes that stopped, and removing what they staged.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use wisk_abi::data::SaveMode;
use wisk_abi::{Fault, FaultCode};

use super::intent::{Commit, Intent, Outcome, staging_folder};
use super::legacy;
use super::wait::Waiter;
use crate::error::{AtPath, Result};
use crate::memory::unmetered;
use crate::roots::{Root, STAGING};
use crate::{Manifest, Meter, Roots, path};

/// An intent that is older, and not committed, was probably left by a `wisk run` that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// [`Manifest::plan`].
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
    commit: Commit,
}

impl UnfinishedCommit {
    pub fn id(&self) -> &str {
        &self.commit.intent.id
    }

    /// Waits for as long as its publisher makes progress, and otherwise does the rest.
    pub fn finish(&self) -> Result<(), Fault> {
        Waiter::new(&self.roots, &unmetered()).finish(&self.commit).at(&self.commit.intent.key)
    }
}

pub(super) fn parse_plan<T: DeserializeOwned>(manifest: &Manifest) -> Result<T> {
    T::deserialize(&manifest.plan).map_err(|error| {
        let message = format!("the manifest of `{}` is damaged: {error}", manifest.path);
        Fault::new(FaultCode::Internal, message)
    })
}

/// Aborts the commit of an attempt that is over or, if it is too late for that, finishes it.
fn settle(roots: &Roots, commit: &Commit, meter: &Arc<dyn Meter>) -> io::Result<()> {
    if commit.is_announced()? && commit.decide(None)? {
        Waiter::new(roots, meter).finish(commit)?;
    }
    Ok(())
}

impl Roots {
    fn writable_roots(&self) -> impl Iterator<Item = &Root> {
        self.all.iter().filter(|root| root.writable)
    }

    /// Settles a save that a ledger has recorded, and says whether it is published. If it is not, it
    /// never will be. Tell the ledger before the attempt's staging is discarded.
    pub fn resolve(&self, manifest: &Manifest) -> Result<bool, Fault> {
        self.resolve_for(manifest, &unmetered())
    }

    pub(crate) fn resolve_for(&self, manifest: &Manifest, meter: &Arc<dyn Meter>) -> Result<bool> {
        if manifest.format == Manifest::TABLE_FORMAT {
            let field = |name: &str| manifest.plan[name].as_str().unwrap_or_default();
            let database = &self.connection(field("connection"))?.database;
            return database.settle(field("transaction"), meter);
        }
        let name = manifest.plan["root"].as_str().unwrap_or_default();
        let root = self.all.iter().find(|root| root.name == name).ok_or_else(|| {
            let path = &manifest.path;
            let message = format!("`{path}` lies in the mount `{name}`, which this worker lacks");
            Fault::new(FaultCode::InvalidRoot, message)
        })?;
        if manifest.commit_id().is_none() {
            return legacy::publish(self, root, manifest, meter).map(|()| true);
        }
        let CommitReference { staging, commit: id, .. } = parse_plan(manifest)?;
        let resolve = || {
            let commits = Commit::all_in(root, meter)?;
            if let Some(commit) = commits.iter().find(|commit| commit.intent.id == id) {
                settle(self, commit, meter)?;
            }
            Commit::new(root, meter, Intent { id, staging, ..Intent::default() }).outcome()
        };
        Ok(resolve().at(&manifest.path)? == Outcome::Published)
    }

    /// Settles the commits of an attempt that is over, and removes all that it staged.
    pub fn discard_staged(&self, staging: &str) -> Result<(), Fault> {
        let (folder, meter) = (staging_folder(staging)?, unmetered());
        for root in self.writable_roots() {
            // Most jobs save nothing.
            if !root.store.exists(STAGING).at(STAGING)? {
                continue;
            }
            for commit in Commit::all_in(root, &meter).at(STAGING)? {
                if commit.intent.staging == staging {
                    settle(self, &commit, &meter).at(&commit.intent.key)?;
                }
            }
            root.store.remove(&folder).at(STAGING)?;
            legacy::remove_claims(&*root.store, staging).at(STAGING)?;
            root.store.prune(STAGING);
        }
        Ok(())
    }

    /// The attempts that have a staging folder, in any root.
    pub fn staged(&self) -> Result<BTreeSet<String>, Fault> {
        let mut attempts = BTreeSet::new();
        for root in self.writable_roots() {
            let names = root.store.list(STAGING).at(STAGING)?.into_iter().map(|(name, _)| name);
            attempts.extend(names.filter(|name| path::is_plain_name(name)));
        }
        Ok(attempts)
    }

    /// What any process has committed and not finished, or for a root the reason that is unknown.
    pub fn unfinished_commits(&self) -> Vec<Result<UnfinishedCommit, Fault>> {
        let long_ago = self.clock.now().saturating_sub(ABANDONED_AFTER).as_micros() as u64;
        let mut unfinished = Vec::new();
        for root in self.writable_roots() {
            let mut add = || {
                for commit in Commit::all_in(root, &unmetered())? {
                    if commit.intent.since < long_ago || commit.is_committed()? {
                        unfinished.push(Ok(UnfinishedCommit { roots: self.clone(), commit }));
                    }
                }
                Ok(())
            };
            if let Err(fault) = add().at(&path::join(&root.name, STAGING)) {
                unfinished.push(Err(fault));
            }
        }
        unfinished
    }
}
