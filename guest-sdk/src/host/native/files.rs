//! The in-process host's access to files, which is the runtime's own.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use wisk_abi::Fault;
use wisk_abi::data::DataRequest;
use wisk_data::{Access, Caller, Ledger, Manifest, Meter, Outcome, Roots, RootsConfig};

#[derive(Default)]
pub(crate) struct Files {
    /// The current directory, if none was set before the first request.
    root: Option<Root>,
    /// Counts the tasks so far. Absent in the driver.
    task: Option<u64>,
    tasks: u64,
    task_access: Option<Access>,
}

struct Root {
    roots: Roots,
    staging: String,
    driver: Access,
}

impl Root {
    fn open(root: &str) -> Result<Self, Fault> {
        let roots = Roots::open(&RootsConfig { root: root.to_owned(), ..RootsConfig::default() })?;
        let staging = format!("native-{:016x}", RandomState::new().hash_one(std::process::id()));
        Ok(Self { driver: access(&roots, &staging, None), roots, staging })
    }
}

impl Drop for Root {
    fn drop(&mut self) {
        // Staged files are hidden from readers, so any that remain do no harm.
        self.roots.discard_staged(&self.staging).ok();
    }
}

fn access(roots: &Roots, staging: &str, task: Option<u64>) -> Access {
    let caller = Caller {
        staging: staging.to_owned(),
        sandbox: task.unwrap_or(0),
        ledger: task.is_none().then(|| Arc::new(Unsupervised) as Arc<dyn Ledger>),
        meter: Arc::new(Unsupervised),
    };
    Access::new(roots.clone(), caller)
}

impl Files {
    pub fn set_root(&mut self, root: &str) -> Result<(), Fault> {
        self.root = Some(Root::open(root)?);
        Ok(())
    }

    pub(super) fn start_task(&mut self) {
        self.tasks += 1;
        self.task = Some(self.tasks);
    }

    pub(super) fn end_task(&mut self) {
        self.task = None;
        self.task_access = None;
    }

    pub(super) fn handle(&mut self, request: DataRequest, body: &[u8]) -> Result<Outcome, Fault> {
        let root = match &mut self.root {
            Some(root) => root,
            none => none.insert(Root::open(".")?),
        };
        let access = match self.task {
            None => &mut root.driver,
            task => {
                self.task_access.get_or_insert_with(|| access(&root.roots, &root.staging, task))
            }
        };
        access.handle(request, body)
    }
}

/// A native job has no limits and no second attempt.
struct Unsupervised;

impl Ledger for Unsupervised {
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

impl Meter for Unsupervised {
    fn check(&self) -> Result<(), Fault> {
        Ok(())
    }

    fn reserve(&self, _: u64) -> Result<(), Fault> {
        Ok(())
    }

    fn release(&self, _: u64) {}

    fn wrote(&self, _: u64) -> Result<(), Fault> {
        Ok(())
    }
}
