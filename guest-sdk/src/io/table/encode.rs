//! From a scalar to Postgres' binary form. What the column would round or cut is refused.

use chrono::{NaiveDateTime, NaiveTime, Timelike};
use serde::Deserialize;
use wisk_abi::data::table::SqlType;

use super::numeric;
use super::wire::{self, EPOCH_DAYS, EPOCH_MICROS, JSONB_VERSION, MICROS_PER_DAY};
use crate::io::convert::{ConversionRules, Converter, Scalar};
use crate::io::record_error::RecordError;

pub(super) fn rules() -> ConversionRules {
    ConversionRules { has_binary: true, ..ConversionRules::default() }
}

/// Appends the value with its length. A text for a JSON column is taken to be JSON already.
#[inline]
pub(super) fn push_scalar(
    value: Scalar,
    sql_type: SqlType,
    rules: &ConversionRules,
    out: &mut Vec<u8>,
) -> Result<(), RecordError> {
    if let Scalar::Null = value {
        wire::push_null(out);
        return Ok(());
    }
    let value = Converter { value, rules };
    let is = |word| value.value.as_text() == Some(word);
    let (is_negative_infinity, is_infinity, is_end_of_day) =
        (is("-infinity"), is("infinity"), is("24:00:00"));
    wire::push_value(out, |out| {
        match sql_type {
            SqlType::Bool => out.push(bool::deserialize(value)?.into()),
            SqlType::Int16 => out.extend(i16::deserialize(value)?.to_be_bytes()),
            SqlType::Int32 => out.extend(i32::deserialize(value)?.to_be_bytes()),
            SqlType::Int64 => out.extend(i64::deserialize(value)?.to_be_bytes()),
            SqlType::Float32 => out.extend(f32::deserialize(value)?.to_be_bytes()),
            SqlType::Float64 => out.extend(f64::deserialize(value)?.to_be_bytes()),
            SqlType::Numeric { scale } => {
                let text = value.value.to_text().ok_or_else(|| value.type_error("a number"))?;
                numeric::encode(text.trim(), scale, out)?;
            }
            SqlType::Text | SqlType::Json | SqlType::Jsonb => {
                out.extend((sql_type == SqlType::Jsonb).then_some(JSONB_VERSION));
                match value.value.as_text() {
                    Some(text) => out.extend_from_slice(text.as_bytes()),
                    None => out.extend_from_slice(String::deserialize(value)?.as_bytes()),
                }
            }
            SqlType::Bytes => out.extend_from_slice(&value.bytes()?),
            SqlType::Uuid => {
                out.extend(uuid(&value.value).ok_or_else(|| value.type_error("a UUID"))?)
            }
            SqlType::Date if is_negative_infinity => out.extend(i32::MIN.to_be_bytes()),
            SqlType::Date if is_infinity => out.extend(i32::MAX.to_be_bytes()),
            SqlType::Date => out.extend((value.date()?.to_epoch_days() - EPOCH_DAYS).to_be_bytes()),
            SqlType::Time { .. } if is_end_of_day => out.extend(MICROS_PER_DAY.to_be_bytes()),
            SqlType::Time { precision } => {
                out.extend(micros_of_day(value.time_of_day()?, precision)?.to_be_bytes());
            }
            SqlType::Timestamp { .. } if is_negative_infinity => out.extend(i64::MIN.to_be_bytes()),
            SqlType::Timestamp { .. } if is_infinity => out.extend(i64::MAX.to_be_bytes()),
            SqlType::Timestamp { precision, is_utc } => {
                let time =
                    if is_utc { value.instant()?.naive_utc() } else { value.local_time()? };
                out.extend(micros_since_2000(time, precision)?.to_be_bytes());
            }
        }
        Ok(())
    })
}

fn micros_of_day(time: NaiveTime, precision: u8) -> Result<i64, RecordError> {
    // A leap second has more nanoseconds than a second does.
    let (nanos, step) = (time.nanosecond(), 10_u32.pow(9 - u32::from(precision.min(6))));
    if nanos % step != 0 || nanos >= 1_000_000_000 {
        return Err(RecordError::new(format!(
            "{time} would be rounded, since the column keeps {precision} digits of a second; round it first"
        )));
    }
    Ok(i64::from(time.num_seconds_from_midnight()) * 1_000_000 + i64::from(nanos / 1000))
}

fn micros_since_2000(time: NaiveDateTime, precision: u8) -> Result<i64, RecordError> {
    let days = i64::from(time.date().to_epoch_days());
    Ok(days * MICROS_PER_DAY + micros_of_day(time.time(), precision)? - EPOCH_MICROS)
}

fn uuid(value: &Scalar) -> Option<[u8; 16]> {
    match *value {
        Scalar::Uuid(bytes) => Some(*bytes),
        Scalar::Bytes(bytes) => bytes.try_into().ok(),
        _ => {
            let mut digits = value.as_text()?.chars().filter(|&c| c != '-');
            let push = |sum: u128, _| Some(sum << 4 | u128::from(digits.next()?.to_digit(16)?));
            let number = (0..32).try_fold(0, push)?;
            digits.next().is_none().then(|| number.to_be_bytes())
        }
    }
}
