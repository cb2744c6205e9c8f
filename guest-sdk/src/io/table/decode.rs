//! From a value in Postgres' binary form to a field, by the rules that files share.

use chrono::{DateTime, NaiveDate, NaiveTime};
use serde::de::{DeserializeSeed, SeqAccess, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};
use wisk_abi::data::table::{SqlColumn, SqlType};

use super::numeric;
use super::wire::{self, EPOCH_DAYS, EPOCH_MICROS, JSONB_VERSION, MICROS_PER_DAY, malformed};
use crate::Text;
use crate::io::binding::Cells;
use crate::io::convert::{ConversionRules, Converter, Scalar};
use crate::io::record_error::RecordError;
use crate::io::{json, known_types};

fn fixed<const N: usize>(bytes: &[u8]) -> Result<[u8; N], RecordError> {
    bytes.try_into().map_err(|_| malformed())
}

fn text(bytes: &[u8]) -> Result<&str, RecordError> {
    simdutf8::basic::from_utf8(bytes).map_err(|_| RecordError::new("the text is not valid UTF-8"))
}

fn json_text(bytes: &[u8], sql_type: SqlType) -> Result<&str, RecordError> {
    match (sql_type, bytes) {
        (SqlType::Jsonb, [JSONB_VERSION, json @ ..]) | (SqlType::Json, json) => text(json),
        _ => Err(malformed()),
    }
}

/// A value that no Rust date or time can hold, such as `infinity`, becomes a text.
pub(super) fn scalar(value: Option<&[u8]>, sql_type: SqlType) -> Result<Scalar<'_>, RecordError> {
    let Some(bytes) = value else { return Ok(Scalar::Null) };
    let word = |word: &'static str| Scalar::Text(word.into());
    let out_of_range = || RecordError::new("its year is out of range");
    Ok(match sql_type {
        SqlType::Bool => Scalar::Bool(fixed(bytes)? != [0]),
        SqlType::Int16 => Scalar::Integer(i16::from_be_bytes(fixed(bytes)?).into()),
        SqlType::Int32 => Scalar::Integer(i32::from_be_bytes(fixed(bytes)?).into()),
        SqlType::Int64 => Scalar::Integer(i64::from_be_bytes(fixed(bytes)?).into()),
        SqlType::Float32 => Scalar::Float32(f32::from_be_bytes(fixed(bytes)?)),
        SqlType::Float64 => Scalar::Float64(f64::from_be_bytes(fixed(bytes)?)),
        SqlType::Numeric { .. } => numeric::decode(bytes)?,
        SqlType::Text => Scalar::Text(text(bytes)?.into()),
        SqlType::Json | SqlType::Jsonb => Scalar::Text(json_text(bytes, sql_type)?.into()),
        SqlType::Bytes => Scalar::Bytes(bytes),
        SqlType::Uuid => Scalar::Uuid(bytes.try_into().map_err(|_| malformed())?),
        SqlType::Date => match i32::from_be_bytes(fixed(bytes)?) {
            i32::MAX => word("infinity"),
            i32::MIN => word("-infinity"),
            days => {
                let date = days.checked_add(EPOCH_DAYS).and_then(NaiveDate::from_epoch_days);
                Scalar::Date(date.ok_or_else(out_of_range)?)
            }
        },
        SqlType::Time { .. } => match i64::from_be_bytes(fixed(bytes)?) {
            MICROS_PER_DAY => word("24:00:00"),
            micros => Scalar::Time(NaiveTime::MIN + chrono::TimeDelta::microseconds(micros)),
        },
        SqlType::Timestamp { is_utc, .. } => match i64::from_be_bytes(fixed(bytes)?) {
            i64::MAX => word("infinity"),
            i64::MIN => word("-infinity"),
            micros => {
                let time =
                    micros.checked_add(EPOCH_MICROS).and_then(DateTime::from_timestamp_micros);
                Scalar::DateTime { time: time.ok_or_else(out_of_range)?.naive_utc(), is_utc }
            }
        },
    })
}

#[derive(Clone, Copy)]
pub(super) struct TableCells<'a> {
    pub values: &'a [Option<&'a [u8]>],
    pub columns: &'a [SqlColumn],
    pub rules: &'a ConversionRules,
}

impl<'de> Cells<'de> for TableCells<'de> {
    fn read<S: DeserializeSeed<'de>>(self, index: usize, seed: S) -> Result<S::Value, RecordError> {
        let (SqlColumn { name, sql_type, element_oid, .. }, rules) =
            (&self.columns[index], self.rules);
        let value = match *self.values.get(index).ok_or_else(malformed)? {
            Some(mut rest) if element_oid.is_some() => {
                wire::take_dimensions(&mut rest).and_then(|lengths| {
                    seed.deserialize(Array {
                        lengths: &lengths,
                        rest: &mut rest,
                        sql_type: *sql_type,
                        rules,
                    })
                })
            }
            value => read_value(value, *sql_type, rules, seed),
        };
        value.map_err(|error| error.within(name))
    }
}

fn read_value<'de, S: DeserializeSeed<'de>>(
    value: Option<&'de [u8]>,
    sql_type: SqlType,
    rules: &ConversionRules,
    seed: S,
) -> Result<S::Value, RecordError> {
    let wants_text = known_types::is_same_type::<S::Value, String>()
        || known_types::is_same_type::<S::Value, Option<String>>()
        || known_types::is_same_type::<S::Value, Text>()
        || known_types::is_same_type::<S::Value, Option<Text>>();
    match (value, sql_type) {
        (Some(bytes), SqlType::Json | SqlType::Jsonb) if !wants_text => {
            json::value(json_text(bytes, sql_type)?, rules, seed)
        }
        _ => seed.deserialize(Converter { value: scalar(value, sql_type)?, rules }),
    }
}

/// An array, or one of the arrays in an array of several dimensions.
struct Array<'a, 'de> {
    /// The length of each dimension, outermost first. An empty array has no dimensions.
    lengths: &'a [u32],
    rest: &'a mut &'de [u8],
    sql_type: SqlType,
    rules: &'a ConversionRules,
}

impl<'de> Deserializer<'de> for Array<'_, 'de> {
    type Error = RecordError;

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RecordError> {
        let (&length, inner) = self.lengths.split_first().unwrap_or((&0, &[]));
        let mut elements = ArrayElements { left: length, inner: Array { lengths: inner, ..self } };
        let value = visitor.visit_seq(&mut elements)?;
        match elements.left {
            0 => Ok(value),
            _ => Err(RecordError::new(format!(
                "the array's {length} elements are too many for the field"
            ))),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RecordError> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, RecordError> {
        visitor.visit_newtype_struct(self)
    }
}

struct ArrayElements<'a, 'de> {
    left: u32,
    /// Has the dimensions of one element.
    inner: Array<'a, 'de>,
}

impl<'de> SeqAccess<'de> for ArrayElements<'_, 'de> {
    type Error = RecordError;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, RecordError> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        let Array { lengths, ref mut rest, sql_type, rules } = self.inner;
        match lengths {
            [] => read_value(wire::take_value(rest)?, sql_type, rules, seed),
            _ => seed.deserialize(Array { lengths, rest, sql_type, rules }),
        }
        .map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left as usize)
    }
}
