//! Formats with one record on each line.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use wisk_abi::data::{Framing, Split};

use super::Reader;
use super::bad::Problem;
use super::reader::Batches;
use super::text::{Pieces, after_line_end};
use crate::Result;

const MAX_LINE_BYTES: u32 = 64 << 20;

/// `parse` adds what a line holds to the batch.
fn each_line<T>(
    split: &Split,
    reader: &Reader,
    parse: impl Fn(&str, &mut Vec<T>) -> Result<(), Problem> + 'static,
) -> Result<Batches<T>> {
    let max_record_bytes = reader.max_record_bytes.unwrap_or(MAX_LINE_BYTES);
    let mut pieces =
        Pieces::open(split, reader, Framing { delimiter: None, origin: 0, max_record_bytes })?;
    Ok(Box::new(move |want, batch, rejects| {
        pieces.next(want, rejects, &mut |piece, rejects| {
            let mut rest = piece.text;
            while !rest.is_empty() {
                let end = memchr::memchr2(b'\n', b'\r', rest.as_bytes()).unwrap_or(rest.len());
                if let Err(problem) = parse(&rest[..end], batch) {
                    piece.reject(rejects, &rest[..end], problem)?;
                }
                rest = &rest[after_line_end(rest.as_bytes(), end)..];
            }
            Ok(())
        })
    }))
}

pub(super) fn parsed<T>(
    split: &Split,
    reader: &Reader,
    parse: Arc<impl Fn(&str) -> Result<T> + 'static>,
) -> Result<Batches<T>> {
    each_line(split, reader, move |line, batch| {
        parse(line).map(|record| batch.push(record)).map_err(Problem::new)
    })
}

pub(super) fn json<T: DeserializeOwned>(split: &Split, reader: &Reader) -> Result<Batches<T>> {
    each_line(split, reader, |line, batch| {
        if !line.trim_start().is_empty() {
            batch.push(serde_json::from_str(line).map_err(|error| json_problem(line, &error))?);
        }
        Ok(())
    })
}

#[cold]
fn json_problem(line: &str, error: &serde_json::Error) -> Problem {
    let text = error.to_string();
    let reason = text.rsplit_once(" at line ").map_or(&*text, |(reason, _)| reason);
    let advice = if error.is_eof() { "; JSON Lines has one whole value on each line" } else { "" };
    let column = line.char_indices().take_while(|&(index, _)| index < error.column()).count();
    Problem::new(format!("{reason}{advice}")).in_column(column.max(1))
}
