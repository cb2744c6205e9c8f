//! A file's footer, checked and then decoded for one of two ways of reading.

use std::sync::Arc;

use arrow_schema::{DataType as Arrow, Field, FieldRef, Schema, TimeUnit};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::{ConvertedType, LogicalType, Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    FileMetaData, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader,
    ParquetStatisticsPolicy,
};
use parquet::schema::types::{ColumnDescPtr, SchemaDescPtr};
use wisk_abi::data::Column;

use super::pages::fetch;
use super::{render, thrift, types};
use crate::error::{Result, bad_file};
use crate::meter::Reservation;
use crate::read::MeteredInput;

const MAGIC: &[u8] = b"PAR1";
const MAX_FOOTER_BYTES: u64 = 256 << 20;
/// How much larger a footer is once decoded.
const FOOTER_MEMORY_FACTOR: u64 = 12;

/// Reads the footer, so that each column is decoded as Arrow's nearest type.
pub(super) fn read_with_arrow_types(
    input: &MeteredInput,
    memory: &mut Reservation,
) -> Result<ArrowReaderMetadata> {
    let footer = fetch_checked(input, memory)?;
    let schema = ParquetMetaDataReader::decode_schema(&footer);
    schema
        .and_then(|schema| decode(&footer, schema, ParquetStatisticsPolicy::SkipAll))
        .map_err(|error| bad_file(input.path(), error))
}

/// Reads the footer, so that each column is decoded as its physical type. Also returns the logical
/// types.
pub(super) fn read_with_physical_types(
    input: &MeteredInput,
    statistics: ParquetStatisticsPolicy,
    memory: &mut Reservation,
) -> Result<(ArrowReaderMetadata, Vec<Column>)> {
    let footer = fetch_checked(input, memory)?;
    let load = || -> Result<_, ParquetError> {
        let schema = ParquetMetaDataReader::decode_schema(&footer)?;
        let metadata = decode(&footer, Arc::new(types::without_annotations(&schema)?), statistics)?;
        let columns = types::columns(metadata.schema().fields(), &schema)?;
        Ok((metadata, columns))
    };
    load().map_err(|error| bad_file(input.path(), error))
}

fn fetch_checked(input: &MeteredInput, memory: &mut Reservation) -> Result<Bytes> {
    let bad = |reason: &dyn std::fmt::Display| bad_file(input.path(), reason);
    let end = input.file.size.saturating_sub(8);
    let tail = fetch(input, end..input.file.size)?;
    let Some((length, MAGIC)) = tail.split_first_chunk() else {
        return Err(bad(&"it is not Parquet, or it is cut short or encrypted"));
    };
    let length = u64::from(u32::from_le_bytes(*length));
    if length > end.min(MAX_FOOTER_BYTES) {
        return Err(bad(&"its footer is damaged, or larger than 256 MiB"));
    }
    memory.resize(FOOTER_MEMORY_FACTOR * length)?;
    let footer = fetch(input, end - length..end)?;
    match thrift::schema_is_shallow(&footer) {
        None => Err(bad(&"its footer is damaged")),
        Some(false) => Err(bad(&"its columns are nested too deeply")),
        Some(true) => Ok(footer),
    }
}

fn decode(
    footer: &[u8],
    schema: SchemaDescPtr,
    statistics: ParquetStatisticsPolicy,
) -> Result<ArrowReaderMetadata, ParquetError> {
    // Given the schema that was checked, the library decodes no other.
    let options = ParquetMetaDataOptions::new()
        .with_schema(Arc::clone(&schema))
        .with_column_stats_policy(statistics);
    let claimed = ParquetMetaDataReader::decode_metadata_with_options(footer, Some(&options))?;
    // Some writers leave the file's count of rows at 0, and the library would then read none.
    let file = FileMetaData::new(
        claimed.file_metadata().version(),
        i64::MAX,
        claimed.file_metadata().created_by().map(str::to_owned),
        None,
        schema,
        claimed.file_metadata().column_orders().cloned(),
    );
    let metadata = Arc::new(ParquetMetaData::new(file, claimed.into_builder().take_row_groups()));
    // Ignoring the writer's Arrow schema leaves only a few Arrow types to handle.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let plain = ArrowReaderMetadata::try_new(Arc::clone(&metadata), options)?;
    let mut leaves = plain.parquet_schema().columns().iter();
    let fields: Vec<_> =
        plain.schema().fields().iter().map(|field| adapt_field(field, &mut leaves)).collect();
    ArrowReaderMetadata::try_new(
        metadata,
        ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields))),
    )
}

/// Reads strings as views, which do not repeat a dictionary's values in memory, and Spark's INT96
/// timestamps in a unit that reaches the year 9999. Marks UUID fields.
fn adapt_field(field: &Field, leaves: &mut std::slice::Iter<ColumnDescPtr>) -> FieldRef {
    let mut field = field.clone();
    let data_type = match field.data_type().clone() {
        Arrow::List(item) => Arrow::List(adapt_field(&item, leaves)),
        Arrow::Map(entries, sorted) => Arrow::Map(adapt_field(&entries, leaves), sorted),
        Arrow::Struct(fields) => {
            Arrow::Struct(fields.iter().map(|field| adapt_field(field, leaves)).collect())
        }
        plain => match (leaves.next(), plain) {
            (_, Arrow::Utf8) => Arrow::Utf8View,
            (Some(leaf), _) if leaf.converted_type() == ConvertedType::ENUM => Arrow::Utf8View,
            (_, Arrow::Binary) => Arrow::BinaryView,
            (Some(leaf), _) if leaf.physical_type() == Type::INT96 => {
                Arrow::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
            }
            (Some(leaf), plain) if leaf.logical_type_ref() == Some(&LogicalType::Uuid) => {
                field.metadata_mut().insert(render::UUID.to_owned(), String::new());
                plain
            }
            (_, plain) => plain,
        },
    };
    Arc::new(field.with_data_type(data_type))
}
