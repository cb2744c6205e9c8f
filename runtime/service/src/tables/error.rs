//! Postgres' errors as a job's faults.

use std::error::Error as _;

use wisk_abi::Fault;
use wisk_engine::FaultCode;

pub(super) type Result<T, E = Fault> = std::result::Result<T, E>;

/// Only a failure that another try could mend gets the code `Io`, for which a task is retried.
pub(super) fn fault(connection: &str, error: &tokio_postgres::Error) -> Fault {
    let Some(answer) = error.as_db_error() else {
        let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
        let is_lost = error.is_closed() || error.source().is_some_and(is_network_error);
        let code = if is_lost { FaultCode::Io } else { FaultCode::InvalidConnection };
        return Fault::new(code, format!("the connection `{connection}` failed: {error}{cause}"));
    };
    let code = match answer.code().code().split_at_checked(2).unwrap_or_default() {
        // Bytes that make no sense, and a `statement_timeout`.
        ("08", "P01") | ("57", "014") => FaultCode::DatabaseError,
        // Connections, deadlocks, shutdowns, a lack of disk, memory or sessions, a lock's timeout.
        ("08" | "40" | "53" | "57" | "58", _) | ("55", "P03") => FaultCode::Io,
        // The password, and the database's name.
        ("28", _) | ("3D", "000") => FaultCode::InvalidConnection,
        ("42", "501") | ("25", "006") => FaultCode::Forbidden,
        ("42", "P01") => FaultCode::NotFound,
        _ => FaultCode::DatabaseError,
    };
    let mut message = format!("Postgres at `{connection}` answered: {}", answer.message());
    for line in [answer.detail(), answer.hint(), answer.where_()].into_iter().flatten() {
        message += &format!("\n  {line}");
    }
    Fault::new(code, message)
}

/// A certificate that is refused also comes as an I/O error, of the kind `InvalidData`.
fn is_network_error(cause: &(dyn std::error::Error + 'static)) -> bool {
    use std::io::ErrorKind::{InvalidData, InvalidInput};
    let kind = cause.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
    kind.is_some_and(|kind| !matches!(kind, InvalidData | InvalidInput))
}

pub(super) fn invalid_option(message: impl Into<String>) -> Fault {
    Fault::new(FaultCode::InvalidOption, message)
}
