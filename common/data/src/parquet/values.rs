//! Converts one value of a guest's row to its column's type. A value that does not fit is refused.

use std::borrow::Cow;

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Timelike, Utc};
use wisk_abi::Fault;
use wisk_abi::data::decimal::{Decimal, resize_signed};
use wisk_abi::data::{DataType, TimeUnit};

use crate::message_pack::{MessagePackToken, bad_record, scalar_text};

const NANOS_PER_SECOND: i128 = 1_000_000_000;

/// For a column that is stored as INT32 or INT64.
pub(super) fn integer(token: MessagePackToken, data_type: &DataType) -> Option<i64> {
    let number = match (token, data_type) {
        (_, &DataType::Decimal { precision, scale }) => unscaled(token, precision, scale)?,
        (MessagePackToken::Integer(number), _) => number,
        (MessagePackToken::Text(text), _) => ticks(text, data_type)?,
        _ => return None,
    };
    match data_type {
        DataType::Int8 => i8::try_from(number).ok().map(i64::from),
        DataType::Int16 => i16::try_from(number).ok().map(i64::from),
        DataType::Int32 | DataType::Date | DataType::Time { unit: TimeUnit::Millis, .. } => {
            i32::try_from(number).ok().map(i64::from)
        }
        DataType::UInt8 => u8::try_from(number).ok().map(i64::from),
        DataType::UInt16 => u16::try_from(number).ok().map(i64::from),
        DataType::UInt32 => u32::try_from(number).ok().map(i64::from),
        DataType::UInt64 => u64::try_from(number).ok().map(u64::cast_signed),
        _ => number.try_into().ok(),
    }
}

/// A date's or a time's text, in its column's unit.
fn ticks(text: &str, data_type: &DataType) -> Option<i128> {
    let (seconds, nanos, unit) = match *data_type {
        DataType::Date => return Some(text.parse::<NaiveDate>().ok()?.to_epoch_days().into()),
        DataType::Timestamp => {
            return Some(text.parse::<DateTime<Utc>>().ok()?.timestamp_micros().into());
        }
        DataType::Time { unit, .. } => {
            let time: NaiveTime = text.parse().ok()?;
            (time.num_seconds_from_midnight().into(), time.nanosecond(), unit)
        }
        DataType::DateTime { unit, is_utc } => {
            let time = if is_utc {
                text.parse()
            } else {
                text.parse().map(|local: NaiveDateTime| local.and_utc())
            };
            time.ok().map(|time| (time.timestamp(), time.nanosecond(), unit))?
        }
        _ => return None,
    };
    let (nanos, per_tick) = (i64::from(nanos), unit.nanos());
    let per_second = NANOS_PER_SECOND / i128::from(per_tick);
    (nanos % per_tick == 0).then(|| i128::from(seconds) * per_second + i128::from(nanos / per_tick))
}

fn unscaled(token: MessagePackToken, precision: u32, scale: u32) -> Option<i128> {
    let number = match token {
        MessagePackToken::Bytes(stored) => {
            let mut bytes = [0; 16];
            resize_signed(stored, &mut bytes)?;
            i128::from_be_bytes(bytes)
        }
        // A float counts as its shortest text, so 0.1 is one tenth.
        _ => Decimal::parse(&scalar_text(token)?)?.at_scale(scale)?,
    };
    10_u128
        .checked_pow(precision)
        .is_none_or(|limit| number.unsigned_abs() < limit)
        .then_some(number)
}

pub(super) fn float(token: MessagePackToken) -> Option<f64> {
    match token {
        MessagePackToken::Float32(number) => Some(number.into()),
        MessagePackToken::Float64(number) => Some(number),
        MessagePackToken::Integer(number) => {
            Some(number as f64).filter(|float| *float as i128 == number)
        }
        // A dynamic row has no other way to hold NaN and infinity.
        MessagePackToken::Text(text) => text.parse().ok().filter(|float: &f64| !float.is_finite()),
        _ => None,
    }
}

pub(super) fn bytes<'a>(token: MessagePackToken<'a>, data_type: &DataType) -> Option<&'a [u8]> {
    match (token, data_type) {
        (MessagePackToken::Bytes(bytes), DataType::Bytes) => Some(bytes),
        (_, DataType::Bytes) => None,
        (MessagePackToken::Text(text), _) => Some(text.as_bytes()),
        (MessagePackToken::Bytes(bytes), _) => str::from_utf8(bytes).is_ok().then_some(bytes),
        _ => None,
    }
}

pub(super) fn fixed_bytes<'a>(
    token: MessagePackToken<'a>,
    data_type: &DataType,
    length: usize,
) -> Option<Cow<'a, [u8]>> {
    let resized = |number: &[u8]| {
        let mut bytes = vec![0; length];
        resize_signed(number, &mut bytes).map(|()| bytes.into())
    };
    match (token, data_type) {
        (MessagePackToken::Bytes(stored), DataType::Decimal { .. }) => resized(stored),
        (_, &DataType::Decimal { precision, scale }) => {
            resized(&unscaled(token, precision, scale)?.to_be_bytes())
        }
        (MessagePackToken::Text(text), DataType::Uuid) => {
            let digits = text.replace('-', "");
            let is_whole = digits.len() == 32 && !digits.starts_with('+');
            let number = u128::from_str_radix(&digits, 16).ok().filter(|_| is_whole)?;
            Some(number.to_be_bytes().to_vec().into())
        }
        (MessagePackToken::Bytes(bytes), _) if bytes.len() == length => Some(bytes.into()),
        _ => None,
    }
}

#[cold]
pub(super) fn type_mismatch(token: MessagePackToken, column: &str, data_type: &DataType) -> Fault {
    let advice = match data_type {
        DataType::Decimal { .. } => "; round it, or give the column more digits with `decimal`",
        DataType::Time { unit: TimeUnit::Micros, .. }
        | DataType::DateTime { unit: TimeUnit::Micros, .. } => {
            "; round it to microseconds, or save the column with `nanoseconds` or `as_text`"
        }
        DataType::Date | DataType::DateTime { .. } | DataType::Uuid => {
            "; save the column with `as_text`"
        }
        _ => "",
    };
    let value = scalar_text(token).map_or_else(
        || "it".to_owned(),
        |text| format!("{:?}", text.chars().take(80).collect::<String>()),
    );
    bad_record(format!(
        "{} does not fit the type of the column `{column}`: {data_type} cannot hold {value}{advice}",
        token.kind()
    ))
}
