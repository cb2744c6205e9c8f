//! A value as a file has it.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat};
use wisk_abi::data::decimal::Decimal;

pub(in crate::io) enum Scalar<'a> {
    Null,
    Bool(bool),
    Integer(i128),
    Float32(f32),
    Float64(f64),
    Decimal(Decimal),
    /// The digits of a JSON number, or of a decimal that is too wide for [`Self::Decimal`].
    Digits(Cow<'a, str>),
    Text(Cow<'a, str>),
    /// A CSV cell, which stands for null if it is empty. `is_quoted` is reliable only for an empty
    /// cell, and says that it was written as `""`.
    Cell {
        text: &'a str,
        is_quoted: bool,
    },
    Bytes(&'a [u8]),
    Uuid(&'a [u8; 16]),
    Date(NaiveDate),
    Time(NaiveTime),
    DateTime {
        time: NaiveDateTime,
        is_utc: bool,
    },
    /// A list, a map or a struct. The text describes it in the error that converting it causes.
    Compound(&'static str),
}

impl Scalar<'_> {
    /// The value's text, if it is stored as text and so has yet to be parsed.
    #[inline]
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Cell { text, .. } => Some(text),
            // Some writers of Parquet do not mark their strings.
            Self::Bytes(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    /// The value as a dynamic row or a message shows it.
    pub fn to_text(&self) -> Option<Cow<'_, str>> {
        Some(Cow::Owned(match self {
            Self::Null | Self::Compound(_) => return None,
            Self::Text(text) | Self::Digits(text) => return Some(Cow::Borrowed(text)),
            Self::Cell { text, .. } => return Some(Cow::Borrowed(text)),
            Self::Bool(value) => value.to_string(),
            Self::Integer(number) => number.to_string(),
            Self::Float32(number) => format!("{number:?}"),
            Self::Float64(number) => format!("{number:?}"),
            Self::Decimal(number) => number.to_string(),
            Self::Bytes(bytes) => BASE64_STANDARD.encode(bytes),
            Self::Uuid(bytes) => {
                let hex = format!("{:032x}", u128::from_be_bytes(**bytes));
                [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
            }
            Self::Date(date) => date.to_string(),
            Self::Time(time) => time.to_string(),
            Self::DateTime { time, is_utc } => {
                let mut text = time.and_utc().to_rfc3339_opts(SecondsFormat::AutoSi, true);
                text.truncate(text.len() - usize::from(!is_utc));
                text
            }
        }))
    }

    pub fn is_number(&self) -> bool {
        matches!(
            self,
            Self::Integer(_)
                | Self::Float32(_)
                | Self::Float64(_)
                | Self::Decimal(_)
                | Self::Digits(_)
        )
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "a boolean",
            Self::Integer(_) => "an integer",
            Self::Float32(_) | Self::Float64(_) => "a float",
            Self::Decimal(_) => "a decimal",
            Self::Digits(_) => "a number",
            Self::Text(_) | Self::Cell { .. } => "a text",
            Self::Bytes(_) => "binary, shown as Base64",
            Self::Uuid(_) => "a UUID",
            Self::Date(_) => "a date",
            Self::Time(_) => "a time of day",
            Self::DateTime { .. } => "a timestamp",
            Self::Compound(kind) => kind,
        }
    }
}
