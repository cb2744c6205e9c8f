//! Rows as CSV.

use std::io;
use std::sync::Arc;

use super::encoder::{Compressor, Encoder, Output};
use crate::Meter;
use crate::error::Result;
use crate::memory::Reservation;
use crate::tokens::{Token, Tokens};

const STEP_BYTES: usize = 64 << 10;
/// The most that a byte of MessagePack can grow to, as JSON in a quoted cell.
const GROWTH: u64 = 16;

pub(super) struct CsvEncoder {
    file: Compressor,
    meter: Arc<dyn Meter>,
    columns: Vec<String>,
    delimiter: u8,
    /// For each byte.
    needs_quotes: [bool; 256],
    for_spreadsheet: bool,
}

impl CsvEncoder {
    pub fn new(
        file: Compressor,
        meter: &Arc<dyn Meter>,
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
            let names: Vec<String> =
                self.columns.iter().map(|name| [self.guard(name), name].concat()).collect();
            self.push_row(&names, &mut head);
        }
        self.file.write(&head)?;
        Ok(self)
    }

    /// What goes before a text, so that a spreadsheet does not run it.
    fn guard(&self, text: &str) -> &'static str {
        let is_formula = self.for_spreadsheet && text.starts_with(['=', '+', '-', '@', '\t', '\r']);
        if is_formula { "'" } else { "" }
    }

    fn read_row(&self, tokens: &mut Tokens, cells: &mut [String]) -> Result<()> {
        cells.iter_mut().for_each(String::clear);
        let row = tokens.next()?;
        tokens.fields(row, &self.columns, |index, tokens| {
            let cell = &mut cells[index];
            // Of a field that comes twice, the last counts.
            cell.clear();
            match tokens.next()? {
                Token::Text(text) => cell.extend([self.guard(text), text]),
                nested @ (Token::Array(_) | Token::Map(_)) => tokens.write_json(nested, cell, 0)?,
                scalar => scalar.push_plain(cell),
            }
            Ok(())
        })
    }

    /// Quotes what any reader needs quoted, and what would make ours take the row for an empty one
    /// or mistake the file's delimiter.
    fn push_row(&self, cells: &[String], text: &mut Vec<u8>) {
        let is_blank = cells.iter().all(|cell| cell.trim().is_empty());
        for (index, cell) in cells.iter().enumerate() {
            if index > 0 {
                text.push(self.delimiter);
            }
            if is_blank || cell.bytes().any(|byte| self.needs_quotes[usize::from(byte)]) {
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

impl Encoder for CsvEncoder {
    fn write(&mut self, records: &[u8]) -> io::Result<()> {
        let _memory = Reservation::new(&self.meter, GROWTH * records.len() as u64)
            .map_err(io::Error::other)?;
        let (mut tokens, mut text) = (Tokens(records), Vec::new());
        let mut cells = vec![String::new(); self.columns.len()];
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

    fn output(&self) -> &Output {
        self.file.output()
    }

    fn finish(self: Box<Self>) -> io::Result<()> {
        Box::new(self.file).finish()
    }
}
