//! The one error type of a job.

use std::cell::Cell;
use std::fmt;
use std::panic::Location;

use wisk_abi::{ERROR_CODE_MARKER, Fault, FaultCode};

use crate::host;

/// A backtrace takes a call to the host, and a job may make and handle millions of errors.
const BACKTRACES_PER_SANDBOX: u32 = 100;

thread_local! {
    static BACKTRACES_LEFT: Cell<u32> = const { Cell::new(BACKTRACES_PER_SANDBOX) };
}

/// What actions return, and what `main` and the `try_*` closures may return.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a job, an action or a task failed.
///
/// Any standard error or string converts into one, so `?` works on all of them.
///
/// ```
/// # use wisk_sdk::prelude::*;
/// fn port(text: &str) -> Result<u16> {
///     Ok(text.parse()?)
/// }
/// let error = port("http").unwrap_err();
/// assert_eq!((error.code(), error.message()), ("job_error", "invalid digit found in string"));
/// ```
#[derive(Clone)]
pub struct Error(Box<ErrorDetails>);

#[derive(Clone)]
struct ErrorDetails {
    fault: Fault,
    /// Where the job's own code raised it.
    origin: Option<&'static Location<'static>>,
    /// The calls that led there, as lines to append to the message.
    backtrace: String,
}

/// A task inherits the driver's memory, and with it whatever the driver left of the budget.
pub(crate) fn reset_backtrace_budget() {
    BACKTRACES_LEFT.set(BACKTRACES_PER_SANDBOX);
}

/// Runs work whose errors are never shown, so that they neither fetch backtraces nor use up the
/// budget.
pub(crate) fn without_backtraces<R>(work: impl FnOnce() -> R) -> R {
    let left = BACKTRACES_LEFT.replace(0);
    let result = work();
    BACKTRACES_LEFT.set(left);
    result
}

#[cold]
fn backtrace() -> String {
    let Some(left) = BACKTRACES_LEFT.get().checked_sub(1) else { return String::new() };
    BACKTRACES_LEFT.set(left);
    without_backtraces(host::backtrace)
}

impl Error {
    /// An error of the job's own, with the code `job_error`.
    #[track_caller]
    pub fn msg(message: impl fmt::Display) -> Self {
        let fault = Fault::new(FaultCode::JobError, message.to_string());
        Self(Box::new(ErrorDetails {
            fault,
            origin: Some(Location::caller()),
            backtrace: backtrace(),
        }))
    }

    /// A stable name for the kind of failure, such as `panic` or `out_of_memory`.
    pub fn code(&self) -> &str {
        self.0.fault.code.as_str()
    }

    pub(crate) fn fault_code(&self) -> &FaultCode {
        &self.0.fault.code
    }

    /// The cause, for people to read.
    pub fn message(&self) -> &str {
        &self.0.fault.message
    }

    #[cold]
    pub(crate) fn new(code: FaultCode, message: impl Into<String>) -> Self {
        let fault = Fault::new(code, message);
        Self(Box::new(ErrorDetails { fault, origin: None, backtrace: String::new() }))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(FaultCode::InvalidArgument, message)
    }

    /// The error as the host gets it. The message is followed by the job's line that raised it, if
    /// any, then `context`, then the backtrace.
    pub(crate) fn to_fault(&self, context: &str) -> Fault {
        let ErrorDetails { fault, origin, backtrace } = &*self.0;
        let origin = origin.map(|origin| format!("\n  raised at {origin}")).unwrap_or_default();
        Fault::new(fault.code.clone(), format!("{fault}{origin}{context}{backtrace}"))
    }

    #[track_caller]
    fn from_boxed(error: Box<dyn std::error::Error + Send + Sync>) -> Self {
        if let Some(fault) = error.downcast_ref::<Fault>() {
            return Self::new(fault.code.clone(), &fault.message);
        }
        let mut message = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| cause.source()) {
            let cause = cause.to_string();
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        Self::msg(message)
    }
}

impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for Error {
    #[track_caller]
    fn from(error: E) -> Self {
        Self::from_boxed(error.into())
    }
}

impl From<Error> for Box<dyn std::error::Error> {
    fn from(error: Error) -> Self {
        Box::new(error.0.fault)
    }
}

/// So `?` on an action works in a function that returns `anyhow::Result`.
///
/// ```
/// # use wisk_sdk::prelude::*;
/// fn lines(path: &str) -> anyhow::Result<u64> {
///     Ok(Context::new().text_file(path).count()?)
/// }
/// assert!(lines("absent.txt").unwrap_err().to_string().contains("`absent.txt` does not exist"));
/// ```
impl From<Error> for anyhow::Error {
    fn from(error: Error) -> Self {
        Self::new(error.0.fault)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.message())
    }
}

/// This is what a failing `main` prints, and the host takes the job's error from it.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.fault_code() {
            FaultCode::JobError if self.0.backtrace.is_empty() => write!(formatter, "{self}"),
            FaultCode::JobError => write!(formatter, "{}", self.to_fault("")),
            code => write!(formatter, "{self}{ERROR_CODE_MARKER}{code}"),
        }
    }
}
