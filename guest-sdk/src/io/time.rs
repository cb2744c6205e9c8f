//! Dates and instants that every format knows as such.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use chrono::format::{Parsed, StrftimeItems};
use chrono::{DateTime, Datelike, NaiveDate, NaiveTime, SecondsFormat, Utc};
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use wisk_abi::data::code;

use super::bad::Problem;
use crate::{Error, Result};

/// The names by which the SDK's deserializers recognise these types.
pub(super) const DATE: &str = "$wisk::Date";
pub(super) const TIMESTAMP: &str = "$wisk::Timestamp";

const MICROS_PER_DAY: i64 = 86_400_000_000;

/// The spellings that have only one meaning.
const DATE_FORMATS: [&str; 8] =
    ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%Y%m%d"];
const TIME_FORMATS: [&str; 6] =
    ["%H:%M:%S%.f", "%H:%M:%S%.f %#z", "%H:%M:%S%.f UTC", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];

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

/// What `text` says, if it is a date in `format` and then at most a time in a usual one.
fn fields(text: &str, format: &str) -> Option<Parsed> {
    let mut date = Parsed::new();
    let rest =
        chrono::format::parse_and_remainder(&mut date, text, StrftimeItems::new(format)).ok()?;
    // `%Y` takes the 26 of 03/04/26 for a year.
    if date.year().is_some_and(|year| year < 1000 && !text.contains(&format!("{:04}", year.abs())))
    {
        return None;
    }
    if rest.is_empty() {
        return Some(date);
    }
    let time = rest.strip_prefix(['T', ' '])?;
    TIME_FORMATS.iter().find_map(|format| {
        let mut all = date.clone();
        chrono::format::parse(&mut all, time, StrftimeItems::new(format)).ok().map(|()| all)
    })
}

fn instant(fields: &Parsed) -> Option<DateTime<Utc>> {
    let offset = fields.offset().unwrap_or(0);
    let local = match (fields.hour_mod_12(), fields.timestamp()) {
        (None, None) => fields.to_naive_date().ok()?.and_time(NaiveTime::MIN),
        _ => fields.to_naive_datetime_with_offset(offset).ok()?,
    };
    DateTime::from_timestamp_micros(
        local.and_utc().timestamp_micros() - i64::from(offset) * 1_000_000,
    )
}

/// Microseconds since 1970, by the first of `formats` that fits, or else a spelling with one meaning.
fn parse_micros(text: &str, formats: &[impl AsRef<str>]) -> Result<i64, Problem> {
    let text = text.trim();
    // What a shuffle or a Parquet file gives, which must be quick.
    if formats.is_empty()
        && let Ok(time) = DateTime::parse_from_rfc3339(text)
    {
        return Ok(time.timestamp_micros());
    }
    let read =
        |format: &str| instant(&fields(text, format)?).filter(|time| time.year().abs() < 100_000);
    let found = formats.iter().map(AsRef::as_ref).chain(DATE_FORMATS).find_map(read);
    found.map(|time| time.timestamp_micros()).ok_or_else(|| {
        let orders = [
            "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y", "%d.%m.%y",
            "%d-%m-%y", "%m-%d-%y",
        ];
        if formats.is_empty() && orders.into_iter().any(|format| read(format).is_some()) {
            let advice =
                "give the order of day, month and year with `date_format`, such as \"%d/%m/%Y\"";
            return Problem::with_code(
                code::AMBIGUOUS_INPUT,
                format!("{text:?} is not guessed: {advice}"),
            );
        }
        Problem::new(format!("{text:?} is not a date in a known `date_format`"))
    })
}

/// The number for the type of this `name`: days or microseconds since 1970.
pub(super) fn parse_number(
    name: &str,
    text: &str,
    formats: &[impl AsRef<str>],
) -> Result<i64, Problem> {
    let micros = parse_micros(text, formats)?;
    match name {
        TIMESTAMP => Ok(micros),
        _ if micros % MICROS_PER_DAY == 0 => Ok(micros / MICROS_PER_DAY),
        _ => Err(Problem::new(format!(
            "{text:?} has a time of day, so it is a `Timestamp` and no `Date`"
        ))),
    }
}

/// Reads the type with this name as its number.
struct Number(&'static str);

impl<'de> Visitor<'de> for Number {
    type Value = i64;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if self.0 == DATE { "a date" } else { "a timestamp" })
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<i64, D::Error> {
        inner.deserialize_str(self)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<i64, E> {
        parse_number(self.0, text, &[""; 0]).map_err(E::custom)
    }

    /// How the SDK's own readers hand over the number. No file's number arrives this way, and
    /// none should: it could count seconds as well as microseconds.
    fn visit_i128<E: de::Error>(self, number: i128) -> Result<i64, E> {
        number.try_into().map_err(E::custom)
    }
}

macro_rules! written_as_text {
    ($type:ident($inner:ty), $name:expr, $from_number:expr) => {
        impl $type {
            /// Reads `text` by a `strftime` format, or else as `str::parse` does.
            pub fn parse(text: &str, format: &str) -> Result<Self> {
                Self::read(text, &[format])
            }

            fn read(text: &str, formats: &[&str]) -> Result<Self> {
                let time = $from_number(parse_number($name, text, formats)?);
                time.map(Self).ok_or_else(|| Error::invalid(format!("{text:?} is out of range")))
            }
        }

        impl FromStr for $type {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                Self::read(text, &[])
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
                serializer.serialize_newtype_struct($name, &self.to_string())
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let number = deserializer.deserialize_newtype_struct($name, Number($name))?;
                $from_number(number)
                    .map(Self)
                    .ok_or_else(|| de::Error::custom("the date is out of range"))
            }
        }
    };
}

written_as_text!(Date(NaiveDate), DATE, |days: i64| days
    .try_into()
    .ok()
    .and_then(NaiveDate::from_epoch_days));
written_as_text!(Timestamp(DateTime<Utc>), TIMESTAMP, DateTime::from_timestamp_micros);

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
