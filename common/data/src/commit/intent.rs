//! The records that a commit keeps in its store's staging area.
//!
//! ```text
//! .commit-ID                          the intent, until the commit is aborted or published
//! ATTEMPT/success-ID                  the future `_SUCCESS`, until all else is published
//! ATTEMPT/commit-ID/decision/record   the plan, or nothing for an abort
//! ATTEMPT/commit-ID/…                 the heartbeat, and publishers' own folders
//! ```
//!
//! A decision counts only while its intent exists, and is removed only after it. So one that a
//! stalled process writes late has no effect.

use std::io::{self, ErrorKind, Write};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wisk_abi::{Fault, FaultCode};

use super::Plan;
use crate::error::Result;
use crate::roots::{Root, STAGING, TENANTS};
use crate::store::{RECORD, Store};
use crate::{Meter, Roots, path};

const PREFIX: &str = ".commit-";

/// The key of an attempt's staging folder.
pub(crate) fn staging_folder(staging: &str) -> Result<String> {
    if !path::is_plain_name(staging) {
        return Err(Fault::new(FaultCode::Internal, format!("{staging:?} names no attempt")));
    }
    Ok(path::join(STAGING, staging))
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Intent {
    pub id: String,
    pub staging: String,
    /// The folder that it is for.
    pub key: String,
    /// A reader's, which never commits and keeps out only writers.
    pub is_shared: bool,
    /// When its owner began to wait, in microseconds. Of two that meet, the older stays.
    pub since: u64,
    /// How often its owner has been aborted. Others wait twice as long for each time.
    pub aborts: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Published,
    Aborted,
    /// Committed, but somebody removed the folder before it was complete.
    Abandoned,
}

/// An intent, with the store that holds it.
#[derive(Clone)]
pub(super) struct Commit {
    pub store: Arc<dyn Store>,
    pub is_writable: bool,
    pub intent: Intent,
}

/// A folder in a form that compares across roots, since one may lie in another.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Scope {
    /// Ends in `/`. In lower case, because some file systems ignore case.
    address: String,
    is_top: bool,
}

impl Scope {
    pub fn new(store: &dyn Store, key: &str) -> Self {
        let slash = if key.is_empty() { "" } else { "/" };
        let address = format!("{}/{key}{slash}", store.address()).to_lowercase();
        Self { address, is_top: key.is_empty() }
    }

    pub fn contains(&self, inner: &Self) -> bool {
        let is_other_tenants = |rest| self.is_top && path::below(rest, TENANTS).is_some();
        inner.address.strip_prefix(&self.address).is_some_and(|rest| !is_other_tenants(rest))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.contains(other) || other.contains(self)
    }
}

impl Commit {
    pub fn new(root: &Root, meter: &Arc<dyn Meter>, intent: Intent) -> Self {
        Self { store: Arc::clone(&root.store).watched(meter), is_writable: root.writable, intent }
    }

    /// Every intent in one root.
    pub fn all_in(root: &Root, meter: &Arc<dyn Meter>) -> io::Result<Vec<Self>> {
        let store = Arc::clone(&root.store).watched(meter);
        let mut commits = Vec::new();
        for (name, _) in store.list(STAGING)? {
            if let Some(id) = name.strip_prefix(PREFIX)
                && let Some(content) = store.read_whole(&path::join(STAGING, &name))?
                // Only a power cut leaves one damaged, and only one that was not committed.
                && let Ok(intent) = serde_json::from_slice::<Intent>(&content)
                && intent.id == id
                && path::is_plain_name(&intent.staging)
            {
                commits.push(Self::new(root, meter, intent));
            }
        }
        commits.sort_by(|left, right| left.age().cmp(&right.age()));
        Ok(commits)
    }

    /// Every intent in `store`, and in the roots that lie inside or around it.
    pub fn all_near(
        roots: &Roots,
        store: &dyn Store,
        meter: &Arc<dyn Meter>,
    ) -> io::Result<Vec<Self>> {
        let top = |store| Scope { is_top: false, ..Scope::new(store, "") };
        let mut near: Vec<&Root> =
            roots.all.iter().filter(|root| top(&*root.store).overlaps(&top(store))).collect();
        near.sort_by_key(|root| (root.store.address(), !root.writable));
        near.dedup_by_key(|root| root.store.address());
        let mut commits = Vec::new();
        for root in near {
            match Self::all_in(root, meter) {
                // Credentials for one folder of a bucket must be enough to read that folder.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
                found => commits.extend(found?),
            }
        }
        Ok(commits)
    }

