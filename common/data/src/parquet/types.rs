//! The types of a file's columns.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_schema::{DataType as Arrow, Field, Fields};
use parquet::basic::{self, ConvertedType, LogicalType, Type as Physical};
use parquet::errors::{ParquetError, Result};
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor, SchemaDescriptor, Type, TypePtr};
use wisk_abi::data::{Annotation, Column, DataType, TimeUnit};

/// The same schema with only physical types at its leaves, so that the library converts no value.
pub(super) fn without_annotations(schema: &SchemaDescriptor) -> Result<SchemaDescriptor> {
    fn plain(field: &Type) -> Result<TypePtr> {
        let info = field.get_basic_info();
        let plain = match *field {
            Type::PrimitiveType { physical_type, type_length, .. } => {
                let (physical, length) = match physical_type {
                    Physical::INT96 => (Physical::FIXED_LEN_BYTE_ARRAY, 12),
                    _ => (physical_type, type_length),
                };
                let leaf = Type::primitive_type_builder(info.name(), physical).with_length(length);
                leaf.with_repetition(info.repetition()).build()
            }
            Type::GroupType { ref fields, .. } => {
                let group = Type::group_type_builder(info.name())
                    .with_converted_type(info.converted_type())
                    .with_fields(fields.iter().map(|field| plain(field)).collect::<Result<_>>()?);
                if info.has_repetition() { group.with_repetition(info.repetition()) } else { group }
                    .build()
            }
        };
        plain.map(Arc::new)
    }
    plain(schema.root_schema()).map(SchemaDescriptor::new)
}

/// `fields` has the nesting as the library understands it, old spellings of lists included.
pub(super) fn columns(fields: &Fields, schema: &SchemaDescriptor) -> Result<Vec<Column>> {
    let mut variants = HashSet::new();
    find_variants(schema.root_schema(), &mut schema.num_columns(), &mut variants);
    TypeConverter { variants, leaves: schema.columns() }.columns(fields)
}

fn find_variants<'a>(
    field: &'a Type,
    leaves_left: &mut usize,
    variants: &mut HashSet<(usize, &'a str)>,
) {
    let Type::GroupType { basic_info, fields } = field else { return *leaves_left -= 1 };
    if let Some(LogicalType::Variant(_)) = basic_info.logical_type_ref() {
        variants.insert((*leaves_left, field.name()));
    }
    fields.iter().for_each(|field| find_variants(field, leaves_left, variants));
}

struct TypeConverter<'a> {
    /// Identifies each VARIANT by the number of leaves from its first to the schema's end, and by
    /// its name.
    variants: HashSet<(usize, &'a str)>,
    /// The leaves that have not been visited yet.
    leaves: &'a [ColumnDescPtr],
}

impl TypeConverter<'_> {
    fn columns(&mut self, fields: &Fields) -> Result<Vec<Column>> {
        let column = |field: &Arc<Field>| {
            Ok(Column { name: field.name().clone(), data_type: self.data_type(field)? })
        };
        fields.iter().map(column).collect()
    }

    fn data_type(&mut self, field: &Field) -> Result<DataType> {
        let damaged =
            || ParquetError::General(format!("the column `{}` is malformed", field.name()));
        let data_type = match field.data_type() {
            Arrow::List(item) => DataType::List(Box::new(self.data_type(item)?)),
            Arrow::Map(entries, _) => match entries.data_type() {
                Arrow::Struct(parts) if parts.len() == 2 => {
                    let key = self.data_type(&parts[0])?.nullable().clone();
                    DataType::Map(Box::new(key), Box::new(self.data_type(&parts[1])?))
                }
                _ => return Err(damaged()),
            },
            Arrow::Struct(fields) if self.variants.contains(&(self.leaves.len(), field.name())) => {
                DataType::Annotated(
                    Annotation::Variant,
                    Box::new(DataType::Struct(self.columns(fields)?)),
                )
            }
            Arrow::Struct(fields) => DataType::Struct(self.columns(fields)?),
            _ => leaf_type(self.leaves.split_off_first().ok_or_else(damaged)?),
        };
        Ok(if field.is_nullable() { data_type } else { DataType::Required(Box::new(data_type)) })
    }
}

