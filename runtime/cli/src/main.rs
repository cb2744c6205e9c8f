//! The `wisk` program: a local runner, the service's processes and a client of its API.

mod client;
mod commands;
mod error;
mod failure_echo;
mod flags;
mod job_inputs;
mod job_request;
mod job_source;
mod ledger;
mod local;
mod logging;
mod plan;
mod private_files;
mod programs;
mod progress;
mod raw_csv;
mod rows;
mod runtime;
mod secret_key;
mod table;
mod terminal;
mod top_functions;
mod units;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use wisk_service::store::StoreError;

use crate::commands::Cli;
use crate::error::{StdoutClosed, UnreachableError, UsageError};

fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|first| first == wisk_engine::COMPILER_ARGUMENT) {
        return wisk_engine::compiler_main();
    }
    let outcome = match &std::env::args_os().collect::<Vec<_>>()[..] {
        [_, first, root] if first == wisk_data::DELEGATE_ARGUMENT => {
            wisk_data::serve_as_delegate(&root.to_string_lossy()).map_err(Into::into)
        }
        _ => Cli::parse().command.run(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => report_error(&error),
    }
}

/// Prints the error, and returns its exit status.
fn report_error(error: &anyhow::Error) -> ExitCode {
    if error.is::<StdoutClosed>() {
        return ExitCode::SUCCESS;
    }
    // If stderr is closed, only the exit status reports the error.
    let _ =
        writeln!(io::stderr(), "error: {}", terminal::escape_text(format!("{error:#}").trim_end()));
    ExitCode::from(if error.is::<UsageError>() {
        2
    } else if error.is::<UnreachableError>()
        || error.downcast_ref().is_some_and(StoreError::is_transient)
    {
        3
    } else {
        1
    })
}
