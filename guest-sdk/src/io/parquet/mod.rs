//! Parquet. The host decodes and encodes the pages, and values cross in column buffers.

mod nested;
mod row;
mod scalar;
mod table;
mod write;

use std::ops::Range;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use wisk_abi::Request;
use wisk_abi::data::buffers::{Buffers, take_length};
use wisk_abi::data::{Column, DataRequest, DataType, InputFile, ParquetHeader, Split, code};

use self::row::RowLayout;
pub use self::table::{Record, Schema, Table};
pub(super) use self::write::{BatchWriter, takes_time_as_number};
use super::Reader;
use super::bad::{Origin, Rejects};
use super::convert::{Folders, Rules};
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
    /// With the columns that match `names`, or else all.
    fn open(split: &Split, names: Option<Vec<String>>, all_as_message_pack: bool) -> Result<Self> {
        let request =
            DataRequest::ReadParquetColumns { split: split.clone(), names, all_as_message_pack };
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
    Error::new(code::BAD_FILE, format!("`{path}` cannot be read: {reason}"))
}

/// A file's columns, for which only its footer is read.
pub(super) fn columns(file: &InputFile) -> Result<Vec<Column>> {
    let no_rows = Split { file: file.clone(), start: 0, end: 0 };
    Ok(Rows::open(&no_rows, Some(Vec::new()), false)?.header.columns)
}

pub(super) fn rows<T: DeserializeOwned>(
    split: &Split,
    reader: &Reader,
    wanted: &DataType,
) -> Result<Batches<T>> {
    let fields = if let DataType::Struct(fields) = wanted { Some(fields) } else { None };
    let fields = fields.map(|fields| fields.iter().map(|field| field.name.clone()).collect());
    let (mut rows, path) = (Rows::open(split, fields, false)?, split.file.path.clone());
    let ParquetHeader { columns, selected } = &rows.header;
    let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
    let columns = selected.iter().map(|&(index, storage)| (&columns[index], storage)).collect();
    let rules = Rules { has_binary: true, ..reader.rules.clone() };
    let folders = Folders::of(&path, &names, &rules);
    let layout = RowLayout::new(columns, folders, wanted, rules)
        .map_err(|reason| bad_file(&path, reason))?;
    Ok(Box::new(move |_, records, rejects: &mut Rejects| {
        let Some((numbers, columns)) = rows.next()? else { return Ok(false) };
        let batch = layout.batch(columns);
        for (row, number) in numbers.enumerate() {
            match batch.read(row) {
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
