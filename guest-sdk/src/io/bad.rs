//! Records that cannot be read: an error, or else counted and left out.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize, de};

use wisk_abi::FaultCode;

use super::reader::Scan;
use crate::records::BATCH;
use crate::{Context, Error, Rdd, Records, Result};

const COUNTER: &str = "bad_records";

/// What [`Reader::set_aside`](super::Reader::set_aside) saves.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BadRecord {
    /// From the data root.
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

/// Why a record cannot be read.
#[derive(Debug)]
pub(super) struct Problem(Box<Details>);

#[derive(Debug)]
struct Details {
    /// Any other than `bad_record` is about the whole file, so skipping the record would hide it.
    code: FaultCode,
    column: Option<String>,
    reason: String,
    /// Whether the types of the column and the field would add nothing to the reason.
    is_explained: bool,
}

const NO_COLUMN: &str = "there is no column";

impl Problem {
    #[cold]
    pub fn new(reason: impl fmt::Display) -> Self {
        Self::with_code(FaultCode::BadRecord, reason)
    }

    #[cold]
    pub fn with_code(code: FaultCode, reason: impl fmt::Display) -> Self {
        Self(Box::new(Details {
            code,
            column: None,
            reason: reason.to_string(),
            is_explained: false,
        }))
    }

    #[cold]
    pub fn in_column(mut self, column: impl fmt::Display) -> Self {
        self.0.column = Some(column.to_string());
        self
    }

    /// Puts a struct's field before the column so far.
    #[cold]
    pub fn within(mut self, field: impl fmt::Display) -> Self {
        self.0.is_explained = true;
        match self.0.column.take() {
            Some(inner) => self.in_column(format!("{field}.{inner}")),
            None => self.in_column(field),
        }
    }

    #[cold]
    pub fn null() -> Self {
        let mut problem = Self::new("it is null, so the field must be an `Option`");
        problem.0.is_explained = true;
        problem
    }

    #[cold]
    pub fn no_column(column: String) -> Self {
        Self::new(format!("{NO_COLUMN} {column}"))
    }

    /// Only a faulty `Deserialize` causes this.
    #[cold]
    pub fn out_of_turn() -> Self {
        Self::new("a value is asked for before its key")
    }

    pub fn is_about_record(&self) -> bool {
        self.0.code == FaultCode::BadRecord
    }

    #[cold]
    pub fn advise(mut self, advice: &str) -> Self {
        self.0.reason += &format!("; {advice}");
        self
    }

    /// Starts the reason with which types do not fit, unless a nested value's has.
    #[cold]
    pub fn with_types(mut self, types: impl FnOnce() -> String) -> Self {
        if !std::mem::replace(&mut self.0.is_explained, true)
            && !self.0.reason.starts_with(NO_COLUMN)
        {
            self.0.reason = format!("{}: {}", types(), self.0.reason);
        }
        self
    }

    /// For a record that has no place in a file to name. `context` starts the message.
    #[cold]
    pub fn into_error(self, context: &str) -> Error {
        let column = self.0.column.map(|name| format!(", at the column `{name}`"));
        // The whole source is at fault, but it is no file.
        let code =
            if self.0.code == FaultCode::BadFile { FaultCode::SchemaConflict } else { self.0.code };
        Error::new(code, format!("{context}{}: {}", column.unwrap_or_default(), self.0.reason))
    }

    /// A column that is missing is the whole file's fault. `columns` says which there are.
    #[cold]
    pub fn if_column_is_missing(mut self, columns: impl FnOnce() -> String) -> Self {
        if !self.0.reason.starts_with(NO_COLUMN) {
            return self;
        }
        self.0.code = FaultCode::BadFile;
        self.advise(&columns())
    }
}

impl de::Error for Problem {
    fn custom<T: fmt::Display>(reason: T) -> Self {
        Self::new(reason)
    }

    fn missing_field(name: &'static str) -> Self {
        Self::no_column(format!("`{name}`"))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.reason)
    }
}

impl std::error::Error for Problem {}

/// Where a bad record lies.
pub(super) struct Origin<'a> {
    pub file: &'a str,
    pub byte: Option<u64>,
    /// Told whether the line is needed however long it takes to find.
    pub line: &'a dyn Fn(bool) -> Result<Option<u64>>,
    pub record: &'a dyn Fn() -> String,
}

/// What becomes of bad records.
pub(super) enum Rejects {
    Fail,
    /// They have been counted already.
    Ignore,
    Keep(Vec<BadRecord>),
}

impl Rejects {
    #[cold]
    pub fn add(&mut self, problem: Problem, origin: Origin) -> Result<()> {
        let Details { code, column, reason, .. } = *problem.0;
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

/// Finds all of an input's bad records before anything is computed from it, so that the limit
/// holds for the whole and each is counted once.
#[track_caller]
pub(super) fn check<T: 'static>(operator: &'static str, scan: &Arc<Scan<T>>) -> Result<()> {
    let limit = scan.reader.skip_limit.unwrap_or(u64::MAX);
    let too_many = move |example: &dyn fmt::Display| {
        let message = format!(
            "there are more bad records than the {limit} that `skip_bad` allows; {example}"
        );
        Error::new(FaultCode::BadRecordLimit, message)
    };
    let source = scan.clone();
    let bad = Rdd::source(operator, scan.partitions.len(), move |partition| {
        let (mut batches, mut count) = (source.start(partition), 0);
        Ok(Records::new(move |_| {
            loop {
                let mut rejects = Rejects::Keep(Vec::new());
                let is_more = batches(BATCH, &mut Vec::new(), &mut rejects)?;
                let found = if let Rejects::Keep(found) = rejects { found } else { Vec::new() };
                count += found.len() as u64;
                match found.first() {
                    Some(example) if count > limit => {
                        return Err(too_many(&format!("one is {example}")));
                    }
                    None if is_more => {}
                    _ => return Ok(found),
                }
            }
        }))
    });

    let (count, example) = match &scan.reader.set_aside {
        Some((path, mode)) => {
            (bad.save(path).mode(*mode).json_lines()?.records, format!("they are in `{path}`"))
        }
        None => {
            let found = bad.run("check_records", |_, mut records| {
                Ok(records.next().map(|first| (first.to_string(), 1 + records.count() as u64)))
            })?;
            let first = found.first().map(|(first, _)| format!("the first is {first}"));
            (found.iter().map(|(_, count)| count).sum(), first.unwrap_or_default())
        }
    };
    Context::new().counter(COUNTER).add(count as i64);
    if count > limit { Err(too_many(&example)) } else { Ok(()) }
}
