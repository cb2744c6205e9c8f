//! A guest's MessagePack rows, gathered into Arrow's columns.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::builder::{
    BinaryBuilder, BooleanBuilder, Date32Builder, Float32Builder, Float64Builder, Int32Builder,
    Int64Builder, StringBuilder, TimestampMicrosecondBuilder, UInt64Builder,
};
use arrow_array::{ArrayRef, ListArray, MapArray, StructArray};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use arrow_schema::{ArrowError, Field};
use chrono::{DateTime, NaiveDate};
use wisk_abi::Fault;
use wisk_abi::data::{Column, DataType, MAX_NESTING, code};

use crate::error::Result;
use crate::memory::Reservation;
use crate::tokens::{Token, Tokens, unfit};

/// A value with its offset and its levels, and the slack of a growing buffer.
const BYTES_PER_VALUE: u64 = 24;
const RESERVE_STEP: u64 = 1 << 20;
/// Arrow's offsets have 32 bits.
const MAX_BATCH_BYTES: u64 = 1 << 30;

/// Checks that Parquet can hold these columns, and counts them with all that they nest.
pub(crate) fn check_columns(columns: &[Column]) -> Result<usize> {
    fn in_struct(columns: &[Column], depth: usize) -> Result<usize, String> {
        let mut names = HashSet::new();
        if let Some(twice) = columns.iter().find(|column| !names.insert(&column.name)) {
            return Err(format!("two columns are named `{}`", twice.name));
        }
        if columns.is_empty() {
            return Err("a struct has no fields".to_owned());
        }
        columns.iter().map(|column| count(&column.data_type, depth)).sum()
    }
    fn count(data_type: &DataType, depth: usize) -> Result<usize, String> {
        match data_type {
            _ if depth > MAX_NESTING => {
                Err(format!("a column is nested more than {MAX_NESTING} deep"))
            }
            DataType::List(item) => count(item, depth + 1),
            DataType::Map(key, value) => Ok(count(key, depth + 1)? + count(value, depth + 1)?),
            DataType::Struct(columns) | DataType::Tuple(columns) => in_struct(columns, depth + 1),
            _ => Ok(1),
        }
    }
    in_struct(columns, 1).map_err(|reason| {
        Fault::new(code::INVALID_OPTION, format!("Parquet cannot hold these records: {reason}"))
    })
}

/// Counts what the builders take, before they do. A small record can stand for many nulls.
pub(super) struct Budget {
    pub used: u64,
    memory: Reservation,
}

impl Budget {
    pub fn new(memory: Reservation) -> Self {
        Self { used: 0, memory }
    }

    fn spend(&mut self, bytes: u64) -> Result<()> {
        let steps = self.used.div_ceil(RESERVE_STEP);
        self.used += bytes;
        if self.used > MAX_BATCH_BYTES {
            return Err(Fault::new(code::RECORD_LIMIT, "a record is too large for Parquet"));
        }
        match self.used.div_ceil(RESERVE_STEP) {
            more if more > steps => self.memory.resize(more * RESERVE_STEP),
            _ => Ok(()),
        }
    }
}

pub(super) struct Builder {
    name: String,
    /// The values since the last batch.
    length: usize,
    values: Values,
}

enum Values {
    Bool(BooleanBuilder),
    Int32(Int32Builder),
    Int64(Int64Builder),
    UInt64(UInt64Builder),
    Float32(Float32Builder),
    Float64(Float64Builder),
    Text(StringBuilder),
    Bytes(BinaryBuilder),
    Date(Date32Builder),
    Timestamp(TimestampMicrosecondBuilder),
    /// A list has one part, and a map two.
    Repeated {
        parts: Vec<Builder>,
        lengths: Vec<usize>,
        nulls: NullBufferBuilder,
    },
    Struct {
        names: Vec<String>,
        fields: Vec<Builder>,
        nulls: NullBufferBuilder,
    },
}

