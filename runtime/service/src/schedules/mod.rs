//! Submits the jobs of schedules. Every worker does, and Postgres lets only one have each tick.

mod error;
mod placeholders;
mod timetable;

use chrono::{DateTime, Utc};
use tokio::task::spawn_blocking;

use crate::error_code::ErrorCode;
use crate::store::{BackfillOrigin, ScheduleState, Store, StoreError, StoreResult, Tick};
use crate::wire::{CatchUp, TickJob};
pub(crate) use error::RangeEnd;
use error::ScheduleError;
pub(crate) use timetable::Timetable;

/// Keeps each statement short.
const TICKS_PER_STATEMENT: usize = 20;
const MAX_BACKFILL_TICKS: usize = 1000;

/// Runs on a blocking thread, since finding that a schedule never ticks takes a search through
/// centuries.
async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ScheduleError> + Send + 'static,
) -> StoreResult<T> {
    Ok(spawn_blocking(work).await.map_err(|error| StoreError::Failed(error.to_string()))??)
}

/// Refuses a schedule that could not submit its first job.
pub(crate) async fn check(cron: &str, time_zone: &str, args: &[String]) -> StoreResult<()> {
    let (timetable, args) = (Timetable::new(cron, time_zone)?, args.to_vec());
    run_blocking(move || {
        let first = timetable.next_after(Utc::now()).ok_or(ScheduleError::NeverTicks)?;
        timetable.tick(first, &args).map(drop)
    })
    .await
}

/// Submits some of the schedule's due ticks. A tick whose job is refused stays due, and the schedule
/// shows why.
pub(crate) async fn advance(store: &Store, schedule: &ScheduleState) -> StoreResult<()> {
    let mut outcome = submit_due(store, schedule, TICKS_PER_STATEMENT).await;
    // A queue that is nearly full may have room for one.
    if let Err(StoreError::Refused { code: ErrorCode::QueueFull, .. }) = outcome {
        outcome = submit_due(store, schedule, 1).await;
    }
    match outcome {
        Err(error) if !error.is_transient() => {
            store.postpone_schedule(schedule, &error.to_string()).await
        }
        outcome => outcome,
    }
}

async fn submit_due(store: &Store, schedule: &ScheduleState, max_ticks: usize) -> StoreResult<()> {
    let ScheduleState { cron, time_zone, args, catch_up, ticked_through, now, .. } =
        schedule.clone();
    let (ticks, next) = run_blocking(move || {
        let timetable = Timetable::new(&cron, &time_zone)?;
        let due: Vec<_> = match catch_up {
            CatchUp::All => timetable.between(ticked_through, now).take(max_ticks).collect(),
            CatchUp::Latest => timetable.latest_between(ticked_through, now).into_iter().collect(),
        };
        let next = timetable.next_after(due.last().copied().unwrap_or(ticked_through));
        if due.is_empty() {
            // Nothing has checked a schedule that was put in SQL.
            timetable.tick(next.ok_or(ScheduleError::NeverTicks)?, &args)?;
        }
        Ok((timetable.ticks(&due, &args)?, next))
    })
    .await?;
    store.advance_schedule(schedule, &ticks, next).await
}

/// Submits the past ticks from `first` to `last`. A backfill that was cut short can safely be
/// repeated.
pub(crate) async fn backfill(
    store: &Store,
    schedule: &ScheduleState,
    (first, last): (DateTime<Utc>, DateTime<Utc>),
    origin: &BackfillOrigin,
) -> StoreResult<Vec<TickJob>> {
    let ScheduleState { cron, time_zone, args, now, .. } = schedule.clone();
    let ticks: Vec<Tick> = run_blocking(move || {
        if first > last {
            return Err(ScheduleError::RangeOutOfOrder);
        }
        let timetable = Timetable::new(&cron, &time_zone)?;
        let before_first = first - chrono::TimeDelta::nanoseconds(1);
        let times = timetable.between(before_first, last.min(now)).take(MAX_BACKFILL_TICKS + 1);
        match times.collect::<Vec<_>>() {
            times if times.len() > MAX_BACKFILL_TICKS => Err(ScheduleError::RangeTooLong),
            times => timetable.ticks(&times, &args),
        }
    })
    .await?;
    let mut jobs = Vec::new();
    for some in ticks.chunks(TICKS_PER_STATEMENT) {
        jobs.extend(store.add_backfill_jobs(schedule, some, origin).await?);
    }
    Ok(jobs)
}
