//! One block: frames, each on a channel. A map task's whole output is one block, with a channel for
//! each reducer, so nothing exists for a pair of partitions that exchange no records.

use std::ops::Range;
use std::sync::Arc;

use wisk_abi::Fault;
use wisk_data::Source;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::pages::{Pages, Scratch};
use super::quota::Charge;
use crate::fault::io;

/// About what an empty block takes, with its entries here and in the scheduler.
const BLOCK_OVERHEAD: u64 = 256;

pub(crate) struct Block {
    pages: Pages,
    /// By channel, then in the order written.
    index: Vec<Frame>,
    pub checksum: u64,
    charge: Charge,
}

struct Frame {
    channel: u32,
    len: u32,
    position: u64,
}

pub(crate) struct BlockWriter(Block);

impl BlockWriter {
    pub(super) fn new(scratch: Arc<Scratch>, charge: Charge) -> Self {
        Self(Block { pages: Pages::new(scratch), index: Vec::new(), checksum: 0, charge })
    }

    /// A frame comes from a sandbox, so its length fits 32 bits.
    pub fn write(&mut self, channel: u32, frame: &[u8]) -> Result<(), Fault> {
        let block = &mut self.0;
        block.charge.add(frame.len() as u64, size_of::<Frame>() as u64)?;
        let position = block.pages.len();
        block.pages.append(frame).map_err(|error| {
            error.downcast().unwrap_or_else(io("write a block to the worker's scratch folder"))
        })?;
        block.index.push(Frame { channel, len: frame.len() as u32, position });
        block.checksum = xxh3_64_with_seed(frame, block.checksum ^ u64::from(channel));
        Ok(())
    }

    /// For a block that was written channel by channel, since a checksum depends on the order.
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

    pub fn channel(self: Arc<Self>, channel: u32) -> Frames {
        let start = self.index.partition_point(|frame| frame.channel < channel);
        let count = self.index[start..].partition_point(|frame| frame.channel == channel);
        Frames { block: self, left: start..start + count }
    }

    /// Every channel in turn.
    pub fn frames(self: Arc<Self>) -> Frames {
        Frames { left: 0..self.index.len(), block: self }
    }
}

/// Reads some of a block's frames.
pub(crate) struct Frames {
    block: Arc<Block>,
    left: Range<usize>,
}

impl Frames {
    /// `None` at the end.
    pub fn next_channel(&self) -> Option<u32> {
        self.block.index[self.left.clone()].first().map(|frame| frame.channel)
    }

    pub fn skip(mut self, count: usize) -> Self {
        self.left.start = self.left.start.saturating_add(count).min(self.left.end);
        self
    }
}

impl Source for Frames {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Fault> {
        let Some(frame) = self.block.index[self.left.clone()].first() else { return Ok(0) };
        if let Some(buffer) = buffer.get_mut(..frame.len as usize) {
            let read = self.block.pages.read(frame.position, buffer);
            read.map_err(io("read a block from the worker's scratch folder"))?;
            self.left.start += 1;
        }
        Ok(frame.len as usize)
    }
}