fn leaf_type(leaf: &ColumnDescriptor) -> DataType {
    let physical = match leaf.physical_type() {
        Physical::BOOLEAN => DataType::Bool,
        Physical::INT32 => DataType::Int32,
        Physical::INT64 => DataType::Int64,
        Physical::INT96 => DataType::Int96,
        Physical::FLOAT => DataType::Float32,
        Physical::DOUBLE => DataType::Float64,
        Physical::BYTE_ARRAY => DataType::Bytes,
        Physical::FIXED_LEN_BYTE_ARRAY => DataType::FixedBytes(leaf.type_length().unsigned_abs()),
    };
    let unit = |unit: &basic::TimeUnit| match unit {
        basic::TimeUnit::MILLIS => TimeUnit::Millis,
        basic::TimeUnit::MICROS => TimeUnit::Micros,
        basic::TimeUnit::NANOS => TimeUnit::Nanos,
    };
    let annotated = |annotation, stored| DataType::Annotated(annotation, Box::new(stored));
    // The library also sets the older converted type of every logical type that has one.
    match (leaf.logical_type_ref(), leaf.converted_type()) {
        (Some(LogicalType::Time(time)), _) => {
            DataType::Time { unit: unit(&time.unit), is_utc: time.is_adjusted_to_u_t_c }
        }
        (Some(LogicalType::Timestamp(time)), _) => {
            DataType::DateTime { unit: unit(&time.unit), is_utc: time.is_adjusted_to_u_t_c }
        }
        (Some(LogicalType::Uuid), _) => DataType::Uuid,
        (Some(LogicalType::Float16), _) => annotated(Annotation::Float16, physical),
        (Some(LogicalType::Unknown), _) => annotated(Annotation::Null, physical),
        (Some(LogicalType::Geometry(geometry)), _) => {
            annotated(Annotation::Geometry(geometry.crs.clone()), physical)
        }
        (_, ConvertedType::UTF8) => DataType::Text,
        (_, ConvertedType::ENUM) => annotated(Annotation::Enum, DataType::Text),
        (_, ConvertedType::JSON) => annotated(Annotation::Json, DataType::Text),
        (_, ConvertedType::BSON) => annotated(Annotation::Bson, physical),
        (_, ConvertedType::INTERVAL) => annotated(Annotation::Interval, physical),
        (_, ConvertedType::DECIMAL) => DataType::Decimal {
            precision: leaf.type_precision().unsigned_abs(),
            scale: leaf.type_scale().unsigned_abs(),
        },
        (_, ConvertedType::DATE) => DataType::Date,
        (_, ConvertedType::TIME_MILLIS) => DataType::Time { unit: TimeUnit::Millis, is_utc: true },
        (_, ConvertedType::TIME_MICROS) => DataType::Time { unit: TimeUnit::Micros, is_utc: true },
        (_, ConvertedType::TIMESTAMP_MILLIS) => {
            DataType::DateTime { unit: TimeUnit::Millis, is_utc: true }
        }
        (_, ConvertedType::TIMESTAMP_MICROS) => {
            DataType::DateTime { unit: TimeUnit::Micros, is_utc: true }
        }
        (_, ConvertedType::INT_8) => DataType::Int8,
        (_, ConvertedType::INT_16) => DataType::Int16,
        (_, ConvertedType::UINT_8) => DataType::UInt8,
        (_, ConvertedType::UINT_16) => DataType::UInt16,
        (_, ConvertedType::UINT_32) => DataType::UInt32,
        (_, ConvertedType::UINT_64) => DataType::UInt64,
        (Some(other), ConvertedType::NONE) => {
            annotated(Annotation::Other(format!("{other:?}")), physical)
        }
        _ => physical,
    }
}
