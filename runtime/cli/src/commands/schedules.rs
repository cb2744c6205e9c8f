//! `wisk schedules`.

use reqwest::Method;
use serde::de::DeserializeOwned;
use wisk_service::wire::{
    Backfill, Backfilled, CatchUp, NewJob, NewSchedule, Overlap, Schedule, Schedules, TickJob,
};

use crate::client::{ApiClient, ClientFlags};
use crate::job_request::{ModuleFlags, RequestFlags};
use crate::runtime::block_on;
use crate::{table, terminal, units};

const EXAMPLES: &str = "\
Examples:
  wisk schedules put totals --cron '30 2 * * *' --time-zone Europe/Berlin . -- '{{date-1d}}'
  wisk schedules backfill totals --from 2026-03-01 --to 2026-03-31
  wisk jobs --schedule totals";

const PLACEHOLDERS: &str = "\
An argument may hold the tick's date or time, in the schedule's zone:
  {{date}}              2026-03-01
  {{time}}              2026-03-01T02:30:00+01:00
  {{date-1d}}           2026-02-28
  {{time-1h:%Y/%m/%d}}  an hour earlier, in a format of your own";

/// Run a job at regular times
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: Option<SchedulesCommand>,
    /// Prints what the API answers
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    client: ClientFlags,
}

#[derive(clap::Subcommand)]
enum SchedulesCommand {
    /// List the schedules (the default)
    #[command(alias = "list")]
    Ls,
    /// Add a schedule, or replace the one of that name
    #[command(after_help = PLACEHOLDERS)]
    Put(Box<PutArgs>),
    /// Submit no job for a schedule's ticks until it is resumed
    Pause { name: String },
    /// Resume a paused schedule, starting with its next tick
    Resume { name: String },
    /// Submit a job for each past tick in a range, unless the tick has one
    Backfill(BackfillArgs),
    /// Delete a schedule, and cancel its jobs that wait for an earlier one
    Rm { name: String },
}

#[derive(clap::Args)]
struct PutArgs {
    /// The schedule's name, which is also that of its jobs unless --name is given
    #[arg(value_name = "NAME")]
    schedule: String,
    /// Five fields: minute, hour, day of the month, month and day of the week
    #[arg(long, value_name = "EXPR")]
    cron: String,
    /// A name such as Europe/Berlin
    #[arg(long, value_name = "ZONE", default_value = "UTC")]
    time_zone: String,
    /// What to do with a tick while an earlier tick's job has not ended
    #[arg(long, value_name = "wait|skip|allow", default_value = "wait", value_parser = parse_keyword::<Overlap>)]
    overlap: Overlap,
    /// Which of the ticks that were missed while no worker ran get a job
    #[arg(long, value_name = "all|latest", default_value = "all", value_parser = parse_keyword::<CatchUp>)]
    catch_up: CatchUp,
    #[command(flatten)]
    module: ModuleFlags,
    #[command(flatten)]
    request: RequestFlags,
}

#[derive(clap::Args)]
struct BackfillArgs {
    name: String,
    /// The first day, or a time; in the schedule's zone unless it has an offset
    #[arg(long, value_name = "DATE|TIME")]
    from: String,
    /// The last day, or a time
    #[arg(long, value_name = "DATE|TIME")]
    to: String,
    /// Also submits the ticks that have a job already
    #[arg(long)]
    rerun: bool,
}

fn parse_keyword<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_value(text.into())
}

pub fn run(Args { action, json, client }: Args) -> anyhow::Result<()> {
    let client = client.connect()?;
    let change = |name: &str, how: &str| -> anyhow::Result<Schedule> {
        block_on(client.json(client.post(&format!("schedules/{name}/{how}"))))
    };
    let changed = match action.unwrap_or(SchedulesCommand::Ls) {
        SchedulesCommand::Ls => return list(&client, json),
        SchedulesCommand::Put(args) => put(&client, *args)?,
        SchedulesCommand::Pause { name } => change(&name, "pause")?,
        SchedulesCommand::Resume { name } => change(&name, "resume")?,
        SchedulesCommand::Backfill(args) => return backfill(&client, args, json),
        SchedulesCommand::Rm { name } => {
            let request = client.request(Method::DELETE, &format!("schedules/{name}"));
            return block_on(client.bytes(request)).map(drop);
        }
    };
    if json {
        return terminal::print_json(&changed);
    }
    let name = &changed.name;
    terminal::note(&match changed.next_tick_at {
        _ if changed.paused => format!("`{name}` is paused, until: wisk schedules resume {name}"),
        Some(next) => {
            format!("The next tick of `{name}` is at {}.", units::timestamp_with_zone(next))
        }
        None => format!("`{name}` is stored; `wisk schedules` shows its next tick."),
    });
    Ok(())
}

fn put(client: &ApiClient, args: PutArgs) -> anyhow::Result<Schedule> {
    let PutArgs { schedule: name, cron, time_zone, overlap, catch_up, module, request } = args;
    let job = request.into_job()?;
    let job = NewJob { module: module.upload(client, false)?.reference, ..job };
    let schedule = NewSchedule { cron, time_zone: Some(time_zone), overlap, catch_up, job };
    block_on(client.json(client.request(Method::PUT, &format!("schedules/{name}")).json(&schedule)))
}

fn list(client: &ApiClient, json: bool) -> anyhow::Result<()> {
    let all: Schedules = block_on(client.json(client.get("schedules")))?;
    if json {
        return terminal::print_json(&all);
    }
    let row = |schedule: Schedule| {
        let next = schedule.next_tick_at.map(units::timestamp_with_zone).unwrap_or_default();
        vec![
            schedule.name,
            schedule.cron,
            schedule.time_zone,
            if schedule.paused { "paused".to_owned() } else { next },
            schedule.last_job.map(|job| format!("{} {}", job.id, job.state)).unwrap_or_default(),
            schedule.error.unwrap_or_default(),
        ]
    };
    let header = ["NAME", "CRON", "TIME ZONE", "NEXT TICK", "LAST JOB", "ERROR"];
    table::print(&header, all.schedules.into_iter().map(row))
}

fn backfill(client: &ApiClient, args: BackfillArgs, json: bool) -> anyhow::Result<()> {
    let BackfillArgs { name, from, to, rerun } = args;
    // With a key, a rerun takes effect once, however often the request is sent.
    let request = client
        .post(&format!("schedules/{name}/backfill"))
        .header("idempotency-key", format!("{:032x}", rand::random::<u128>()));
    let done: Backfilled = block_on(client.json(request.json(&Backfill { from, to, rerun })))?;
    if json {
        return terminal::print_json(&done);
    } else if done.ticks.is_empty() {
        terminal::note("The range has no tick that has passed.");
        return Ok(());
    }
    let row = |tick: TickJob| {
        let note = if tick.is_new { "" } else { "submitted earlier; --rerun submits it again" };
        vec![
            units::timestamp_with_zone(tick.scheduled_for),
            tick.job_id.to_string(),
            note.to_owned(),
        ]
    };
    table::print(&["TICK", "JOB", "NOTE"], done.ticks.into_iter().map(row))
}
