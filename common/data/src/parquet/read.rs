//! Reads the row groups of a split as frames.

use std::collections::VecDeque;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::Schema;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetStatisticsPolicy};
use wisk_abi::data::buffers::ColumnStorage;
use wisk_abi::data::{DataType, POSITION_BYTES, ParquetHeader, Selection, hive};

use super::pages::RowGroupChunkReader;
use super::projection::{Projection, project};
use super::render::{self, FrameBuffer, RenderFn};
use super::{batch, footer, ranges};
use crate::FrameSource;
use crate::error::{Result, abi_misuse, bad_file};
use crate::meter::Reservation;
use crate::read::{FRAME_BYTES, MeteredInput};

const WRONG_ROW_COUNT: &str =
    "it is damaged: a row group has another number of rows than the footer says";
const BATCH_ROWS: u64 = 1024;
const BATCH_BYTES: u64 = 4 << 20;

/// The format in which the guest gets each row.
enum RowFormat {
    /// MessagePack rows, converted to the `wanted` types where that is exact, with the values of
    /// `key=value` folders.
    Converted { wanted: DataType, folders: Vec<(String, Option<String>)> },
    /// Buffers of these columns, with the values as they are stored.
    Columns(Vec<(DataType, ColumnStorage)>),
}

struct ParquetSplitReader {
    input: MeteredInput,
    metadata: ArrowReaderMetadata,
    format: RowFormat,
    mask: ProjectionMask,
    /// Each row group still to read, with its rows.
    groups: VecDeque<(usize, Range<u64>)>,
    selected_rows: Option<Vec<Range<u64>>>,
    group: Option<(ParquetRecordBatchReader, RowGroupChunkReader)>,
    /// A batch, and how many of its rows have been rendered.
    batch: Option<(RecordBatch, usize)>,
    /// The current row group's rows that are still to be rendered.
    rows_left: VecDeque<Range<u64>>,
    /// The frame that has been rendered and that the guest has not read yet.
    frame: FrameBuffer,
    _footer: Reservation,
}

/// Turns a panic into a fault, since the library panics on some damaged files.
pub(super) fn catch_library_panic<T>(path: &str, read: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(bad_file(path, "it is damaged")))
}

pub(crate) fn read_rows(
    input: MeteredInput,
    range: Range<u64>,
    wanted: DataType,
) -> Result<Box<dyn FrameSource>> {
    let path = input.path().to_owned();
    catch_library_panic(&path, || {
        let mut memory = Reservation::new(&input.meter, 0)?;
        let metadata = footer::read_with_arrow_types(&input, &mut memory)?;
        let names: Vec<&str> =
            metadata.schema().fields().iter().map(|field| field.name().as_str()).collect();
        let sources =
            render::select_columns(&wanted, &names).map_err(|reason| bad_file(&path, reason))?;
        let selected = sources.iter().map(|source| source.index);
        let mask = ProjectionMask::roots(metadata.parquet_schema(), selected);
        let format = RowFormat::Converted { wanted, folders: hive::folder_values(&path) };
        Ok(Box::new(ParquetSplitReader::new(input, range, metadata, mask, format, memory)?)
            as Box<dyn FrameSource>)
    })
}

