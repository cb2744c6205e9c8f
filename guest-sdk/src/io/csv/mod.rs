//! CSV: each task finds its file's header, then reads its own split.

mod doubts;
mod header;
mod record;
mod row;

use std::borrow::Cow;

use serde::de::DeserializeOwned;
use wisk_abi::FaultCode;
use wisk_abi::data::{DataType, Framing, InputFile, Quoting, Split, find_column};

use self::header::Header;
use self::row::RowLayout;
use super::Reader;
use super::bad::Problem;
use super::convert::{Notation, Rules};
use super::filter::{self, RowFilter};
use super::reader::Batches;
use super::text::Pieces;
use crate::{Error, Result};

const MAX_RECORD_BYTES: u32 = 16 << 20;

#[derive(Clone, Debug, Default)]
pub(super) struct Options {
    pub delimiter: Option<char>,
    pub skip_rows: Option<usize>,
    pub no_header: bool,
    pub quote: Option<char>,
    pub no_quoting: bool,
    pub escape: Option<char>,
    pub comment: Option<char>,
    pub keeps_empty_rows: bool,
}

fn special_byte(character: char, option: &str) -> Result<u8> {
    if character.is_ascii()
        && !matches!(character, '\r' | '\n')
        && (character != '"' || option == "quote")
    {
        return Ok(character as u8);
    }
    let message = format!(
        "{character:?} cannot be the `{option}`: it must be ASCII, and no quote or line end"
    );
    Err(Error::new(FaultCode::InvalidOption, message))
}

pub(super) fn delimiter_byte(delimiter: char) -> Result<u8> {
    special_byte(delimiter, "delimiter")
}

impl Options {
    pub fn quoting(&self) -> Result<Quoting> {
        let byte = |character: Option<char>, option| {
            character.map(|it| special_byte(it, option)).transpose()
        };
        let quote = self.quote.unwrap_or('"');
        // To escape a quote with a quote is to double it, which is always understood.
        let escape = self.escape.filter(|&escape| escape != quote);
        if [escape, self.comment, Some(quote)].contains(&self.delimiter.or(Some('\n')))
            || self.comment == Some(quote)
        {
            let message = "the `delimiter`, `quote`, `escape` and `comment` must differ";
            return Err(Error::new(FaultCode::InvalidOption, message));
        }
        Ok(Quoting {
            quote: special_byte(quote, "quote")?,
            escape: byte(escape, "escape")?,
            comment: byte(self.comment, "comment")?,
        })
    }

    /// Whether the job has left it to the reader to find the header.
    fn finds_header(&self) -> bool {
        self.skip_rows.is_none() && !self.no_header
    }
}

fn max_record_bytes(reader: &Reader) -> u32 {
    reader.max_record_bytes.unwrap_or(MAX_RECORD_BYTES)
}

pub(super) fn column_names(
    file: &InputFile,
    reader: &Reader,
    wanted: &DataType,
) -> Result<Vec<String>> {
    Ok(header::read(file, reader, wanted)?.map(|header| header.names).unwrap_or_default())
}

/// Where columns are taken by position, files whose first rows differ have no header, or do not
/// have the same columns. The first two files are enough to show that.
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
                doubts::NO_HEADER
            );
            return Err(ambiguous(second, &reason));
        }
    }
    Ok(())
}

fn ambiguous(file: &InputFile, reason: &str) -> Error {
    Error::new(FaultCode::AmbiguousInput, format!("`{}`: {reason}", file.path))
}

pub(super) fn rows<T: DeserializeOwned>(
    split: &Split,
    reader: &Reader,
    wanted: &DataType,
) -> Result<Batches<T>> {
    let Some(Header { dialect, names, data_start, is_spaced }) =
        header::read(&split.file, reader, wanted)?
    else {
        return Ok(Box::new(|_, _, _| Ok(false)));
    };
    let (options, width) = (reader.csv.clone(), names.len());
    let notation = match reader.rules.notation {
        Notation::ProbablyPoint if dialect.delimiter != b',' => Notation::Unknown,
        notation => notation,
    };
    let rules = Rules { notation, ..reader.rules.clone() };
    let in_header = |reason| ambiguous(&split.file, &format!("in the header, {reason}"));
    let conditions = filter::for_rows(&reader.conditions, &split.file.path);
    let filter = RowFilter::new(conditions, &names).map_err(in_header)?;
    let layout = RowLayout::new(names, &split.file.path, wanted, rules).map_err(in_header)?;
    if options.finds_header() && layout.header_fits::<T>(wanted) {
        return Err(ambiguous(
            &split.file,
            &format!("the first row fits the record's type; {}", doubts::NO_HEADER),
        ));
    }
    let doubts_quotes = options.quote.is_none() && b"\t|".contains(&dialect.delimiter);

    let delimiter = dialect.is_quoted.then_some(dialect.delimiter);
    let framing =
        Framing { delimiter, origin: data_start, max_record_bytes: max_record_bytes(reader) };
    let mut pieces = Pieces::open(split, reader, framing)?;
    Ok(Box::new(move |want, batch, rejects| {
        pieces.next(want, rejects, &mut |piece, rejects| {
            let (mut rest, mut cells) = (piece.text, Vec::with_capacity(width));
            while !rest.is_empty() {
                let (record, mut problem) = record::next(&mut rest, dialect, &mut cells);
                if is_spaced {
                    record.drop_spaces(dialect, &mut cells);
                }
                if record.has_quotes && doubts_quotes {
                    problem = doubts::about_joined_lines(&record, dialect, width).or(problem);
                }
                // An empty line is a row of nulls only where there is one column.
                let is_kept = || options.keeps_empty_rows && cells.len() >= width;
                let row = match problem {
                    Some(problem) => Err(problem),
                    None if record.is_blank(&cells) && !is_kept() => continue,
                    None => {
                        match fit(&mut cells, width).and_then(|()| layout.keeps(&cells, &filter)) {
                            Ok(false) => continue,
                            is_kept => is_kept.and_then(|_| layout.read(&cells)),
                        }
                    }
                };
                match row {
                    Ok(row) => batch.push(row),
                    Err(problem) => {
                        let problem =
                            doubts::about_bad_record(layout.explain(problem), &record, &options);
                        piece.reject(rejects, record.text, problem)?;
                    }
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
