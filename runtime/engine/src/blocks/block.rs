//! One block: frames, each on a channel. A map task's whole output is one block, with a channel for
//! each reducer, so nothing exists for a pair of partitions that exchange no records.

use std::ops::Range;
use std::sync::Arc;

use wisk_abi::Fault;
use wisk_data::FrameSource;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::pages::{PagedBuffer, ScratchSpace};
use super::quota::QuotaCharge;
use crate::fault::io;

/// About what an empty block takes, with its entries here and in the scheduler.
const BLOCK_OVERHEAD: u64 = 256;

pub(crate) struct Block {
    pages: PagedBuffer,
    /// Sorted by channel, then in the order written.
    index: Vec<FrameIndexEntry>,
    pub checksum: u64,
    charge: QuotaCharge,
}

struct FrameIndexEntry {
    channel: u32,
    len: u32,
    position: u64,
}

pub(crate) struct BlockWriter(Block);

impl BlockWriter {
    pub(super) fn new(scratch: Arc<ScratchSpace>, charge: QuotaCharge) -> Self {
        Self(Block { pages: PagedBuffer::new(scratch), index: Vec::new(), checksum: 0, charge })
    }

    /// A frame comes from a sandbox, so its length fits 32 bits.
    pub fn write(&mut self, channel: u32, frame: &[u8]) -> Result<(), Fault> {
        let block = &mut self.0;
        block.charge.add(frame.len() as u64, size_of::<FrameIndexEntry>() as u64)?;
        let position = block.pages.len();
        block.pages.append(frame).map_err(|error| {
            error.downcast().unwrap_or_else(io("write a block to the worker's scratch folder"))
        })?;
        block.index.push(FrameIndexEntry { channel, len: frame.len() as u32, position });
        block.checksum = xxh3_64_with_seed(frame, block.checksum ^ u64::from(channel));
        Ok(())
    }

    /// Finishes a copy with its original's checksum. A checksum depends on the order of the writes,
    /// and a copy is written channel by channel.
    pub fn finish_as_copy(mut self, checksum: u64) -> Result<Arc<Block>, Fault> {
        self.0.checksum = checksum;
        self.finish()
    }

    pub fn finish(self) -> Result<Arc<Block>, Fault> {
        let mut block = self.0;
        block.charge.add(0, BLOCK_OVERHEAD)?;
        block.index.sort_by_key(|frame| frame.channel);
        block.index.shrink_to_fit();
        Ok(Arc::new(block))
    }
}

impl Block {
    pub fn len(&self) -> u64 {
        self.pages.len()
    }

    pub fn channel(self: Arc<Self>, channel: u32) -> BlockReader {
        let start = self.index.partition_point(|frame| frame.channel < channel);
        let count = self.index[start..].partition_point(|frame| frame.channel == channel);
        BlockReader { block: self, remaining: start..start + count }
    }

    /// Reads the frames of every channel in turn.
    pub fn frames(self: Arc<Self>) -> BlockReader {
        BlockReader { remaining: 0..self.index.len(), block: self }
    }
}

/// Reads some of a block's frames.
pub(crate) struct BlockReader {
    block: Arc<Block>,
    remaining: Range<usize>,
}

impl BlockReader {
    /// The channel of the next frame, or `None` at the end.
    pub fn next_channel(&self) -> Option<u32> {
        self.block.index[self.remaining.clone()].first().map(|frame| frame.channel)
    }

    /// The length of the next frame, or 0 at the end.
    pub fn next_len(&self) -> usize {
        self.block.index[self.remaining.clone()].first().map_or(0, |frame| frame.len as usize)
    }

    /// Returns the length of the frame that it appended.
    pub fn append_next_to(&mut self, bytes: &mut Vec<u8>) -> Result<u32, Fault> {
        let start = bytes.len();
        bytes.resize(start + self.next_len(), 0);
        self.read(&mut bytes[start..]).map(|len| len as u32)
    }

    pub fn skip(mut self, count: usize) -> Self {
        self.remaining.start = self.remaining.start.saturating_add(count).min(self.remaining.end);
        self
    }
}

impl FrameSource for BlockReader {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Fault> {
        let Some(frame) = self.block.index[self.remaining.clone()].first() else { return Ok(0) };
        if let Some(buffer) = buffer.get_mut(..frame.len as usize) {
            let read = self.block.pages.read(frame.position, buffer);
            read.map_err(io("read a block from the worker's scratch folder"))?;
            self.remaining.start += 1;
        }
        Ok(frame.len as usize)
    }
}

/// Reads the next frame into `buffer`, which grows until the frame fits. `None` at the end.
pub(crate) fn read_frame<'a>(
    source: &mut dyn FrameSource,
    buffer: &'a mut Vec<u8>,
) -> Result<Option<&'a [u8]>, Fault> {
    loop {
        match source.read(buffer)? {
            0 => return Ok(None),
            len if len <= buffer.len() => return Ok(Some(&buffer[..len])),
            len => buffer.resize(len, 0),
        }
    }
}
