//! Quantities as people read them.

use chrono::{DateTime, Local, NaiveDateTime, Utc};
use wisk_service::wire::{Job, JobState};

pub fn duration(milliseconds: u64) -> String {
    let seconds = milliseconds / 1000;
    match seconds {
        0 => format!("{milliseconds} ms"),
        1..60 => format!("{seconds}.{} s", milliseconds % 1000 / 100),
        60..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        3600..86_400 => format!("{} h {} min", seconds / 3600, seconds % 3600 / 60),
        _ => format!("{} d {} h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

/// `count(2, "task")` is "2 tasks".
pub fn count(number: impl Into<u64>, noun: &str) -> String {
    match number.into() {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

pub fn bytes(count: u64) -> String {
    indicatif::HumanBytes(count).to_string()
}

/// Formats a time in this machine's time zone.
pub fn timestamp(time: DateTime<Utc>) -> String {
    time.with_timezone(&Local).format("%Y-%m-%d %H:%M:%S").to_string()
}

/// Formats a time with its offset, for users who will compare it with another zone's.
pub fn timestamp_with_zone(time: DateTime<Utc>) -> String {
    time.with_timezone(&Local).format("%Y-%m-%d %H:%M %:z").to_string()
}

/// RFC 3339, or a date and a time in this machine's time zone.
pub fn parse_timestamp(text: &str) -> Result<DateTime<Utc>, String> {
    if let Ok(time) = text.parse() {
        return Ok(time);
    }
    let local = ["%F %R", "%F %T", "%FT%R", "%FT%T"]
        .iter()
        .find_map(|format| NaiveDateTime::parse_from_str(text, format).ok())
        .ok_or("it must be like '2026-03-01 02:30' or 2026-03-01T02:30:00Z")?;
    let time = local.and_local_timezone(Local).earliest().ok_or("the clocks skip that time")?;
    Ok(time.to_utc())
}

/// Formats the time from `start` to `end`, or to now.
pub fn span(start: DateTime<Utc>, end: Option<DateTime<Utc>>) -> String {
    let span = end.unwrap_or_else(Utc::now) - start;
    duration(span.num_milliseconds().try_into().unwrap_or(0))
}

/// The running time of the job's latest attempt.
pub fn running_time(job: &Job) -> Option<String> {
    Some(span(job.started_at.filter(|_| job.state != JobState::Queued)?, job.finished_at))
}

/// Enough of a digest to tell modules apart.
pub fn short_digest(digest: &str) -> String {
    format!("{digest:.12}")
}
