//! Reading files: bytes, then text, then the records of a split.

mod decode;
mod decompress;
mod lines;
mod split;
mod table;

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use wisk_abi::data::InputFile;

use crate::error::{AtPath, Result, io_fault};
use crate::memory::Reservation;
use crate::roots::Place;
use crate::{Meter, Roots, Source};

pub(crate) use lines::LineCounter;
pub(crate) use split::{quoted_records, records};
pub(crate) use table::TableReads;

/// Small enough to stay in the processor's cache from the read to the end of the guest's pipeline.
pub(crate) const FRAME_BYTES: usize = 128 << 10;

/// Its errors carry faults.
type Reader = Box<dyn Read + Send>;

/// One version of a file, read on a sandbox's behalf.
#[derive(Clone)]
pub(crate) struct Input {
    pub place: Place,
    pub file: InputFile,
    pub meter: Arc<dyn Meter>,
}

impl Input {
    pub fn new(roots: &Roots, meter: &Arc<dyn Meter>, file: &InputFile) -> Result<Self> {
        Ok(Self { place: roots.place(&file.path)?, file: file.clone(), meter: Arc::clone(meter) })
    }

    pub fn path(&self) -> &str {
        &self.file.path
    }

    /// The bytes as they are stored.
    pub fn raw(&self, range: Range<u64>) -> Result<Reader> {
        let range = range.start.min(self.file.size)..range.end.min(self.file.size);
        let store = &self.place.root.store;
        let buffers = (2 * store.read_ahead()).min(range.end.saturating_sub(range.start));
        Ok(Box::new(Raw {
            _memory: Reservation::new(&self.meter, buffers)?,
            inner: store.read(&self.place.key, &self.file.version, range).at(self.path())?,
            path: self.file.path.clone(),
            meter: Arc::clone(&self.meter),
        }))
    }
}

struct Raw {
    inner: Reader,
    path: String,
    meter: Arc<dyn Meter>,
    _memory: Reservation,
}

impl Read for Raw {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.meter.check().map_err(io::Error::other)?;
        self.inner.read(buffer).map_err(|error| io::Error::other(io_fault(&self.path, error)))
    }
}

/// Reads until `buffer` is full or the input ends, so that frames do not depend on timing.
fn fill(reader: &mut Reader, buffer: &mut [u8]) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match reader.read(&mut buffer[filled..])? {
            0 => break,
            count => filled += count,
        }
    }
    Ok(filled)
}

pub(crate) fn bytes(input: &Input) -> Result<Box<dyn Source>> {
    let reader = input.raw(0..u64::MAX)?;
    Ok(Box::new(Bytes { reader, path: input.file.path.clone() }))
}

struct Bytes {
    reader: Reader,
    path: String,
}

impl Source for Bytes {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        match buffer.len().min(8 * FRAME_BYTES) {
            0 => Ok(FRAME_BYTES),
            room => fill(&mut self.reader, &mut buffer[..room]).at(&self.path),
        }
    }
}
