//! Ends a task with an error.

use wisk_abi::Failure;

use crate::{Error, Result, host, task};

/// Ends the task on an error, while the operator and input to blame are still known.
#[inline]
pub(crate) fn or_fail_task<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| fail_task(error, ""))
}

/// Ends the task. `details` are lines to show after those that say what it was doing.
#[cold]
#[inline(never)]
pub(crate) fn fail_task(error: Error, details: &str) -> ! {
    host::fail(Failure {
        fault: error.to_fault(&(task::describe_task_context() + details)),
        backtrace: false,
    })
}
