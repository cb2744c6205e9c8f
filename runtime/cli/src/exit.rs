//! Turns an error into a message and an exit status.

use std::io::{self, Write};
use std::process::ExitCode;

use wisk_service::store::StoreError;

use crate::terminal;

/// The command line makes no sense, in a way that its parser cannot see. Exit status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

/// The service or its database cannot be reached. Exit status 3, also when given as context.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreachable(pub String);

/// Whoever read stdout has had enough, as `head` does. Not a failure.
#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
pub struct StdoutClosed;

pub fn report(error: &anyhow::Error) -> ExitCode {
    if error.is::<StdoutClosed>() {
        return ExitCode::SUCCESS;
    }
    // With stderr gone, the status is all that can be said.
    let _ = writeln!(io::stderr(), "error: {}", terminal::text(format!("{error:#}").trim_end()));
    ExitCode::from(if error.is::<Usage>() {
        2
    } else if error.is::<Unreachable>()
        || error.downcast_ref().is_some_and(StoreError::is_transient)
    {
        3
    } else {
        1
    })
}
