//! Detects that a file is written differently from what the job has said. Nothing is guessed: each
//! message names the option that settles it.

use std::borrow::Cow;

use wisk_abi::FaultCode;

use super::options::CsvOptions;
use super::record::{CsvRecord, Dialect};
use crate::io::record_error::RecordError;

pub(super) const NO_HEADER_ADVICE: &str =
    "say `no_header()` if the file has no header, or `skip_rows(0)` if that is it";

/// Says why a row that names none of the job's fields may not be the header. `below` is the next
/// row.
pub(super) fn why_not_a_header(
    cells: &[Cow<str>],
    below: &[Cow<str>],
    by_position: bool,
    options: &CsvOptions,
) -> Option<String> {
    // A saved tuple's columns are `_1`, `_2`…
    let is_value = |cell: &Cow<str>| looks_like_value(cell) && !cell.starts_with('_');
    let is_comment =
        |row: &[Cow<str>]| row.first().is_some_and(|cell| cell.starts_with('#') && cell.len() > 1);
    let has_header_below = is_comment(below) || (!below.is_empty() && !below.iter().any(is_value));
    if options.comment.is_none() && is_comment(cells) && has_header_below {
        return Some("the first row may be a comment; say `comment('#')`, or `skip_rows(0)` if it is the header".to_owned());
    }
    // A dynamic row's header may be `land,2019,2020`.
    let judged = if by_position { cells } else { &cells[..1] };
    judged
        .iter()
        .any(is_value)
        .then(|| format!("the first row looks like a record; {NO_HEADER_ADVICE}"))
}

/// Files with tabs or bars are often written with no quoting. One quote in them then joins every
/// line up to the next quote, and each of those lines is a whole row.
#[inline(never)]
pub(super) fn check_joined_lines(
    record: &CsvRecord,
    dialect: Dialect,
    width: usize,
) -> Option<RecordError> {
    let is_row =
        |line: &str| line.bytes().filter(|&byte| byte == dialect.delimiter).count() + 1 == width;
    let reason = "a quote joins lines that each look like a whole row; say `no_quoting()` if quotes \
                  are plain text here, or `quote('\"')` if they are not";
    (width > 1 && record.text.contains('\n') && record.text.lines().all(is_row))
        .then(|| RecordError::with_code(FaultCode::AmbiguousInput, reason))
}

/// Adds to the error the option that would make the record readable.
#[cold]
pub(super) fn add_option_advice(
    error: RecordError,
    record: &CsvRecord,
    options: &CsvOptions,
) -> RecordError {
    match record {
        _ if !error.is_skippable() => error,
        _ if options.comment.is_none() && record.text.starts_with('#') => {
            error.with_advice("if the line is a comment, say `comment('#')`")
        }
        // Such a record may have swallowed good ones, so it must not be skipped as one.
        CsvRecord { is_malformed: true, text, .. }
            if options.escape.is_none() && text.contains("\\\"") =>
        {
            let reason = format!(
                "{error}; if `\\\"` stands for a quote, as Spark writes it, say `escape('\\\\')`"
            );
            RecordError::with_code(FaultCode::AmbiguousInput, reason)
        }
        CsvRecord { is_malformed: true, .. } => {
            error.with_advice("if quotes are plain text here, say `no_quoting()`")
        }
        _ => error,
    }
}

pub(super) fn looks_like_value(cell: &str) -> bool {
    cell.contains(|c: char| c.is_ascii_digit()) && !cell.contains(char::is_alphabetic)
}
