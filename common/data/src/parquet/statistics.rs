//! The statistics of row groups and pages, less those that writers are known to get wrong.

use std::ops::Range;

use parquet::basic::ColumnOrder;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::metadata::ParquetStatisticsPolicy::{KeepAll, SkipAll};
use parquet::file::page_index::column_index::{ColumnIndexMetaData, PrimitiveColumnIndex};
use parquet::file::page_index::index_reader::{decode_column_index, decode_offset_index};
use parquet::file::statistics::{Statistics as Library, ValueStatistics};
use wisk_abi::FaultCode;
use wisk_abi::data::{Column, DataType, SplitStatistics, Statistics, StoredValue, find_column};

use super::footer;
use super::pages::fetch;
use super::projection::leaf_count;
use super::read::{groups_in, guarded};
use crate::error::{Result, bad_file};
use crate::memory::Reservation;
use crate::read::Input;

const MAX_BOUND_BYTES: usize = 256;
/// One [`Statistics`] in memory and as JSON, and each byte of its bounds likewise.
const BYTES_PER_ENTRY: u64 = 1024;
const BYTES_PER_BOUND_BYTE: u64 = 40;
/// How much larger a page index is once decoded.
const INDEX_GROWTH: u64 = 32;

/// Of the split's row groups or, with `pages_in`, of the pages of those groups that start at these rows.
pub(crate) fn statistics(
    input: &Input,
    range: Range<u64>,
    names: &[String],
    pages_in: Option<&[u64]>,
    memory: &mut Reservation,
) -> Result<SplitStatistics> {
    guarded(input.path(), || {
        // Statistics that are malformed must not stop a file from being read.
        let (metadata, columns) = footer::for_stored(input, KeepAll, memory).or_else(|fault| {
            if fault.code == FaultCode::BadFile {
                footer::for_stored(input, SkipAll, memory)
            } else {
                Err(fault)
            }
        })?;
        let (metadata, mut groups) = (metadata.metadata(), groups_in(input, &range, &metadata)?);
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
                        None => vec![of_group(chunk, rows, data_type, order)],
                        Some(_) => of_pages(input, chunk, rows, data_type, order, memory)?,
                    };
                    memory.grow(found.iter().map(weight).sum())?;
                    entries.extend(found);
                }
            }
            statistics.push(entries);
        }
        let groups = groups.into_iter().map(|(_, rows)| rows).collect();
        Ok(SplitStatistics { columns, groups, statistics })
    })
}

fn weight(statistics: &Statistics) -> u64 {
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

fn of_group(
    chunk: &ColumnChunkMetaData,
    rows: &Range<u64>,
    data_type: &DataType,
    order: ColumnOrder,
) -> Statistics {
    fn both<T>(
        values: &ValueStatistics<T>,
        stored: impl Fn(&T) -> StoredValue,
    ) -> Option<[StoredValue; 2]> {
        Some([stored(values.min_opt()?), stored(values.max_opt()?)])
    }
    let bounds = |statistics: &Library| {
        let bounds = match statistics {
            Library::Boolean(values) => both(values, |&it| StoredValue::Bool(it)),
            Library::Int32(values) => both(values, |&it| StoredValue::Signed(it.into())),
            Library::Int64(values) => both(values, |&it| StoredValue::Signed(it)),
            Library::Float(values) => both(values, |it| StoredValue::Float32(it.to_bits())),
            Library::Double(values) => both(values, |it| StoredValue::Float64(it.to_bits())),
            Library::ByteArray(values) => both(values, |it| StoredValue::Bytes(it.data().to_vec())),
            Library::Int96(_) | Library::FixedLenByteArray(_) => None,
        };
        let order = if statistics.is_min_max_deprecated() { ColumnOrder::UNDEFINED } else { order };
        trusted(bounds?, data_type, order)
    };
    let statistics = chunk.statistics();
    let nulls = statistics.and_then(Library::null_count_opt);
    Statistics { rows: rows.clone(), nulls, bounds: statistics.and_then(bounds) }
}

/// None where the file has no index of its pages.
fn of_pages(
    input: &Input,
    chunk: &ColumnChunkMetaData,
    rows: &Range<u64>,
    data_type: &DataType,
    order: ColumnOrder,
    memory: &mut Reservation,
) -> Result<Vec<Statistics>> {
    fn both<T>(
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
    memory.grow(INDEX_GROWTH * bytes.min(input.file.size))?;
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
            BOOLEAN(index) => both(index, page, |&it| StoredValue::Bool(it)),
            INT32(index) => both(index, page, |&it| StoredValue::Signed(it.into())),
            INT64(index) => both(index, page, |&it| StoredValue::Signed(it)),
            FLOAT(index) => both(index, page, |it| StoredValue::Float32(it.to_bits())),
            DOUBLE(index) => both(index, page, |it| StoredValue::Float64(it.to_bits())),
            BYTE_ARRAY(index) => (index.min_value(page).zip(index.max_value(page)))
                .map(|(min, max)| [min, max].map(|it| StoredValue::Bytes(it.to_vec()))),
            INT96(_) | FIXED_LEN_BYTE_ARRAY(_) => None,
        };
        Statistics {
            rows: edges[0]..edges[1],
            nulls: index.null_count(page).and_then(|nulls| nulls.try_into().ok()),
            bounds: bounds.and_then(|bounds| trusted(bounds, data_type, order)),
        }
    };
    Ok(edges.windows(2).enumerate().map(page).collect())
}

/// Without a declared order, a writer has compared all values as signed. And many writers have
/// misordered decimals that are stored as bytes.
fn trusted(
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
