//! Finding a file's delimiter and its header, below any title.

use std::borrow::Cow;
use std::cmp::Reverse;

use wisk_abi::FaultCode;
use wisk_abi::data::{DataType, Framing, InputFile, Split, find_column, hive};

use super::diagnostics::{self, looks_like_value};
use super::options::delimiter_byte;
use super::record::{self, Dialect};
use crate::io::Reader;
use crate::io::text_chunks::{ENCODING_ADVICE, TextChunks};
use crate::{Error, Result};

const MAX_RECORD_BYTES: u32 = 16 << 20;
const DELIMITERS: [u8; 4] = *b",;\t|";
/// How much of a file is looked at.
const SAMPLE_BYTES: usize = 64 << 10;
const SAMPLE_ROWS: usize = 100;
/// Stands for an invalid byte. It is one byte long too, so positions do not shift.
const SUBSTITUTE: char = '\u{1a}';

pub(super) struct CsvHeader {
    pub dialect: Dialect,
    pub names: Vec<String>,
    /// The position of the first record after the header.
    pub data_start: u64,
    /// A space follows every delimiter, as in `a, b`, so it is not part of the value.
    pub has_space_after_delimiter: bool,
}

/// A row that is not blank.
#[derive(Default)]
struct SampleRow<'a> {
    cells: Vec<Cow<'a, str>>,
    /// The number of cells, not counting the empty ones at the end.
    used: usize,
    is_malformed: bool,
    follows_blank: bool,
    /// The row's bytes in the sample, with its line end.
    range: std::ops::Range<usize>,
}

/// The start of the file, parsed with one of the possible delimiters.
struct HeaderCandidate<'a> {
    dialect: Dialect,
    rows: Vec<SampleRow<'a>>,
    /// The index of the header.
    header_index: usize,
    /// How many of a struct's fields the header names.
    named_fields: usize,
}

