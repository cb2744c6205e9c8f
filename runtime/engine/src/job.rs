//! What whoever starts a job gives the engine, and gets back.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use wisk_abi::Fault;
use wisk_data::Ledger;

use crate::Digest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AttemptId {
    pub job: i64,
    pub attempt: i32,
}

/// One attempt of a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobSpec {
    pub id: AttemptId,
    /// Whose data root the job sees and whose share of the slots it takes. With none it sees the
    /// whole root.
    pub tenant: Option<String>,
    /// The most slots that the tenant may hold on each worker.
    pub tenant_slots: Option<u32>,
    /// Names the attempt's staged output; see [`wisk_data::Caller::staging`].
    pub staging: String,
    pub module: Digest,
    /// Without the program's name.
    pub args: Vec<String>,
    pub seed: u64,
    /// The default number of partitions. Cut down to the operator's ceiling.
    pub parallelism: u32,
    /// For each sandbox. Cut down to the operator's ceiling.
    pub memory_mb: Option<u64>,
    /// Cut down to the operator's ceiling.
    pub timeout: Option<Duration>,
}

/// What an attempt needs from whoever started it. Called on the driver's own thread, so it may block.
pub trait JobHost: Ledger {
    /// Asked only if the module is not in the cache.
    fn load_module(&self) -> Result<Vec<u8>, Fault>;
}

/// How an attempt ended.
#[derive(Debug)]
pub enum Outcome {
    /// Each row is one line of valid JSON.
    Succeeded { rows: Vec<String> },
    /// Another attempt would fail too.
    Failed(Fault),
    /// The cluster's fault, so another attempt may succeed.
    Retry(Fault),
    /// By [`JobHandle::stop`](crate::JobHandle::stop).
    Stopped,
}
