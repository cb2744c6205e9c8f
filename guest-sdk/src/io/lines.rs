//! Formats with one record on each line.

use std::sync::Arc;

use wisk_abi::data::{Framing, Split};

use super::Reader;
use super::record_error::RecordError;
use super::scan::SplitReader;
use super::text_chunks::{TextChunks, after_line_end};
use crate::Result;

const MAX_LINE_BYTES: u32 = 64 << 20;

pub(super) fn max_bytes(reader: &Reader) -> u32 {
    reader.max_record_bytes.unwrap_or(MAX_LINE_BYTES)
}

/// `parse` adds what a line holds to the batch.
pub(super) fn each_line<T>(
    split: &Split,
    reader: &Reader,
    parse: impl Fn(&str, &mut Vec<T>) -> Result<(), RecordError> + 'static,
) -> Result<SplitReader<T>> {
    let max_record_bytes = max_bytes(reader);
    let mut chunks =
        TextChunks::open(split, reader, Framing { delimiter: None, origin: 0, max_record_bytes })?;
    Ok(Box::new(move |want, batch, bad_records| {
        chunks.next(want, bad_records, &mut |chunk, bad_records| {
            let mut rest = chunk.text;
            while !rest.is_empty() {
                let end = memchr::memchr2(b'\n', b'\r', rest.as_bytes()).unwrap_or(rest.len());
                if let Err(error) = parse(&rest[..end], batch) {
                    chunk.reject(bad_records, &rest[..end], error)?;
                }
                rest = &rest[after_line_end(rest.as_bytes(), end)..];
            }
            Ok(())
        })
    }))
}

pub(super) fn parsed_lines<T>(
    split: &Split,
    reader: &Reader,
    parse: Arc<impl Fn(&str) -> Result<T> + 'static>,
) -> Result<SplitReader<T>> {
    each_line(split, reader, move |line, batch| {
        parse(line).map(|record| batch.push(record)).map_err(RecordError::new)
    })
}
