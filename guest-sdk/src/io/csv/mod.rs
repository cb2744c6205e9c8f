//! CSV: each task finds its file's header, then reads its own split.

mod cell;
mod header;
mod number;
mod record;
mod row;

use std::borrow::Cow;

use serde::de::DeserializeOwned;
use wisk_abi::data::{DataType, Framing, Split, code, find_column, hive};

use self::cell::Style;
use self::header::Header;
pub(super) use self::number::Decimal;
use self::row::{Binding, RowDeserializer};
use super::Reader;
use super::bad::Problem;
use super::reader::Batches;
use super::text::Pieces;
use crate::{Error, Result};

const MAX_RECORD_BYTES: u32 = 16 << 20;

#[derive(Clone, Debug, Default)]
pub(super) struct Options {
    pub delimiter: Option<char>,
    pub skip_rows: Option<usize>,
    pub no_header: bool,
    pub decimal: Option<Decimal>,
    pub date_formats: Vec<String>,
    pub null_values: Vec<String>,
}

pub(super) fn delimiter_byte(delimiter: char) -> Result<u8> {
    if delimiter.is_ascii() && !matches!(delimiter, '"' | '\r' | '\n') {
        return Ok(delimiter as u8);
    }
    let message = format!(
        "{delimiter:?} cannot be the `delimiter`: it must be ASCII, and no quote or line end"
    );
    Err(Error::new(code::INVALID_OPTION, message))
}

pub(super) fn rows<T: DeserializeOwned>(
    split: &Split,
    reader: &Reader,
    wanted: &DataType,
) -> Result<Batches<T>> {
    let max_record_bytes = reader.max_record_bytes.unwrap_or(MAX_RECORD_BYTES);
    let Some(Header { delimiter, mut names, data_start, is_spaced }) =
        header::read(&split.file, reader, wanted, max_record_bytes)?
    else {
        return Ok(Box::new(|_, _, _| Ok(false)));
    };
    let width = names.len();
    let mut folders = hive::folder_values(&split.file.path);
    folders.retain(|(key, _)| !reader.csv.no_header && find_column(key, &names) == Ok(None));
    names.extend(folders.iter().map(|(key, _)| key.clone()));
    let binding = Binding::new(names, width, wanted).map_err(|reason| {
        Error::new(code::AMBIGUOUS_INPUT, format!("`{}`: in the header, {reason}", split.file.path))
    })?;
    let style = Style::new(&reader.csv, delimiter);

    let framing = Framing { delimiter: Some(delimiter), origin: data_start, max_record_bytes };
    let mut pieces = Pieces::open(split, reader, framing)?;
    Ok(Box::new(move |want, batch, rejects| {
        pieces.next(want, rejects, &mut |piece, rejects| {
            let (mut rest, mut cells) = (piece.text, Vec::with_capacity(width + folders.len()));
            while !rest.is_empty() {
                let record = record::next(&mut rest, delimiter, &mut cells);
                if is_spaced {
                    record.drop_spaces(&mut cells);
                }
                let row = match record.problem {
                    Some(problem) => Err(problem),
                    None if record.is_blank(&cells) => continue,
                    None => fit(&mut cells, width).and_then(|()| {
                        cells.extend(
                            folders
                                .iter()
                                .map(|(_, value)| Cow::from(value.as_deref().unwrap_or(""))),
                        );
                        T::deserialize(RowDeserializer {
                            cells: &cells,
                            binding: &binding,
                            style: &style,
                        })
                    }),
                };
                match row {
                    Ok(row) => batch.push(row),
                    Err(problem) => piece.reject(rejects, record.text, binding.explain(problem))?,
                }
            }
            Ok(())
        })
    }))
}

/// Spreadsheets add empty cells at a row's end; any other difference from the header is a fault.
#[inline]
fn fit(cells: &mut Vec<Cow<str>>, width: usize) -> Result<(), Problem> {
    if cells.len() != width {
        if cells.len() < width || record::used_width(cells) > width {
            let reason = format!("the row has {} fields, and the header {width}", cells.len());
            return Err(Problem::new(reason).in_column(cells.len().min(width) + 1));
        }
        cells.truncate(width);
    }
    Ok(())
}
