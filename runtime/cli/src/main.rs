//! The `wisk` program: a local runner, the service's processes and a client of its API.

mod client;
mod commands;
mod exit;
mod failure_echo;
mod flags;
mod job_inputs;
mod job_request;
mod job_source;
mod ledger;
mod local;
mod logging;
mod plan;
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

use std::process::ExitCode;

use clap::Parser;

const EXAMPLES: &str = "\
Examples:
  wisk new words && cd words     make a job crate
  wisk run .                     build it and run it here, with no server
  wisk up                        start a cluster on this machine
  wisk submit .                  build it and run it on the cluster

Exit status: 0 done; 1 the job failed or was cancelled, or the request was refused;
2 wrong usage; 3 the service cannot be reached.";

/// Spark's RDD model for Rust, with every job in a WebAssembly sandbox
#[derive(Parser)]
#[command(name = "wisk", version, after_help = EXAMPLES, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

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
        Err(error) => exit::report(&error),
    }
}
