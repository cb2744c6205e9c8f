//! The records of a byte range, as frames.
//!
//! A record belongs to the split that holds its first byte. So a split skips the end of the
//! previous split's last record, and reads past its own end to finish its own. Frames are read
//! straight into the guest's buffer; only the unfinished record at a frame's end is copied.

use std::io::{self, Read};
use std::ops::Range;

use memchr::{memchr2, memrchr2};
use wisk_abi::data::{Decoding, Framing, POSITION_BYTES, QuoteScanner, Quoting};
use wisk_abi::{Fault, FaultCode};

use super::{BoxedReader, FRAME_BYTES, LineCounter, MeteredInput, decode, fill};
use crate::FrameSource;
use crate::error::{AtPath, Result};
use crate::meter::Reservation;

/// How far before a split the search for the quoting state starts. Most files need no more.
const FIRST_LOOKBACK_BYTES: u64 = 32 << 10;

/// Finds line ends, outside quotes if there are any.
#[derive(Clone, Copy, PartialEq)]
struct RecordEndFinder(Option<QuoteScanner>);

impl RecordEndFinder {
    fn next(&mut self, bytes: &[u8]) -> Option<usize> {
        match &mut self.0 {
            Some(quotes) => quotes.next_end(bytes),
            None => memchr2(b'\n', b'\r', bytes),
        }
    }

    fn last(&mut self, bytes: &[u8]) -> Option<usize> {
        match &mut self.0 {
            Some(quotes) => quotes.last_end(bytes),
            None => memrchr2(b'\n', b'\r', bytes),
        }
    }
}

pub(crate) fn open_text_split(
    input: &MeteredInput,
    range: Range<u64>,
    decoding: &Decoding,
    framing: Framing,
) -> Result<Box<dyn FrameSource>> {
    open_csv_split(input, range, decoding, framing, Quoting::default())
}

pub(crate) fn open_csv_split(
    input: &MeteredInput,
    range: Range<u64>,
    decoding: &Decoding,
    framing: Framing,
    quoting: Quoting,
) -> Result<Box<dyn FrameSource>> {
    let is_first = range.start == 0 && !range.is_empty();
    let text = decode::open_text(input, decoding, is_first)?;
    let origin = framing.origin.max(text.position);
    let mut records = TextSplitReader {
        memory: Reservation::new(&input.meter, 2 * FRAME_BYTES as u64)?,
        input: input.clone(),
        decoding: decoding.clone(),
        framing,
        quoting,
        reader: text.reader,
        pending_bytes: Vec::new(),
        position: origin,
        end: if is_first && !text.seekable { u64::MAX } else { range.end },
    };
    if is_first {
        let mut preamble = records.reader.by_ref().take(origin - text.position);
        io::copy(&mut preamble, &mut io::sink()).at(input.path())?;
    } else if !text.seekable || range.is_empty() || range.start >= input.file.size {
        records.end = 0;
    } else if range.start <= origin {
        records.reader = input.open_range(origin..u64::MAX)?;
    } else {
        records.seek_to_first_record(origin, range.start)?;
    }
    Ok(Box::new(records))
}

struct TextSplitReader {
    input: MeteredInput,
    decoding: Decoding,
    framing: Framing,
    quoting: Quoting,
    reader: BoxedReader,
    /// Bytes that have been read and not yet returned. They start at a record's start.
    pending_bytes: Vec<u8>,
    /// The file position of the first pending byte.
    position: u64,
    /// A record that starts here or later belongs to the next split.
    end: u64,
    memory: Reservation,
}

impl TextSplitReader {
    fn at_record_start(&self) -> RecordEndFinder {
        RecordEndFinder(
            self.framing.delimiter.map(|delimiter| QuoteScanner::new(delimiter, self.quoting)),
        )
    }

    fn max_record_bytes(&self) -> usize {
        self.framing.max_record_bytes as usize
    }

    /// Moves to the first record that starts at `start` or later.
    fn seek_to_first_record(&mut self, origin: u64, start: u64) -> Result<()> {
        self.position = start - 1;
        let mut ends = match self.at_record_start().0 {
            Some(first) => match self.quoting_state_at(first, origin, self.position)? {
                Some(quotes) => RecordEndFinder(Some(quotes)),
                None => {
                    self.end = 0;
                    return Ok(());
                }
            },
            None => RecordEndFinder(None),
        };
        self.reader = self.input.open_range(self.position..u64::MAX)?;
        while self.position < self.end && self.read_more()? {
            let found = ends.next(&self.pending_bytes);
            let passed =
                found.map_or(Ok(self.pending_bytes.len()), |index| self.after_line_end(index))?;
            self.pending_bytes.drain(..passed);
            self.position += passed as u64;
            if found.is_some() {
                break;
            }
        }
        Ok(())
    }

