//! One module for each command, with its flags as `Args` and its work as `run`.

mod completions;
mod doctor;
mod explain;
mod files;
mod gc;
mod job;
mod jobs;
mod launcher;
mod migrate;
mod modules;
mod new;
mod profile;
mod psql;
mod run;
mod scale;
mod schedules;
mod secrets;
mod submit;
mod tenant;
mod up;
mod worker;
mod workers;

use clap::{CommandFactory, Parser};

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
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

/// In the order that `wisk --help` shows.
#[derive(clap::Subcommand)]
pub enum Command {
    // Jobs on this machine.
    New(new::Args),
    Run(run::Args),

    // A cluster on this machine.
    Up(up::Args),
    Psql(psql::Args),
    Scale(scale::Args),

    // Clients of the API.
    Submit(submit::Args),
    Jobs(jobs::Args),
    Status(job::StatusArgs),
    Wait(job::WaitArgs),
    Logs(job::LogsArgs),
    Result(job::ResultArgs),
    Explain(explain::Args),
    Profile(profile::Args),
    Cancel(job::CancelArgs),
    Retry(submit::RetryArgs),
    Schedules(schedules::Args),
    Secrets(secrets::Args),
    Modules(modules::Args),
    Files(files::Args),
    Workers(workers::Args),

    // The parts of a deployment, and its upkeep.
    Worker(worker::Args),
    Launcher(launcher::Args),
    Migrate(migrate::Args),
    Tenant(tenant::Args),
    Gc(gc::Args),

    // Setting up.
    Doctor(doctor::Args),
    Completions(completions::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::New(args) => new::run(args),
            Self::Run(args) => run::run(args),
            Self::Up(args) => up::run(args),
            Self::Psql(args) => psql::run(args),
            Self::Scale(args) => scale::run(args),
            Self::Launcher(args) => launcher::run(args),
            Self::Submit(args) => submit::run(args),
            Self::Jobs(args) => jobs::run(args),
            Self::Status(args) => job::status(args),
            Self::Wait(args) => job::wait(args),
            Self::Logs(args) => job::logs(args),
            Self::Result(args) => job::result(args),
            Self::Explain(args) => explain::run(args),
            Self::Profile(args) => profile::run(args),
            Self::Cancel(args) => job::cancel(args),
            Self::Retry(args) => submit::retry(args),
            Self::Schedules(args) => schedules::run(args),
            Self::Secrets(args) => secrets::run(args),
            Self::Modules(args) => modules::run(args),
            Self::Files(args) => files::run(args),
            Self::Workers(args) => workers::run(args),
            Self::Worker(args) => worker::run(args),
            Self::Migrate(args) => migrate::run(args),
            Self::Tenant(args) => tenant::run(args),
            Self::Gc(args) => gc::run(args),
            Self::Doctor(args) => doctor::run(args),
            Self::Completions(args) => completions::run(args, Cli::command()),
        }
    }
}
