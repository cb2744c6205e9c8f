//! What `wisk run` has in place of the service's database.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use anyhow::Context;
use wisk_data::{Roots, SaveLedger, SaveManifest};
use wisk_engine::{Fault, FaultCode, JobHost};

use crate::progress::ProgressDisplay;

/// A job's module, attached files and saves, for as long as this process lives.
pub struct MemoryLedger {
    module: Vec<u8>,
    files: BTreeMap<String, Vec<u8>>,
    /// Each save, with whether it is published. Only the driver's thread changes them, in order.
    saves: Mutex<Vec<(SaveManifest, bool)>>,
}

impl MemoryLedger {
    pub fn new(module: Vec<u8>, files: BTreeMap<String, Vec<u8>>) -> Self {
        Self { module, files, saves: Mutex::default() }
    }

    /// Once the job has ended, publishes what it committed and discards the rest.
    pub fn clean_up(
        &self,
        roots: &Roots,
        staging: &str,
        display: &mut ProgressDisplay,
    ) -> anyhow::Result<()> {
        if let Some((manifest, false)) = self.saves().last() {
            roots
                .abort_or_finish_save(manifest)
                .with_context(|| format!("cannot finish {}", manifest.path))?;
        }
        if let Err(fault) = roots.discard_staged(staging) {
            display.note(&format!("warning: unfinished output was left behind: {fault}"));
        }
        Ok(())
    }

    fn saves(&self) -> MutexGuard<'_, Vec<(SaveManifest, bool)>> {
        self.saves.lock().expect("nothing panics with the lock held")
    }
}

impl SaveLedger for MemoryLedger {
    fn recorded(&self, ordinal: u32) -> Result<Option<(SaveManifest, bool)>, Fault> {
        Ok(self.saves().get(ordinal as usize).cloned())
    }

    fn record(&self, manifest: &SaveManifest) -> Result<(), Fault> {
        self.saves().push((SaveManifest { sample: Vec::new(), ..manifest.clone() }, false));
        Ok(())
    }

    fn resolve(&self, _: &SaveManifest, is_published: bool) -> Result<(), Fault> {
        let mut saves = self.saves();
        let unresolved = saves.pop_if(|(_, is_published)| !*is_published);
        saves.extend(unresolved.filter(|_| is_published).map(|(manifest, _)| (manifest, true)));
        Ok(())
    }
}

impl JobHost for MemoryLedger {
    fn load_module(&self) -> Result<Vec<u8>, Fault> {
        Ok(self.module.clone())
    }

    fn load_file(&self, name: &str) -> Result<Vec<u8>, Fault> {
        let unknown = || Fault::new(FaultCode::Internal, format!("`{name}` was never attached"));
        self.files.get(name).cloned().ok_or_else(unknown)
    }
}
