//! One record's cells, borrowed from the text where they can be.
//!
//! The `csv` crate would copy every cell, and it reads on through a stray or unclosed quote, which
//! silently merges rows. Here that is a bad record.

use std::borrow::Cow;

use wide::i8x16;
use wisk_abi::data::Quotes;

use crate::io::bad::Problem;
use crate::io::text::after_line_end;
use crate::scan::Marks;

pub(super) struct Record<'a> {
    /// Without its line end.
    pub text: &'a str,
    pub problem: Option<Problem>,
    has_quotes: bool,
}

impl Record<'_> {
    /// Takes the space after each delimiter off this record's cells that are not quoted.
    pub fn drop_spaces(&self, cells: &mut [Cow<str>]) {
        for cell in cells.iter_mut().skip(1) {
            if let Some(text) = unquoted(self.text, cell).and_then(|text| text.strip_prefix(' ')) {
                *cell = text.into();
            }
        }
    }

    /// An empty line, or a spreadsheet's empty row. `""` is how a writer says that it meant one.
    #[inline]
    pub fn is_blank(&self, cells: &[Cow<str>]) -> bool {
        let starts_blank =
            self.text.as_bytes().first().is_none_or(|byte| !byte.is_ascii_alphanumeric());
        starts_blank && !self.has_quotes && used_width(cells) == 0
    }
}

/// A cell that was split from `text`, unless it stood in quotes there.
pub(super) fn unquoted<'a>(text: &str, cell: &Cow<'a, str>) -> Option<&'a str> {
    let Cow::Borrowed(cell) = *cell else { return None };
    (!text[..cell.as_ptr().addr() - text.as_ptr().addr()].ends_with('"')).then_some(cell)
}

/// The number of cells up to the last that holds something.
pub(super) fn used_width(cells: &[Cow<str>]) -> usize {
    cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1)
}

/// Takes the first record off `rest`, and replaces `cells` with its own.
#[inline(always)]
pub(super) fn next<'a>(
    rest: &mut &'a str,
    delimiter: u8,
    cells: &mut Vec<Cow<'a, str>>,
) -> Record<'a> {
    let text = *rest;
    let ends_cell = |bytes: i8x16| {
        let is = |byte: u8| bytes.simd_eq(i8x16::splat(byte.cast_signed()));
        is(delimiter) | is(b'"') | is(b'\n') | is(b'\r')
    };
    cells.clear();
    let (mut start, mut marks) = (0, Marks::<2>::starting_at(0));
    let end = loop {
        let end = marks.next(text.as_bytes(), ends_cell);
        cells.push(text[start..end].into());
        match text.as_bytes().get(end) {
            Some(b'"') => return next_with_quotes(rest, delimiter, cells),
            Some(&byte) if byte == delimiter => start = end + 1,
            _ => break end,
        }
    };
    *rest = &text[after_line_end(text.as_bytes(), end)..];
    Record { text: &text[..end], problem: None, has_quotes: false }
}

#[inline(never)]
fn next_with_quotes<'a>(
    rest: &mut &'a str,
    delimiter: u8,
    cells: &mut Vec<Cow<'a, str>>,
) -> Record<'a> {
    let end = Quotes::new(delimiter).next_end(rest.as_bytes()).unwrap_or(rest.len());
    let text = &rest[..end];
    *rest = &rest[after_line_end(rest.as_bytes(), end)..];
    cells.clear();
    let problem = split(text, delimiter.into(), cells).err();
    Record {
        text,
        problem: problem.map(|reason| Problem::new(reason).in_column(cells.len() + 1)),
        has_quotes: true,
    }
}

fn split<'a>(
    mut text: &'a str,
    delimiter: char,
    cells: &mut Vec<Cow<'a, str>>,
) -> Result<(), &'static str> {
    let unpadded =
        |text: &'a str| if delimiter == ' ' { text } else { text.trim_start_matches(' ') };
    loop {
        let (cell, after) = match unpadded(text).strip_prefix('"') {
            None => {
                let (cell, after) = text.split_at(text.find(delimiter).unwrap_or(text.len()));
                (cell.into(), after)
            }
            Some(inside) => {
                let mut end = 0;
                let mut is_escaped = false;
                loop {
                    end += inside[end..].find('"').ok_or("a quote is never closed")?;
                    if !inside[end + 1..].starts_with('"') {
                        break;
                    }
                    (end, is_escaped) = (end + 2, true);
                }
                let cell = if is_escaped {
                    inside[..end].replace("\"\"", "\"").into()
                } else {
                    Cow::from(&inside[..end])
                };
                (cell, unpadded(&inside[end + 1..]))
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
