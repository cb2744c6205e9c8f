//! The types `Date` and `Timestamp`, which every format recognises.

use std::cell::Cell;
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use chrono::{DateTime, NaiveDate, SecondsFormat, Utc};
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::convert::{ConversionRules, Converter, Scalar, iso_date};
use super::known_types::{DATE_NEWTYPE, TIMESTAMP_NEWTYPE};
use super::parquet::takes_time_as_number;
use super::record_error::RecordError;
use crate::{Error, Result, walk};

/// A day. It is a date in Parquet, and `2026-03-04` in text. It dereferences to chrono's type.
///
/// ```
/// # use wisk_sdk::prelude::*;
/// assert_eq!("4 March 2026".parse::<Date>()?.to_string(), "2026-03-04");
/// assert!("03/04/2026".parse::<Date>().is_err());
/// assert_eq!(Date::parse("03/04/2026", "%m/%d/%Y")?.to_string(), "2026-03-04");
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Date(pub NaiveDate);

/// An instant, kept to the microsecond. It is a timestamp in Parquet, and RFC 3339 in text. One
/// that is written with no offset is taken as UTC. It dereferences to chrono's type.
///
/// ```
/// # use wisk_sdk::prelude::*;
/// let time = Timestamp::parse("04/Mar/2026:00:30:00 +0100", "%d/%b/%Y:%T %z")?;
/// assert_eq!(time.to_string(), "2026-03-03T23:30:00Z");
/// assert_eq!(time.date(), "2026-03-03".parse()?);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub DateTime<Utc>);

const DATE_CACHE_SIZE: usize = 4096;

thread_local! {
    static DATE_CACHE: [Cell<(i32, Option<NaiveDate>)>; DATE_CACHE_SIZE] =
        const { [const { Cell::new((0, None)) }; _] };
}

/// A cached `NaiveDate::from_epoch_days`, which alone takes longer than the rest of a row. Most
/// tables have few distinct days.
#[inline(always)]
fn date_from_epoch_days(days: i64) -> Option<NaiveDate> {
    #[cold]
    fn fill_slot(days: i32, slot: &Cell<(i32, Option<NaiveDate>)>) -> Option<NaiveDate> {
        slot.set((days, NaiveDate::from_epoch_days(days)));
        slot.get().1
    }
    let days = i32::try_from(days).ok()?;
    DATE_CACHE.with(|dates| {
        let slot = &dates[days.cast_unsigned() as usize % DATE_CACHE_SIZE];
        match slot.get() {
            (known, Some(date)) if known == days => Some(date),
            _ => fill_slot(days, slot),
        }
    })
}

/// Parses `text` as days since 1970 if `name` is `Date`'s, and otherwise as microseconds.
fn parse_number(name: &str, text: &str, rules: &ConversionRules) -> Result<i64, RecordError> {
    let text = Converter { value: Scalar::Text(text.into()), rules };
    Ok(if name == DATE_NEWTYPE {
        text.date()?.to_epoch_days().into()
    } else {
        text.instant()?.timestamp_micros()
    })
}

/// Reads a `Date` as days since 1970, or a `Timestamp` as microseconds. It holds the type's newtype
/// name.
struct EpochNumberVisitor(&'static str);

impl<'de> Visitor<'de> for EpochNumberVisitor {
    type Value = i64;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if self.0 == DATE_NEWTYPE { "a date" } else { "a timestamp" })
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<i64, D::Error> {
        inner.deserialize_str(self)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<i64, E> {
        match iso_date(text) {
            Some(date) if self.0 == DATE_NEWTYPE => Ok(date.to_epoch_days().into()),
            _ => parse_number(self.0, text, &ConversionRules::default()).map_err(E::custom),
        }
    }

    /// The SDK's own readers pass the number as an `i128`. A plain number in a file never arrives
    /// this way, and must not, since its unit is unknown.
    #[inline(always)]
    fn visit_i128<E: de::Error>(self, number: i128) -> Result<i64, E> {
        number.try_into().map_err(E::custom)
    }
}

macro_rules! written_as_text {
    ($type:ident($inner:ty), $name:expr, $to_number:expr, $from_number:expr) => {
        impl $type {
            /// Reads `text` by a `strftime` format, or else as `str::parse` does where that
            /// puts the day and the month in no other order.
            pub fn parse(text: &str, format: &str) -> Result<Self> {
                Self::read(text, vec![format.to_owned()])
            }

            fn read(text: &str, date_formats: Vec<String>) -> Result<Self> {
                let rules = ConversionRules { date_formats, ..ConversionRules::default() };
                let time = $from_number(parse_number($name, text, &rules)?);
                time.map(Self).ok_or_else(|| Error::invalid(format!("{text:?} is out of range")))
            }
        }

        impl FromStr for $type {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                Self::read(text, Vec::new())
            }
        }

        impl Deref for $type {
            type Target = $inner;

            fn deref(&self) -> &$inner {
                &self.0
            }
        }

        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                if takes_time_as_number::<S>() || walk::is_walker::<S>() {
                    return serializer.serialize_newtype_struct($name, &$to_number(&self.0));
                }
                serializer.serialize_newtype_struct($name, &self.to_string())
            }
        }

        impl<'de> Deserialize<'de> for $type {
            #[inline(always)]
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let number =
                    deserializer.deserialize_newtype_struct($name, EpochNumberVisitor($name))?;
                $from_number(number)
                    .map(Self)
                    .ok_or_else(|| de::Error::custom("the date is out of range"))
            }
        }
    };
}

written_as_text!(Date(NaiveDate), DATE_NEWTYPE, NaiveDate::to_epoch_days, date_from_epoch_days);
written_as_text!(
    Timestamp(DateTime<Utc>),
    TIMESTAMP_NEWTYPE,
    DateTime::timestamp_micros,
    DateTime::from_timestamp_micros
);

impl Timestamp {
    /// The day in UTC.
    pub fn date(&self) -> Date {
        Date(self.0.date_naive())
    }
}

impl fmt::Display for Date {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.to_rfc3339_opts(SecondsFormat::AutoSi, true))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_day_is_the_one_that_chrono_finds() {
        for days in (-5000..5000).flat_map(|days| [days, days, days + 4096, i32::MAX, days]) {
            assert_eq!(date_from_epoch_days(days.into()), NaiveDate::from_epoch_days(days));
        }
    }
}
