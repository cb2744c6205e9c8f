//! The commands about one job: `wisk status`, `wait`, `logs`, `result` and `cancel`.

use wisk_service::wire::{AttemptOutcome, EarlierAttempt, Job, JobState};

use crate::client::{ClientFlags, DisplayFlags};
use crate::rows::RowFlags;
use crate::runtime::block_on;
use crate::{table, terminal, units};

#[derive(clap::Args)]
struct JobIdArgs {
    /// The job's id
    id: i64,
    #[command(flatten)]
    client: ClientFlags,
}

/// Show a job's state, options and counters
#[derive(clap::Args)]
pub struct StatusArgs {
    /// Prints the job as the API gives it
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    job: JobIdArgs,
}

pub fn status(args: StatusArgs) -> anyhow::Result<()> {
    let job = block_on(args.job.client.connect()?.job(args.job.id))?;
    if args.json {
        return terminal::print_json(&job);
    }
    let status_fields =
        status_fields(&job).into_iter().filter_map(|(name, value)| Some(vec![name, value?]));
    table::print(&[""; 0], status_fields)?;
    match job.error.filter(|_| job.state != JobState::Cancelled) {
        Some(error) => terminal::write_stdout(|out| {
            writeln!(
                out,
                "\n{}",
                terminal::escape_text(&format!("error ({}): {}", error.code, error.message))
            )
        }),
        None => Ok(()),
    }
}

fn status_fields(job: &Job) -> Vec<(String, Option<String>)> {
    let stopping = if job.cancel_requested && !job.state.has_ended() { ", cancelling" } else { "" };
    let is_resumed = job.worker.is_some() && !job.earlier_attempts.is_empty();
    let fixed = [
        ("job", Some(job.id.to_string())),
        ("name", job.name.clone()),
        ("state", Some(format!("{}{stopping}", job.state))),
        ("waiting", job.waiting.clone()),
        ("tasks", Some(format!("{} of {}", job.progress.tasks_done, job.progress.tasks_total))),
        (
            "attempt",
            Some(format!(
                "{} of {}",
                job.attempt,
                job.max_attempts.saturating_add_signed(job.uncounted_attempts)
            )),
        ),
        ("resumed", is_resumed.then(|| format!("began at action {}", job.replayed_actions))),
        ("worker", job.worker.clone()),
        ("submitted", Some(units::timestamp(job.created_at))),
        ("start at", job.start_at.map(units::timestamp)),
        ("schedule", job.schedule.clone()),
        ("tick", job.scheduled_for.map(units::timestamp)),
        ("ran for", units::running_time(job)),
        ("result", job.result_rows.map(|rows| units::count(rows.unsigned_abs(), "row"))),
        ("module", Some(job.module.clone())),
        ("arguments", (!job.args.is_empty()).then(|| format!("{:?}", job.args))),
        ("secrets", (!job.secrets.is_empty()).then(|| job.secrets.join(", "))),
        ("seed", Some(job.seed.to_string())),
        ("priority", Some(job.priority.to_string())),
        ("memory", job.memory_mb.map(|megabytes| format!("{megabytes} MB"))),
        ("parallelism", job.parallelism.map(|parallelism| parallelism.to_string())),
        ("timeout", job.timeout_secs.map(|secs| units::duration(u64::from(secs) * 1000))),
        ("tenant", Some(job.tenant.clone())),
        ("repeats", job.retry_of.map(|id| format!("job {id}"))),
    ];
    let attempts = job.earlier_attempts.iter().map(|earlier| {
        let EarlierAttempt { attempt, worker, replayed_actions: action, outcome, .. } = earlier;
        let outcome = if *outcome == AttemptOutcome::Lost { "lost" } else { "handed back" };
        ("earlier", format!("attempt {attempt} on {worker} began at action {action}, {outcome}"))
    });
    let labels = job.labels.iter().map(|(key, value)| ("label", format!("{key}={value}")));
    let counters = job.counters.iter().map(|(name, value)| ("counter", format!("{name}: {value}")));
    let all = fixed
        .into_iter()
        .chain(attempts.chain(labels).chain(counters).map(|(name, text)| (name, Some(text))));
    all.map(|(name, value)| (name.to_owned(), value)).collect()
}

/// Wait for a job, show its progress and print its result
#[derive(clap::Args)]
#[command(after_help = "Ctrl-C stops the waiting and leaves the job running.")]
pub struct WaitArgs {
    #[command(flatten)]
    show: DisplayFlags,
    #[command(flatten)]
    job: JobIdArgs,
}

pub fn wait(WaitArgs { show, job }: WaitArgs) -> anyhow::Result<()> {
    let client = job.client.connect()?;
    block_on(async {
        let ended = client.follow(client.job(job.id).await?, show.quiet).await?;
        client.print_result(&ended, &show.rows).await
    })
}

/// Print what a job has printed
#[derive(clap::Args)]
pub struct LogsArgs {
    /// Keeps printing until the job ends
    #[arg(long, short)]
    follow: bool,
    /// Prints each piece of the log as {"text": ...}, with its control characters intact
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    job: JobIdArgs,
}

pub fn logs(args: LogsArgs) -> anyhow::Result<()> {
    let client = args.job.client.connect()?;
    let mut offset = 0;
    let mut print = async |job: &Job| match client.read_log_from(job, &mut offset).await? {
        text if text.is_empty() => Ok(()),
        text if args.json => terminal::print_json(&serde_json::json!({ "text": text })),
        text => {
            terminal::write_stdout(|out| out.write_all(terminal::escape_text(&text).as_bytes()))
        }
    };
    block_on(async {
        let job = client.job(args.job.id).await?;
        print(&job).await?;
        if args.follow {
            client.watch(job, print).await?;
        }
        Ok(())
    })
}

/// Print the result of a job that has succeeded
#[derive(clap::Args)]
#[command(after_help = "Example:\n  wisk result 42 --format csv > result.csv")]
pub struct ResultArgs {
    #[command(flatten)]
    rows: RowFlags,
    #[command(flatten)]
    job: JobIdArgs,
}

pub fn result(ResultArgs { rows, job }: ResultArgs) -> anyhow::Result<()> {
    let client = job.client.connect()?;
    block_on(async { client.print_result(&client.job(job.id).await?, &rows).await })
}

/// Cancel a job, and wait until it has stopped
#[derive(clap::Args)]
pub struct CancelArgs {
    /// Prints the job in its final state, as the API gives it
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    job: JobIdArgs,
}

pub fn cancel(args: CancelArgs) -> anyhow::Result<()> {
    let job = block_on(args.job.client.connect()?.cancel(args.job.id))?;
    if args.json {
        return terminal::print_json(&job);
    }
    terminal::write_stdout(|out| match job.state {
        JobState::Cancelled => writeln!(out, "job {} is cancelled", job.id),
        state => writeln!(out, "job {} had already {state}", job.id),
    })
}
