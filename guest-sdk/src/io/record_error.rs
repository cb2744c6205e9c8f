//! Why a record cannot be read or written.

use std::fmt;

use serde::de;
use wisk_abi::FaultCode;

use crate::Error;

/// A bad value or record, before its position in the input is known.
#[derive(Debug)]
pub(super) struct RecordError(Box<RecordErrorDetails>);

#[derive(Debug)]
struct RecordErrorDetails {
    /// Any code other than `bad_record` is about the whole file, so skipping the record would hide
    /// the fault.
    code: FaultCode,
    cause: Cause,
    column: Option<String>,
    reason: String,
    /// Whether the types of the column and the field would add nothing to the reason.
    omits_types: bool,
}

#[derive(Debug, PartialEq, Eq)]
enum Cause {
    /// The record's type needs a column that the input lacks.
    MissingColumn,
    InvalidValue,
}

impl RecordError {
    #[cold]
    pub fn new(reason: impl fmt::Display) -> Self {
        Self::with_code(FaultCode::BadRecord, reason)
    }

    #[cold]
    pub fn with_code(code: FaultCode, reason: impl fmt::Display) -> Self {
        Self(Box::new(RecordErrorDetails {
            code,
            cause: Cause::InvalidValue,
            column: None,
            reason: reason.to_string(),
            omits_types: false,
        }))
    }

    #[cold]
    pub fn in_column(mut self, column: impl fmt::Display) -> Self {
        self.0.column = Some(column.to_string());
        self
    }

    /// Prefixes the column's path with the field that contains it.
    #[cold]
    pub fn within(mut self, field: impl fmt::Display) -> Self {
        self.0.omits_types = true;
        match self.0.column.take() {
            Some(inner) => self.in_column(format!("{field}.{inner}")),
            None => self.in_column(field),
        }
    }

    #[cold]
    pub fn null() -> Self {
        let mut error = Self::new("it is null, so the field must be an `Option`");
        error.0.omits_types = true;
        error
    }

    #[cold]
    pub fn missing_column(column: String) -> Self {
        let mut error = Self::new(format!("there is no column {column}"));
        error.0.cause = Cause::MissingColumn;
        error
    }

    /// Only a faulty `Deserialize` causes this.
    #[cold]
    pub fn value_before_key() -> Self {
        Self::new("a value is asked for before its key")
    }

    /// The fault code, the column and the reason.
    pub fn into_parts(self) -> (FaultCode, Option<String>, String) {
        (self.0.code, self.0.column, self.0.reason)
    }

    pub fn is_skippable(&self) -> bool {
        self.0.code == FaultCode::BadRecord
    }

    #[cold]
    pub fn with_advice(mut self, advice: &str) -> Self {
        self.0.reason += &format!("; {advice}");
        self
    }

    /// Prefixes the reason with the types that do not fit, unless a nested value has already done
    /// so.
    #[cold]
    pub fn with_types(mut self, types: impl FnOnce() -> String) -> Self {
        if !std::mem::replace(&mut self.0.omits_types, true) && self.0.cause != Cause::MissingColumn
        {
            self.0.reason = format!("{}: {}", types(), self.0.reason);
        }
        self
    }

    /// The error for a record that has no position in a file, such as a table's row. `context`
    /// starts the message.
    #[cold]
    pub fn into_error(self, context: &str) -> Error {
        let column = self.0.column.map(|name| format!(", at the column `{name}`"));
        // `bad_file` would mislead, since the source is not a file.
        let code =
            if self.0.code == FaultCode::BadFile { FaultCode::SchemaConflict } else { self.0.code };
        Error::new(code, format!("{context}{}: {}", column.unwrap_or_default(), self.0.reason))
    }

    /// Makes a missing column an error of the whole file. `columns` describes the columns that the
    /// file has.
    #[cold]
    pub fn if_column_is_missing(mut self, columns: impl FnOnce() -> String) -> Self {
        if self.0.cause != Cause::MissingColumn {
            return self;
        }
        self.0.code = FaultCode::BadFile;
        self.with_advice(&columns())
    }
}

impl de::Error for RecordError {
    fn custom<T: fmt::Display>(reason: T) -> Self {
        Self::new(reason)
    }

    fn missing_field(name: &'static str) -> Self {
        Self::missing_column(format!("`{name}`"))
    }
}

impl fmt::Display for RecordError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.reason)
    }
}

impl std::error::Error for RecordError {}
