//! The formats that an output can have: their options, and how each encodes a record.

use std::any::Any;
use std::fmt::Display;
use std::io::Write as _;

use serde::Serialize;
use wisk_abi::FaultCode;
use wisk_abi::data::{Column, Compression, Format, SaveMode, Saved};

use super::column_types::{self, ColumnType};
use super::infer::{self, OutputSchema};
use super::writer::{PendingFrame, Writer};
use super::{csv, lossless};
use crate::{Data, Error, Result, Text};

/// The MessagePack marker of an array with one element.
const ONE_COLUMN: u8 = 0x91;

impl<T: 'static> Writer<T> {
    /// CSV: in place of the comma.
    pub fn delimiter(mut self, delimiter: char) -> Self {
        self.format_options.delimiter = delimiter;
        self
    }

    /// CSV: leaves out the header.
    pub fn no_header(mut self) -> Self {
        self.format_options.header = false;
        self
    }

    /// CSV: starts with a byte-order mark, and puts `'` before a text that a spreadsheet would run
    /// as a formula.
    pub fn for_spreadsheet(mut self) -> Self {
        self.format_options.for_spreadsheet = true;
        self
    }

    /// Parquet: saves a column as `DECIMAL(precision, scale)`, with up to 38 digits. A `Decimal`
    /// field is `DECIMAL(38,18)` unless this says otherwise. A value that would be rounded is an
    /// error. A nested column is named as `lines.price`.
    pub fn decimal(self, column: &str, precision: u32, scale: u32) -> Self {
        self.column_type(column, ColumnType::Decimal { precision, scale })
    }

    /// Parquet: saves a column of times or timestamps in nanoseconds. In the usual microseconds,
    /// a chrono value with finer digits is an error.
    pub fn nanoseconds(self, column: &str) -> Self {
        self.column_type(column, ColumnType::Nanoseconds)
    }

    /// Parquet: saves a column of decimals, dates, times or UUIDs as text.
    pub fn as_text(self, column: &str) -> Self {
        self.column_type(column, ColumnType::Text)
    }

    fn column_type(mut self, column: &str, column_type: ColumnType) -> Self {
        self.format_options.column_types.push((column.to_owned(), column_type));
        self
    }

    /// Saves each record as a line.
    #[track_caller]
    pub fn text(self) -> Result<Saved>
    where
        T: Display,
    {
        self.save_as(
            "save_as_text_file",
            Format::Text,
            |record, PendingFrame { bytes: frame, .. }| {
                match (record as &dyn Any).downcast_ref::<Text>() {
                    Some(text) => frame.extend_from_slice(text.as_bytes()),
                    None => write!(frame, "{record}")?,
                }
                frame.push(b'\n');
                Ok(())
            },
        )
    }

    /// Saves each record as a line of JSON. NaN and infinity become `"NaN"` and `"Infinity"`.
    #[track_caller]
    pub fn json_lines(self) -> Result<Saved>
    where
        T: Serialize,
    {
        self.save_as(
            "save_json_lines",
            Format::JsonLines,
            |record, PendingFrame { bytes: frame, .. }| {
                serde_json::to_writer(&mut *frame, &lossless::for_json(record))?;
                frame.push(b'\n');
                Ok(())
            },
        )
    }

    /// Saves each record as a row, with a header in each file. A nested value becomes JSON in its
    /// cell. The columns are found as for [`parquet`](Self::parquet).
    #[track_caller]
    pub fn csv(mut self) -> Result<Saved>
    where
        T: Data,
    {
        let delimiter = csv::delimiter_byte(self.format_options.delimiter)?;
        let OutputSchema { columns, is_wrapped } = infer::output_schema(&mut self.rdd, false)?;
        let columns = columns.into_iter().map(|column| column.name).collect();
        let format = Format::Csv {
            columns,
            delimiter,
            header: self.format_options.header,
            for_spreadsheet: self.format_options.for_spreadsheet,
        };
        self.save_as("save_csv", format, |record, frame| {
            push_row(record, is_wrapped, &mut frame.bytes)
        })
    }

    /// Saves each record as a row. A struct's fields are the columns; a tuple's are `_1`, `_2`…
    /// Where the type does not say, as with `serde_json::Value`, an action that looks at every
    /// record runs first. The manual's page on types says what each field becomes.
    #[track_caller]
    pub fn parquet(mut self) -> Result<Saved>
    where
        T: Data,
    {
        let OutputSchema { mut columns, is_wrapped } = infer::output_schema(&mut self.rdd, true)?;
        for (path, column_type) in &self.format_options.column_types {
            column_type.apply(&mut columns, path).map_err(|reason| {
                Error::new(
                    FaultCode::InvalidOption,
                    format!("the type of `{path}` cannot be set: {reason}"),
                )
            })?;
        }
        if matches!(self.mode, SaveMode::Append | SaveMode::OverwritePartitions)
            && !self.allow_schema_change
        {
            let set = self.format_options.column_types.iter().map(|(path, _)| path.as_str());
            column_types::match_existing_table(&self.path, &mut columns, &set.collect::<Vec<_>>());
        }
        self.save_parquet(columns.clone(), |record, frame| {
            // A frame's rows come after its batch, so a record that follows a row must be one too.
            if frame.bytes.is_empty() && frame.batch.push(record, &columns, is_wrapped) {
                return Ok(());
            }
            push_row(record, is_wrapped, &mut frame.bytes)
        })
    }

    #[track_caller]
    pub(super) fn save_parquet(
        mut self,
        columns: Vec<Column>,
        encode: impl Fn(&T, &mut PendingFrame) -> Result<()>,
    ) -> Result<Saved> {
        self.compression.get_or_insert(Compression::Snappy);
        self.save_as("save_parquet", Format::Parquet { columns }, encode)
    }
}

fn push_row<T: Serialize>(record: &T, is_wrapped: bool, frame: &mut Vec<u8>) -> Result<()> {
    if is_wrapped {
        frame.push(ONE_COLUMN);
    }
    Ok(lossless::push_message_pack(record, frame)?)
}
