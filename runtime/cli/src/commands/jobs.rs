//! `wisk jobs`.

use wisk_service::wire::{Job, JobFilter, JobState, Jobs};

use crate::client::ClientFlags;
use crate::{runtime, table, terminal, units};

const MAX_PAGE_SIZE: u32 = 1000;

const EXAMPLES: &str = "\
Examples:
  wisk jobs --state failed --label team=search
  wisk jobs --json --limit 5000 | jq '.jobs[].id'";

/// List jobs, newest first
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Only jobs that are queued, running, succeeded, failed or cancelled
    #[arg(long, value_parser = state)]
    state: Option<JobState>,
    /// Only jobs whose name contains this text
    #[arg(long, value_name = "TEXT")]
    name: Option<String>,
    /// Only jobs with this label
    #[arg(long, value_name = "KEY[=VALUE]")]
    label: Option<String>,
    /// Only jobs of this module; a name matches every module that has had it
    #[arg(long, value_name = "NAME|DIGEST")]
    module: Option<String>,
    /// Only jobs of this schedule
    #[arg(long, value_name = "NAME")]
    schedule: Option<String>,
    /// Only jobs with a smaller id
    #[arg(long, value_name = "ID")]
    before: Option<i64>,
    /// The most jobs to list
    #[arg(long, short = 'n', value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Prints the jobs as the API gives them
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    client: ClientFlags,
}

fn state(text: &str) -> serde_json::Result<JobState> {
    serde_json::from_value(text.to_lowercase().into())
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let client = args.client.connect()?;
    let Args { state, name, label, module, schedule, before, .. } = args;
    let mut filter = JobFilter { state, name, label, module, schedule, before, limit: None };
    let all = runtime::block_on(async {
        let mut jobs = Vec::new();
        loop {
            filter.limit = Some(MAX_PAGE_SIZE.min(args.limit - jobs.len() as u32));
            let page: Jobs = client.json(client.get("jobs").query(&filter)).await?;
            jobs.extend(page.jobs);
            filter.before = page.next;
            if page.next.is_none() || jobs.len() >= args.limit as usize {
                return Ok(Jobs { jobs, next: page.next });
            }
        }
    })?;
    if args.json {
        return terminal::print_json(&all);
    }
    let header = ["ID", "NAME", "STATE", "TASKS", "SUBMITTED", "RAN FOR", "NOTE"];
    table::print(&header, all.jobs.into_iter().map(row))?;
    if let Some(next) = all.next {
        terminal::note(&format!("There are older jobs: add --before {next}, or raise --limit."));
    }
    Ok(())
}

fn row(job: Job) -> Vec<String> {
    let time = units::running_time(&job).unwrap_or_default();
    let error = job.error.filter(|_| job.state == JobState::Failed);
    vec![
        job.id.to_string(),
        job.name.unwrap_or_else(|| units::short_digest(&job.module)),
        job.state.to_string(),
        format!("{}/{}", job.progress.tasks_done, job.progress.tasks_total),
        units::timestamp(job.created_at),
        time,
        job.waiting.or(error.map(|error| error.code)).unwrap_or_default(),
    ]
}
