//! A split's text, in chunks of whole records that have been checked to be UTF-8.

use std::fmt::Write as _;
use std::sync::Arc;

use memchr::memchr2;
use wisk_abi::Request;
use wisk_abi::data::{
    DataRequest, Decoding, Framing, InputFile, POSITION_BYTES, QuoteScanner, Quoting, Split,
};

use super::Reader;
use super::bad_records::{BadRecordHandler, RecordLocation};
use super::record_error::RecordError;
use crate::Result;
use crate::host::{self, HostStream};
use crate::task::{self, FileRange, InputLocation};

/// Converts a number of records into a chunk's size.
const TYPICAL_RECORD_BYTES: usize = 32;
/// In a split that starts beyond this offset, skipped records get no line number, since counting
/// the lines is slow.
const MAX_LINE_NUMBERED_OFFSET: u64 = 1 << 30;

pub(super) const ENCODING_ADVICE: &str =
    "name the file's `encoding`, such as windows-1252, or ask to `replace_invalid` bytes";

pub(super) struct TextChunks {
    source: SourceFile,
    path: Arc<str>,
    stream: HostStream,
    /// For CSV, the state of the quote scanner at the start of a record.
    quotes: Option<QuoteScanner>,
    replace_invalid: bool,
    frame: Vec<u8>,
    /// How much of the frame is used up.
    taken: usize,
}

struct SourceFile {
    file: InputFile,
    decoding: Decoding,
    counts_lines: bool,
}

/// Whole records with their line ends. The file's last may have none.
pub(super) struct TextChunk<'a> {
    pub text: &'a str,
    position: u64,
    source: &'a SourceFile,
}

impl SourceFile {
    #[cold]
    fn reject(
        &self,
        bad_records: &mut BadRecordHandler,
        position: u64,
        record: &[u8],
        error: RecordError,
    ) -> Result<()> {
        let line = |is_needed: bool| match is_needed || self.counts_lines {
            true => host::call_data(DataRequest::LineAt {
                file: self.file.clone(),
                decoding: self.decoding.clone(),
                position,
            }),
            false => Ok(None),
        };
        let record = || {
            record.utf8_chunks().fold(String::new(), |text, chunk| {
                chunk.invalid().iter().fold(text + chunk.valid(), |mut text, byte| {
                    write!(text, "\\x{byte:02X}").ok();
                    text
                })
            })
        };
        bad_records.add(
            error,
            RecordLocation {
                file: &self.file.path,
                byte: Some(position),
                line: &line,
                record: &record,
            },
        )
    }
}

impl TextChunk<'_> {
    /// `record` must be a slice of this chunk's text.
    #[cold]
    pub fn reject(
        &self,
        bad_records: &mut BadRecordHandler,
        record: &str,
        error: RecordError,
    ) -> Result<()> {
        let offset = record.as_ptr().addr() - self.text.as_ptr().addr();
        self.source.reject(bad_records, self.position + offset as u64, record.as_bytes(), error)
    }
}

/// The index after the line end, if any, at `end`.
#[inline]
pub(super) fn after_line_end(bytes: &[u8], end: usize) -> usize {
    bytes.len().min(end + if bytes[end..].starts_with(b"\r\n") { 2 } else { 1 })
}

/// The first end of a record at `from` or later. `bytes` starts with a record.
fn record_end(bytes: &[u8], from: usize, quotes: Option<QuoteScanner>) -> usize {
    let found = match quotes {
        None => memchr2(b'\n', b'\r', &bytes[from..]),
        Some(mut quotes) => {
            quotes.last_end(&bytes[..from]);
            quotes.next_end(&bytes[from..])
        }
    };
    found.map_or(bytes.len(), |end| from + end)
}

impl TextChunks {
    pub fn open(split: &Split, reader: &Reader, framing: Framing) -> Result<Self> {
        let (file, decoding) = (split.file.clone(), reader.decoding.clone());
        let quoting =
            framing.delimiter.map(|_| reader.csv.quoting()).transpose()?.unwrap_or_default();
        let request = match (split.clone(), decoding.clone()) {
            (split, decoding) if quoting == Quoting::default() => {
                DataRequest::ReadText { split, decoding, framing }
            }
            (split, decoding) => DataRequest::ReadCsv { split, decoding, framing, quoting },
        };
        Ok(Self {
            stream: HostStream::open(&Request::Data(request))?,
            path: file.path.as_str().into(),
            source: SourceFile {
                file,
                decoding,
                counts_lines: split.start <= MAX_LINE_NUMBERED_OFFSET,
            },
            quotes: framing.delimiter.map(|delimiter| QuoteScanner::new(delimiter, quoting)),
            replace_invalid: reader.replace_invalid,
            frame: Vec::new(),
            taken: 0,
        })
    }

    /// Returns about `size` bytes of whole records, not yet checked to be UTF-8, with their
    /// position. `None` at the end.
    pub fn next_bytes(&mut self, size: usize) -> Result<Option<(u64, &[u8])>> {
        if self.taken == self.frame.len() {
            self.stream.read(&mut self.frame)?;
            self.taken = POSITION_BYTES.min(self.frame.len());
        }
        let Some(position) = self.frame.first_chunk() else { return Ok(None) };
        let position = u64::from_le_bytes(*position) + (self.taken - POSITION_BYTES) as u64;
        let rest = &self.frame[self.taken..];
        let length = after_line_end(rest, record_end(rest, size.min(rest.len()), self.quotes));
        self.taken += length;
        Ok(Some((position, &rest[..length])))
    }

    /// Passes about `want` records to `parse`, in one chunk unless some are invalid UTF-8. Returns
    /// false at the end.
    pub fn next(
        &mut self,
        want: usize,
        bad_records: &mut BadRecordHandler,
        parse: &mut dyn FnMut(&TextChunk, &mut BadRecordHandler) -> Result<()>,
    ) -> Result<bool> {
        let size = (want - 1).saturating_mul(TYPICAL_RECORD_BYTES);
        let Some((mut position, bytes)) = self.next_bytes(size)? else { return Ok(false) };
        let length = bytes.len();
        let (mut bytes, source) = (&self.frame[self.taken - length..self.taken], &self.source);
        task::set_input(InputLocation {
            path: self.path.clone(),
            range: FileRange::Bytes(position..position + length as u64),
        });
        if let Ok(text) = simdutf8::basic::from_utf8(bytes) {
            return parse(&TextChunk { text, position, source }, bad_records).map(|()| true);
        }
        while !bytes.is_empty() {
            let end = record_end(bytes, 0, self.quotes);
            let record;
            (record, bytes) = bytes.split_at(after_line_end(bytes, end));
            match str::from_utf8(record) {
                Err(error) if !self.replace_invalid => {
                    let valid = String::from_utf8_lossy(&record[..error.valid_up_to()]);
                    let error =
                        RecordError::new(format!("the text is not valid UTF-8; {ENCODING_ADVICE}"));
                    source.reject(
                        bad_records,
                        position,
                        &record[..end],
                        error.in_column(valid.chars().count() + 1),
                    )?;
                }
                _ => parse(
                    &TextChunk { text: &String::from_utf8_lossy(record), position, source },
                    bad_records,
                )?,
            }
            position += record.len() as u64;
        }
        Ok(true)
    }
}
