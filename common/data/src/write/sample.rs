//! An output's first records, read back from what was staged.

use serde_json::Value;
use wisk_abi::FaultCode;
use wisk_abi::data::{Decoding, Format, Framing, POSITION_BYTES};

use crate::FrameSource;
use crate::error::Result;
use crate::meter::Reservation;
use crate::read::{self, MeteredInput};

const MAX_SAMPLE_RECORDS: usize = 100;
/// A sample ends at this size, even if it has fewer records.
const MAX_SAMPLE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct RecordSample {
    pub records: Vec<Value>,
    bytes: usize,
}

impl RecordSample {
    pub fn is_full(&self) -> bool {
        self.records.len() >= MAX_SAMPLE_RECORDS || self.bytes > MAX_SAMPLE_BYTES
    }

    fn push(&mut self, bytes: usize, record: impl FnOnce() -> Value) {
        self.bytes += bytes;
        if !self.is_full() {
            self.records.push(record());
        }
    }

    pub fn add(&mut self, input: MeteredInput, format: &Format) -> Result<()> {
        let _memory = Reservation::new(&input.meter, 4 * MAX_SAMPLE_BYTES as u64)?;
        let text = |delimiter| {
            let framing =
                Framing { delimiter, origin: 0, max_record_bytes: MAX_SAMPLE_BYTES as u32 };
            read::open_text_split(&input, 0..u64::MAX, &Decoding::default(), framing)
        };
        let json = |line: &str| serde_json::from_str(line).unwrap_or_else(|_| line.into());
        match format {
            Format::Text | Format::JsonLines => self.read(text(None)?, |sample, frame| {
                for line in String::from_utf8_lossy(frame).lines() {
                    sample.push(line.len(), || {
                        if *format == Format::Text { line.into() } else { json(line) }
                    });
                }
                Ok(())
            }),
            Format::Csv { columns, delimiter, header, .. } => {
                let mut to_skip = usize::from(*header);
                self.read(text(Some(*delimiter))?, |sample, frame| {
                    let mut builder = csv::ReaderBuilder::new();
                    let reader =
                        builder.delimiter(*delimiter).has_headers(false).from_reader(frame);
                    for row in reader.into_records().flatten().skip(std::mem::take(&mut to_skip)) {
                        let bytes =
                            row.as_slice().len() + columns.iter().map(String::len).sum::<usize>();
                        sample.push(bytes, || columns.iter().cloned().zip(&row).collect());
                    }
                    Ok(())
                })
            }
            #[cfg(feature = "parquet")]
            Format::Parquet { .. } => {
                let rows =
                    crate::parquet::read_rows(input, 0..u64::MAX, wisk_abi::data::DataType::Any)?;
                self.read(rows, |sample, frame| {
                    for row in wisk_abi::data::rows(frame).take(MAX_SAMPLE_RECORDS) {
                        let mut tokens = crate::message_pack::MessagePackReader(row);
                        let (token, mut row) = (tokens.next()?, String::new());
                        // JSON cannot show every row: a map's key may be a struct.
                        if crate::message_pack::write_json(&mut tokens, token, &mut row, 0).is_ok()
                        {
                            sample.push(row.len(), || json(&row));
                        }
                    }
                    Ok(())
                })
            }
            #[cfg(not(feature = "parquet"))]
            Format::Parquet { .. } => Err(crate::error::needs_feature("parquet")),
        }
    }

    fn read(
        &mut self,
        mut source: Box<dyn FrameSource>,
        mut add: impl FnMut(&mut Self, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut buffer = vec![0; POSITION_BYTES + MAX_SAMPLE_BYTES];
        while !self.is_full() {
            match source.read(&mut buffer) {
                Ok(0) => break,
                Ok(length) if length <= buffer.len() => add(self, &buffer[POSITION_BYTES..length])?,
                // A value that has no text, such as an infinite date, ends the sample too.
                Err(fault)
                    if ![FaultCode::RecordLimit, FaultCode::BadFile].contains(&fault.code) =>
                {
                    return Err(fault);
                }
                _ => self.bytes = MAX_SAMPLE_BYTES + 1,
            }
        }
        Ok(())
    }
}
