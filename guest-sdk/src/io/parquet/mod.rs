//! Parquet. The host decodes and encodes the pages, and values cross in column buffers.

mod count;
mod direct;
mod footer;
mod nested;
mod row;
mod scalar;
mod skipping;
mod stream;
mod table;
mod write;

use serde::de::DeserializeOwned;
use wisk_abi::data::{Column, DataType, ParquetHeader, Selection, Split};

pub(super) use self::count::RequiredColumns;
pub(super) use self::footer::columns;
use self::row::ParquetRowLayout;
use self::stream::{ColumnBatchStream, bad_file};
pub use self::table::{Record, Schema, Table};
pub(super) use self::write::{BatchWriter, takes_time_as_number};
use super::Reader;
use super::bad_records::{BadRecordHandler, RecordLocation};
use super::convert::{ConversionRules, FolderValues};
use super::filter::{self, RowFilter};
use super::scan::SplitReader;
use crate::Result;

pub(super) fn rows<T: DeserializeOwned>(
    split: &Split,
    reader: &Reader,
    wanted: &DataType,
) -> Result<SplitReader<T>> {
    let (path, rules) =
        (split.file.path.clone(), ConversionRules { has_binary: true, ..reader.rules.clone() });
    let conditions = filter::row_conditions(&reader.conditions, &path);
    let mut selection = Selection::default();
    if let DataType::Struct(fields) = wanted {
        let filtered = conditions
            .iter()
            .map(|it| Column { name: it.column.clone(), data_type: DataType::Any });
        selection.columns = Some(fields.iter().cloned().chain(filtered).collect());
    }
    if !conditions.is_empty() {
        selection.rows =
            Some(skipping::rows_to_read(split, selection.columns.as_deref(), &conditions, &rules)?);
    }
    if selection.rows.as_ref().is_some_and(Vec::is_empty) {
        return Ok(Box::new(|_, _, _| Ok(false)));
    }
    let mut rows = ColumnBatchStream::open(split, selection)?;
    let ParquetHeader { columns, selected } = &rows.header;
    let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
    let read: Vec<&String> = selected.iter().map(|&(index, _)| &names[index]).collect();
    let filter = RowFilter::new(conditions, &read).map_err(|reason| bad_file(&path, reason))?;
    let columns = selected.iter().map(|&(index, storage)| (&columns[index], storage)).collect();
    let folders = FolderValues::from_path(&path, &names, &rules);
    let layout = ParquetRowLayout::new(columns, folders, wanted, rules)
        .map_err(|reason| bad_file(&path, reason))?;
    Ok(Box::new(move |_, records, bad_records: &mut BadRecordHandler| {
        let Some((numbers, columns)) = rows.next()? else { return Ok(false) };
        let batch = layout.batch(columns);
        let unfiltered = if filter.is_empty() { numbers.clone().count() } else { 0 };
        let done = batch.read_direct(unfiltered, records);
        for (row, number) in numbers.enumerate().skip(done) {
            let is_kept =
                if filter.is_empty() { Ok(true) } else { batch.matches_row(row, &filter) };
            if let Ok(false) = is_kept {
                continue;
            }
            match is_kept.and_then(|_| batch.read(row)) {
                Ok(record) => records.push(record),
                Err(error) => {
                    let error = error.if_column_is_missing(|| format!("the file has {names:?}"));
                    let (line, record) = (&|_| Ok(Some(number)), &|| batch.row_as_json(row));
                    bad_records
                        .add(error, RecordLocation { file: &path, byte: None, line, record })?;
                }
            }
        }
        Ok(true)
    }))
}
