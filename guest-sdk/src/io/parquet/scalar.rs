//! What a stored value means, given its column's type.

use chrono::{DateTime, NaiveDate, NaiveTime};
use wisk_abi::data::decimal::{Decimal, resize_signed};
use wisk_abi::data::{Annotation, DataType, MessagePackToken};

use crate::io::convert::Scalar;
use crate::io::record_error::RecordError;

const NANOS_PER_SECOND: i64 = 1_000_000_000;
const JULIAN_DAY_OF_1970: i64 = 2_440_588;
/// Longer decimals would take too long to print.
const MAX_DECIMAL_DIGITS: usize = 1000;

#[inline]
pub(super) fn scalar<'a>(
    token: MessagePackToken<'a>,
    data_type: &DataType,
) -> Result<Scalar<'a>, RecordError> {
    let scalar = match (token, data_type) {
        (MessagePackToken::Integer(days), DataType::Date) => {
            NaiveDate::from_epoch_days(days as i32).map(Scalar::Date)
        }
        (MessagePackToken::Integer(ticks), &DataType::DateTime { unit, is_utc }) => {
            let (seconds, nanos) = split_seconds(ticks as i64, unit.nanos());
            // In nanoseconds, DuckDB's infinity would pass for a day in 2262.
            timestamp(seconds, nanos, is_utc).filter(|_| ticks.abs() < i64::MAX.into())
        }
        (MessagePackToken::Integer(ticks), DataType::Time { unit, .. }) => {
            time_of_day(ticks as i64, unit.nanos())
        }
        (MessagePackToken::Integer(unscaled), &DataType::Decimal { scale, .. }) => {
            Some(Scalar::Decimal(Decimal { unscaled, scale }))
        }
        (MessagePackToken::Integer(number), _) => Some(Scalar::Integer(number)),
        (MessagePackToken::Bytes(bytes), DataType::Text) => return text(bytes),
        (MessagePackToken::Bytes(bytes), &DataType::Decimal { scale, .. }) => decimal(bytes, scale),
        (MessagePackToken::Bytes(bytes), _) => return scalar_from_bytes(bytes, data_type),
        (MessagePackToken::Bool(value), _) => Some(Scalar::Bool(value)),
        (MessagePackToken::Float32(number), _) => Some(Scalar::Float32(number)),
        (MessagePackToken::Float64(number), _) => Some(Scalar::Float64(number)),
        (MessagePackToken::Null, _) => Some(Scalar::Null),
        (MessagePackToken::Array(_), DataType::List(_)) => Some(Scalar::Compound("a list")),
        _ => Some(Scalar::Compound("a struct or a map")),
    };
    scalar.ok_or_else(|| out_of_range(data_type))
}

#[cold]
fn out_of_range(data_type: &DataType) -> RecordError {
    RecordError::new(format!("the {data_type} is infinite or out of range"))
}

#[inline]
fn text(bytes: &[u8]) -> Result<Scalar<'_>, RecordError> {
    let text = simdutf8::basic::from_utf8(bytes)
        .map_err(|_| RecordError::new("the text is not valid UTF-8"));
    text.map(|text| Scalar::Text(text.into()))
}

fn split_seconds(ticks: i64, nanos_per_tick: i64) -> (i64, u32) {
    let per_second = NANOS_PER_SECOND / nanos_per_tick;
    (ticks.div_euclid(per_second), (ticks.rem_euclid(per_second) * nanos_per_tick) as u32)
}

fn timestamp(seconds: i64, nanos: u32, is_utc: bool) -> Option<Scalar<'static>> {
    Some(Scalar::DateTime { time: DateTime::from_timestamp(seconds, nanos)?.naive_utc(), is_utc })
}

fn time_of_day(ticks: i64, nanos_per_tick: i64) -> Option<Scalar<'static>> {
    let (seconds, nanos) = split_seconds(ticks, nanos_per_tick);
    NaiveTime::from_num_seconds_from_midnight_opt(seconds.try_into().ok()?, nanos).map(Scalar::Time)
}

#[inline]
fn decimal(stored: &[u8], scale: u32) -> Option<Scalar<'static>> {
    let mut bytes = [0; 16];
    match resize_signed(stored, &mut bytes) {
        _ if stored.len().max(scale as usize) > MAX_DECIMAL_DIGITS => None,
        Some(()) => Some(Scalar::Decimal(Decimal { unscaled: i128::from_be_bytes(bytes), scale })),
        None => Some(Scalar::Digits(wide_decimal(stored, scale).into())),
    }
}

/// Converts to base ten one byte at a time.
#[cold]
fn wide_decimal(stored: &[u8], scale: u32) -> String {
    let is_negative = stored[0] >= 0x80;
    // Least significant first.
    let mut digits: Vec<u32> = Vec::new();
    for (index, &byte) in stored.iter().enumerate() {
        // A negative number's size is its complement plus one.
        let mut carry = match is_negative {
            true => u32::from(!byte) + u32::from(index + 1 == stored.len()),
            false => byte.into(),
        };
        for digit in &mut digits {
            carry += *digit * 256;
            (*digit, carry) = (carry % 10, carry / 10);
        }
        while carry > 0 {
            digits.push(carry % 10);
            carry /= 10;
        }
    }
    let digits: String =
        digits.into_iter().rev().filter_map(|digit| char::from_digit(digit, 10)).collect();
    Decimal::format(is_negative, &digits, scale)
}

fn scalar_from_bytes<'a>(bytes: &'a [u8], data_type: &DataType) -> Result<Scalar<'a>, RecordError> {
    let scalar = match data_type {
        DataType::Uuid => bytes.try_into().ok().map(Scalar::Uuid),
        DataType::Int96 => int96(bytes),
        DataType::Annotated(Annotation::Float16, _) => bytes.try_into().ok().map(float16),
        DataType::Annotated(Annotation::Interval, _) => interval(bytes),
        _ if *data_type.stored() == DataType::Text => return text(bytes),
        _ => Some(Scalar::Bytes(bytes)),
    };
    scalar.ok_or_else(|| out_of_range(data_type))
}

fn int96(bytes: &[u8]) -> Option<Scalar<'static>> {
    let (nanos, day) = bytes.split_first_chunk()?;
    let days = i64::from(i32::from_le_bytes(day.try_into().ok()?)) - JULIAN_DAY_OF_1970;
    let (seconds, nanos) = split_seconds(i64::from_le_bytes(*nanos), 1);
    timestamp(days * 86_400 + seconds, nanos, true)
}

/// IEEE 754's binary16: a sign, 5 bits of exponent and 10 of fraction.
fn float16(bytes: [u8; 2]) -> Scalar<'static> {
    let bits = u16::from_le_bytes(bytes);
    let fraction = f32::from(bits & 0x3ff);
    let size = match i32::from(bits >> 10 & 0x1f) {
        0 => fraction * 2_f32.powi(-24),
        31 if fraction == 0.0 => f32::INFINITY,
        31 => f32::NAN,
        exponent => (1024.0 + fraction) * 2_f32.powi(exponent - 25),
    };
    Scalar::Float32(if bits >> 15 == 1 { -size } else { size })
}

/// As ISO 8601 writes a duration.
fn interval(bytes: &[u8]) -> Option<Scalar<'static>> {
    let [months, days, millis] =
        <[_; 3]>::try_from(bytes.as_chunks().0).ok()?.map(u32::from_le_bytes);
    let text = format!("P{months}M{days}DT{}.{:03}S", millis / 1000, millis % 1000);
    Some(Scalar::Text(text.into()))
}
