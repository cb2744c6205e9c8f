//! The row groups of a split, as frames of MessagePack rows.

use std::collections::VecDeque;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType as Arrow, Field, FieldRef, Schema, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::basic::{LogicalType, Type};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaDataOptions, ParquetMetaDataReader};
use parquet::schema::types::ColumnDescPtr;
use wisk_abi::data::{DataType, POSITION_BYTES, hive};

use super::pages::{Pages, fetch};
use super::render::{self, Out};
use super::thrift;
use crate::Source;
use crate::error::{Result, bad_file};
use crate::memory::Reservation;
use crate::read::{FRAME_BYTES, Input};

const MAGIC: &[u8] = b"PAR1";
const MAX_FOOTER_BYTES: u64 = 256 << 20;
/// How much larger a footer is once decoded.
const FOOTER_GROWTH: u64 = 12;
const BATCH_ROWS: u64 = 1024;
const BATCH_BYTES: u64 = 4 << 20;

struct Rows {
    input: Input,
    metadata: ArrowReaderMetadata,
    wanted: DataType,
    mask: ProjectionMask,
    folders: Vec<(String, Option<String>)>,
    /// Each row group still to read, with the index of its first row.
    groups: VecDeque<(usize, u64)>,
    group: Option<(ParquetRecordBatchReader, Pages)>,
    /// A batch, and how many of its rows have been rendered.
    batch: Option<(RecordBatch, usize)>,
    next_row: u64,
    /// Rendered, and not yet taken.
    frame: Out,
    _footer: Reservation,
}

/// The library panics on some damaged files.
fn guarded<T>(path: &str, read: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(bad_file(path, "it is damaged")))
}

pub(crate) fn rows(input: Input, range: Range<u64>, wanted: DataType) -> Result<Box<dyn Source>> {
    let path = input.path().to_owned();
    guarded(&path, || {
        let mut footer = Reservation::new(&input.meter, 0)?;
        let metadata = load_metadata(&input, &mut footer)?;
        let folders = hive::folder_values(&path);
        let names: Vec<&str> =
            metadata.schema().fields().iter().map(|field| field.name().as_str()).collect();
        let sources = render::sources(&wanted, &names).map_err(|reason| bad_file(&path, reason))?;
        let mask = ProjectionMask::roots(
            metadata.parquet_schema(),
            sources.iter().map(|source| source.index),
        );

        let (mut groups, mut first_row) = (VecDeque::new(), 0);
        for (index, group) in metadata.metadata().row_groups().iter().enumerate() {
            let ranges = || group.columns().iter().map(byte_range);
            let start = ranges().map(|range| range.start).min().unwrap_or(0);
            let end = ranges().map(|range| range.end).max().unwrap_or(0);
            if range.contains(&start.midpoint(end).min(input.file.size - 1)) && group.num_rows() > 0
            {
                groups.push_back((index, first_row));
            }
            first_row += group.num_rows().max(0) as u64;
        }
        let frame = Out::new(Reservation::new(&input.meter, 0)?, &path);
        let (group, batch) = (None, None);
        let rows = Rows {
            input,
            metadata,
            wanted,
            mask,
            folders,
            groups,
            group,
            batch,
            next_row: 0,
            frame,
            _footer: footer,
        };
        Ok(Box::new(rows) as Box<dyn Source>)
    })
}

pub(crate) fn schema(input: &Input) -> Result<Arc<Schema>> {
    guarded(input.path(), || {
        let mut footer = Reservation::new(&input.meter, 0)?;
        Ok(Arc::clone(load_metadata(input, &mut footer)?.schema()))
    })
}

fn byte_range(column: &ColumnChunkMetaData) -> Range<u64> {
    let (start, length) = column.byte_range();
    start..start.saturating_add(length)
}

fn load_metadata(input: &Input, memory: &mut Reservation) -> Result<ArrowReaderMetadata> {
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
    memory.resize(FOOTER_GROWTH * length)?;
    let footer = fetch(input, end - length..end)?;
    match thrift::schema_is_shallow(&footer) {
        None => return Err(bad(&"its footer is damaged")),
        Some(false) => return Err(bad(&"its columns are nested too deeply")),
        Some(true) => {}
    }
    let decode = || {
        // Given the schema that was checked, the library decodes no other.
        let options = ParquetMetaDataOptions::new()
            .with_schema(ParquetMetaDataReader::decode_schema(&footer)?);
        let metadata =
            Arc::new(ParquetMetaDataReader::decode_metadata_with_options(&footer, Some(&options))?);
        // Without a writer's hints there are few Arrow types to render.
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let plain = ArrowReaderMetadata::try_new(Arc::clone(&metadata), options)?;
        let mut leaves = plain.parquet_schema().columns().iter();
        let fields: Vec<_> =
            plain.schema().fields().iter().map(|field| adapt(field, &mut leaves)).collect();
        ArrowReaderMetadata::try_new(
            metadata,
            ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields))),
        )
    };
    decode().map_err(|error| bad(&error))
}