/// `None` if the file has no rows.
pub(super) fn read(
    file: &InputFile,
    reader: &Reader,
    wanted: &DataType,
) -> Result<Option<CsvHeader>> {
    let (options, max_record_bytes) = (&reader.csv, max_record_bytes(reader));
    let quoting = options.quoting()?;
    let starts_with_data = options.no_header && options.keeps_empty_rows;
    let split = Split { file: file.clone(), start: 0, end: file.size };
    let mut chunks =
        TextChunks::open(&split, reader, Framing { delimiter: None, origin: 0, max_record_bytes })?;
    let fail = |code, reason: &str| Err(Error::new(code, format!("`{}`: {reason}", file.path)));

    // Read lines, since records cannot be told apart before the delimiter is known.
    let (mut sample, mut start, mut is_cut) = (String::new(), None, false);
    let (mut lines, mut to_skip) = (0, options.skip_rows.unwrap_or(0));
    let mut delimiter = options.delimiter.map(delimiter_byte).transpose()?;
    while !is_cut && let Some((position, line)) = chunks.next_bytes(0)? {
        match (start, line.trim_ascii()) {
            _ if to_skip > 0 => to_skip -= 1,
            (None, []) if !starts_with_data => {}
            (None, _) if quoting.comment.is_some_and(|mark| line.starts_with(&[mark])) => {}
            // Excel's way to name the delimiter.
            (None, [b's', b'e', b'p', b'=', named_fields @ ..]) if named_fields.len() <= 1 => {
                delimiter = delimiter
                    .or(Some(delimiter_byte(line.get(4).map_or('\n', |&byte| byte.into()))?));
            }
            (_, trimmed) => {
                start.get_or_insert(position);
                for chunk in line.utf8_chunks() {
                    sample.push_str(chunk.valid());
                    sample.extend(chunk.invalid().iter().map(|_| SUBSTITUTE));
                }
                lines += usize::from(trimmed.iter().any(|byte| !DELIMITERS.contains(byte)));
                is_cut = (lines >= SAMPLE_ROWS && sample.len() >= SAMPLE_BYTES)
                    || sample.len() > max_record_bytes as usize;
            }
        }
    }
    let Some(start) = start else { return Ok(None) };

    let field_names = if let DataType::Struct(columns) = wanted { &columns[..] } else { &[] };
    let field_names: Vec<&str> = field_names.iter().map(|column| column.name.as_str()).collect();
    let may_have_title = options.finds_header();
    let candidates = delimiter.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
    let mut by_delimiter: Vec<HeaderCandidate> = (candidates.iter())
        .map(|&delimiter| {
            HeaderCandidate::new(
                &sample,
                Dialect { delimiter, quoting, is_quoted: !options.no_quoting },
                if options.no_header { &[] } else { &field_names },
                may_have_title,
            )
        })
        .collect();
    by_delimiter.sort_by_cached_key(|candidate| Reverse(candidate.score()));
    let best = &by_delimiter[0];
    let dialect = best.dialect;
    let only_nulls = SampleRow {
        cells: vec![Cow::from(""); sample.lines().next().map_or(0, |line| line.len()) + 1],
        ..SampleRow::default()
    };
    let Some(header) = best.rows.get(best.header_index).or(starts_with_data.then_some(&only_nulls))
    else {
        return Ok(None);
    };
    if let Some(runner_up) = by_delimiter
        .get(1)
        .filter(|runner_up| runner_up.score() == best.score() && header.cells.len() > 1)
    {
        let [one, other] =
            [best, runner_up].map(|candidate| char::from(candidate.dialect.delimiter));
        return fail(
            FaultCode::AmbiguousInput,
            &format!("both {one:?} and {other:?} could separate the columns; name the `delimiter`"),
        );
    }
    let spaced = format!("{} ", char::from(dialect.delimiter));
    // Writers put a quote right after its delimiter, as many readers require, so quoted cells are
    // no evidence.
    let later_cells =
        best.rows[best.header_index..].iter().flat_map(|row| row.cells.iter().skip(1));
    let has_space_after_delimiter = sample[header.range.clone()].contains(&spaced)
        && later_cells
            .filter_map(|cell| record::unquoted(&sample, cell, dialect))
            .all(|cell| cell.is_empty() || cell.starts_with(' '));
    if options.no_header {
        // Spark leaves out of its files the columns that their folders stand for.
        let (mut field_names, folders) = (field_names.clone(), hive::folder_values(&file.path));
        let keys: Vec<String> = folders.into_iter().map(|(key, _)| key).collect();
        if field_names.len() > header.cells.len() {
            field_names.retain(|name| find_column(name, &keys) == Ok(None));
        }
        let name = |index| {
            field_names
                .get(index)
                .map_or_else(|| format!("_c{index}"), |&name: &&str| name.to_owned())
        };
        let names = (0..header.cells.len()).map(name).collect();
        return Ok(Some(CsvHeader {
            dialect,
            names,
            data_start: start,
            has_space_after_delimiter,
        }));
    }

    let text = &sample[header.range.clone()];
    if text.contains('\0') {
        return fail(
            FaultCode::BadFile,
            "it is not text, or it is UTF-16 with no byte-order mark; if so, name its `encoding`",
        );
    }
    if text.contains(SUBSTITUTE) && !reader.replace_invalid {
        return fail(
            FaultCode::AmbiguousInput,
            &format!("the header is not valid UTF-8; {ENCODING_ADVICE}"),
        );
    }
    if header.is_malformed {
        return fail(
            FaultCode::BadFile,
            "the header has a stray or unclosed quote; if it is a title, say so with `skip_rows`, \
             or else say how quotes are written with `escape` or `no_quoting`",
        );
    }
    if may_have_title && best.named_fields < 2 && !best.is_unambiguous() {
        let reason = "the first rows differ from those below, so the header could be any of them; say with \
                      `skip_rows` how many lie above it, 0 if none, and check the `delimiter` \
                      and any `comment`";
        return fail(FaultCode::AmbiguousInput, reason);
    }
    let below = best.rows.get(best.header_index + 1).map_or(&[][..], |row| &row.cells);
    let by_position = !matches!(wanted, DataType::Any | DataType::Map(..));
    if may_have_title
        && best.named_fields == 0
        && let Some(reason) =
            diagnostics::why_not_a_header(&header.cells, below, by_position, options)
    {
        return fail(FaultCode::AmbiguousInput, &reason);
    }
    let name = |(index, cell): (usize, &Cow<str>)| match cell.trim() {
        "" => format!("_c{index}"),
        name => name.replace(SUBSTITUTE, "\u{fffd}"),
    };
    // A last column with no name is the spreadsheet's padding, unless there is something in it.
    let width = best.rows[best.header_index..]
        .iter()
        .map(|row| row.used)
        .max()
        .unwrap_or(0)
        .clamp(1, header.cells.len());
    let names = header.cells[..width].iter().enumerate().map(name).collect();
    Ok(Some(CsvHeader {
        dialect,
        names,
        data_start: start + header.range.end as u64,
        has_space_after_delimiter,
    }))
}

