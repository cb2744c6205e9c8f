//! The statistics of row groups and pages, less those that writers are known to get wrong.

use std::ops::Range;

use parquet::basic::ColumnOrder;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::metadata::ParquetStatisticsPolicy::{KeepAll, SkipAll};
use parquet::file::page_index::column_index::{ColumnIndexMetaData, PrimitiveColumnIndex};
use parquet::file::page_index::index_reader::{decode_column_index, decode_offset_index};
use parquet::file::statistics::{Statistics as ParquetStatistics, ValueStatistics};
use wisk_abi::FaultCode;
use wisk_abi::data::{Column, DataType, SplitStatistics, Statistics, StoredValue, find_column};

use super::footer;
use super::pages::fetch;
use super::projection::leaf_count;
use super::read::{catch_library_panic, row_groups_in_range};
use crate::error::{Result, bad_file};
use crate::meter::Reservation;
use crate::read::MeteredInput;

const MAX_BOUND_BYTES: usize = 256;
/// The memory for one [`Statistics`] and its JSON. The next constant is that for each byte of its
/// bounds.
const BYTES_PER_ENTRY: u64 = 1024;
const BYTES_PER_BOUND_BYTE: u64 = 40;
/// How much larger a page index is once decoded.
const INDEX_MEMORY_FACTOR: u64 = 32;

/// Reads the statistics of the split's row groups. With `pages_in`, it reads those of the pages in
/// the row groups that start at these rows.
pub(crate) fn read_statistics(
    input: &MeteredInput,
    range: Range<u64>,
    names: &[String],
    pages_in: Option<&[u64]>,
    memory: &mut Reservation,
) -> Result<SplitStatistics> {
    catch_library_panic(input.path(), || {
        // Statistics that are malformed must not stop a file from being read.
        let (metadata, columns) = footer::read_with_physical_types(input, KeepAll, memory)
            .or_else(|fault| {
                if fault.code == FaultCode::BadFile {
                    footer::read_with_physical_types(input, SkipAll, memory)
                } else {
                    Err(fault)
                }
            })?;
        let (metadata, mut groups) =
            (metadata.metadata(), row_groups_in_range(input, &range, &metadata)?);
        groups.retain(|(_, rows)| {
            pages_in.is_none_or(|starts| starts.binary_search(&rows.start).is_ok())
        });
        let all_names: Vec<&str> = columns.iter().map(|column| column.name.as_str()).collect();
        let mut statistics = Vec::new();
        for name in names {
            input.meter.check()?;
            memory.grow(BYTES_PER_ENTRY)?;
            let index = find_column(name, &all_names).map_err(|why| bad_file(input.path(), why))?;
            let mut entries = Vec::new();
            if let Some((leaf, data_type)) = index.and_then(|index| flat_leaf(&columns, index)) {
                let order = metadata.file_metadata().column_order(leaf);
                for (group, rows) in &groups {
                    let chunk = metadata.row_group(*group).column(leaf);
                    let found = match pages_in {
                        None => vec![row_group_statistics(chunk, rows, data_type, order)],
                        Some(_) => page_statistics(input, chunk, rows, data_type, order, memory)?,
                    };
                    memory.grow(found.iter().map(memory_bytes).sum())?;
                    entries.extend(found);
                }
            }
            statistics.push(entries);
        }
        let groups = groups.into_iter().map(|(_, rows)| rows).collect();
        Ok(SplitStatistics { columns, groups, statistics })
    })
}

fn memory_bytes(statistics: &Statistics) -> u64 {
    let bytes = |bound: &StoredValue| if let StoredValue::Bytes(it) = bound { it.len() } else { 0 };
    let bytes: usize = statistics.bounds.iter().flatten().map(bytes).sum();
    BYTES_PER_ENTRY + BYTES_PER_BOUND_BYTE * bytes as u64
}

/// The index among the file's leaves of a column that nests nothing, with its type.
fn flat_leaf(columns: &[Column], index: usize) -> Option<(usize, &DataType)> {
    let data_type = columns[index].data_type.stored();
    let is_nested =
        matches!(data_type, DataType::List(_) | DataType::Map(..) | DataType::Struct(_));
    let before = columns[..index].iter().map(|column| leaf_count(&column.data_type));
    (!is_nested).then(|| (before.sum(), data_type))
}

