//! Records that cannot be read: an error, or else counted and left out.

use std::fmt;

use serde::{Deserialize, Serialize};

use wisk_abi::FaultCode;

use super::record_error::RecordError;
use crate::{Error, Result};

/// What [`Reader::set_aside`](super::Reader::set_aside) saves.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BadRecord {
    /// The file's path, relative to the data root.
    pub file: String,
    /// Where the record starts, from 1; for Parquet, its row. Absent if its split starts more than
    /// 1 GiB into the file, since each task would have to count all the lines before it.
    pub line: Option<u64>,
    /// Where the record starts in the file's text, from 0. Absent for Parquet.
    pub byte: Option<u64>,
    /// A column's name, or a position in the line, from 1.
    pub column: Option<String>,
    /// What is wrong.
    pub reason: String,
    /// The record as it was, with invalid bytes as `\xNN`.
    pub record: String,
}

impl fmt::Display for BadRecord {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "`{}`", self.file)?;
        match (self.line, self.byte) {
            (Some(line), Some(_)) => write!(formatter, " line {line}")?,
            (Some(row), None) => write!(formatter, " row {row}")?,
            (None, Some(byte)) => write!(formatter, " byte {byte}")?,
            (None, None) => {}
        }
        if let Some(column) = &self.column {
            let is_position = column.bytes().all(|byte| byte.is_ascii_digit());
            write!(formatter, ", column {0}{column}{0}", if is_position { "" } else { "`" })?;
        }
        write!(formatter, ": {}", self.reason)
    }
}

/// Where a bad record lies.
pub(super) struct RecordLocation<'a> {
    pub file: &'a str,
    pub byte: Option<u64>,
    /// Finds the line number. Its argument says whether to do so even if that is slow.
    pub line: &'a dyn Fn(bool) -> Result<Option<u64>>,
    pub record: &'a dyn Fn() -> String,
}

/// What becomes of bad records.
pub(super) enum BadRecordHandler {
    Fail,
    /// Skip them silently, since an earlier action has counted them.
    Ignore,
    Keep(Vec<BadRecord>),
}

impl BadRecordHandler {
    #[cold]
    pub fn add(&mut self, error: RecordError, origin: RecordLocation) -> Result<()> {
        let (code, column, reason) = error.into_parts();
        let describe = |is_fatal| -> Result<BadRecord> {
            let (file, line) = (origin.file.to_owned(), (origin.line)(is_fatal)?);
            Ok(BadRecord {
                file,
                line,
                byte: origin.byte,
                column,
                reason,
                record: (origin.record)(),
            })
        };
        match self {
            Self::Ignore if code == FaultCode::BadRecord => {}
            Self::Keep(kept) if code == FaultCode::BadRecord => kept.push(describe(false)?),
            _ => return Err(Error::new(code, describe(true)?.to_string())),
        }
        Ok(())
    }
}
