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
use crate::meter::Reservation;
use crate::roots::ResolvedPath;
use crate::{FrameSource, ResourceMeter, Roots};

pub(crate) use lines::LineCounter;
pub(crate) use split::{open_csv_split, open_text_split};
pub(crate) use table::TableReads;

/// Small enough to stay in the processor's cache from the read to the end of the guest's pipeline.
pub(crate) const FRAME_BYTES: usize = 128 << 10;

/// A reader whose I/O errors wrap a [`Fault`](wisk_abi::Fault).
type BoxedReader = Box<dyn Read + Send>;

/// One version of a file, read on a sandbox's behalf.
#[derive(Clone)]
pub(crate) struct MeteredInput {
    pub resolved: ResolvedPath,
    pub file: InputFile,
    pub meter: Arc<dyn ResourceMeter>,
}

impl MeteredInput {
    pub fn new(roots: &Roots, meter: &Arc<dyn ResourceMeter>, file: &InputFile) -> Result<Self> {
        Ok(Self {
            resolved: roots.resolve_path(&file.path)?,
            file: file.clone(),
            meter: Arc::clone(meter),
        })
    }

    pub fn path(&self) -> &str {
        &self.file.path
    }

    /// Opens a range of the stored bytes, without decompressing or decoding them.
    pub fn open_range(&self, range: Range<u64>) -> Result<BoxedReader> {
        let range = range.start.min(self.file.size)..range.end.min(self.file.size);
        let store = &self.resolved.root.store;
        let buffers = (2 * store.read_ahead_bytes()).min(range.end.saturating_sub(range.start));
        Ok(Box::new(MeteredReader {
            _memory: Reservation::new(&self.meter, buffers)?,
            inner: store.read(&self.resolved.key, &self.file.version, range).at(self.path())?,
            path: self.file.path.clone(),
            meter: Arc::clone(&self.meter),
        }))
    }
}

struct MeteredReader {
    inner: BoxedReader,
    path: String,
    meter: Arc<dyn ResourceMeter>,
    _memory: Reservation,
}

impl Read for MeteredReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.meter.check().map_err(io::Error::other)?;
        self.inner.read(buffer).map_err(|error| io::Error::other(io_fault(&self.path, error)))
    }
}

/// Reads until `buffer` is full or the input ends, so that frames do not depend on timing.
fn fill(reader: &mut BoxedReader, buffer: &mut [u8]) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match reader.read(&mut buffer[filled..])? {
            0 => break,
            count => filled += count,
        }
    }
    Ok(filled)
}

pub(crate) fn open_bytes(input: &MeteredInput) -> Result<Box<dyn FrameSource>> {
    let reader = input.open_range(0..u64::MAX)?;
    Ok(Box::new(ByteSource { reader, path: input.file.path.clone() }))
}

struct ByteSource {
    reader: BoxedReader,
    path: String,
}

impl FrameSource for ByteSource {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        match buffer.len().min(8 * FRAME_BYTES) {
            0 => Ok(FRAME_BYTES),
            capacity => fill(&mut self.reader, &mut buffer[..capacity]).at(&self.path),
        }
    }
}