    /// Finds whether `position` is between quotes, usually without reading from the file's start.
    /// It starts earlier in every possible state, and reads until the states agree. A state that
    /// would make a record longer than the limit is ruled out. If all are, this returns `None`, and
    /// the split that owns the long record reports it.
    fn quoting_state_at(
        &self,
        first: QuoteScanner,
        origin: u64,
        position: u64,
    ) -> Result<Option<QuoteScanner>> {
        let limit = self.max_record_bytes() as u64;
        let mut buffer = vec![0; FRAME_BYTES];
        let mut distance = FIRST_LOOKBACK_BYTES.min(limit + 1);
        loop {
            let from = position.saturating_sub(distance).max(origin);
            // Each with how much of its current record it has seen.
            let mut states = first.possible_states().map(|quotes| (quotes, 0)).collect::<Vec<_>>();
            if from == origin {
                states = vec![(first, 0)];
            }
            let mut reader = self.input.open_range(from..position)?;
            while let length @ 1.. = fill(&mut reader, &mut buffer).at(self.input.path())? {
                states.retain_mut(|(quotes, seen)| {
                    let end = quotes.last_end(&buffer[..length]);
                    *seen = end.map_or(*seen + length as u64, |end| (length - end - 1) as u64);
                    *seen <= limit
                });
                if states.is_empty() {
                    return Ok(None);
                }
            }
            if states.iter().all(|state| state.0 == states[0].0) {
                return Ok(Some(states[0].0));
            }
            distance = distance.saturating_mul(8).max(limit + 1);
        }
    }

    /// Reads more bytes into `pending_bytes`. Returns false at the end of the file.
    fn read_more(&mut self) -> Result<bool> {
        let length = self.pending_bytes.len();
        let wanted = length + length.clamp(4096, FRAME_BYTES);
        if wanted > self.pending_bytes.capacity() {
            let capacity = wanted + wanted / 4;
            self.memory.resize(capacity.max(2 * FRAME_BYTES) as u64)?;
            self.pending_bytes.reserve_exact(capacity - length);
        }
        self.pending_bytes.resize(wanted, 0);
        let count = fill(&mut self.reader, &mut self.pending_bytes[length..]);
        self.pending_bytes.truncate(length + count.as_ref().map_or(0, |count| *count));
        Ok(count.at(self.input.path())? > 0)
    }

    /// The index after the line end at `index` of `pending_bytes`, which may be the first half of CRLF.
    fn after_line_end(&mut self, index: usize) -> Result<usize> {
        if self.pending_bytes[index] == b'\r' && index + 1 == self.pending_bytes.len() {
            self.read_more()?;
        }
        Ok(index + 1 + usize::from(self.pending_bytes[index..].starts_with(b"\r\n")))
    }

    /// The length of the whole records at the start of `window`, up to the split's last.
    fn whole_records_length(&self, window: &[u8]) -> usize {
        // Whether LF follows a CR at the very end is not known yet.
        let known = window.strip_suffix(b"\r").unwrap_or(window);
        let last_byte = (self.end - self.position - 1).min(known.len() as u64) as usize;
        let mut ends = self.at_record_start();
        let inside = ends.last(&known[..last_byte]);
        let closing = ends.next(&known[last_byte..]).map(|index| last_byte + index);
        closing
            .or(inside)
            .map_or(0, |end| end + 1 + usize::from(window[end..].starts_with(b"\r\n")))
    }

    /// Reads until `pending_bytes` holds one whole record, and returns its length.
    fn buffer_one_record(&mut self) -> Result<usize> {
        let (mut ends, mut scanned) = (self.at_record_start(), 0);
        loop {
            let found = ends.next(&self.pending_bytes[scanned..]).map(|index| scanned + index);
            scanned = self.pending_bytes.len();
            if found.unwrap_or(scanned) > self.max_record_bytes() {
                return Err(self.record_too_long()?);
            }
            match found {
                Some(index) => return self.after_line_end(index),
                None if !self.read_more()? => return Ok(scanned),
                None => {}
            }
        }
    }

    fn record_too_long(&self) -> Result<Fault> {
        let line = LineCounter::new(&self.input, self.decoding.clone())?.line_at(self.position)?;
        let hint = if self.framing.delimiter.is_some() {
            "look for an unclosed quote, which `no_quoting` reads as text, or "
        } else {
            ""
        };
        let message = format!(
            "`{}` line {line}: the record is longer than the limit of {} bytes; {hint}raise `max_record_bytes`",
            self.input.path(),
            self.max_record_bytes(),
        );
        Ok(Fault::new(FaultCode::RecordLimit, message))
    }
}

impl FrameSource for TextSplitReader {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        if self.position >= self.end {
            return Ok(0);
        }
        let Some((header, body)) = buffer.split_at_mut_checked(POSITION_BYTES) else {
            return Ok(POSITION_BYTES + FRAME_BYTES);
        };
        // No window is larger than the limit, so only `one_record` can meet a record that is.
        let capacity = body.len().min(FRAME_BYTES).min(self.max_record_bytes());
        let pending_length = self.pending_bytes.len().min(capacity);
        body[..pending_length].copy_from_slice(&self.pending_bytes[..pending_length]);
        let filled = pending_length
            + fill(&mut self.reader, &mut body[pending_length..capacity]).at(self.input.path())?;
        let mut length = self.whole_records_length(&body[..filled]);
        self.pending_bytes.splice(..pending_length, body[length..filled].iter().copied());
        if length == 0 {
            length = self.buffer_one_record()?;
            if length == 0 {
                return Ok(0);
            }
            if length > body.len() {
                return Ok(POSITION_BYTES + length);
            }
            body[..length].copy_from_slice(&self.pending_bytes[..length]);
            self.pending_bytes.drain(..length);
        }
        header.copy_from_slice(&self.position.to_le_bytes());
        self.position += length as u64;
        Ok(POSITION_BYTES + length)
    }
}
