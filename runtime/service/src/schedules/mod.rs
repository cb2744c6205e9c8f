//! Submits the jobs of schedules. Every worker does, and Postgres lets only one have each tick.

mod placeholders;
mod timetable;

use chrono::{DateTime, Utc};
use tokio::task::spawn_blocking;

use crate::store::{BackfillOrigin, ScheduleState, Store, StoreError, StoreResult, Tick};
use crate::wire::{CatchUp, TickJob};
pub(crate) use timetable::{RangeEnd, Timetable};

/// Keeps each statement short.
const TICKS_AT_ONCE: usize = 20;
const MOST_BACKFILL_TICKS: usize = 1000;

/// A schedule or a range that makes no sense. Each message names the field.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ScheduleError {
    #[error("`cron` is not five fields such as `30 2 * * *`: {0}")]
    Cron(String),
    #[error("`cron` names no time that will come")]
    NeverTicks,
    #[error("`time_zone` must be a name such as Europe/Berlin, and there is none called {0:?}")]
    TimeZone(String),
    #[error(
        "`args` has an unknown placeholder at {0:?}; write it like {{{{date}}}}, {{{{time}}}}, \
         {{{{date-1d}}}} or {{{{time-1h:%Y/%m/%d/%H}}}}, and write {{{{{{{{ for two plain braces"
    )]
    Placeholder(String),
    #[error("a schedule's `args` may have 32 KiB in all")]
    ArgumentsTooLong,
    #[error(
        "`{0}` must be a date or a time from 1980 to 2999, such as 2026-03-01 or 2026-03-01T02:30Z"
    )]
    Time(RangeEnd),
    #[error("`from` is later than `to`")]
    RangeOutOfOrder,
    #[error("a backfill may have 1,000 ticks; ask for a shorter range")]
    RangeTooLong,
}

impl From<ScheduleError> for StoreError {
    fn from(error: ScheduleError) -> Self {
        Self::refused(422, "invalid_request", error.to_string())
    }
}

/// A schedule that never ticks takes a search of centuries to find out.
async fn compute<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ScheduleError> + Send + 'static,
) -> StoreResult<T> {
    Ok(spawn_blocking(work).await.map_err(|error| StoreError::Failed(error.to_string()))??)
}

/// Refuses a schedule that could not submit its first job.
pub(crate) async fn check(cron: &str, time_zone: &str, args: &[String]) -> StoreResult<()> {
    let (timetable, args) = (Timetable::new(cron, time_zone)?, args.to_vec());
    compute(move || {
        let first = timetable.next_after(Utc::now()).ok_or(ScheduleError::NeverTicks)?;
        timetable.tick(first, &args).map(drop)
    })
    .await
}

/// Submits some of the schedule's due ticks. A tick whose job is refused stays due, and the schedule
/// shows why.
pub(crate) async fn advance(store: &Store, schedule: &ScheduleState) -> StoreResult<()> {
    let mut outcome = submit_due(store, schedule, TICKS_AT_ONCE).await;
    // A queue that is nearly full may have room for one.
    if let Err(StoreError::Refused { status: 429, .. }) = outcome {
        outcome = submit_due(store, schedule, 1).await;
    }
    match outcome {
        Err(error) if !error.is_transient() => {
            store.postpone_schedule(schedule, &error.to_string()).await
        }
        outcome => outcome,
    }
}

async fn submit_due(store: &Store, schedule: &ScheduleState, most: usize) -> StoreResult<()> {
    let ScheduleState { cron, time_zone, args, catch_up, ticked_through, now, .. } =
        schedule.clone();
    let (ticks, next) = compute(move || {
        let timetable = Timetable::new(&cron, &time_zone)?;
        let due: Vec<_> = match catch_up {
            CatchUp::All => timetable.between(ticked_through, now).take(most).collect(),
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

/// Submits the past ticks from `first` to `last`. One that is cut short can be repeated.
pub(crate) async fn backfill(
    store: &Store,
    schedule: &ScheduleState,
    (first, last): (DateTime<Utc>, DateTime<Utc>),
    origin: &BackfillOrigin,
) -> StoreResult<Vec<TickJob>> {
    let ScheduleState { cron, time_zone, args, now, .. } = schedule.clone();
    let ticks: Vec<Tick> = compute(move || {
        if first > last {
            return Err(ScheduleError::RangeOutOfOrder);
        }
        let timetable = Timetable::new(&cron, &time_zone)?;
        let before_first = first - chrono::TimeDelta::nanoseconds(1);
        let times = timetable.between(before_first, last.min(now)).take(MOST_BACKFILL_TICKS + 1);
        match times.collect::<Vec<_>>() {
            times if times.len() > MOST_BACKFILL_TICKS => Err(ScheduleError::RangeTooLong),
            times => timetable.ticks(&times, &args),
        }
    })
    .await?;
    let mut jobs = Vec::new();
    for some in ticks.chunks(TICKS_AT_ONCE) {
        jobs.extend(store.add_backfill_jobs(schedule, some, origin).await?);
    }
    Ok(jobs)
}
