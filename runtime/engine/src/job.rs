//! The description of an attempt, which whoever starts it gives the engine.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::JobSecrets;
use crate::digest::{Digest, ModuleVariant};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AttemptId {
    pub job: i64,
    /// The number of the job's run. Unlike the `attempt` that users see, it also rises when a
    /// worker hands the job back, so it never repeats.
    pub attempt: i32,
}

/// One attempt of a job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobSpec {
    pub id: AttemptId,
    /// The tenant whose data root the job sees and whose share of the slots it takes. A job with no
    /// tenant sees the whole root.
    pub tenant: Option<String>,
    pub ceilings: TenantCeilings,
    /// Names the attempt's staged output; see [`wisk_data::SandboxIdentity::staging`].
    pub staging: String,
    pub module: Digest,
    /// The arguments, without the program's name.
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Further variables, whose values are masked in its log and errors.
    pub secrets: JobSecrets,
    /// The names of its attached files.
    pub files: Vec<String>,
    pub seed: u64,
    /// The default number of partitions. Cut down to the operator's ceiling.
    pub parallelism: u32,
    /// The memory limit of each sandbox. Cut down to the operator's ceiling.
    pub memory_mb: Option<u64>,
    /// Cut down to the operator's ceiling.
    pub timeout: Option<Duration>,
    /// Whether the profiler samples the job's tasks.
    pub profile: bool,
}

impl JobSpec {
    pub(crate) fn variant(&self) -> ModuleVariant {
        ModuleVariant { digest: self.module, is_profiled: self.profile }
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
