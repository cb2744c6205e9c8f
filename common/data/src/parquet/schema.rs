//! The Parquet schema of an output's columns.

use std::collections::HashSet;
use std::sync::Arc;

use parquet::basic::{self, ConvertedType, LogicalType, Repetition, Type as Physical};
use parquet::errors::ParquetError;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};
use wisk_abi::data::{Annotation, Column, DataType, MAX_NESTING, TimeUnit};
use wisk_abi::{Fault, FaultCode};

use crate::error::Result;

/// The widest decimal of Arrow, and so of most readers.
const MAX_PRECISION: u32 = 76;
const MAX_FIXED_BYTES: u32 = 1 << 20;

/// Checks that Parquet can hold these columns, and returns the number of leaf columns.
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
            DataType::Annotated(_, inner) | DataType::Required(inner) => count(inner, depth),
            &DataType::Decimal { precision, scale }
                if !(scale.max(1)..=MAX_PRECISION).contains(&precision) =>
            {
                Err(format!(
                    "{data_type} needs a precision from 1 to {MAX_PRECISION}, and no larger scale"
                ))
            }
            DataType::FixedBytes(length) if !(1..=MAX_FIXED_BYTES).contains(length) => {
                Err(format!("{data_type} needs a length from 1 to {MAX_FIXED_BYTES}"))
            }
            _ => Ok(1),
        }
    }
    let checked = in_struct(columns, 1).and_then(|leaves| {
        descriptor(columns, Physical::INT96).map(|_| leaves).map_err(|error| error.to_string())
    });
    checked.map_err(|reason| {
        Fault::new(FaultCode::InvalidOption, format!("Parquet cannot hold these records: {reason}"))
    })
}

/// The physical type of a leaf column, and its length if that is fixed, or else -1.
pub(super) fn physical(data_type: &DataType) -> (Physical, i32) {
    use DataType::*;
    let fixed = |length: u32| (Physical::FIXED_LEN_BYTE_ARRAY, length as i32);
    let plain = match *data_type.stored() {
        Bool => Physical::BOOLEAN,
        Int8 | Int16 | Int32 | UInt8 | UInt16 | UInt32 | Date => Physical::INT32,
        Time { unit: TimeUnit::Millis, .. } | Decimal { precision: ..=9, .. } => Physical::INT32,
        Int64 | UInt64 | Time { .. } | Timestamp | DateTime { .. } => Physical::INT64,
        Decimal { precision: ..=18, .. } => Physical::INT64,
        // The digits and a sign bit.
        Decimal { precision, .. } => {
            return fixed(((f64::from(precision) * 10_f64.log2() + 1.0) / 8.0).ceil() as u32);
        }
        Float32 => Physical::FLOAT,
        Float64 => Physical::DOUBLE,
        FixedBytes(length) => return fixed(length),
        Uuid => return fixed(16),
        Int96 => return fixed(12),
        _ => Physical::BYTE_ARRAY,
    };
    (plain, -1)
}

fn logical(data_type: &DataType) -> Result<Option<LogicalType>, ParquetError> {
    let unit = |unit| match unit {
        TimeUnit::Millis => basic::TimeUnit::MILLIS,
        TimeUnit::Micros => basic::TimeUnit::MICROS,
        TimeUnit::Nanos => basic::TimeUnit::NANOS,
    };
    Ok(Some(match *data_type {
        DataType::Int8 => LogicalType::integer(8, true),
        DataType::Int16 => LogicalType::integer(16, true),
        DataType::UInt8 => LogicalType::integer(8, false),
        DataType::UInt16 => LogicalType::integer(16, false),
        DataType::UInt32 => LogicalType::integer(32, false),
        DataType::UInt64 => LogicalType::integer(64, false),
        DataType::Decimal { precision, scale } => {
            LogicalType::decimal(scale as i32, precision as i32)
        }
        // A column is of no known type only if all its values are null.
        DataType::Text | DataType::Any => LogicalType::String,
        DataType::Uuid => LogicalType::Uuid,
        DataType::Date => LogicalType::Date,
        DataType::Time { unit: ticks, is_utc } => LogicalType::time(is_utc, unit(ticks)),
        DataType::Timestamp => LogicalType::timestamp(true, basic::TimeUnit::MICROS),
        DataType::DateTime { unit: ticks, is_utc } => LogicalType::timestamp(is_utc, unit(ticks)),
        DataType::List(_) => LogicalType::List,
        DataType::Map(..) => LogicalType::Map,
        DataType::Annotated(ref annotation, _) => match annotation {
            Annotation::Enum => LogicalType::Enum,
            Annotation::Json => LogicalType::Json,
            Annotation::Bson => LogicalType::Bson,
            Annotation::Float16 => LogicalType::Float16,
            Annotation::Null => LogicalType::Unknown,
            Annotation::Variant => LogicalType::variant(Some(1)),
            Annotation::Geometry(system) => LogicalType::geometry(system.clone()),
            // Parquet has only a converted type for intervals, and no logical type.
            Annotation::Interval => return Ok(None),
            Annotation::Other(name) => {
                return Err(ParquetError::General(format!("the type {name} cannot be written")));
            }
        },
        _ => return Ok(None),
    }))
}

pub(super) fn is_nullable(data_type: &DataType) -> bool {
    !matches!(data_type, DataType::Required(_))
}

/// `int96` is the physical type to give INT96 columns.
pub(super) fn descriptor(
    columns: &[Column],
    int96: Physical,
) -> Result<SchemaDescriptor, ParquetError> {
    let root = Type::group_type_builder("arrow_schema").with_fields(fields(columns, int96)?);
    Ok(SchemaDescriptor::new(Arc::new(root.build()?)))
}

fn fields(columns: &[Column], int96: Physical) -> Result<Vec<TypePtr>, ParquetError> {
    columns.iter().map(|column| field(&column.name, &column.data_type, int96)).collect()
}

fn field(name: &str, data_type: &DataType, int96: Physical) -> Result<TypePtr, ParquetError> {
    let repetition =
        if is_nullable(data_type) { Repetition::OPTIONAL } else { Repetition::REQUIRED };
    let logical = logical(data_type.nullable())?;
    let repeated = |name, parts| {
        let group = Type::group_type_builder(name).with_repetition(Repetition::REPEATED);
        group.with_fields(parts).build().map(|group| vec![Arc::new(group)])
    };
    let children = match data_type.stored() {
        DataType::List(item) => repeated("list", vec![field("element", item, int96)?])?,
        DataType::Map(key, value) => {
            let key = DataType::Required(Box::new(key.nullable().clone()));
            repeated("key_value", vec![field("key", &key, int96)?, field("value", value, int96)?])?
        }
        DataType::Struct(columns) | DataType::Tuple(columns) => fields(columns, int96)?,
        stored => {
            let (physical, length) = match stored {
                DataType::Int96 if int96 == Physical::INT96 => (int96, -1),
                _ => physical(stored),
            };
            let leaf = Type::primitive_type_builder(name, physical).with_length(length);
            let leaf = match *data_type.nullable() {
                DataType::Decimal { precision, scale } => {
                    leaf.with_precision(precision as i32).with_scale(scale as i32)
                }
                DataType::Annotated(Annotation::Interval, _) => {
                    leaf.with_converted_type(ConvertedType::INTERVAL)
                }
                _ => leaf,
            };
            return leaf
                .with_repetition(repetition)
                .with_logical_type(logical)
                .build()
                .map(Arc::new);
        }
    };
    let group = Type::group_type_builder(name).with_repetition(repetition).with_fields(children);
    group.with_logical_type(logical).build().map(Arc::new)
}
