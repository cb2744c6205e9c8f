//! The files that a commit keeps in its store's staging area: its intent and its decision.
//!
//! ```text
//! .commit-ID                          the intent, until the commit is aborted or published
//! ATTEMPT/success-ID                  the future `_SUCCESS`, until all else is published
//! ATTEMPT/commit-ID/decision/record   the plan, or nothing for an abort
//! ATTEMPT/commit-ID/…                 the heartbeat, and publishers' own folders
//! ```
//!
//! A decision counts only while its intent exists, and is removed only after the intent. So a
//! decision that a stalled process writes late has no effect.

use std::io::{self, ErrorKind, Write};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wisk_abi::{Fault, FaultCode};

use super::PublishPlan;
use crate::error::Result;
use crate::roots::{StorageRoot, TENANTS_FOLDER};
use crate::store::{FileStore, PUT_IF_ABSENT_FILE, STAGING_FOLDER};
use crate::{ResourceMeter, Roots, path};

const INTENT_PREFIX: &str = ".commit-";

/// The key of an attempt's staging folder.
pub(crate) fn staging_folder(staging: &str) -> Result<String> {
    if !path::is_plain_name(staging) {
        return Err(Fault::new(FaultCode::Internal, format!("{staging:?} names no attempt")));
    }
    Ok(path::join(STAGING_FOLDER, staging))
}

/// Announces that a process locks a folder. The fields' names are a released format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct CommitIntent {
    pub id: String,
    pub staging: String,
    /// The key of the folder that the intent locks.
    pub key: String,
    /// Whether this is a reader's lock, which never commits and excludes only writers.
    pub is_shared: bool,
    /// When the owner began to wait, in microseconds since 1970. The older of two conflicting
    /// intents goes first.
    pub since: u64,
    /// How often the owner has been aborted. Each abort doubles the time that others wait for it.
    pub aborts: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CommitOutcome {
    Published,
    Aborted,
    /// Committed, but somebody removed the folder before it was complete.
    Abandoned,
}

/// An intent and the store that holds it. Any process can use it to inspect or decide the commit.
#[derive(Clone)]
pub(super) struct CommitHandle {
    pub store: Arc<dyn FileStore>,
    pub is_writable: bool,
    pub intent: CommitIntent,
}

/// The folder that a lock covers, as an absolute address, since one root may lie inside another.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LockScope {
    /// Ends in `/`. In lower case, because some file systems ignore case.
    address: String,
    is_store_root: bool,
}

impl LockScope {
    pub fn new(store: &dyn FileStore, key: &str) -> Self {
        let slash = if key.is_empty() { "" } else { "/" };
        let address = format!("{}/{key}{slash}", store.address()).to_lowercase();
        Self { address, is_store_root: key.is_empty() }
    }

    pub fn contains(&self, inner: &Self) -> bool {
        let is_other_tenants =
            |rest| self.is_store_root && path::strip_folder(rest, TENANTS_FOLDER).is_some();
        inner.address.strip_prefix(&self.address).is_some_and(|rest| !is_other_tenants(rest))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.contains(other) || other.contains(self)
    }
}

impl CommitHandle {
    pub fn new(root: &StorageRoot, meter: &Arc<dyn ResourceMeter>, intent: CommitIntent) -> Self {
        Self {
            store: Arc::clone(&root.store).with_meter(meter),
            is_writable: root.writable,
            intent,
        }
    }

    /// Every intent in one root.
    pub fn list_in_root(
        root: &StorageRoot,
        meter: &Arc<dyn ResourceMeter>,
    ) -> io::Result<Vec<Self>> {
        let store = Arc::clone(&root.store).with_meter(meter);
        let mut commits = Vec::new();
        for (name, _) in store.list(STAGING_FOLDER)? {
            if let Some(id) = name.strip_prefix(INTENT_PREFIX)
                && let Some(content) = store.read_whole(&path::join(STAGING_FOLDER, &name))?
                // A damaged intent is skipped. Only a power cut damages one, and only before its
                // commit.
                && let Ok(intent) = serde_json::from_slice::<CommitIntent>(&content)
                && intent.id == id
                && path::is_plain_name(&intent.staging)
            {
                commits.push(Self::new(root, meter, intent));
            }
        }
        commits.sort_by(|left, right| left.lock_queue_order().cmp(&right.lock_queue_order()));
        Ok(commits)
    }

    /// Every intent in `store`, and in the roots that lie inside or around it.
    pub fn list_in_overlapping_roots(
        roots: &Roots,
        store: &dyn FileStore,
        meter: &Arc<dyn ResourceMeter>,
    ) -> io::Result<Vec<Self>> {
        let top = |store| LockScope { is_store_root: false, ..LockScope::new(store, "") };
        let mut near: Vec<&StorageRoot> =
            roots.all.iter().filter(|root| top(&*root.store).overlaps(&top(store))).collect();
        near.sort_by_key(|root| (root.store.address(), !root.writable));
        near.dedup_by_key(|root| root.store.address());
        let mut commits = Vec::new();
        for root in near {
            match Self::list_in_root(root, meter) {
                // Credentials for one folder of a bucket must be enough to read that folder.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
                found => commits.extend(found?),
            }
        }
        Ok(commits)
    }

