//! Copies whole blocks from one worker to another.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wisk_abi::{Fault, FaultCode};
use wisk_data::Source;

use super::wire::GetBlock;
use super::{Payload, Peer};
use crate::attempt::Attempt;
use crate::blocks::{Block, BlockId, Kind};

const PIECE_BYTES: usize = 2 << 20;
/// A request is answered once this much is copied, so that little is lost if the source leaves.
const BYTES_AT_ONCE: u64 = 64 << 20;

/// Successive frames of a block.
#[derive(Serialize, Deserialize)]
pub(crate) struct BlockPiece {
    /// The channel and length of each.
    frames: Vec<(u32, u32)>,
    bytes: Payload,
    /// The block's, in its last piece.
    checksum: Option<u64>,
}

impl BlockPiece {
    pub(super) fn read(block: Arc<Block>, request: &GetBlock) -> Result<Self, Fault> {
        let (mut frames, mut bytes) = (Vec::new(), Vec::new());
        let checksum = block.checksum;
        let mut source = block.frames().skip(request.skip_frames);
        while let Some(channel) = source.next_channel().filter(|_| bytes.len() < PIECE_BYTES) {
            let (start, len) = (bytes.len(), source.read(&mut [])?);
            bytes.resize(start + len, 0);
            source.read(&mut bytes[start..])?;
            frames.push((channel, len as u32));
        }
        let checksum = source.next_channel().is_none().then_some(checksum);
        Ok(Self { frames, bytes: Payload::pack(bytes, request.compress), checksum })
    }
}

/// Copies the first of `blocks` to this worker, and returns the ids of the copies.
pub(super) fn copy_blocks(
    attempt: &Attempt,
    from: &Peer,
    blocks: &[(BlockId, Kind)],
) -> Vec<BlockId> {
    let (mut copies, mut bytes) = (Vec::new(), 0);
    for &(block, kind) in blocks {
        let Ok(copy) = copy_block(attempt, from, block, kind) else { break };
        bytes += copy.len();
        copies.push(attempt.blocks.keep(copy).block);
        if bytes >= BYTES_AT_ONCE {
            break;
        }
    }
    copies
}

fn copy_block(
    attempt: &Attempt,
    from: &Peer,
    block: BlockId,
    kind: Kind,
) -> Result<Arc<Block>, Fault> {
    let lost = || Fault::new(FaultCode::WorkerLost, "the block cannot be had");
    let (mut copy, mut skip_frames) = (attempt.blocks.create(kind), 0);
    loop {
        let request = GetBlock { block, skip_frames, compress: from.is_far() };
        let piece = from.start(request).wait(&attempt.stop)?.ok_or_else(lost)?;
        let bytes = piece.bytes.unpack()?;
        let mut rest = bytes.as_slice();
        for &(channel, len) in &piece.frames {
            copy.write(channel, rest.split_off(..len as usize).ok_or_else(lost)?)?;
        }
        skip_frames += piece.frames.len();
        if let Some(checksum) = piece.checksum {
            return copy.finish_as_copy(checksum);
        }
    }
}
