//! Files with INT96 timestamps, which Spark writes and a copy must keep.
//!
//! The library's Arrow writer has no INT96. Twelve fixed bytes are encoded in the same way, so the
//! pages are written as those, and only the footer says INT96.

use std::sync::Arc;

use parquet::arrow::ArrowWriter;
use parquet::basic::Type as Physical;
use parquet::errors::Result;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataWriter, RowGroupMetaData,
};
use parquet::file::properties::DEFAULT_CREATED_BY;
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor};

use crate::write::StagedFileWriter;

/// Writes the last row group, then a footer with this schema in place of the writer's own.
pub(super) fn finish(
    writer: &mut ArrowWriter<StagedFileWriter>,
    schema: SchemaDescriptor,
) -> Result<()> {
    writer.flush()?;
    writer.sync()?;
    let schema = Arc::new(schema);
    let relabel_group = |group: &RowGroupMetaData| {
        let chunks = group.columns().iter().zip(schema.columns()).map(relabel);
        RowGroupMetaData::builder(Arc::clone(&schema))
            .set_num_rows(group.num_rows())
            .set_total_byte_size(group.total_byte_size())
            .set_column_metadata(chunks.collect::<Result<_>>()?)
            .build()
    };
    let groups =
        writer.flushed_row_groups().iter().map(relabel_group).collect::<Result<Vec<_>>>()?;
    let rows = groups.iter().map(RowGroupMetaData::num_rows).sum();
    let file = FileMetaData::new(1, rows, Some(DEFAULT_CREATED_BY.into()), None, schema, None);
    ParquetMetaDataWriter::new(writer.inner_mut(), &ParquetMetaData::new(file, groups)).finish()
}

/// An INT96 chunk loses its statistics, since the order of its bytes is not that of time.
fn relabel((chunk, column): (&ColumnChunkMetaData, &ColumnDescPtr)) -> Result<ColumnChunkMetaData> {
    if column.physical_type() != Physical::INT96 {
        return Ok(chunk.clone());
    }
    ColumnChunkMetaData::builder(Arc::clone(column))
        .set_encodings(chunk.encodings().collect())
        .set_num_values(chunk.num_values())
        .set_compression(chunk.compression())
        .set_total_compressed_size(chunk.compressed_size())
        .set_total_uncompressed_size(chunk.uncompressed_size())
        .set_data_page_offset(chunk.data_page_offset())
        .set_dictionary_page_offset(chunk.dictionary_page_offset())
        .build()
}