pub(crate) fn read_column_batches(
    input: MeteredInput,
    range: Range<u64>,
    selection: Selection,
) -> Result<Box<dyn FrameSource>> {
    let Selection { columns: wanted, rows: selected_rows, all_as_message_pack } = selection;
    if !selected_rows.as_deref().is_none_or(ranges::are_ascending) {
        return Err(abi_misuse("the rows to read are out of order"));
    }
    let path = input.path().to_owned();
    catch_library_panic(&path, || {
        let mut memory = Reservation::new(&input.meter, 0)?;
        let (metadata, mut columns) = footer::read_with_physical_types(
            &input,
            ParquetStatisticsPolicy::SkipAll,
            &mut memory,
        )?;
        memory.grow(size_of_val(selected_rows.as_deref().unwrap_or_default()) as u64)?;
        let Projection { columns: selected, leaves } =
            project(&input, &mut columns, wanted.as_deref())?;
        let mask = ProjectionMask::leaves(metadata.parquet_schema(), leaves);
        let storage = |index: usize| match all_as_message_pack {
            true => ColumnStorage::MessagePack,
            false => batch::storage(
                &columns[index].data_type,
                metadata.schema().field(index).data_type(),
            ),
        };
        let stored: Vec<_> = selected.iter().map(|&index| (index, storage(index))).collect();
        let typed =
            stored.iter().map(|&(index, storage)| (columns[index].data_type.clone(), storage));
        let format = RowFormat::Columns(typed.collect());
        let mut rows = ParquetSplitReader {
            selected_rows,
            ..ParquetSplitReader::new(input, range, metadata, mask, format, memory)?
        };
        let header = serde_json::to_vec(&ParquetHeader { columns, selected: stored });
        rows.frame.bytes = header.map_err(|error| bad_file(&path, error))?;
        Ok(Box::new(rows) as Box<dyn FrameSource>)
    })
}

pub(crate) fn arrow_schema(input: &MeteredInput) -> Result<Arc<Schema>> {
    catch_library_panic(input.path(), || {
        let mut memory = Reservation::new(&input.meter, 0)?;
        Ok(Arc::clone(footer::read_with_arrow_types(input, &mut memory)?.schema()))
    })
}

fn byte_range(column: &ColumnChunkMetaData) -> Range<u64> {
    let (start, length) = column.byte_range();
    start..start.saturating_add(length)
}

/// The row groups whose middle lies in `range`, each with its rows.
pub(super) fn row_groups_in_range(
    input: &MeteredInput,
    range: &Range<u64>,
    metadata: &ArrowReaderMetadata,
) -> Result<VecDeque<(usize, Range<u64>)>> {
    let (mut groups, mut first_row) = (VecDeque::new(), 0_u64);
    for (index, group) in metadata.metadata().row_groups().iter().enumerate() {
        let ranges = || group.columns().iter().map(byte_range);
        let start = ranges().map(|range| range.start).min().unwrap_or(0);
        let end = ranges().map(|range| range.end).max().unwrap_or(0);
        if group.num_rows() <= 0 {
            if group.columns().iter().any(|column| column.num_values() > 0) {
                return Err(bad_file(input.path(), WRONG_ROW_COUNT));
            }
            continue;
        }
        // If the guest selects no column, nothing else would notice a wrong count of rows.
        let is_flat = |column: &&ColumnChunkMetaData| column.column_descr().max_rep_level() == 0;
        if group.columns().iter().filter(is_flat).any(|it| it.num_values() != group.num_rows()) {
            return Err(bad_file(input.path(), WRONG_ROW_COUNT));
        }
        let rows = first_row..first_row.saturating_add(group.num_rows() as u64);
        first_row = rows.end;
        if range.contains(&start.midpoint(end).min(input.file.size - 1)) {
            groups.push_back((index, rows));
        }
    }
    Ok(groups)
}

impl ParquetSplitReader {
    fn new(
        input: MeteredInput,
        range: Range<u64>,
        metadata: ArrowReaderMetadata,
        mask: ProjectionMask,
        format: RowFormat,
        footer: Reservation,
    ) -> Result<Self> {
        Ok(Self {
            groups: row_groups_in_range(&input, &range, &metadata)?,
            frame: FrameBuffer::new(Reservation::new(&input.meter, 0)?, input.path()),
            input,
            metadata,
            format,
            mask,
            selected_rows: None,
            group: None,
            batch: None,
            rows_left: VecDeque::new(),
            _footer: footer,
        })
    }