fn convert<'a, T>(
    token: Token<'a>,
    value: impl FnOnce(Token<'a>) -> Option<T>,
) -> Option<Option<T>> {
    if token == Token::Null { Some(None) } else { value(token).map(Some) }
}

fn integer<T: TryFrom<i128>>(token: Token) -> Option<Option<T>> {
    convert(
        token,
        |token| if let Token::Integer(number) = token { number.try_into().ok() } else { None },
    )
}

fn float(token: Token) -> Option<Option<f64>> {
    convert(token, |token| match token {
        Token::Float32(number) => Some(number.into()),
        Token::Float64(number) => Some(number),
        Token::Integer(number) => Some(number as f64).filter(|float| *float as i128 == number),
        _ => None,
    })
}

fn parsed<'a, T>(token: Token<'a>, parse: impl FnOnce(&'a str) -> Option<T>) -> Option<Option<T>> {
    convert(token, |token| if let Token::Text(text) = token { parse(text) } else { None })
}

impl Builder {
    pub fn new(name: &str, data_type: &DataType) -> Self {
        let nulls = NullBufferBuilder::new(0);
        let values = match data_type {
            DataType::Bool => Values::Bool(BooleanBuilder::with_capacity(0)),
            DataType::Int32 => Values::Int32(Int32Builder::with_capacity(0)),
            DataType::Int64 => Values::Int64(Int64Builder::with_capacity(0)),
            DataType::UInt64 => Values::UInt64(UInt64Builder::with_capacity(0)),
            DataType::Float32 => Values::Float32(Float32Builder::with_capacity(0)),
            DataType::Float64 => Values::Float64(Float64Builder::with_capacity(0)),
            // A column is of no known type only if all its values are null.
            DataType::Text | DataType::Any => Values::Text(StringBuilder::with_capacity(0, 0)),
            DataType::Bytes => Values::Bytes(BinaryBuilder::with_capacity(0, 0)),
            DataType::Date => Values::Date(Date32Builder::with_capacity(0)),
            DataType::Timestamp => Values::Timestamp(
                TimestampMicrosecondBuilder::with_capacity(0).with_timezone("UTC"),
            ),
            DataType::List(item) => {
                Values::Repeated { parts: vec![Self::new(name, item)], lengths: Vec::new(), nulls }
            }
            DataType::Map(key, value) => Values::Repeated {
                parts: vec![Self::new(name, key), Self::new(name, value)],
                lengths: Vec::new(),
                nulls,
            },
            DataType::Struct(columns) | DataType::Tuple(columns) => Values::Struct {
                names: columns.iter().map(|column| column.name.clone()).collect(),
                fields: columns
                    .iter()
                    .map(|column| Self::new(&column.name, &column.data_type))
                    .collect(),
                nulls,
            },
        };
        Self { name: name.to_owned(), length: 0, values }
    }