    pub fn watched(&self, meter: &Arc<dyn Meter>) -> Self {
        Self { store: Arc::clone(&self.store).watched(meter), ..self.clone() }
    }

    pub fn scope(&self) -> Scope {
        Scope::new(&*self.store, &self.intent.key)
    }

    pub fn age(&self) -> (u64, &str) {
        (self.intent.since, &self.intent.id)
    }

    pub fn intent_key(&self) -> String {
        format!("{STAGING}/{PREFIX}{}", self.intent.id)
    }

    /// The key of a file in the attempt's staging folder, or with no name of that folder.
    pub fn staged(&self, name: &str) -> String {
        path::join(&path::join(STAGING, &self.intent.staging), name)
    }

    /// The key of something in the commit's own folder, or with no name of that folder.
    pub fn own(&self, name: &str) -> String {
        path::join(&self.staged(&format!("commit-{}", self.intent.id)), name)
    }

    pub fn marker_name(&self) -> String {
        format!("success-{}", self.intent.id)
    }

    fn decision_key(&self) -> String {
        path::join(&self.own("decision"), RECORD)
    }

    pub fn announce(&self) -> io::Result<()> {
        let scratch = self.staged(&format!("intent-{}", self.intent.id));
        let mut file = self.store.create(&self.intent_key(), &scratch)?;
        file.write_all(&serde_json::to_vec(&self.intent)?)?;
        file.finish(false)
    }

    pub fn is_announced(&self) -> io::Result<bool> {
        self.store.exists(&self.intent_key())
    }

    /// Only for an intent that is aborted or published, or that its owner will not commit.
    pub fn withdraw(&self) -> io::Result<()> {
        self.store.delete(&[self.intent_key()])
    }

    pub fn is_committed(&self) -> io::Result<bool> {
        Ok(self.store.stat(&self.decision_key())?.is_some_and(|decision| decision.size > 0))
    }

    /// Commits `plan`, or with none aborts, unless the intent is decided already. Says whether it
    /// is now committed, and withdraws it if it is aborted.
    pub fn decide(&self, plan: Option<&Plan>) -> io::Result<bool> {
        let content = plan.map(serde_json::to_vec).transpose()?.unwrap_or_default();
        let durable = plan.is_some_and(|plan| plan.durable);
        if durable {
            let needed = [self.intent_key(), STAGING.to_owned(), self.staged("")];
            needed.iter().try_for_each(|key| self.store.sync(key))?;
        }
        let decision = loop {
            self.store.put_once(&self.own("decision"), &content, durable)?;
            match self.store.stat(&self.decision_key())? {
                Some(decision) => break decision,
                None if !self.is_announced()? => return Ok(false),
                // S3 may refuse both of two writes that race.
                None => {}
            }
        };
        if decision.size == 0 {
            self.withdraw()?;
        } else if durable {
            [self.own(""), self.staged("")].iter().try_for_each(|key| self.store.sync(key))?;
        }
        Ok(decision.size > 0)
    }

    /// The committed plan, if it is still to be published.
    pub fn plan(&self) -> io::Result<Option<Plan>> {
        match self.store.read_whole(&self.decision_key())? {
            // In this order, since the decision may have been written after the intent was gone.
            Some(content) if !content.is_empty() && self.is_announced()? => {
                Ok(Some(serde_json::from_slice(&content)?))
            }
            _ => Ok(None),
        }
    }

    /// What became of it, once the intent is gone.
    pub fn outcome(&self) -> io::Result<Outcome> {
        Ok(if !self.is_committed()? {
            Outcome::Aborted
        } else if self.store.exists(&self.staged(&self.marker_name()))? {
            Outcome::Abandoned
        } else {
            Outcome::Published
        })
    }
}
