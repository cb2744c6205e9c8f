//! `wisk explain`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use wisk_service::wire::Actions;

use crate::client::ClientFlags;
use crate::local::{self, LocalFlags};
use crate::{plan, runtime, terminal};

const EXAMPLES: &str = "\
A job's later actions can depend on the results of its earlier ones, so only a run shows them all.
Given a module or a crate, this runs it as `wisk run` does, and what it saves is saved.

Examples:
  wisk explain 42
  wisk explain --dot 42 | dot -Tsvg > stages.svg
  wisk run --report report.json . && wisk explain report.json";

#[derive(Clone, Copy, clap::ValueEnum)]
enum PlanFormat {
    Text,
    /// For Graphviz
    Dot,
    /// As the API gives a job's actions
    Json,
}

/// Print a job's actions and stages
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A job's id, a .json file from `wisk run --report`, or a .wasm file or crate to run here
    job: PathBuf,
    /// How to print them
    #[arg(
        long,
        default_value = "text",
        default_value_ifs = [("dot", "true", "dot"), ("json", "true", "json")],
        conflicts_with_all = ["dot", "json"]
    )]
    format: PlanFormat,
    /// The same as --format dot
    #[arg(long, conflicts_with = "json")]
    dot: bool,
    /// The same as --format json
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    client: ClientFlags,
    #[command(flatten, next_help_heading = "Running here")]
    local: LocalFlags,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let (report, outcome) = match args.job.to_str().and_then(|job| job.parse().ok()) {
        Some(id) => (runtime::block_on(args.client.connect()?.actions(id))?, Ok(())),
        None if args.job.extension() == Some("json".as_ref()) => (read_report(&args.job)?, Ok(())),
        None => {
            let ended = local::run(args.job, args.local)?;
            (Actions { actions: ended.actions }, ended.rows.map(drop))
        }
    };
    if report.actions.is_empty() {
        terminal::note("The job has started no action.");
    }
    match args.format {
        PlanFormat::Text => terminal::write_stdout(|out| plan::write_text(out, &report.actions))?,
        PlanFormat::Dot => terminal::write_stdout(|out| plan::write_dot(out, &report.actions))?,
        PlanFormat::Json => terminal::print_json(&report)?,
    }
    outcome
}

fn read_report(file: &Path) -> anyhow::Result<Actions> {
    let json = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    serde_json::from_slice(&json)
        .with_context(|| format!("{} is not a report from `wisk run --report`", file.display()))
}
