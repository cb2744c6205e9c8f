//! Rows as CSV.

use std::io;
use std::sync::Arc;

use wisk_abi::data::decimal::Decimal;

use super::encoder::{Compressor, RecordEncoder, StagedFileWriter};
use crate::ResourceMeter;
use crate::error::Result;
use crate::message_pack::{self, MessagePackReader, MessagePackToken};
use crate::meter::Reservation;

const STEP_BYTES: usize = 64 << 10;
/// The most that a byte of MessagePack can grow to, as JSON in a quoted cell.
const MAX_EXPANSION_FACTOR: u64 = 16;

pub(super) struct CsvEncoder {
    file: Compressor,
    meter: Arc<dyn ResourceMeter>,
    columns: Vec<String>,
    delimiter: u8,
    /// Whether a cell that holds this byte must be quoted.
    needs_quotes: [bool; 256],
    for_spreadsheet: bool,
}

#[derive(Clone, Default)]
struct CsvCell {
    text: String,
    /// Empty text is written as `""`, to tell it from null.
    is_empty_text: bool,
}

impl CsvCell {
    fn clear(&mut self) {
        self.text.clear();
        self.is_empty_text = false;
    }
}

/// Spark does not read Rust's `inf`.
fn spell_infinity(token: MessagePackToken) -> MessagePackToken {
    let number = match token {
        MessagePackToken::Float32(number) => number.into(),
        MessagePackToken::Float64(number) => number,
        _ => return token,
    };
    match number {
        f64::INFINITY => MessagePackToken::Text("Infinity"),
        f64::NEG_INFINITY => MessagePackToken::Text("-Infinity"),
        _ => token,
    }
}

impl CsvEncoder {
    pub fn new(
        file: Compressor,
        meter: &Arc<dyn ResourceMeter>,
        columns: &[String],
        delimiter: u8,
        for_spreadsheet: bool,
    ) -> Self {
        Self {
            file,
            meter: Arc::clone(meter),
            columns: columns.to_vec(),
            delimiter,
            needs_quotes: std::array::from_fn(|byte| {
                byte as u8 == delimiter || b"\"\r\n,;\t|".contains(&(byte as u8))
            }),
            for_spreadsheet,
        }
    }

    pub fn start(mut self, header: bool) -> io::Result<Self> {
        // Excel takes a file with no byte-order mark to be in a legacy encoding.
        let mut head = if self.for_spreadsheet { "\u{feff}".into() } else { Vec::new() };
        if header && !self.columns.is_empty() {
            let cell = |name: &String| CsvCell {
                text: [self.formula_escape(name), name].concat(),
                ..CsvCell::default()
            };
            let names: Vec<CsvCell> = self.columns.iter().map(cell).collect();
            self.push_row(&names, &mut head);
        }
        self.file.write(&head)?;
        Ok(self)
    }

    /// The prefix that keeps a spreadsheet from evaluating `text` as a formula.
    fn formula_escape(&self, text: &str) -> &'static str {
        let is_formula = self.for_spreadsheet && text.starts_with(['=', '+', '-', '@', '\t', '\r']);
        // A `Decimal` comes as text, and a negative one must stay a number.
        let is_negative_number = || text.starts_with('-') && Decimal::parse(text).is_some();
        if is_formula && !is_negative_number() { "'" } else { "" }
    }

    fn read_row(&self, tokens: &mut MessagePackReader, cells: &mut [CsvCell]) -> Result<()> {
        cells.iter_mut().for_each(CsvCell::clear);
        let row = tokens.next()?;
        message_pack::for_each_field(tokens, row, &self.columns, |index, tokens| {
            let cell = &mut cells[index];
            // Of a field that comes twice, the last counts.
            cell.clear();
            match tokens.next()? {
                MessagePackToken::Text(text) => {
                    cell.text.extend([self.formula_escape(text), text]);
                    cell.is_empty_text = text.is_empty();
                }
                MessagePackToken::Bytes([]) => cell.is_empty_text = true,
                nested @ (MessagePackToken::Array(_) | MessagePackToken::Map(_)) => {
                    message_pack::write_json(tokens, nested, &mut cell.text, 0)?
                }
                scalar => message_pack::push_scalar_text(spell_infinity(scalar), &mut cell.text),
            }
            Ok(())
        })
    }

    /// Appends a row. Beyond the usual quoting, it quotes blank rows and all common delimiters, so
    /// that wisk's reader neither skips the row nor guesses the wrong delimiter.
    fn push_row(&self, cells: &[CsvCell], text: &mut Vec<u8>) {
        let is_blank = cells.iter().all(|cell| cell.text.trim().is_empty());
        for (index, CsvCell { text: cell, is_empty_text }) in cells.iter().enumerate() {
            if index > 0 {
                text.push(self.delimiter);
            }
            if is_blank
                || *is_empty_text
                || cell.bytes().any(|byte| self.needs_quotes[usize::from(byte)])
            {
                text.push(b'"');
                text.extend_from_slice(cell.replace('"', "\"\"").as_bytes());
                text.push(b'"');
            } else {
                text.extend_from_slice(cell.as_bytes());
            }
        }
        text.push(b'\n');
    }
}

impl RecordEncoder for CsvEncoder {
    fn write(&mut self, records: &[u8]) -> io::Result<()> {
        let _memory = Reservation::new(&self.meter, MAX_EXPANSION_FACTOR * records.len() as u64)
            .map_err(io::Error::other)?;
        let (mut tokens, mut text) = (MessagePackReader(records), Vec::new());
        let mut cells = vec![CsvCell::default(); self.columns.len()];
        while !tokens.0.is_empty() {
            self.read_row(&mut tokens, &mut cells).map_err(io::Error::other)?;
            self.push_row(&cells, &mut text);
            if text.len() >= STEP_BYTES || tokens.0.is_empty() {
                self.file.write(&text)?;
                text.clear();
            }
        }
        Ok(())
    }

    fn memory(&self) -> u64 {
        self.file.memory() + self.columns.iter().map(|name| 32 + name.len() as u64).sum::<u64>()
    }

    fn output(&self) -> &StagedFileWriter {
        self.file.output()
    }

    fn finish(self: Box<Self>) -> io::Result<()> {
        Box::new(self.file).finish()
    }
}
