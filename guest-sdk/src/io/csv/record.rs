//! One record's cells, borrowed from the text where they can be.
//!
//! The `csv` crate would copy every cell, and it reads on through a stray or unclosed quote, which
//! silently merges rows. Here that is a bad record.

use std::borrow::Cow;

use wide::i8x16;
use wisk_abi::data::{QuoteScanner, Quoting};

use crate::io::record_error::RecordError;
use crate::io::text_chunks::after_line_end;
use crate::simd::ByteMatches;

/// The characters that have a meaning in a file.
#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub delimiter: u8,
    pub quoting: Quoting,
    /// If false, a quote is ordinary text.
    pub is_quoted: bool,
}

/// A comment is a record with no cells.
pub(super) struct CsvRecord<'a> {
    /// Without its line end.
    pub text: &'a str,
    pub has_quotes: bool,
    pub is_malformed: bool,
}

impl CsvRecord<'_> {
    /// Takes the space after each delimiter off this record's cells that are not quoted.
    pub fn drop_spaces(&self, dialect: Dialect, cells: &mut [Cow<str>]) {
        for cell in cells.iter_mut().skip(1) {
            if let Some(text) =
                unquoted(self.text, cell, dialect).and_then(|text| text.strip_prefix(' '))
            {
                *cell = text.into();
            }
        }
    }

    /// Whether this is an empty line or a spreadsheet's empty row. A row with `""` in it is
    /// deliberate, so it is not blank.
    #[inline]
    pub fn is_blank(&self, cells: &[Cow<str>]) -> bool {
        let starts_blank =
            self.text.as_bytes().first().is_none_or(|byte| !byte.is_ascii_alphanumeric());
        cells.is_empty() || (starts_blank && !self.has_quotes && used_width(cells) == 0)
    }
}

/// Returns a cell of `text`, unless it was quoted there.
pub(super) fn unquoted<'a>(text: &str, cell: &Cow<'a, str>, dialect: Dialect) -> Option<&'a str> {
    let Cow::Borrowed(cell) = *cell else { return None };
    (!text[..cell.as_ptr().addr() - text.as_ptr().addr()]
        .ends_with(char::from(dialect.quoting.quote)))
    .then_some(cell)
}

/// The number of cells up to the last that holds something.
pub(super) fn used_width(cells: &[Cow<str>]) -> usize {
    cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1)
}

/// Takes the first record off `rest`, and replaces `cells` with its own.
#[inline(always)]
pub(super) fn next<'a>(
    rest: &mut &'a str,
    dialect: Dialect,
    cells: &mut Vec<Cow<'a, str>>,
) -> (CsvRecord<'a>, Option<RecordError>) {
    let (text, Dialect { delimiter, quoting, is_quoted }) = (*rest, dialect);
    let quote = if is_quoted { quoting.quote } else { delimiter };
    let ends_cell = |bytes: i8x16| {
        let is = |byte: u8| bytes.simd_eq(i8x16::splat(byte.cast_signed()));
        is(delimiter) | is(quote) | is(b'\n') | is(b'\r')
    };
    cells.clear();
    let (mut start, mut marks) = (0, ByteMatches::<2>::starting_at(0));
    let is_comment = quoting.comment.is_some_and(|mark| text.as_bytes().starts_with(&[mark]));
    let end = loop {
        if is_comment {
            break text.find(['\n', '\r']).unwrap_or(text.len());
        }
        let end = marks.next(text.as_bytes(), ends_cell);
        cells.push(text[start..end].into());
        match text.as_bytes().get(end) {
            Some(&byte) if byte == delimiter => start = end + 1,
            Some(&byte) if byte == quote => return next_with_quotes(rest, dialect, cells, start),
            _ => break end,
        }
    };
    *rest = &text[after_line_end(text.as_bytes(), end)..];
    (CsvRecord { text: &text[..end], has_quotes: false, is_malformed: false }, None)
}

/// Continues `next` at the record's first cell with a quote, which is the last of `cells` and
/// begins at `start`.
#[inline(never)]
fn next_with_quotes<'a>(
    rest: &mut &'a str,
    dialect: Dialect,
    cells: &mut Vec<Cow<'a, str>>,
    start: usize,
) -> (CsvRecord<'a>, Option<RecordError>) {
    // Only a record's start can begin a comment, and this record did not start with one.
    let quoting = Quoting { comment: None, ..dialect.quoting };
    let end = QuoteScanner::new(dialect.delimiter, quoting).next_end(&rest.as_bytes()[start..]);
    let end = end.map_or(rest.len(), |end| start + end);
    let text = &rest[..end];
    *rest = &rest[after_line_end(rest.as_bytes(), end)..];
    cells.pop();
    let error = split(&text[start..], dialect, cells).err();
    let record = CsvRecord { text, has_quotes: true, is_malformed: error.is_some() };
    (record, error.map(|reason| RecordError::new(reason).in_column(cells.len() + 1)))
}

/// Takes a quoted cell's content and its closing quote off `inside`. An empty cell is returned as
/// `Cow::Owned`, which distinguishes it from an empty cell without quotes.
fn take_quoted<'a>(inside: &mut &'a str, quoting: Quoting) -> Option<Cow<'a, str>> {
    let Quoting { quote, escape, .. } = quoting;
    let (mut unescaped, mut from, mut is_escaped) = (String::new(), 0, false);
    loop {
        let bytes = inside.as_bytes();
        let at = from + memchr::memchr2(quote, escape.unwrap_or(quote), &bytes[from..])?;
        let next = bytes.get(at + 1).copied();
        if next == Some(quote) || next == Some(bytes[at]) {
            unescaped.push_str(&inside[..at]);
            (*inside, from, is_escaped) = (&inside[at + 1..], 1, true);
        } else if bytes[at] == quote {
            let last = &inside[..at];
            *inside = &inside[at + 1..];
            let is_borrowed = !is_escaped && !last.is_empty();
            return Some(if is_borrowed { last.into() } else { (unescaped + last).into() });
        } else {
            // As in Spark, an escape before any other character is text.
            from = at + 1;
        }
    }
}

fn split<'a>(
    mut text: &'a str,
    dialect: Dialect,
    cells: &mut Vec<Cow<'a, str>>,
) -> Result<(), &'static str> {
    let delimiter = char::from(dialect.delimiter);
    let unpadded =
        |text: &'a str| if delimiter == ' ' { text } else { text.trim_start_matches(' ') };
    loop {
        let (cell, after) = match unpadded(text).strip_prefix(char::from(dialect.quoting.quote)) {
            None => {
                let is_delimiter = |bytes: i8x16| bytes.simd_eq(i8x16::splat(delimiter as i8));
                let end = ByteMatches::<2>::starting_at(0).next(text.as_bytes(), is_delimiter);
                let (cell, after) = text.split_at(end);
                (cell.into(), after)
            }
            Some(mut inside) => {
                let cell =
                    take_quoted(&mut inside, dialect.quoting).ok_or("a quote is never closed")?;
                (cell, unpadded(inside))
            }
        };
        if !after.is_empty() && !after.starts_with(delimiter) {
            return Err("text follows a closing quote; a quote in a quoted field must be doubled");
        }
        cells.push(cell);
        match after.get(1..) {
            Some(next) => text = next,
            None => return Ok(()),
        }
    }
}
