//! The formats that an output can have: their options, and how each encodes a record.

use std::any::Any;
use std::fmt::Display;
use std::io::Write as _;

use serde::Serialize;
use wisk_abi::data::{Compression, Format, Saved};

use super::csv;
use super::infer::{self, Table};
use super::writer::Writer;
use crate::{Data, Result, Text};

/// MessagePack's start of an array of one.
const ONE_COLUMN: u8 = 0x91;

pub(super) struct FormatOptions {
    delimiter: char,
    header: bool,
    for_spreadsheet: bool,
}

impl Default for FormatOptions {
    fn default() -> Self {
        Self { delimiter: ',', header: true, for_spreadsheet: false }
    }
}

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

    /// Saves each record as a line.
    #[track_caller]
    pub fn text(self) -> Result<Saved>
    where
        T: Display,
    {
        self.run("save_as_text_file", Format::Text, |record, frame| {
            match (record as &dyn Any).downcast_ref::<Text>() {
                Some(text) => frame.extend_from_slice(text.as_bytes()),
                None => write!(frame, "{record}")?,
            }
            frame.push(b'\n');
            Ok(())
        })
    }

    /// Saves each record as a line of JSON.
    #[track_caller]
    pub fn json_lines(self) -> Result<Saved>
    where
        T: Serialize,
    {
        self.run("save_json_lines", Format::JsonLines, |record, frame| {
            serde_json::to_writer(&mut *frame, record)?;
            frame.push(b'\n');
            Ok(())
        })
    }

    /// Saves each record as a row, with a header in each file. A nested value becomes JSON in its
    /// cell. The columns are found as for [`parquet`](Self::parquet).
    #[track_caller]
    pub fn csv(self) -> Result<Saved>
    where
        T: Data,
    {
        let delimiter = csv::delimiter_byte(self.format_options.delimiter)?;
        let Table { columns, is_wrapped } = infer::table(&self.rdd, false)?;
        let columns = columns.into_iter().map(|column| column.name).collect();
        let format = Format::Csv {
            columns,
            delimiter,
            header: self.format_options.header,
            for_spreadsheet: self.format_options.for_spreadsheet,
        };
        self.run("save_csv", format, |record, frame| push_row(record, is_wrapped, frame))
    }

    /// Saves each record as a row. A struct's fields are the columns; a tuple's are `_1`, `_2`…
    /// Where the type does not say, as with `serde_json::Value`, an action that looks at every
    /// record runs first.
    #[track_caller]
    pub fn parquet(mut self) -> Result<Saved>
    where
        T: Data,
    {
        self.compression.get_or_insert(Compression::Snappy);
        let Table { columns, is_wrapped } = infer::table(&self.rdd, true)?;
        self.run("save_parquet", Format::Parquet { columns }, |record, frame| {
            push_row(record, is_wrapped, frame)
        })
    }
}

fn push_row<T: Serialize>(record: &T, is_wrapped: bool, frame: &mut Vec<u8>) -> Result<()> {
    if is_wrapped {
        frame.push(ONE_COLUMN);
    }
    Ok(record.serialize(
        &mut rmp_serde::Serializer::new(frame).with_struct_map().with_human_readable(),
    )?)
}
