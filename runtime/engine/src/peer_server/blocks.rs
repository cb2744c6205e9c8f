//! Serves this worker's blocks to other workers, and copies theirs here.

use std::collections::VecDeque;
use std::sync::Arc;

use wisk_abi::{Fault, FaultCode};

use crate::attempt::Attempt;
use crate::blocks::{Block, BlockId, BlockKind, BlockManager};
use crate::peer::PeerClient;
use crate::peer::wire::{BlockPiece, FetchBlocks, FrameBatch, GetBlock, Payload};

const PIECE_BYTES: usize = 2 << 20;
/// A request is answered once this much is copied, so that little is lost if the source leaves.
const MAX_BYTES_PER_REQUEST: u64 = 64 << 20;

/// Reads one channel of successive blocks, up to the request's size. `None` if a block is gone.
pub(super) fn read_batch(
    blocks: &BlockManager,
    fetch: &FetchBlocks,
) -> Result<Option<FrameBatch>, Fault> {
    let (mut lens, mut bytes) = (VecDeque::new(), Vec::new());
    'blocks: for (index, id) in fetch.blocks.iter().enumerate() {
        let Some(block) = blocks.get(*id) else { return Ok(None) };
        let skip = if index == 0 { fetch.skip_frames } else { 0 };
        let mut frames = block.channel(fetch.channel).skip(skip);
        while let len @ 1.. = frames.next_len() {
            let size = bytes.len() + len + lens.len() * size_of::<u32>();
            if !bytes.is_empty() && size > fetch.max_bytes {
                break 'blocks;
            }
            lens.push_back(frames.append_next_to(&mut bytes)?);
        }
        lens.push_back(0);
    }
    Ok(Some(FrameBatch { lens, bytes: Payload::pack(bytes, fetch.compress) }))
}

/// Reads the next piece of a block that another worker is copying, with all its channels.
pub(super) fn read_piece(block: Arc<Block>, request: &GetBlock) -> Result<BlockPiece, Fault> {
    let (mut frames, mut bytes) = (Vec::new(), Vec::new());
    let checksum = block.checksum;
    let mut source = block.frames().skip(request.skip_frames);
    while let Some(channel) = source.next_channel().filter(|_| bytes.len() < PIECE_BYTES) {
        frames.push((channel, source.append_next_to(&mut bytes)?));
    }
    let checksum = source.next_channel().is_none().then_some(checksum);
    Ok(BlockPiece { frames, bytes: Payload::pack(bytes, request.compress), checksum })
}

/// Copies the first few of `blocks` to this worker, and returns the ids of the copies.
pub(super) fn copy_blocks(
    attempt: &Attempt,
    from: &PeerClient,
    blocks: &[(BlockId, BlockKind)],
) -> Vec<BlockId> {
    let (mut copies, mut bytes) = (Vec::new(), 0);
    for &(block, kind) in blocks {
        let Ok(copy) = copy_block(attempt, from, block, kind) else { break };
        bytes += copy.len();
        copies.push(attempt.blocks.put(copy).block);
        if bytes >= MAX_BYTES_PER_REQUEST {
            break;
        }
    }
    copies
}

fn copy_block(
    attempt: &Attempt,
    from: &PeerClient,
    block: BlockId,
    kind: BlockKind,
) -> Result<Arc<Block>, Fault> {
    let lost = || Fault::new(FaultCode::WorkerLost, "the block cannot be had");
    let (mut copy, mut skip_frames) = (attempt.blocks.create(kind), 0);
    loop {
        let request = GetBlock { block, skip_frames, compress: from.is_other_machine() };
        let piece = from.start(request).wait(&attempt.cancel_token)?.ok_or_else(lost)?;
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
