//! Files for a job that runs natively, with no limits and no second attempt.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use wisk_abi::Fault;
use wisk_abi::data::DataRequest;

use crate::meter::unmetered;
use crate::{
    DataAccess, DataResponse, Roots, RootsConfig, SandboxIdentity, SaveLedger, SaveManifest,
};

/// Serves a driver and its tasks, which run one after another.
pub struct NativeDataAccess {
    roots: Roots,
    staging: String,
    driver: DataAccess,
    /// The latest task, with its number.
    task: Option<(u64, DataAccess)>,
}

impl NativeDataAccess {
    pub fn open(root: &str) -> Result<Self, Fault> {
        let roots = Roots::open(&RootsConfig { root: root.to_owned(), ..RootsConfig::default() })?;
        let staging = format!("native-{:016x}", RandomState::new().hash_one(std::process::id()));
        Ok(Self { driver: access(&roots, &staging, None), roots, staging, task: None })
    }

    /// `task` numbers the job's tasks from 1, and is absent in the driver.
    pub fn handle(
        &mut self,
        task: Option<u64>,
        request: DataRequest,
        body: &[u8],
    ) -> Result<DataResponse, Fault> {
        let Some(number) = task else { return self.driver.handle(request, body) };
        self.task.take_if(|(latest, _)| *latest != number);
        let start = || (number, access(&self.roots, &self.staging, task));
        self.task.get_or_insert_with(start).1.handle(request, body)
    }
}

impl Drop for NativeDataAccess {
    fn drop(&mut self) {
        // Staged files are hidden from readers, so any that remain do no harm.
        self.roots.discard_staged(&self.staging).ok();
    }
}

fn access(roots: &Roots, staging: &str, task: Option<u64>) -> DataAccess {
    let caller = SandboxIdentity {
        staging: staging.to_owned(),
        sandbox: task.unwrap_or(0),
        ledger: task.is_none().then(|| Arc::new(NoLedger) as Arc<dyn SaveLedger>),
        meter: unmetered(),
    };
    DataAccess::new(roots.clone(), caller)
}

struct NoLedger;

impl SaveLedger for NoLedger {
    fn recorded(&self, _: u32) -> Result<Option<(SaveManifest, bool)>, Fault> {
        Ok(None)
    }

    fn record(&self, _: &SaveManifest) -> Result<(), Fault> {
        Ok(())
    }

    fn resolve(&self, _: &SaveManifest, _: bool) -> Result<(), Fault> {
        Ok(())
    }
}
