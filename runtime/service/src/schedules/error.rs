//! Why a schedule, or the range of a backfill, is refused.

use std::fmt;

use crate::error_code::ErrorCode;
use crate::store::StoreError;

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
        Self::refused(422, ErrorCode::InvalidRequest, error.to_string())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RangeEnd {
    From,
    To,
}

impl fmt::Display for RangeEnd {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if *self == Self::From { "from" } else { "to" })
    }
}
