//! When a schedule ticks: a cron expression in a time zone.

use std::iter;

use chrono::{DateTime, Datelike, Utc};
use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::civil;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use super::error::{RangeEnd, ScheduleError};
use super::placeholders;
use crate::store::Tick;

const MAX_CRON_CHARS: usize = 1000;

pub(crate) struct Timetable {
    cron: Cron,
    zone: TimeZone,
}

fn utc(time: Timestamp) -> Option<DateTime<Utc>> {
    DateTime::from_timestamp(time.as_second(), time.subsec_nanosecond().try_into().ok()?)
}

impl Timetable {
    pub fn new(cron: &str, time_zone: &str) -> Result<Self, ScheduleError> {
        if cron.len() > MAX_CRON_CHARS || !cron.is_ascii() {
            return Err(ScheduleError::Cron("it may have 1,000 ASCII characters".to_owned()));
        }
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed);
        // As in Vixie cron, `0 2,14 * * *` then ticks twice on the days when the clocks change too.
        let parser = parser.fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let cron = parser.parse(cron).map_err(|error| ScheduleError::Cron(error.to_string()))?;
        let zone = TimeZone::get(time_zone).ok().filter(|zone| !zone.is_unknown());
        let unknown = || ScheduleError::TimeZone(time_zone.chars().take(100).collect());
        Ok(Self { cron, zone: zone.ok_or_else(unknown)? })
    }

    /// Drops the fraction of a second, which no tick has.
    fn local(&self, time: DateTime<Utc>) -> Option<ZonedDateTime> {
        Some(Timestamp::from_second(time.timestamp()).ok()?.to_zoned_datetime(self.zone.clone()))
    }

    pub fn next_after(&self, time: DateTime<Utc>) -> Option<DateTime<Utc>> {
        let next = self.cron.find_next_occurrence(&self.local(time)?, false).ok()?;
        utc(next.timestamp()).filter(|next| *next > time)
    }

    /// The ticks after `after`, up to and with `last`.
    pub fn between(
        &self,
        after: DateTime<Utc>,
        last: DateTime<Utc>,
    ) -> impl Iterator<Item = DateTime<Utc>> {
        iter::successors(self.next_after(after), |tick| self.next_after(*tick))
            .take_while(move |tick| *tick <= last)
    }

    /// The last of [`Self::between`], without a walk through all of them.
    pub fn latest_between(
        &self,
        after: DateTime<Utc>,
        last: DateTime<Utc>,
    ) -> Option<DateTime<Utc>> {
        let latest = self.cron.find_previous_occurrence(&self.local(last)?, true).ok()?;
        utc(latest.timestamp()).filter(|latest| *latest > after)
    }

    pub fn tick(&self, at: DateTime<Utc>, args: &[String]) -> Result<Tick, ScheduleError> {
        let local = self.local(at).ok_or(ScheduleError::NeverTicks)?;
        Ok(Tick { at, args: placeholders::fill(args, &local)? })
    }

    pub fn ticks(
        &self,
        times: &[DateTime<Utc>],
        args: &[String],
    ) -> Result<Vec<Tick>, ScheduleError> {
        times.iter().map(|at| self.tick(*at, args)).collect()
    }

    /// Reads one end of a range. A date alone stands for the whole day.
    pub fn parse_time(&self, text: &str, end: RangeEnd) -> Result<DateTime<Utc>, ScheduleError> {
        let in_zone = |time: civil::DateTime| self.zone.to_timestamp(time).ok();
        let parse = || {
            if let Ok(instant) = text.parse::<Timestamp>() {
                return utc(instant);
            }
            let time: civil::DateTime = text.parse().ok()?;
            if end == RangeEnd::To && !text.contains(['T', 't', ' ']) {
                let next_day = utc(in_zone(time.tomorrow().ok()?)?)?;
                return Some(next_day - chrono::TimeDelta::seconds(1));
            }
            utc(in_zone(time)?)
        };
        parse().filter(|time| (1980..3000).contains(&time.year())).ok_or(ScheduleError::Time(end))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The local times of the ticks from one time to another.
    fn ticks(cron: &str, zone: &str, from: &str, to: &str) -> Vec<String> {
        let timetable = Timetable::new(cron, zone).unwrap();
        let after = timetable.parse_time(from, RangeEnd::From).unwrap();
        let last = timetable.parse_time(to, RangeEnd::To).unwrap();
        let times: Vec<_> = timetable.between(after, last).collect();
        assert_eq!(timetable.latest_between(after, last), times.last().copied());
        let ticks = timetable.ticks(&times, &["{{time:%d %H:%M %z}}".to_owned()]).unwrap();
        ticks.into_iter().flat_map(|tick| tick.args).collect()
    }

    #[test]
    fn a_fixed_time_that_the_clocks_skip_ticks_when_they_jump() {
        assert_eq!(
            ticks("30 2 * * *", "Europe/Berlin", "2026-03-28", "2026-03-29"),
            ["28 02:30 +0100", "29 03:00 +0200"]
        );
        assert_eq!(
            ticks("0,30 2 * * *", "Europe/Berlin", "2026-03-29", "2026-03-29"),
            ["29 03:00 +0200"]
        );
    }

    #[test]
    fn a_fixed_time_that_the_clocks_repeat_ticks_only_the_first_time() {
        assert_eq!(
            ticks("30 2,14 * * *", "Europe/Berlin", "2026-10-25", "2026-10-25"),
            ["25 02:30 +0200", "25 14:30 +0100"]
        );
        assert_eq!(
            ticks("30 2 * * *", "Europe/Berlin", "2026-10-25", "2026-10-25T02:45+01:00"),
            ["25 02:30 +0200"]
        );
    }

    #[test]
    fn a_wildcard_follows_real_time_through_both_changes() {
        assert_eq!(
            ticks("30 * * * *", "Europe/Berlin", "2026-03-29T01:00", "2026-03-29T04:00"),
            ["29 01:30 +0100", "29 03:30 +0200"]
        );
        assert_eq!(
            ticks("30 * * * *", "Europe/Berlin", "2026-10-25T02:00", "2026-10-25T04:00"),
            ["25 02:30 +0200", "25 02:30 +0100", "25 03:30 +0100"]
        );
    }

    #[test]
    fn days_are_numbered_and_combined_as_in_cron() {
        let sundays_and_the_third = ticks("0 6 3 * 0", "UTC", "2026-03-01", "2026-03-08");
        assert_eq!(sundays_and_the_third, ["01 06:00 +0000", "03 06:00 +0000", "08 06:00 +0000"]);
        assert_eq!(ticks("@monthly", "UTC", "2026-03-02", "2026-04-30"), ["01 00:00 +0000"]);
    }
}
