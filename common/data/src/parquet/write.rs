//! Writes one Parquet file of an output.

use std::io;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression as Codec, Type as Physical};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::schema::types::SchemaDescriptor;
use wisk_abi::data::buffers::BATCH_MARK;
use wisk_abi::data::{Column, Compression, DataType, Save, find_column};

use super::columns::{BatchMemoryBudget, ColumnBuilder};
use super::int96;
use super::schema::{check_columns, descriptor};
use crate::ResourceMeter;
use crate::message_pack::{MessagePackReader, MessagePackToken, bad_record};
use crate::meter::Reservation;
use crate::write::{RecordEncoder, StagedFileWriter};

/// A row group is written once it takes this much memory.
const ROW_GROUP_BYTES: usize = 32 << 20;
const BATCH_BYTES: u64 = 8 << 20;
/// A larger dictionary saves little on numbers, and takes longer than all the rest of their
/// encoding.
const NUMBER_DICTIONARY_BYTES: usize = 128 << 10;
/// What the library allocates for a column before its first value.
const BYTES_PER_COLUMN: u64 = 128 << 10;
/// What the library keeps until it writes the footer, for each column of each row group.
const BYTES_PER_CHUNK: u64 = 1024;

struct ParquetEncoder {
    writer: ArrowWriter<StagedFileWriter>,
    columns: Vec<Column>,
    rows: ColumnBuilder,
    /// The columns that go in the file. A `key=value` folder stands for each of the others.
    file_columns: Vec<usize>,
    leaves: u64,
    /// The schema for the footer if the file has INT96 columns, which the writer treats as bytes.
    with_int96: Option<SchemaDescriptor>,
    meter: Arc<dyn ResourceMeter>,
}

fn io_error(error: impl Into<ParquetError>) -> io::Error {
    let reason = match error.into() {
        ParquetError::External(cause) => match cause.downcast::<io::Error>() {
            Ok(cause) => return *cause,
            Err(cause) => cause.to_string(),
        },
        error => error.to_string(),
    };
    io::Error::other(bad_record(reason))
}

fn take_batch(rows: &mut ColumnBuilder, file_columns: &[usize]) -> io::Result<RecordBatch> {
    RecordBatch::from(rows.finish().map_err(io_error)?.as_struct())
        .project(file_columns)
        .map_err(io_error)
}

pub(crate) fn open_encoder(
    save: &Save,
    columns: &[Column],
    output: StagedFileWriter,
    meter: &Arc<dyn ResourceMeter>,
) -> io::Result<Box<dyn RecordEncoder>> {
    let is_in_file =
        |&index: &usize| find_column(&columns[index].name, &save.partition_by) == Ok(None);
    let file_columns: Vec<usize> = (0..columns.len()).filter(is_in_file).collect();
    if file_columns.is_empty() {
        return Err(io::Error::other(bad_record(
            "Parquet needs a column that is not a partition's key".into(),
        )));
    }
    let leaves = check_columns(columns).map_err(io::Error::other)? as u64;
    let mut rows = ColumnBuilder::new("", &DataType::Struct(columns.to_vec()));
    let codec = match save.compression {
        Compression::None => Codec::UNCOMPRESSED,
        Compression::Snappy => Codec::SNAPPY,
        Compression::Gzip => Codec::GZIP(Default::default()),
        Compression::Zstd => Codec::ZSTD(Default::default()),
    };
    let in_file: Vec<Column> = file_columns.iter().map(|&index| columns[index].clone()).collect();
    let written = descriptor(&in_file, Physical::FIXED_LEN_BYTE_ARRAY).map_err(io_error)?;
    let with_int96 = Some(descriptor(&in_file, Physical::INT96).map_err(io_error)?)
        .filter(|schema| *schema != written);
    let mut properties = WriterProperties::builder().set_compression(codec);
    for leaf in written.columns().iter().filter(|leaf| leaf.physical_type() != Physical::BYTE_ARRAY)
    {
        properties = properties
            .set_column_dictionary_page_size_limit(leaf.path().clone(), NUMBER_DICTIONARY_BYTES);
    }
    let options = ArrowWriterOptions::new()
        .with_properties(properties.build())
        .with_skip_arrow_metadata(true)
        .with_parquet_schema(written);
    let schema = take_batch(&mut rows, &file_columns)?.schema();
    let writer = ArrowWriter::try_new_with_options(output, schema, options).map_err(io_error)?;
    Ok(Box::new(ParquetEncoder {
        writer,
        columns: columns.to_vec(),
        rows,
        file_columns,
        leaves,
        with_int96,
        meter: Arc::clone(meter),
    }))
}

impl ParquetEncoder {
    /// Gathers rows from `tokens` until they end or make a batch.
    fn buffer_rows(
        &mut self,
        tokens: &mut MessagePackReader,
    ) -> crate::error::Result<BatchMemoryBudget> {
        self.meter.check()?;
        let mut budget = BatchMemoryBudget::new(Reservation::new(&self.meter, 0)?);
        if let Some(batch) = tokens.0.strip_prefix(&[BATCH_MARK]) {
            tokens.0 = batch;
            self.rows.push_batch(&self.columns, &mut tokens.0, &mut budget)?;
        }
        while !tokens.0.is_empty() && budget.used < BATCH_BYTES {
            match tokens.next()? {
                MessagePackToken::Null => {
                    return Err(bad_record("it is null, and a row cannot be".into()));
                }
                row => self.rows.push(row, tokens, &mut budget)?,
            }
        }
        Ok(budget)
    }
}

impl RecordEncoder for ParquetEncoder {
    fn write(&mut self, records: &[u8]) -> io::Result<()> {
        let fixed = self.leaves * BYTES_PER_COLUMN;
        let _starting = Reservation::new(
            &self.meter,
            if self.writer.in_progress_rows() == 0 { fixed } else { 0 },
        )
        .map_err(io::Error::other)?;
        let mut tokens = MessagePackReader(records);
        while !tokens.0.is_empty() {
            let _budget = self.buffer_rows(&mut tokens).map_err(io::Error::other)?;
            self.writer
                .write(&take_batch(&mut self.rows, &self.file_columns)?)
                .map_err(io_error)?;
            if self.writer.memory_size() > ROW_GROUP_BYTES + fixed as usize {
                self.writer.flush().map_err(io_error)?;
            }
        }
        Ok(())
    }

    fn memory(&self) -> u64 {
        let chunks = (1 + self.writer.flushed_row_groups().len() as u64) * self.leaves;
        self.writer.memory_size() as u64 + chunks * BYTES_PER_CHUNK + self.output().memory()
    }

    fn output(&self) -> &StagedFileWriter {
        self.writer.inner()
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        match self.with_int96.take() {
            Some(schema) => int96::finish(&mut self.writer, schema),
            // `into_inner` would turn a full disk into text.
            None => self.writer.finish().map(drop),
        }
        .map_err(io_error)?;
        self.writer.inner_mut().finish()
    }
}