    pub fn with_meter(&self, meter: &Arc<dyn ResourceMeter>) -> Self {
        Self { store: Arc::clone(&self.store).with_meter(meter), ..self.clone() }
    }

    pub fn scope(&self) -> LockScope {
        LockScope::new(&*self.store, &self.intent.key)
    }

    pub fn lock_queue_order(&self) -> (u64, &str) {
        (self.intent.since, &self.intent.id)
    }

    pub fn intent_key(&self) -> String {
        format!("{STAGING_FOLDER}/{INTENT_PREFIX}{}", self.intent.id)
    }

    /// The key of a file in the attempt's staging folder. An empty `name` gives the folder itself.
    pub fn staged_key(&self, name: &str) -> String {
        path::join(&path::join(STAGING_FOLDER, &self.intent.staging), name)
    }

    /// The key of a file in the commit's own folder. An empty `name` gives the folder itself.
    pub fn commit_folder_key(&self, name: &str) -> String {
        path::join(&self.staged_key(&format!("commit-{}", self.intent.id)), name)
    }

    pub fn success_file_name(&self) -> String {
        format!("success-{}", self.intent.id)
    }

    fn decision_key(&self) -> String {
        path::join(&self.commit_folder_key("decision"), PUT_IF_ABSENT_FILE)
    }

    pub fn write_intent(&self) -> io::Result<()> {
        let scratch = self.staged_key(&format!("intent-{}", self.intent.id));
        let mut file = self.store.create(&self.intent_key(), &scratch)?;
        file.write_all(&serde_json::to_vec(&self.intent)?)?;
        file.finish(false)
    }

    pub fn intent_exists(&self) -> io::Result<bool> {
        self.store.exists(&self.intent_key())
    }

    /// Call this only if the intent is aborted or published, or if its owner will not commit it.
    pub fn delete_intent(&self) -> io::Result<()> {
        self.store.delete(&[self.intent_key()])
    }

    pub fn is_committed(&self) -> io::Result<bool> {
        Ok(self.store.stat(&self.decision_key())?.is_some_and(|decision| decision.size > 0))
    }

    /// The commit point of a save to files: the save has taken effect once `plan` is stored as the
    /// decision while the intent exists. Returns false if another process aborted the intent first.
    pub fn commit_unless_aborted(&self, plan: &PublishPlan) -> io::Result<bool> {
        self.write_decision(Some(plan))
    }

    /// Aborts the intent. Returns true if it is too late for that, because the intent is committed.
    pub fn abort_unless_committed(&self) -> io::Result<bool> {
        self.write_decision(None)
    }

    /// Writes the decision unless one exists, and returns whether the decision that won is a
    /// commit. An aborted intent is deleted.
    fn write_decision(&self, plan: Option<&PublishPlan>) -> io::Result<bool> {
        let content = plan.map(serde_json::to_vec).transpose()?.unwrap_or_default();
        let durable = plan.is_some_and(|plan| plan.durable);
        if durable {
            let needed = [self.intent_key(), STAGING_FOLDER.to_owned(), self.staged_key("")];
            needed.iter().try_for_each(|key| self.store.sync(key))?;
        }
        let decision = loop {
            self.store.put_if_absent(&self.commit_folder_key("decision"), &content, durable)?;
            match self.store.stat(&self.decision_key())? {
                Some(decision) => break decision,
                None if !self.intent_exists()? => return Ok(false),
                // S3 may refuse both of two writes that race.
                None => {}
            }
        };
        if decision.size == 0 {
            self.delete_intent()?;
        } else if durable {
            [self.commit_folder_key(""), self.staged_key("")]
                .iter()
                .try_for_each(|key| self.store.sync(key))?;
        }
        Ok(decision.size > 0)
    }

    /// The committed plan, if it is still to be published.
    pub fn read_committed_plan(&self) -> io::Result<Option<PublishPlan>> {
        match self.store.read_whole(&self.decision_key())? {
            // The intent is checked second, since a decision that was written after its deletion
            // does not count.
            Some(content) if !content.is_empty() && self.intent_exists()? => {
                Ok(Some(serde_json::from_slice(&content)?))
            }
            _ => Ok(None),
        }
    }

    /// How the commit ended. Valid only once the intent is gone.
    pub fn outcome(&self) -> io::Result<CommitOutcome> {
        Ok(if !self.is_committed()? {
            CommitOutcome::Aborted
        } else if self.store.exists(&self.staged_key(&self.success_file_name()))? {
            CommitOutcome::Abandoned
        } else {
            CommitOutcome::Published
        })
    }
}
