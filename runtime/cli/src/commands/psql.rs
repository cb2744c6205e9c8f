//! `wisk psql`

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use wisk_service::store::ConnectionSettings;

use crate::error::UsageError;
use crate::flags::DatabaseFlags;
use crate::programs;

const EXAMPLES: &str = "\
Examples:
  wisk psql
  wisk psql -- -c 'select id, state from wisk.jobs order by id desc limit 10'";

/// Open psql on the cluster's database
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseFlags,
    /// Arguments for psql
    #[arg(last = true)]
    args: Vec<OsString>,
}

pub fn run(args: Args) -> Result<()> {
    let settings = ConnectionSettings::parse(&args.database.url()?);
    let mut settings = settings.map_err(|error| UsageError(error.to_string()))?;
    let mut psql = Command::new(programs::postgres("psql", None)?);
    // Every user of the machine can read a process's arguments.
    psql.envs(settings.take("password").map(|password| ("PGPASSWORD", password)));
    Err(psql.args(["--dbname", &settings.to_pairs()]).args(args.args).exec())
        .context("cannot run psql")
}
