//! What `wisk run` has in place of the service's database.

use std::collections::HashMap;
use std::sync::Mutex;

use anyhow::Context;
use wisk_data::{Ledger, Manifest, Roots};
use wisk_engine::{Fault, JobHost};

use crate::progress::Monitor;

/// A job's module and its commits, for as long as this process lives.
pub struct MemoryLedger {
    module: Vec<u8>,
    commits: Mutex<HashMap<u32, Commit>>,
}

struct Commit {
    manifest: Manifest,
    published: bool,
}

impl MemoryLedger {
    pub fn new(module: Vec<u8>) -> Self {
        Self { module, commits: Mutex::default() }
    }

    /// Once the job has ended, publishes what it committed and discards the rest.
    pub fn clean_up(
        &self,
        roots: &Roots,
        staging: &str,
        monitor: &mut Monitor,
    ) -> anyhow::Result<()> {
        for manifest in self.unpublished() {
            roots.publish(&manifest).with_context(|| format!("cannot finish {}", manifest.path))?;
        }
        if let Err(fault) = roots.discard_staged(staging) {
            monitor.note(&format!("warning: unfinished output was left behind: {fault}"));
        }
        Ok(())
    }

    /// The outputs that the job was stopped in the middle of publishing.
    fn unpublished(&self) -> Vec<Manifest> {
        let commits = self.commits();
        commits.values().filter(|commit| !commit.published).map(|c| c.manifest.clone()).collect()
    }

    fn commits(&self) -> std::sync::MutexGuard<'_, HashMap<u32, Commit>> {
        self.commits.lock().expect("nothing panics with the lock held")
    }
}

impl Ledger for MemoryLedger {
    fn committed(&self, ordinal: u32) -> Result<Option<Manifest>, Fault> {
        Ok(self.commits().get(&ordinal).map(|commit| commit.manifest.clone()))
    }

    fn commit(&self, manifest: &Manifest) -> Result<(), Fault> {
        let commit = Commit { manifest: manifest.clone(), published: false };
        self.commits().insert(manifest.ordinal, commit);
        Ok(())
    }

    fn mark_published(&self, ordinal: u32) -> Result<(), Fault> {
        self.commits().entry(ordinal).and_modify(|commit| commit.published = true);
        Ok(())
    }
}

impl JobHost for MemoryLedger {
    fn load_module(&self) -> Result<Vec<u8>, Fault> {
        Ok(self.module.clone())
    }
}
