//! The kinds of [`Fault`](crate::Fault), and their names on the wire.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

macro_rules! fault_codes {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// The kind of a failure. Its name is stable, since users' programs compare it.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum FaultCode {
            $($(#[$doc])* $variant,)*
            /// A name that this version does not know, from a guest or a later version.
            Other(String),
        }

        impl FaultCode {
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::Other(name) => name,
                }
            }
        }

        impl From<&str> for FaultCode {
            fn from(name: &str) -> Self {
                match name {
                    $($name => Self::$variant,)*
                    _ => Self::Other(name.to_owned()),
                }
            }
        }
    };
}

fault_codes! {
    /// The job's own code returned an error.
    JobError = "job_error",
    Panic = "panic",
    /// `main` ended with a status other than 0, or a task called `exit`.
    Exit = "exit",
    Trap = "trap",
    AbiMisuse = "abi_misuse",
    NestedAction = "nested_action",
    InvalidModule = "invalid_module",
    Cancelled = "cancelled",

    /// A disk or the object store failed. The only code for which a task is tried again.
    Io = "io",
    WorkerLost = "worker_lost",
    /// A recomputed block differed from the one that was lost.
    Nondeterministic = "nondeterministic",
    Internal = "internal",

    ModuleTooLarge = "module_too_large",
    CompileTimeout = "compile_timeout",
    CompileMemory = "compile_memory",
    OutOfMemory = "out_of_memory",
    TableLimit = "table_limit",
    StackOverflow = "stack_overflow",
    Timeout = "timeout",
    PartitionLimit = "partition_limit",
    PlanTooLarge = "plan_too_large",
    PlanTooDeep = "plan_too_deep",
    SnapshotLimit = "snapshot_limit",
    ShuffleLimit = "shuffle_limit",
    CacheLimit = "cache_limit",
    SpillLimit = "spill_limit",
    OutputLimit = "output_limit",
    CollectLimit = "collect_limit",
    ResultRowsLimit = "result_rows_limit",
    ResultBytesLimit = "result_bytes_limit",
    LogLimit = "log_limit",
    StreamLimit = "stream_limit",
    CounterLimit = "counter_limit",
    TenantCeiling = "tenant_ceiling",
    ProfileFailed = "profile_failed",
    /// Ends an attempt whose journal cannot be replayed. No user sees it.
    JournalUnusable = "journal unusable",

    // Files and tables.
    NotFound = "not_found",
    /// Malformed, or leading out of the data root.
    InvalidPath = "invalid_path",
    /// A read-only mount, one of wisk's own folders, or the store's own refusal.
    Forbidden = "forbidden",
    /// A file where a folder is needed, or the reverse.
    PathConflict = "path_conflict",
    InvalidRoot = "invalid_root",
    InvalidOption = "invalid_option",
    InputChanged = "input_changed",
    /// A file that is damaged, or not of the format asked for.
    BadFile = "bad_file",
    BadRecord = "bad_record",
    /// Input that can be read in two ways, with no option to say which.
    AmbiguousInput = "ambiguous_input",
    OutputExists = "output_exists",
    /// A save whose columns do not fit the files that it would be added to.
    SchemaConflict = "schema_conflict",
    DiskFull = "disk_full",
    /// A connection that the tenant does not have, or whose settings are wrong.
    InvalidConnection = "invalid_connection",
    /// The database refused a query or a row.
    DatabaseError = "database_error",

    RecordLimit = "record_limit",
    ExpansionLimit = "expansion_limit",
    FileCountLimit = "file_count_limit",
    BadRecordLimit = "bad_record_limit",

    // Raised by the SDK itself.
    InvalidArgument = "invalid_argument",
    EmptyRdd = "empty_rdd",
    Codec = "codec",
    GroupTooLarge = "group_too_large",
}

impl fmt::Display for FaultCode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

impl Serialize for FaultCode {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for FaultCode {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(String::deserialize(deserializer)?.as_str().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_and_unknown_codes_keep_their_names() {
        for (code, name) in [(FaultCode::Io, "io"), (FaultCode::Other("newer".into()), "newer")] {
            assert_eq!(code.as_str(), name);
            assert_eq!(FaultCode::from(name), code);
        }
    }
}