    /// Appends the value that `token` began.
    pub fn push(&mut self, token: Token, tokens: &mut Tokens, budget: &mut Budget) -> Result<()> {
        let payload = match token {
            Token::Text(text) => text.len(),
            Token::Bytes(bytes) => bytes.len(),
            _ => 0,
        };
        budget.spend(BYTES_PER_VALUE + 2 * payload as u64)?;
        let pushed = match &mut self.values {
            Values::Bool(values) => {
                convert(
                    token,
                    |token| if let Token::Bool(value) = token { Some(value) } else { None },
                )
                .map(|v| values.append_option(v))
            }
            Values::Int32(values) => integer(token).map(|value| values.append_option(value)),
            Values::Int64(values) => integer(token).map(|value| values.append_option(value)),
            Values::UInt64(values) => integer(token).map(|value| values.append_option(value)),
            Values::Float32(values) => {
                float(token).map(|value| values.append_option(value.map(|v| v as f32)))
            }
            Values::Float64(values) => float(token).map(|value| values.append_option(value)),
            Values::Text(values) => parsed(token, Some).map(|value| values.append_option(value)),
            Values::Bytes(values) => {
                convert(
                    token,
                    |token| if let Token::Bytes(bytes) = token { Some(bytes) } else { None },
                )
                .map(|v| values.append_option(v))
            }
            Values::Date(values) => {
                parsed(token, |text| Some(text.parse::<NaiveDate>().ok()?.to_epoch_days()))
                    .map(|v| values.append_option(v))
            }
            Values::Timestamp(values) => {
                let micros = |text: &str| {
                    Some(text.parse::<DateTime<chrono::Utc>>().ok()?.timestamp_micros())
                };
                parsed(token, micros).map(|value| values.append_option(value))
            }
            Values::Repeated { parts, lengths, nulls } => match (token, parts.len()) {
                (Token::Null, _) => Some(0),
                (Token::Array(length), 1) | (Token::Map(length), 2) => {
                    for _ in 0..length {
                        parts
                            .iter_mut()
                            .try_for_each(|part| part.push(tokens.next()?, tokens, budget))?;
                    }
                    Some(length as usize)
                }
                _ => None,
            }
            .map(|length| {
                lengths.push(length);
                nulls.append(token != Token::Null);
            }),
            Values::Struct { names, fields, nulls } => {
                if token != Token::Null {
                    tokens.fields(token, names, |index, tokens| {
                        if fields[index].length > self.length {
                            return Err(unfit(format!(
                                "it has the field `{}` twice",
                                names[index]
                            )));
                        }
                        fields[index].push(tokens.next()?, tokens, budget)
                    })?;
                }
                for absent in fields.iter_mut().filter(|field| field.length == self.length) {
                    absent.push(Token::Null, tokens, budget)?;
                }
                nulls.append(token != Token::Null);
                Some(())
            }
        };
        self.length += 1;
        pushed.ok_or_else(|| {
            unfit(format!("{} does not fit the type of the column `{}`", token.kind(), self.name))
        })
    }

    /// Takes the values so far.
    pub fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        let field = |name: &str, array: &ArrayRef, nullable| {
            Arc::new(Field::new(name, array.data_type().clone(), nullable))
        };
        self.length = 0;
        Ok(match &mut self.values {
            Values::Bool(values) => Arc::new(values.finish()),
            Values::Int32(values) => Arc::new(values.finish()),
            Values::Int64(values) => Arc::new(values.finish()),
            Values::UInt64(values) => Arc::new(values.finish()),
            Values::Float32(values) => Arc::new(values.finish()),
            Values::Float64(values) => Arc::new(values.finish()),
            Values::Text(values) => Arc::new(values.finish()),
            Values::Bytes(values) => Arc::new(values.finish()),
            Values::Date(values) => Arc::new(values.finish()),
            Values::Timestamp(values) => Arc::new(values.finish()),
            Values::Repeated { parts, lengths, nulls } => {
                let offsets = OffsetBuffer::from_lengths(std::mem::take(lengths));
                let arrays = parts.iter_mut().map(Self::finish).collect::<Result<Vec<_>, _>>()?;
                if let [keys, values] = &arrays[..] {
                    let fields = vec![field("key", keys, false), field("value", values, true)];
                    let entries = StructArray::try_new(fields.into(), arrays, None)?;
                    let entry =
                        Arc::new(Field::new_struct("key_value", entries.fields().clone(), false));
                    Arc::new(MapArray::try_new(entry, offsets, entries, nulls.finish(), false)?)
                } else {
                    let items = Arc::clone(&arrays[0]);
                    Arc::new(ListArray::try_new(
                        field("element", &items, true),
                        offsets,
                        items,
                        nulls.finish(),
                    )?)
                }
            }
            Values::Struct { names, fields, nulls } => {
                let arrays = fields.iter_mut().map(Self::finish).collect::<Result<Vec<_>, _>>()?;
                let fields =
                    names.iter().zip(&arrays).map(|(name, array)| field(name, array, true));
                Arc::new(StructArray::try_new(fields.collect(), arrays, nulls.finish())?)
            }
        })
    }
}
