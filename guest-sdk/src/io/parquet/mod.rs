//! Parquet. The host decodes and encodes the pages, and values cross in column buffers.

mod count;
mod direct;
mod nested;
mod row;
mod scalar;
mod skipping;
mod table;
mod write;

use std::ops::Range;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use wisk_abi::data::buffers::{Buffers, take_length};
use wisk_abi::data::{Column, DataRequest, DataType, InputFile, ParquetHeader, Selection, Split};
use wisk_abi::{FaultCode, Request};

pub(super) use self::count::Needs;
use self::row::RowLayout;
pub use self::table::{Record, Schema, Table};
pub(super) use self::write::{BatchWriter, takes_time_as_number};
use super::Reader;
use super::bad::{Origin, Rejects};
use super::convert::{Folders, Rules};
use super::filter::{self, RowFilter};
use super::reader::Batches;
use crate::host::Stream;
use crate::task::{self, Input, Place};
use crate::{Error, Result};

/// The rows of one split.
struct Rows {
    stream: Stream,
    path: Arc<str>,
    header: ParquetHeader,
    frame: Vec<u8>,
}

impl Rows {
    fn open(split: &Split, selection: Selection) -> Result<Self> {
        let request = DataRequest::ReadParquetColumns { split: split.clone(), selection };
        let (stream, mut frame) = (Stream::open(&Request::Data(request))?, Vec::new());
        stream.read(&mut frame)?;
        let header =
            serde_json::from_slice(&frame).map_err(|error| bad_file(&split.file.path, error))?;
        Ok(Self { stream, path: split.file.path.as_str().into(), header, frame })
    }

    /// The next batch: the numbers of its rows, from 1, and its columns.
    fn next(&mut self) -> Result<Option<(Range<u64>, Vec<Buffers<'_>>)>> {
        self.stream.read(&mut self.frame)?;
        let Some((position, mut batch)) = self.frame.split_first_chunk() else { return Ok(None) };
        let malformed = || bad_file(&self.path, "a batch of its columns is malformed");
        let rows = take_length(&mut batch).ok_or_else(malformed)?;
        let columns = (self.header.selected.iter())
            .map(|&(_, storage)| Buffers::take(&mut batch, rows, storage).ok_or_else(malformed))
            .collect::<Result<_>>()?;
        let first = u64::from_le_bytes(*position) + 1;
        let numbers = first..first + rows as u64;
        task::note_input(Input { path: self.path.clone(), place: Place::Rows(numbers.clone()) });
        Ok(Some((numbers, columns)))
    }
}

fn bad_file(path: &str, reason: impl std::fmt::Display) -> Error {
    Error::new(FaultCode::BadFile, format!("`{path}` cannot be read: {reason}"))
}

/// A file's columns, for which only its footer is read.
pub(super) fn columns(file: &InputFile) -> Result<Vec<Column>> {
    let no_rows = Split { file: file.clone(), start: 0, end: 0 };
    Ok(skipping::statistics(&no_rows, Vec::new(), None)?.columns)
}

pub(super) fn rows<T: DeserializeOwned>(
    split: &Split,
    reader: &Reader,
    wanted: &DataType,
) -> Result<Batches<T>> {
    let (path, rules) =
        (split.file.path.clone(), Rules { has_binary: true, ..reader.rules.clone() });
    let conditions = filter::for_rows(&reader.conditions, &path);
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
    let mut rows = Rows::open(split, selection)?;
    let ParquetHeader { columns, selected } = &rows.header;
    let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
    let read: Vec<&String> = selected.iter().map(|&(index, _)| &names[index]).collect();
    let filter = RowFilter::new(conditions, &read).map_err(|reason| bad_file(&path, reason))?;
    let columns = selected.iter().map(|&(index, storage)| (&columns[index], storage)).collect();
    let folders = Folders::of(&path, &names, &rules);
    let layout = RowLayout::new(columns, folders, wanted, rules)
        .map_err(|reason| bad_file(&path, reason))?;
    Ok(Box::new(move |_, records, rejects: &mut Rejects| {
        let Some((numbers, columns)) = rows.next()? else { return Ok(false) };
        let batch = layout.batch(columns);
        let unfiltered = if filter.is_empty() { numbers.clone().count() } else { 0 };
        let done = batch.read_direct(unfiltered, records);
        for (row, number) in numbers.enumerate().skip(done) {
            let is_kept = if filter.is_empty() { Ok(true) } else { batch.keeps(row, &filter) };
            if let Ok(false) = is_kept {
                continue;
            }
            match is_kept.and_then(|_| batch.read(row)) {
                Ok(record) => records.push(record),
                Err(problem) => {
                    let problem =
                        problem.if_column_is_missing(|| format!("the file has {names:?}"));
                    let (line, record) = (&|_| Ok(Some(number)), &|| batch.show(row));
                    rejects.add(problem, Origin { file: &path, byte: None, line, record })?;
                }
            }
        }
        Ok(true)
    }))
}
