//! `wisk run`.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use wisk_service::wire::Actions;

use crate::local::{self, LocalFlags};
use crate::rows::RowFlags;

const EXAMPLES: &str = "\
Examples:
  wisk run .                                     build the crate in this folder and run it
  wisk run --release .                           the same, fully optimised; an edit takes longer to build
  wisk run wordcount.wasm -- books/              give the job an argument
  wisk run --data s3://logs --memory 256 job.wasm";

/// Run a job in this process, with no server and no database
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A .wasm file, or a crate's folder to build
    job: PathBuf,
    /// Writes the job's actions and stages to this file as JSON, also when it fails
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Writes the profile to this file, which speedscope opens
    #[arg(long, value_name = "FILE", requires = "profile")]
    save_profile: Option<PathBuf>,
    #[command(flatten)]
    rows: RowFlags,
    #[command(flatten)]
    local: LocalFlags,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    // Opened first, so that a wrong path does not cost a whole run.
    let report = args.report.map(|path| JsonFile::create("report", path)).transpose()?;
    let profile = args.save_profile.map(|path| JsonFile::create("profile", path)).transpose()?;
    let ended = local::run(args.job, args.local)?;
    report.map(|file| file.write(&Actions { actions: ended.actions })).transpose()?;
    profile.map(|file| file.write(&ended.profile)).transpose()?;
    args.rows.print(&ended.rows?)
}

struct JsonFile {
    file: File,
    failure: String,
}

impl JsonFile {
    fn create(what: &str, path: PathBuf) -> anyhow::Result<Self> {
        let failure = format!("cannot write the {what} {}", path.display());
        Ok(Self { file: File::create(path).context(failure.clone())?, failure })
    }

    fn write(mut self, value: &impl serde::Serialize) -> anyhow::Result<()> {
        let json = serde_json::to_string(value)?;
        self.file.write_all(format!("{json}\n").as_bytes()).context(self.failure)
    }
}
