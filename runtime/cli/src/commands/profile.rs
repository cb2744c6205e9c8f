//! `wisk profile`.

use crate::client::ClientFlags;
use crate::runtime::block_on;
use crate::{terminal, top_functions};

/// Show where the tasks of a job that was submitted with --profile spent their time
#[derive(clap::Args)]
#[command(after_help = "Example:\n  wisk profile 42 --json > job.speedscope.json")]
pub struct Args {
    /// The job's id
    id: i64,
    /// Prints the whole profile, as a file that speedscope opens
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    client: ClientFlags,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let profile = block_on(args.client.connect()?.profile(args.id))?;
    if args.json {
        return terminal::print_json(&profile);
    }
    terminal::write_stdout(|out| writeln!(out, "{}", top_functions::describe(&profile)))
}