    fn open_group(
        &self,
        index: usize,
        selection: Option<RowSelection>,
    ) -> Result<(ParquetRecordBatchReader, RowGroupChunkReader)> {
        let group = self.metadata.metadata().row_group(index);
        let columns = || {
            (0..group.num_columns())
                .filter(|&leaf| self.mask.leaf_included(leaf))
                .map(|leaf| group.column(leaf))
        };
        let ranges =
            columns().map(|column| (byte_range(column), column.column_descr().max_rep_level() > 0));
        let pages = RowGroupChunkReader::new(&self.input, ranges.collect())?;
        let row_bytes = |column: &ColumnChunkMetaData| {
            let stored = (column.uncompressed_size() / group.num_rows())
                .max(column.column_descr().type_length().into());
            stored.clamp(16, 1 << 40) as u64
        };
        let rows =
            (BATCH_BYTES / columns().map(row_bytes).sum::<u64>().max(1)).clamp(1, BATCH_ROWS);
        let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(
            pages.clone(),
            self.metadata.clone(),
        )
        .with_row_groups(vec![index])
        .with_projection(self.mask.clone())
        .with_batch_size(rows as usize);
        if let Some(selection) = selection {
            builder = builder.with_row_selection(selection);
        }
        let reader = builder.build().map_err(|error| bad_file(self.input.path(), error))?;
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
                if !self.rows_left.is_empty() {
                    return Err(bad_file(self.input.path(), WRONG_ROW_COUNT));
                }
            }
            self.group = None;
            let Some((index, rows)) = self.groups.pop_front() else { return Ok(None) };
            self.rows_left = ranges::within(&rows, self.selected_rows.as_deref());
            if !self.rows_left.is_empty() {
                self.group =
                    Some(self.open_group(index, ranges::selection(&rows, &self.rows_left))?);
            }
        }
    }

    /// Renders the next frame, which is empty at the end of the split.
    fn render_frame(&mut self) -> Result<()> {
        let (batch, start) = match self.batch.take() {
            Some(begun) => begun,
            None => match self.next_batch()? {
                Some(batch) => (batch, 0),
                None => return Ok(()),
            },
        };
        // A frame's rows are consecutive in the file, so that the guest can number them.
        let next = self
            .rows_left
            .front_mut()
            .ok_or_else(|| bad_file(self.input.path(), WRONG_ROW_COUNT))?;
        self.frame.extend(&next.start.to_le_bytes())?;
        let rows =
            start..batch.num_rows().min(start.saturating_add((next.end - next.start) as usize));
        let end = match &self.format {
            RowFormat::Converted { wanted, folders } => {
                let render = render::row(&batch, folders, wanted)
                    .map_err(|reason| bad_file(self.input.path(), reason))?;
                render_rows(&render, rows, &mut self.frame)?
            }
            RowFormat::Columns(columns) => {
                batch::render(batch.columns(), columns, rows, &self.input, &mut self.frame)?
            }
        };
        next.start += (end - start) as u64;
        self.rows_left.pop_front_if(|rows| rows.is_empty());
        self.batch = (end < batch.num_rows()).then_some((batch, end));
        Ok(())
    }
}

/// Fills the frame with length-prefixed rows, and returns the index of the next row.
fn render_rows(
    render: &RenderFn,
    mut rows: Range<usize>,
    frame: &mut FrameBuffer,
) -> Result<usize> {
    while frame.bytes.len() < FRAME_BYTES - POSITION_BYTES
        && let Some(row) = rows.next()
    {
        let start = frame.bytes.len() + size_of::<u32>();
        frame.bytes.resize(start, 0);
        render(row, frame)?;
        let length = (frame.bytes.len() - start) as u32;
        frame.bytes[start - size_of::<u32>()..start].copy_from_slice(&length.to_le_bytes());
    }
    Ok(rows.start)
}

impl FrameSource for ParquetSplitReader {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        if self.frame.bytes.is_empty() {
            let path = self.input.path().to_owned();
            catch_library_panic(&path, || self.render_frame()).inspect_err(|_| {
                // Drop the reader's state, which the failure may have left inconsistent.
                (self.group, self.batch) = (None, None);
                self.groups.clear();
                self.frame.bytes.clear();
            })?;
        }
        let length = self.frame.bytes.len();
        if let Some(destination) = buffer.get_mut(..length) {
            destination.copy_from_slice(&self.frame.bytes);
            self.frame.bytes.clear();
        }
        Ok(length)
    }
}