/// Asks for strings as views, which a dictionary cannot blow up, and for Spark's old timestamps in
/// a unit that reaches the year 9999. Marks UUIDs.
fn adapt(field: &Field, leaves: &mut std::slice::Iter<ColumnDescPtr>) -> FieldRef {
    let mut field = field.clone();
    let data_type = match field.data_type().clone() {
        Arrow::List(item) => Arrow::List(adapt(&item, leaves)),
        Arrow::Map(entries, sorted) => Arrow::Map(adapt(&entries, leaves), sorted),
        Arrow::Struct(fields) => {
            Arrow::Struct(fields.iter().map(|field| adapt(field, leaves)).collect())
        }
        plain => match (leaves.next(), plain) {
            (_, Arrow::Utf8) => Arrow::Utf8View,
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

impl Rows {
    fn open_group(&self, index: usize) -> Result<(ParquetRecordBatchReader, Pages)> {
        let group = self.metadata.metadata().row_group(index);
        let columns = || {
            (0..group.num_columns())
                .filter(|&leaf| self.mask.leaf_included(leaf))
                .map(|leaf| group.column(leaf))
        };
        let ranges =
            columns().map(|column| (byte_range(column), column.column_descr().max_rep_level() > 0));
        let pages = Pages::new(&self.input, ranges.collect())?;
        let row_bytes = |column: &ColumnChunkMetaData| {
            let stored = (column.uncompressed_size() / group.num_rows())
                .max(column.column_descr().type_length().into());
            stored.clamp(16, 1 << 40) as u64
        };
        let rows =
            (BATCH_BYTES / columns().map(row_bytes).sum::<u64>().max(1)).clamp(1, BATCH_ROWS);
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(
            pages.clone(),
            self.metadata.clone(),
        )
        .with_row_groups(vec![index])
        .with_projection(self.mask.clone())
        .with_batch_size(rows as usize)
        .build()
        .map_err(|error| bad_file(self.input.path(), error))?;
        Ok((reader, pages))
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            self.input.meter.check()?;
            if let Some((reader, pages)) = &mut self.group {
                pages.start_batch();
                let damaged = |error| {
                    pages.take_fault().unwrap_or_else(|| bad_file(self.input.path(), error))
                };
                if let Some(batch) = reader.next().transpose().map_err(damaged)? {
                    return Ok(Some(batch));
                }
            }
            self.group = None;
            let Some((index, first_row)) = self.groups.pop_front() else { return Ok(None) };
            (self.group, self.next_row) = (Some(self.open_group(index)?), first_row);
        }
    }

    /// Leaves the frame empty at the end.
    fn render_frame(&mut self) -> Result<()> {
        let (batch, mut row) = match self.batch.take() {
            Some(begun) => begun,
            None => match self.next_batch()? {
                Some(batch) => (batch, 0),
                None => return Ok(()),
            },
        };
        let render = render::row(&batch, &self.folders, &self.wanted)
            .map_err(|reason| bad_file(self.input.path(), reason))?;
        self.frame.bytes.extend_from_slice(&self.next_row.to_le_bytes());
        while row < batch.num_rows() && self.frame.bytes.len() < FRAME_BYTES - POSITION_BYTES {
            let start = self.frame.bytes.len() + size_of::<u32>();
            self.frame.bytes.resize(start, 0);
            render(row, &mut self.frame)?;
            let length = (self.frame.bytes.len() - start) as u32;
            self.frame.bytes[start - size_of::<u32>()..start]
                .copy_from_slice(&length.to_le_bytes());
            (row, self.next_row) = (row + 1, self.next_row + 1);
        }
        drop(render);
        self.batch = (row < batch.num_rows()).then_some((batch, row));
        Ok(())
    }
}

impl Source for Rows {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        if self.frame.bytes.is_empty() {
            let path = self.input.path().to_owned();
            guarded(&path, || self.render_frame()).inspect_err(|_| {
                // Whatever state the failure left is never used again.
                (self.group, self.batch) = (None, None);
                self.groups.clear();
                self.frame.bytes.clear();
            })?;
        }
        let length = self.frame.bytes.len();
        if let Some(room) = buffer.get_mut(..length) {
            room.copy_from_slice(&self.frame.bytes);
            self.frame.bytes.clear();
        }
        Ok(length)
    }
}
