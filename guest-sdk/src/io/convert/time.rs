//! Values as dates and times.

use chrono::format::{Fixed, Item, Numeric, Parsed, StrftimeItems};
use chrono::{DateTime, Datelike, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime};

use wisk_abi::FaultCode;

use super::{Converter, EpochUnit, Scalar};
use crate::io::record_error::RecordError;

/// The date formats that can be read in only one way.
const DATE_FORMATS: [&str; 8] =
    ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%Y%m%d"];
const TIME_FORMATS: [&str; 6] =
    ["%H:%M:%S%.f", "%H:%M:%S%.f %#z", "%H:%M:%S%.f UTC", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];

/// Formats for which only the job can know the order of day and month.
const AMBIGUOUS_FORMATS: [&str; 11] = [
    "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%m.%d.%Y", "%d/%m/%y", "%m/%d/%y", "%d.%m.%y",
    "%m.%d.%y", "%d-%m-%y", "%m-%d-%y",
];
const NANOS_PER_SECOND: i128 = 1_000_000_000;

/// Parses `2026-03-04`, the form of nearly every date, much faster than a chrono format does.
#[inline]
pub(in crate::io) fn iso_date(text: &str) -> Option<NaiveDate> {
    let [year @ .., b'-', m1, m2, b'-', d1, d2] = <[u8; 10]>::try_from(text.as_bytes()).ok()?
    else {
        return None;
    };
    let number = |digits: &[u8]| {
        digits.iter().try_fold(0, |sum, &digit| Some(10 * sum + char::from(digit).to_digit(10)?))
    };
    NaiveDate::from_ymd_opt(number(&year)? as i32, number(&[m1, m2])?, number(&[d1, d2])?)
}