impl SampleRow<'_> {
    fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(|cell| cell.trim()).filter(|cell| !cell.is_empty())
    }

    fn has_values(&self) -> bool {
        self.filled().any(looks_like_value)
    }

    /// Whether this row is all words, above a column that is all numbers or dates.
    fn is_header_of_values(&self, below: &[SampleRow]) -> bool {
        let is_values = |column: usize| {
            let cells = below.iter().filter_map(|row| row.cells.get(column));
            let mut filled = cells.filter(|cell| !cell.trim().is_empty()).peekable();
            filled.peek().is_some() && filled.all(|cell| looks_like_value(cell))
        };
        let is_named = |column: usize| !self.cells[column].trim().is_empty();
        !self.has_values() && (0..self.used).any(|column| is_named(column) && is_values(column))
    }

    fn fits(&self, header: &SampleRow) -> bool {
        !self.is_malformed
            && (header.used.max(self.used) <= header.cells.len().min(self.cells.len()))
    }
}

impl<'a> HeaderCandidate<'a> {
    fn new(sample: &'a str, dialect: Dialect, field_names: &[&str], may_have_title: bool) -> Self {
        let (mut rest, mut rows, mut follows_blank) = (sample, Vec::new(), false);
        while !rest.is_empty() && rows.len() < SAMPLE_ROWS {
            let (start, mut cells) = (sample.len() - rest.len(), Vec::new());
            let (record, _) = record::next(&mut rest, dialect, &mut cells);
            let (is_blank, is_comment) = (record.is_blank(&cells), cells.is_empty());
            if !is_blank {
                let (used, is_malformed) = (record::used_width(&cells), record.is_malformed);
                rows.push(SampleRow {
                    cells,
                    used,
                    is_malformed,
                    follows_blank,
                    range: start..sample.len() - rest.len(),
                });
            }
            follows_blank = is_blank && !is_comment;
        }
        let named_fields = |row: &SampleRow| {
            field_names.iter().filter(|name| find_column(name, &row.cells) != Ok(None)).count()
        };
        let candidates = &rows[..if may_have_title { rows.len() } else { rows.len().min(1) }];
        let by_name = candidates
            .iter()
            .map(named_fields)
            .enumerate()
            .min_by_key(|&(_, named_fields)| Reverse(named_fields));
        let (header_index, named_fields) = match by_name {
            Some((header_index, named_fields @ 1..)) => (header_index, named_fields),
            _ => (Self::header_index_by_shape(candidates), 0),
        };
        Self { dialect, rows, header_index, named_fields }
    }

    /// The first row that most of those below fit, and that is not a title padded to their width.
    fn header_index_by_shape(rows: &[SampleRow]) -> usize {
        let is_header = |&header_index: &usize| {
            let (row, below) = (&rows[header_index], &rows[header_index + 1..]);
            // A malformed row is a bad record, which says nothing against the header.
            let fitting =
                below.iter().filter(|other| other.is_malformed || other.fits(row)).count();
            let wider = below.iter().find(|other| other.used > row.used);
            let is_padded = row.used < row.cells.len()
                && wider.is_some_and(|wider| row.used == 1 || !wider.has_values());
            2 * fitting >= below.len() && !is_padded
        };
        (0..rows.len()).find(is_header).unwrap_or(0)
    }

    /// Higher is better.
    fn score(&self) -> (usize, usize, usize) {
        match self.rows.get(self.header_index) {
            Some(header) if header.cells.len() > 1 && !header.is_malformed => {
                let fitting =
                    self.rows[self.header_index..].iter().filter(|row| row.fits(header)).count();
                (self.named_fields, fitting, header.used)
            }
            _ => (self.named_fields, 0, 0),
        }
    }

    /// Whether the rows above the header are surely a title, and the header is surely not a record.
    fn is_unambiguous(&self) -> bool {
        let (above, [header, below @ ..]) = self.rows.split_at(self.header_index) else {
            return true;
        };
        if above.is_empty() {
            // A title may happen to be as wide as the table.
            let is_other_header =
                |first: &SampleRow| first.follows_blank && first.is_header_of_values(&below[1..]);
            return self.named_fields > 0 || !below.first().is_some_and(is_other_header);
        }
        let is_note = |row: &SampleRow| {
            (header.follows_blank || row.used < header.used)
                && row.filled().next().is_some_and(|first| !looks_like_value(first))
        };
        // One column of prose, such as `Lee, Jo` under `name`, looks like two under a title.
        let is_table =
            header.used > 2 || header.cells.get(1).is_some_and(|cell| !cell.starts_with(' '));
        let is_title = |row: &SampleRow| {
            row.filled().count() <= 1 && (is_table || header.follows_blank || row.cells.len() > 1)
        };
        let is_text =
            !header.filled().all(looks_like_value) && header.filled().count() + 1 >= header.used;
        let stands_out =
            header.is_header_of_values(below) || (header.follows_blank && !header.has_values());
        is_text && above.iter().all(|row| is_title(row) || (stands_out && is_note(row)))
    }
}

pub(super) fn max_record_bytes(reader: &Reader) -> u32 {
    reader.max_record_bytes.unwrap_or(MAX_RECORD_BYTES)
}
