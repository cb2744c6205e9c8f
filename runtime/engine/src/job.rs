//! What whoever starts a job gives the engine, and gets back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use wisk_abi::Fault;
use wisk_data::Ledger;

use crate::module::Variant;
use crate::{Digest, JournalStore, ResultRows, Secrets};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AttemptId {
    pub job: i64,
    pub attempt: i32,
}

/// One attempt of a job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobSpec {
    pub id: AttemptId,
    /// Whose data root the job sees and whose share of the slots it takes. With none it sees the
    /// whole root.
    pub tenant: Option<String>,
    pub ceilings: TenantCeilings,
    /// Names the attempt's staged output; see [`wisk_data::Caller::staging`].
    pub staging: String,
    pub module: Digest,
    /// Without the program's name.
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Further variables, whose values are masked in its log and errors.
    pub secrets: Secrets,
    /// The names of its attached files.
    pub files: Vec<String>,
    pub seed: u64,
    /// The default number of partitions. Cut down to the operator's ceiling.
    pub parallelism: u32,
    /// For each sandbox. Cut down to the operator's ceiling.
    pub memory_mb: Option<u64>,
    /// Cut down to the operator's ceiling.
    pub timeout: Option<Duration>,
    /// Whether its tasks are sampled.
    pub profile: bool,
}

impl JobSpec {
    pub(crate) fn variant(&self) -> Variant {
        Variant { digest: self.module, is_profiled: self.profile }
    }
}

/// What all of a tenant's jobs may take together. `None` is no ceiling.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct TenantCeilings {
    /// On each worker.
    pub slots: Option<u32>,
    /// On each worker.
    pub scratch_mb: Option<u64>,
    /// In the data root.
    pub files_mb: Option<u64>,
}

/// What an attempt needs from whoever started it. Called on the driver's own thread, so it may block.
pub trait JobHost: Ledger {
    /// Asked only if the module is not in the cache.
    fn load_module(&self) -> Result<Vec<u8>, Fault>;
    /// Asked for each of [`JobSpec::files`].
    fn load_file(&self, name: &str) -> Result<Vec<u8>, Fault>;
    /// Without one, every attempt starts from the top.
    fn journal(&self) -> Option<Arc<dyn JournalStore>> {
        None
    }
}

/// How an attempt ended.
#[derive(Debug)]
pub enum Outcome {
    Succeeded {
        rows: ResultRows,
    },
    /// Another attempt would fail too.
    Failed(Fault),
    /// The cluster's fault, so another attempt may succeed.
    Retry(Fault),
    /// By [`JobHandle::stop`](crate::JobHandle::stop), or because the worker had no room after all or
    /// the journal could not be used.
    Stopped,
}
