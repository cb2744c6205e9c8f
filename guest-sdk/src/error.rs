//! The one error type of a job.

use std::fmt;
use std::panic::Location;

use wisk_abi::{CODE_MARK, Fault, code};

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
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    fault: Fault,
    /// Where the job's own code raised it.
    origin: Option<&'static Location<'static>>,
}

/// The codes of the errors that the SDK itself raises.
pub(crate) mod kind {
    pub const INVALID_ARGUMENT: &str = "invalid_argument";
    pub const EMPTY_RDD: &str = "empty_rdd";
    pub const CODEC: &str = "codec";
    pub const GROUP_TOO_LARGE: &str = "group_too_large";
}

impl Error {
    /// An error of the job's own, with the code `job_error`.
    #[track_caller]
    pub fn msg(message: impl fmt::Display) -> Self {
        let fault = Fault::new(code::JOB_ERROR, message.to_string());
        Self(Box::new(Details { fault, origin: Some(Location::caller()) }))
    }

    /// A stable name for the kind of failure, such as `panic` or `out_of_memory`.
    pub fn code(&self) -> &str {
        &self.0.fault.code
    }

    /// The cause, for people to read.
    pub fn message(&self) -> &str {
        &self.0.fault.message
    }

    #[cold]
    pub(crate) fn new(code: &str, message: impl Into<String>) -> Self {
        Self(Box::new(Details { fault: Fault::new(code, message), origin: None }))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(kind::INVALID_ARGUMENT, message)
    }

    /// With the line that raised it, if that is the job's own.
    pub(crate) fn into_fault(self) -> Fault {
        let Details { mut fault, origin } = *self.0;
        if let Some(origin) = origin {
            fault.message += &format!("\n  raised at {origin}");
        }
        fault
    }

    #[track_caller]
    fn from_boxed(error: Box<dyn std::error::Error + Send + Sync>) -> Self {
        if let Some(fault) = error.downcast_ref::<Fault>() {
            return Self::new(&fault.code, &fault.message);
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

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.message())
    }
}

/// This is what a failing `main` prints, and the host takes the job's error from it.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.code() {
            code::JOB_ERROR => write!(formatter, "{self}"),
            code => write!(formatter, "{self}{CODE_MARK}{code}"),
        }
    }
}
