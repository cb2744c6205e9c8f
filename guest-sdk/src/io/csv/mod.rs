//! CSV: each task finds its file's header, then reads its own split.

mod diagnostics;
mod header;
mod options;
mod record;
mod row;

use std::borrow::Cow;

use serde::de::DeserializeOwned;
use wisk_abi::FaultCode;
use wisk_abi::data::{DataType, Framing, InputFile, Split, find_column};

use self::header::{CsvHeader, max_record_bytes};
pub(super) use self::options::{CsvOptions, delimiter_byte};
use self::row::CsvRowLayout;
use super::Reader;
use super::convert::{ConversionRules, NumberNotation};
use super::filter::{self, RowFilter};
use super::record_error::RecordError;
use super::scan::SplitReader;
use super::text_chunks::TextChunks;
use crate::{Error, Result};

pub(super) fn column_names(
    file: &InputFile,
    reader: &Reader,
    wanted: &DataType,
) -> Result<Vec<String>> {
    Ok(header::read(file, reader, wanted)?.map(|header| header.names).unwrap_or_default())
}

/// Checks that the first two files have the same first row, if columns are taken by position. If
/// the rows differ, the files have no header or do not have the same columns.
pub(super) fn compare_headers(
    files: &[InputFile],
    reader: &Reader,
    wanted: &DataType,
) -> Result<()> {
    let mut files = files.iter().filter(|file| file.size > 0);
    if let (Some(first), Some(second)) = (files.next(), files.next())
        && matches!(wanted, DataType::Tuple(_))
        && reader.csv.finds_header()
    {
        let names = [column_names(first, reader, wanted)?, column_names(second, reader, wanted)?];
        if names[0].iter().zip(&names[1]).any(|(one, other)| find_column(one, &[other]) == Ok(None))
        {
            let reason = format!(
                "its first row differs from that of `{}`; {}",
                first.path,
                diagnostics::NO_HEADER_ADVICE
            );
            return Err(ambiguous_input(second, &reason));
        }
    }
    Ok(())
}

fn ambiguous_input(file: &InputFile, reason: &str) -> Error {
    Error::new(FaultCode::AmbiguousInput, format!("`{}`: {reason}", file.path))
}

pub(super) fn rows<T: DeserializeOwned>(
    split: &Split,
    reader: &Reader,
    wanted: &DataType,
) -> Result<SplitReader<T>> {
    let Some(CsvHeader { dialect, names, data_start, has_space_after_delimiter }) =
        header::read(&split.file, reader, wanted)?
    else {
        return Ok(Box::new(|_, _, _| Ok(false)));
    };
    let (options, width) = (reader.csv.clone(), names.len());
    let notation = match reader.rules.notation {
        NumberNotation::ProbablyPoint if dialect.delimiter != b',' => NumberNotation::Unknown,
        notation => notation,
    };
    let rules = ConversionRules { notation, ..reader.rules.clone() };
    let in_header = |reason| ambiguous_input(&split.file, &format!("in the header, {reason}"));
    let conditions = filter::row_conditions(&reader.conditions, &split.file.path);
    let filter = RowFilter::new(conditions, &names).map_err(in_header)?;
    let layout = CsvRowLayout::new(names, &split.file.path, wanted, rules).map_err(in_header)?;
    if options.finds_header() && layout.header_parses_as_record::<T>(wanted) {
        return Err(ambiguous_input(
            &split.file,
            &format!("the first row fits the record's type; {}", diagnostics::NO_HEADER_ADVICE),
        ));
    }
    let checks_joined_lines = options.quote.is_none() && b"\t|".contains(&dialect.delimiter);

    let delimiter = dialect.is_quoted.then_some(dialect.delimiter);
    let framing =
        Framing { delimiter, origin: data_start, max_record_bytes: max_record_bytes(reader) };
    let mut chunks = TextChunks::open(split, reader, framing)?;
    Ok(Box::new(move |want, batch, bad_records| {
        chunks.next(want, bad_records, &mut |chunk, bad_records| {
            let (mut rest, mut cells) = (chunk.text, Vec::with_capacity(width));
            while !rest.is_empty() {
                let (record, mut error) = record::next(&mut rest, dialect, &mut cells);
                if has_space_after_delimiter {
                    record.drop_spaces(dialect, &mut cells);
                }
                if record.has_quotes && checks_joined_lines {
                    error = diagnostics::check_joined_lines(&record, dialect, width).or(error);
                }
                // An empty line is a row of nulls only where there is one column.
                let is_kept = || options.keeps_empty_rows && cells.len() >= width;
                let row = match error {
                    Some(error) => Err(error),
                    None if record.is_blank(&cells) && !is_kept() => continue,
                    None => {
                        match fit_to_header(&mut cells, width)
                            .and_then(|()| layout.matches_row(&cells, &filter))
                        {
                            Ok(false) => continue,
                            is_kept => is_kept.and_then(|_| layout.read(&cells)),
                        }
                    }
                };
                match row {
                    Ok(row) => batch.push(row),
                    Err(error) => {
                        let error = diagnostics::add_option_advice(
                            layout.add_header_to_error(error),
                            &record,
                            &options,
                        );
                        chunk.reject(bad_records, record.text, error)?;
                    }
                }
            }
            Ok(())
        })
    }))
}

/// Spreadsheets add empty cells at a row's end; any other difference from the header is a fault.
#[inline]
fn fit_to_header(cells: &mut Vec<Cow<str>>, width: usize) -> Result<(), RecordError> {
    if cells.len() != width {
        if cells.len() < width || record::used_width(cells) > width {
            let reason = format!("the row has {} fields, and the header {width}", cells.len());
            return Err(RecordError::new(reason).in_column(cells.len().min(width) + 1));
        }
        cells.truncate(width);
    }
    Ok(())
}
