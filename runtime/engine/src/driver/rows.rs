//! The rows of a job's result, checked so that whoever stores or prints them can trust them.

use std::fmt;
use std::sync::Arc;

use serde::de::IgnoredAny;
use wisk_abi::{Fault, FaultCode};

use crate::Limits;
use crate::blocks::{Block, BlockWriter};
use crate::fault::{internal, over_limit};
use crate::limits::mib_to_bytes;

/// Postgres and most clients parse JSON by recursion.
const MAX_ROW_DEPTH: usize = 512;

/// A result is kept, stored and streamed in pieces of about this size.
const PIECE_BYTES: usize = 256 << 10;

/// A job's result. It lies in the block store, so a large one takes no more of the worker's memory.
pub struct ResultRows {
    block: Arc<Block>,
    count: u64,
}

/// Some rows of a result. Each is one line of valid JSON, and the last has no line break.
pub struct ResultPiece {
    pub first_row: u64,
    pub lines: String,
}

impl ResultRows {
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Whether the result is so small that it has at most one piece.
    pub fn is_one_piece(&self) -> bool {
        self.block.len() <= PIECE_BYTES as u64 / 2
    }

    /// Each step may read the disk.
    pub fn pieces(&self) -> impl Iterator<Item = Result<ResultPiece, Fault>> + Send + use<> {
        let (mut frames, mut next_row) = (Arc::clone(&self.block).frames(), 0);
        let mut read = move || {
            let mut bytes = Vec::new();
            if frames.append_next_to(&mut bytes)? == 0 {
                return Ok(None);
            }
            let (first_row, lines) = (next_row, String::from_utf8(bytes).map_err(internal)?);
            next_row += lines.split('\n').count() as u64;
            Ok(Some(ResultPiece { first_row, lines }))
        };
        std::iter::from_fn(move || read().transpose())
    }
}

impl fmt::Debug for ResultRows {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} rows", self.count)
    }
}

pub(super) struct ResultRowsWriter {
    block: BlockWriter,
    piece: String,
    count: u64,
    bytes: u64,
}

impl ResultRowsWriter {
    pub fn new(block: BlockWriter) -> Self {
        Self { block, piece: String::new(), count: 0, bytes: 0 }
    }

    pub fn finish(mut self) -> Result<ResultRows, Fault> {
        self.end_piece()?;
        Ok(ResultRows { block: self.block.finish()?, count: self.count })
    }

    fn end_piece(&mut self) -> Result<(), Fault> {
        if self.piece.pop().is_none() {
            return Ok(());
        }
        self.block.write(0, std::mem::take(&mut self.piece).as_bytes())
    }

    pub fn push(&mut self, row: &[u8], limits: &Limits) -> Result<(), Fault> {
        const ADVICE: &str = "save large data to files";
        self.bytes += row.len() as u64;
        if self.count >= limits.result_rows {
            let what = format!("the result has too many rows ({ADVICE})");
            return Err(over_limit(
                FaultCode::ResultRowsLimit,
                what,
                "result_rows",
                limits.result_rows,
            ));
        }
        if self.bytes > mib_to_bytes(limits.result_mb) {
            let what = format!("the result is too large ({ADVICE})");
            return Err(over_limit(
                FaultCode::ResultBytesLimit,
                what,
                "result_mb",
                limits.result_mb,
            ));
        }
        self.piece += &validate_as_json_line(row)?;
        self.piece.push('\n');
        self.count += 1;
        if self.piece.len() >= PIECE_BYTES { self.end_piece() } else { Ok(()) }
    }
}

fn validate_as_json_line(row: &[u8]) -> Result<String, Fault> {
    let row =
        str::from_utf8(row).ok().filter(|row| serde_json::from_str::<IgnoredAny>(row).is_ok());
    let row = row.ok_or_else(|| Fault::new(FaultCode::AbiMisuse, "a result row is not JSON"))?;
    if depth(row) > MAX_ROW_DEPTH {
        let message = format!("a result row is nested more than {MAX_ROW_DEPTH} deep");
        return Err(Fault::new(FaultCode::JobError, message));
    }
    // In valid JSON a raw line break can only be white space.
    Ok(row.replace(['\n', '\r'], " "))
}

/// The nesting depth of a text that is valid JSON.
fn depth(json: &str) -> usize {
    let (mut depth, mut deepest, mut in_string) = (0, 0, false);
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth -= 1,
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

#[cfg(test)]
mod tests {
    use super::*;

    fn push(row: &[u8]) -> Result<String, FaultCode> {
        validate_as_json_line(row).map_err(|fault| fault.code)
    }

    #[test]
    fn a_row_is_one_line_of_json_of_bounded_depth() {
        assert_eq!(push(b"[1,\r\n2]").unwrap(), "[1,  2]");
        for row in [&b"1 2"[..], b"{", b"\"\xff\"", b"\"\0\""] {
            assert_eq!(push(row).unwrap_err(), FaultCode::AbiMisuse);
        }
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(push(nested(MAX_ROW_DEPTH).as_bytes()).is_ok());
        assert!(push(nested(MAX_ROW_DEPTH + 1).as_bytes()).is_err());
        assert!(push(format!("\"\\\"{}\"", nested(1000)).as_bytes()).is_ok());
    }
}
