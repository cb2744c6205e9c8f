//! Records on their way to and from the host's streams.

use std::marker::PhantomData;

use wisk_abi::{Request, StreamId};

use crate::codec::{self, FrameEncoder};
use crate::host::{self, HostStream};
use crate::{Data, Records, Result, task};

/// Large enough to make a call to the host negligible, and small enough for the CPU's cache.
pub(crate) const FRAME_BYTES: usize = 32 << 10;

/// Gathers records into frames for one channel of a stream.
pub(crate) struct RecordFrameWriter {
    stream: StreamId,
    channel: u32,
    frame_bytes: usize,
    frame: FrameEncoder,
    records: usize,
}

impl RecordFrameWriter {
    pub fn new(stream: StreamId) -> Self {
        Self::for_channel(stream, 0, FRAME_BYTES)
    }

    pub fn for_channel(stream: StreamId, channel: u32, frame_bytes: usize) -> Self {
        Self { stream, channel, frame_bytes, frame: FrameEncoder::default(), records: 0 }
    }

    #[inline]
    pub fn push<T: Data>(&mut self, record: &T) -> Result<()> {
        self.frame.push(record)?;
        self.records = self.records.saturating_add(1);
        if self.frame.bytes().len() >= self.frame_bytes {
            self.flush()?;
        }
        Ok(())
    }

    /// Sends the buffered records, and returns how many records were written in all.
    #[inline(never)]
    pub fn flush(&mut self) -> Result<usize> {
        if !self.frame.bytes().is_empty() {
            host::write(self.stream, self.channel, self.frame.bytes())?;
            self.frame.clear();
        }
        Ok(self.records)
    }
}

pub(crate) fn read_all<T: Data>(stream: &HostStream) -> Result<Vec<T>> {
    let (mut frame, mut records) = (Vec::new(), Vec::new());
    while stream.read(&mut frame)? {
        codec::decode(&frame, &mut records)?;
    }
    Ok(records)
}

/// Decodes each frame as one batch. `on_batch` is told the size of each.
fn read<T: Data>(stream: HostStream, on_batch: impl Fn(usize) + 'static) -> Records<T> {
    let mut frame = Vec::new();
    let mut expected = 0;
    Records::new(move |_| {
        if !stream.read(&mut frame)? {
            return Ok(Vec::new());
        }
        let mut batch = Vec::with_capacity(expected);
        codec::decode(&frame, &mut batch)?;
        expected = batch.len() + batch.len() / 8;
        on_batch(batch.len());
        Ok(batch)
    })
}

/// Reads a shuffle or a cached partition, which count as the task's input.
pub(crate) fn read_input<T: Data>(stream: HostStream) -> Records<T> {
    read(stream, task::add_non_file_input)
}

/// Records that the host stores because the sandbox is short of memory. Dropping the spill frees
/// them.
pub(crate) struct Spill<T> {
    /// Opened with the first record.
    file: Option<(HostStream, RecordFrameWriter)>,
    finished: bool,
    records: PhantomData<T>,
}

impl<T> Default for Spill<T> {
    fn default() -> Self {
        Self { file: None, finished: false, records: PhantomData }
    }
}

impl<T: Data> Spill<T> {
    pub fn from_records(mut records: impl Iterator<Item = T>) -> Result<Self> {
        let mut spill = Self::default();
        records.try_for_each(|record| spill.push(&record))?;
        spill.finish().map(|()| spill)
    }

    pub fn push(&mut self, record: &T) -> Result<()> {
        let (_, writer) = match &mut self.file {
            Some(file) => file,
            none => {
                let stream = HostStream::open(&Request::CreateSpill)?;
                let writer = RecordFrameWriter::new(stream.id());
                none.insert((stream, writer))
            }
        };
        writer.push(record)
    }

    pub fn len(&self) -> usize {
        self.file.as_ref().map_or(0, |(_, writer)| writer.records)
    }

    /// Ends the writing, and frees its buffer.
    pub fn finish(&mut self) -> Result<()> {
        if let Some((stream, writer)) = self.file.as_mut().filter(|_| !self.finished) {
            writer.flush()?;
            writer.frame = FrameEncoder::default();
            host::call::<()>(&Request::Finish(stream.id()), &[])?;
        }
        self.finished = true;
        Ok(())
    }

    /// Reads from the start. The spill must outlive the reading.
    pub fn replay(&mut self) -> Result<Records<T>> {
        self.finish()?;
        let Some((stream, _)) = &self.file else { return Ok(Records::default()) };
        Ok(read(HostStream::open(&Request::ReadSpill(stream.id()))?, drop))
    }

    /// Reads the spill once, and frees it at the end.
    pub fn into_records(mut self) -> Result<Records<T>> {
        Ok(self.replay()?.keep_alive(self))
    }
}
