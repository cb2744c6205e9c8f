//! Files for a job that runs natively, with no limits and no second attempt.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use wisk_abi::Fault;
use wisk_abi::data::DataRequest;

use crate::meter::unmetered;
use crate::{Access, Caller, Ledger, Manifest, Outcome, Roots, RootsConfig};

/// Serves a driver and its tasks, which run one after another.
pub struct UnsupervisedAccess {
    roots: Roots,
    staging: String,
    driver: Access,
    /// The latest task, with its number.
    task: Option<(u64, Access)>,
}

impl UnsupervisedAccess {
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
    ) -> Result<Outcome, Fault> {
        let Some(number) = task else { return self.driver.handle(request, body) };
        self.task.take_if(|(latest, _)| *latest != number);
        let start = || (number, access(&self.roots, &self.staging, task));
        self.task.get_or_insert_with(start).1.handle(request, body)
    }
}

impl Drop for UnsupervisedAccess {
    fn drop(&mut self) {
        // Staged files are hidden from readers, so any that remain do no harm.
        self.roots.discard_staged(&self.staging).ok();
    }
}

fn access(roots: &Roots, staging: &str, task: Option<u64>) -> Access {
    let caller = Caller {
        staging: staging.to_owned(),
        sandbox: task.unwrap_or(0),
        ledger: task.is_none().then(|| Arc::new(NoLedger) as Arc<dyn Ledger>),
        meter: unmetered(),
    };
    Access::new(roots.clone(), caller)
}

struct NoLedger;

impl Ledger for NoLedger {
    fn recorded(&self, _: u32) -> Result<Option<(Manifest, bool)>, Fault> {
        Ok(None)
    }

    fn record(&self, _: &Manifest) -> Result<(), Fault> {
        Ok(())
    }

    fn resolve(&self, _: &Manifest, _: bool) -> Result<(), Fault> {
        Ok(())
    }
}