fn row_group_statistics(
    chunk: &ColumnChunkMetaData,
    rows: &Range<u64>,
    data_type: &DataType,
    order: ColumnOrder,
) -> Statistics {
    fn min_and_max<T>(
        values: &ValueStatistics<T>,
        stored: impl Fn(&T) -> StoredValue,
    ) -> Option<[StoredValue; 2]> {
        Some([stored(values.min_opt()?), stored(values.max_opt()?)])
    }
    let bounds = |statistics: &ParquetStatistics| {
        let bounds = match statistics {
            ParquetStatistics::Boolean(values) => min_and_max(values, |&it| StoredValue::Bool(it)),
            ParquetStatistics::Int32(values) => {
                min_and_max(values, |&it| StoredValue::Signed(it.into()))
            }
            ParquetStatistics::Int64(values) => min_and_max(values, |&it| StoredValue::Signed(it)),
            ParquetStatistics::Float(values) => {
                min_and_max(values, |it| StoredValue::Float32(it.to_bits()))
            }
            ParquetStatistics::Double(values) => {
                min_and_max(values, |it| StoredValue::Float64(it.to_bits()))
            }
            ParquetStatistics::ByteArray(values) => {
                min_and_max(values, |it| StoredValue::Bytes(it.data().to_vec()))
            }
            ParquetStatistics::Int96(_) | ParquetStatistics::FixedLenByteArray(_) => None,
        };
        let order = if statistics.is_min_max_deprecated() { ColumnOrder::UNDEFINED } else { order };
        trusted_bounds(bounds?, data_type, order)
    };
    let statistics = chunk.statistics();
    let nulls = statistics.and_then(ParquetStatistics::null_count_opt);
    Statistics { rows: rows.clone(), nulls, bounds: statistics.and_then(bounds) }
}

/// Empty if the file has no page index.
fn page_statistics(
    input: &MeteredInput,
    chunk: &ColumnChunkMetaData,
    rows: &Range<u64>,
    data_type: &DataType,
    order: ColumnOrder,
    memory: &mut Reservation,
) -> Result<Vec<Statistics>> {
    fn min_and_max<T>(
        index: &PrimitiveColumnIndex<T>,
        page: usize,
        stored: impl Fn(&T) -> StoredValue,
    ) -> Option<[StoredValue; 2]> {
        Some([stored(index.min_value(page)?), stored(index.max_value(page)?)])
    }
    let (Some(values), Some(offsets)) = (chunk.column_index_range(), chunk.offset_index_range())
    else {
        return Ok(Vec::new());
    };
    let damaged = || bad_file(input.path(), "the index of its pages is damaged");
    let bytes = (values.end - values.start).saturating_add(offsets.end - offsets.start);
    memory.grow(INDEX_MEMORY_FACTOR * bytes.min(input.file.size))?;
    let index = decode_column_index(&fetch(input, values)?, chunk.column_type());
    let offsets = decode_offset_index(&fetch(input, offsets)?);
    let (index, offsets) = (index.map_err(|_| damaged())?, offsets.map_err(|_| damaged())?);
    let starts = offsets.page_locations().iter();
    let starts = starts.map(|page| rows.start.saturating_add(page.first_row_index as u64));
    let edges: Vec<u64> = starts.chain([rows.end]).collect();
    if edges.len() as u64 != index.num_pages() + 1 || !edges.is_sorted() {
        return Err(damaged());
    }
    let page = |(page, edges): (usize, &[u64])| {
        use ColumnIndexMetaData::*;
        let bounds = match &index {
            BOOLEAN(index) => min_and_max(index, page, |&it| StoredValue::Bool(it)),
            INT32(index) => min_and_max(index, page, |&it| StoredValue::Signed(it.into())),
            INT64(index) => min_and_max(index, page, |&it| StoredValue::Signed(it)),
            FLOAT(index) => min_and_max(index, page, |it| StoredValue::Float32(it.to_bits())),
            DOUBLE(index) => min_and_max(index, page, |it| StoredValue::Float64(it.to_bits())),
            BYTE_ARRAY(index) => (index.min_value(page).zip(index.max_value(page)))
                .map(|(min, max)| [min, max].map(|it| StoredValue::Bytes(it.to_vec()))),
            INT96(_) | FIXED_LEN_BYTE_ARRAY(_) => None,
        };
        Statistics {
            rows: edges[0]..edges[1],
            nulls: index.null_count(page).and_then(|nulls| nulls.try_into().ok()),
            bounds: bounds.and_then(|bounds| trusted_bounds(bounds, data_type, order)),
        }
    };
    Ok(edges.windows(2).enumerate().map(page).collect())
}

/// Returns the bounds unless they may be wrong. Without a declared order, the writer compared all
/// values as signed. Many writers also misordered decimals that are stored as bytes.
fn trusted_bounds(
    [min, max]: [StoredValue; 2],
    data_type: &DataType,
    order: ColumnOrder,
) -> Option<[StoredValue; 2]> {
    use DataType::{Text, UInt8, UInt16, UInt32, UInt64};
    let is_declared = matches!(order, ColumnOrder::TYPE_DEFINED_ORDER(_));
    let trust = |bound| match (bound, data_type) {
        _ if order == ColumnOrder::UNKNOWN => None,
        (StoredValue::Signed(bits), UInt8 | UInt16 | UInt32 | UInt64) => {
            let mask = match data_type {
                UInt8 => u8::MAX.into(),
                UInt16 => u16::MAX.into(),
                UInt32 => u32::MAX.into(),
                _ => u64::MAX,
            };
            is_declared.then_some(StoredValue::Unsigned(bits.cast_unsigned() & mask))
        }
        (StoredValue::Bytes(bytes), Text) if is_declared && bytes.len() <= MAX_BOUND_BYTES => {
            Some(StoredValue::Bytes(bytes))
        }
        (StoredValue::Bytes(_), _) => None,
        (bound, _) => Some(bound),
    };
    Some([trust(min)?, trust(max)?])
}
