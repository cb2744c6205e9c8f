use std::fmt;

use serde::{Deserialize, Serialize};

/// An error as users see it: a stable [`code`] for programs, and a message that names the cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub code: String,
    pub message: String,
}

impl Fault {
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self { code: code.to_owned(), message: message.into() }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Fault {}

/// The codes of [`Fault`]s that running a job can give. Those about files are in
/// [`data::code`](crate::data::code).
pub mod code {
    /// The job's own code returned an error.
    pub const JOB_ERROR: &str = "job_error";
    pub const PANIC: &str = "panic";
    /// `main` ended with a status other than 0, or a task called `exit`.
    pub const EXIT: &str = "exit";
    pub const TRAP: &str = "trap";
    pub const ABI_MISUSE: &str = "abi_misuse";
    pub const NESTED_ACTION: &str = "nested_action";
    pub const INVALID_MODULE: &str = "invalid_module";
    pub const CANCELLED: &str = "cancelled";

    /// A disk or the object store failed. The only code for which a task is tried again.
    pub const IO: &str = "io";
    pub const WORKER_LOST: &str = "worker_lost";
    /// A recomputed block differed from the one that was lost.
    pub const NONDETERMINISTIC: &str = "nondeterministic";
    pub const INTERNAL: &str = "internal";

    pub const MODULE_TOO_LARGE: &str = "module_too_large";
    pub const COMPILE_TIMEOUT: &str = "compile_timeout";
    pub const COMPILE_MEMORY: &str = "compile_memory";
    pub const OUT_OF_MEMORY: &str = "out_of_memory";
    pub const TABLE_LIMIT: &str = "table_limit";
    pub const STACK_OVERFLOW: &str = "stack_overflow";
    pub const TIMEOUT: &str = "timeout";
    pub const PARTITION_LIMIT: &str = "partition_limit";
    pub const PLAN_TOO_LARGE: &str = "plan_too_large";
    pub const PLAN_TOO_DEEP: &str = "plan_too_deep";
    pub const SNAPSHOT_LIMIT: &str = "snapshot_limit";
    pub const SHUFFLE_LIMIT: &str = "shuffle_limit";
    pub const CACHE_LIMIT: &str = "cache_limit";
    pub const SPILL_LIMIT: &str = "spill_limit";
    pub const OUTPUT_LIMIT: &str = "output_limit";
    pub const COLLECT_LIMIT: &str = "collect_limit";
    pub const RESULT_ROWS_LIMIT: &str = "result_rows_limit";
    pub const RESULT_BYTES_LIMIT: &str = "result_bytes_limit";
    pub const LOG_LIMIT: &str = "log_limit";
    pub const STREAM_LIMIT: &str = "stream_limit";
    pub const COUNTER_LIMIT: &str = "counter_limit";
}
