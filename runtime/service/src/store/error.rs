//! Postgres' errors, sorted by what the caller should do next.

use std::error::Error;

use deadpool_postgres::PoolError;

use crate::error_code::ErrorCode;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// Try again. The statement may or may not have taken effect.
    #[error("cannot reach the database: {0}")]
    Unavailable(String),
    /// Try again, as for `Unavailable`.
    #[error("the database does not answer")]
    TimedOut,
    /// Try again. The statement took no effect.
    #[error("the database is busy: {0}")]
    Locked(String),
    /// Tell the user. The status is HTTP's.
    #[error("{message}")]
    Refused { status: u16, code: ErrorCode, message: String },
    /// Trying again would not help.
    #[error("the database answered: {0}")]
    Failed(String),
}

pub type StoreResult<T> = Result<T, StoreError>;

impl StoreError {
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::TimedOut | Self::Locked(_))
    }

    pub(crate) fn refused(
        status: u16,
        code: impl Into<ErrorCode>,
        message: impl Into<String>,
    ) -> Self {
        Self::Refused { status, code: code.into(), message: message.into() }
    }
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(answer) = error.as_db_error() else {
            let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
            return Self::Unavailable(format!("{error}{cause}"));
        };
        let message = answer.message().to_owned();
        match answer.code().code().split_at_checked(2).unwrap_or_default() {
            ("WK", status) => {
                let code = ErrorCode::from_name(answer.detail().unwrap_or(""));
                Self::refused(status.parse().unwrap_or(400), code, message)
            }
            // A value that Postgres cannot hold, such as text with a NUL.
            ("22", _) => Self::refused(422, ErrorCode::InvalidRequest, message),
            // A held lock, or a deadlock.
            ("55", "P03") | ("40", "P01") => Self::Locked(message),
            // Connections, rollbacks, resources, shutdowns and timeouts, the disk, a standby.
            ("08" | "40" | "53" | "57" | "58", _) | ("25", "006") => Self::Unavailable(message),
            _ => Self::Failed(message),
        }
    }
}

impl From<PoolError> for StoreError {
    fn from(error: PoolError) -> Self {
        match error {
            PoolError::Backend(error) => error.into(),
            other => Self::Unavailable(other.to_string()),
        }
    }
}
