//! One module for each command, with its flags as `Args` and its work as `run`.

mod run;

/// In the order that `wisk --help` shows.
#[derive(clap::Subcommand)]
pub enum Command {
    // Jobs on this machine.
    Run(run::Args),
    // A cluster on this machine.

    // Clients of the API.

    // The parts of a deployment, and its upkeep.
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Run(args) => run::run(args),
        }
    }
}
