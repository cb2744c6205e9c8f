//! The `code` of each error that the API answers with.

use std::fmt;

use serde::de::value::{Error, StrDeserializer};
use serde::{Deserialize, Serialize};
use wisk_engine::FaultCode;

/// On the wire a code is its variant's name in snake case. Users' programs compare those names, so
/// renaming a variant changes the API.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    InvalidRequest,
    MethodNotAllowed,
    RequestTooLarge,
    SlowClient,
    AboveCeiling,

    Unauthorized,
    LoopbackOnly,
    CrossOrigin,

    TooManyRequests,
    TooManyUploads,
    QueueFull,
    DatabaseUnavailable,
    Draining,

    JobNotEnded,
    NoResult,
    NotProfiled,
    OutputUnpublished,
    ModuleNotFound,
    ModuleInUse,
    ScheduleChanged,
    TenantExists,

    NoSecretKey,
    SecretNotFound,
    SecretUnreadable,

    /// A code that the API shares with failed jobs, such as `not_found`.
    #[serde(untagged)]
    Fault(FaultCode),
}

impl ErrorCode {
    /// Reads the code that an SQL function gave to `wisk.refuse`.
    pub(crate) fn from_name(name: &str) -> Self {
        Self::deserialize(StrDeserializer::<Error>::new(name))
            .unwrap_or_else(|_| Self::Fault(name.into()))
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl From<FaultCode> for ErrorCode {
    fn from(code: FaultCode) -> Self {
        Self::Fault(code)
    }
}

/// For an error that fails a job, such as a secret that has been deleted.
impl From<ErrorCode> for FaultCode {
    fn from(code: ErrorCode) -> Self {
        match code {
            ErrorCode::Fault(code) => code,
            other => Self::Other(other.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn own_shared_and_unknown_codes_keep_their_names() {
        for (code, name) in [
            (ErrorCode::QueueFull, "queue_full"),
            (FaultCode::NotFound.into(), "not_found"),
            (FaultCode::Other("newer".into()).into(), "newer"),
        ] {
            assert_eq!(code.to_string(), name);
            assert_eq!(ErrorCode::from_name(name), code);
        }
    }
}