/// Parses a date in `format`, optionally followed by a time in one of `TIME_FORMATS`.
fn parse_fields(text: &str, format: &str) -> Option<Parsed> {
    // chrono would accept 2026111 too, which could be 11 January or 1 November.
    if format.starts_with("%Y%m%d") && !text.get(..8)?.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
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

fn read(text: &str, format: &str) -> Option<DateTime<FixedOffset>> {
    let fields = parse_fields(text, format)?;
    let offset = fields.offset().unwrap_or(0);
    let local = match (fields.hour_mod_12(), fields.timestamp()) {
        (None, None) => fields.to_naive_date().ok()?.and_time(NaiveTime::MIN),
        _ => fields.to_naive_datetime_with_offset(offset).ok()?,
    };
    let time = local.and_local_timezone(FixedOffset::east_opt(offset)?).single();
    time.filter(|time| time.year().abs() < 100_000)
}

/// Whether the text names a time zone other than UTC. chrono would silently ignore the name that
/// `%Z` matches.
fn has_unknown_zone(text: &str, format: &str) -> bool {
    let is_utc = |word: &str| {
        ["UTC", "GMT", "Z"].contains(&word.trim_start_matches(|c: char| c.is_ascii_digit()))
    };
    format.contains("%Z")
        && StrftimeItems::new(format).any(|item| item == Item::Fixed(Fixed::TimezoneName))
        && parse_fields(text, format).is_some_and(|fields| fields.offset().is_none())
        && !text.split([' ', ':', '.']).any(is_utc)
}

/// The order of a format's numbers for year, month and day, such as `dmy`.
fn date_field_order(format: &str) -> String {
    let letter = |item| match item {
        Item::Numeric(Numeric::Year | Numeric::YearMod100, _) => Some('y'),
        Item::Numeric(Numeric::Month, _) => Some('m'),
        Item::Numeric(Numeric::Day, _) => Some('d'),
        _ => None,
    };
    StrftimeItems::new(format).filter_map(letter).collect()
}

/// Whether a built-in format would read the numbers in another order than a format that the job
/// named.
fn date_orders_conflict(usual: &str, named: &str) -> bool {
    match (&*date_field_order(usual), &*date_field_order(named)) {
        (usual, named) if usual == named || usual.len() < 3 || named.len() < 3 => false,
        // A year of four digits and a separator cannot be taken for a day or a month.
        ("ymd", "dmy" | "mdy") => usual == "%Y%m%d",
        _ => true,
    }
}

impl Converter<'_, '_> {
    /// A time that is written with no offset counts as UTC.
    pub(in crate::io) fn instant(&self) -> Result<DateTime<FixedOffset>, RecordError> {
        let formats = &self.rules.date_formats;
        let text = match self.value {
            Scalar::Date(date) => return Ok(date.and_time(NaiveTime::MIN).and_utc().into()),
            Scalar::DateTime { time, .. } => return Ok(time.and_utc().into()),
            _ if self.value.is_number() => self.value.to_text(),
            _ => self.value.as_text().map(Into::into),
        };
        let text = text.as_deref().map(str::trim).filter(|text| !text.is_empty());
        let text = text.ok_or_else(|| self.type_error("a date or a timestamp"))?;
        // A fast path for RFC 3339, which a shuffle and most programs write.
        if formats.is_empty()
            && let Ok(time) = DateTime::parse_from_rfc3339(text)
        {
            return Ok(time);
        }
        if let Some((time, format)) = formats.iter().find_map(|it| Some((read(text, it)?, it))) {
            return if has_unknown_zone(text, format) {
                let reason = format!(
                    "{text:?} names its time zone, and only UTC, GMT or an offset can be read"
                );
                Err(RecordError::with_code(FaultCode::AmbiguousInput, reason))
            } else {
                Ok(time)
            };
        }
        if let Some(unit) = self.rules.epoch_unit
            && let Ok(Some(number)) = self.exact_decimal()
        {
            let nanos = match unit {
                EpochUnit::Days => number.at_scale(9).and_then(|nanos| nanos.checked_mul(86_400)),
                EpochUnit::Seconds => number.at_scale(9),
                EpochUnit::Millis => number.at_scale(6),
                EpochUnit::Micros => number.at_scale(3),
                EpochUnit::Nanos => number.at_scale(0),
            };
            let time = nanos.and_then(|nanos| {
                let seconds = nanos.div_euclid(NANOS_PER_SECOND).try_into().ok()?;
                DateTime::from_timestamp(seconds, nanos.rem_euclid(NANOS_PER_SECOND) as u32)
            });
            // Outside these years, the number more likely counts a smaller unit.
            let time = time.filter(|time| (0..=9999).contains(&time.year()));
            return time
                .map(Into::into)
                .ok_or_else(|| self.type_error("a time up to the year 9999 in the `epoch_unit`"));
        }
        let usual =
            DATE_FORMATS.into_iter().filter(|_| !self.value.is_number()).find_map(|usual| {
                read(text, usual)
                    .filter(|_| !formats.iter().any(|named| date_orders_conflict(usual, named)))
            });
        usual.ok_or_else(|| self.unknown_date(text))
    }

    #[cold]
    fn unknown_date(&self, text: &str) -> RecordError {
        let has_format = !self.rules.date_formats.is_empty();
        let is_count = self.value.is_number()
            || (text.len() > 8 && text.parse::<f64>().is_ok_and(f64::is_finite));
        let advice = match () {
            () if has_format => None,
            () if is_count => {
                Some("say what the number counts with `epoch_unit`, or give a `date_format`")
            }
            () => (AMBIGUOUS_FORMATS.iter().any(|format| read(text, format).is_some())).then_some(
                "give the order of day, month and year with `date_format`, such as \"%d/%m/%Y\"",
            ),
        };
        match advice {
            Some(advice) => RecordError::with_code(
                FaultCode::AmbiguousInput,
                format!("{text:?} is not guessed: {advice}"),
            ),
            None => self.type_error("a date in a known `date_format`"),
        }
    }

    #[inline(always)]
    pub(in crate::io) fn date(&self) -> Result<NaiveDate, RecordError> {
        match self.value {
            Scalar::Date(date) => Ok(date),
            _ => self.parse_date(),
        }
    }

    #[inline(never)]
    fn parse_date(&self) -> Result<NaiveDate, RecordError> {
        if self.rules.date_formats.is_empty()
            && let Some(date) = self.value.as_text().and_then(iso_date)
        {
            return Ok(date);
        }
        match self.instant()?.naive_utc() {
            time if time.time() == NaiveTime::MIN => Ok(time.date()),
            time => Err(RecordError::new(format!(
                "{time:?} has a time of day, so it is a `Timestamp` and no `Date`"
            ))),
        }
    }

    /// Refuses a time with an offset, since dropping the offset and applying it would give
    /// different times.
    pub(in crate::io) fn local_time(&self) -> Result<NaiveDateTime, RecordError> {
        let time = self.instant()?;
        let is_utc = time.offset().local_minus_utc() == 0;
        is_utc
            .then(|| time.naive_utc())
            .ok_or_else(|| self.type_error("a time without an offset; read it into a `DateTime`"))
    }

    pub(in crate::io) fn time_of_day(&self) -> Result<NaiveTime, RecordError> {
        if let Scalar::Time(time) = self.value {
            return Ok(time);
        }
        let read = |format: &str| {
            let mut fields = Parsed::new();
            chrono::format::parse(
                &mut fields,
                self.value.as_text()?.trim(),
                StrftimeItems::new(format),
            )
            .ok()?;
            let is_only_time = fields.day().is_none() && fields.offset().unwrap_or(0) == 0;
            fields.to_naive_time().ok().filter(|_| is_only_time)
        };
        let mut formats = self.rules.date_formats.iter().map(String::as_str).chain(TIME_FORMATS);
        formats.find_map(read).ok_or_else(|| self.type_error("a time of day"))
    }
}
