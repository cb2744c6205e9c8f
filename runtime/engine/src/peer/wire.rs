//! The messages between engines, and their encoding.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use wisk_abi::{Fault, FaultCode, JobInfo};
use xxhash_rust::xxh3::xxh3_64;

use super::relay::{LogAck, RelayedOutput};
use super::shuffle_locations::ShuffleLocations;
use crate::blocks::{BlockId, BlockKind, StoredBlock};
use crate::fault::internal;
use crate::sandbox::SnapshotManifest;
use crate::scheduler::TaskRunId;
use crate::task::{TaskCompletion, TaskDescription};
use crate::{AttemptId, JobSpec, WorkerInfo};

/// The first byte of every message. Workers of different versions do not share a job's tasks.
/// Change it with any type that these messages hold.
const VERSION: u8 = 6;

#[derive(Serialize, Deserialize)]
pub(crate) struct Envelope {
    /// The id of the intended worker. Another worker may have taken over its address.
    pub to: String,
    pub attempt: AttemptId,
    pub request: PeerRequest,
}

pub(crate) trait PeerMessage: Send + 'static {
    type Reply: Serialize + DeserializeOwned + Send + 'static;
    fn into_request(self) -> PeerRequest;
}

macro_rules! messages {
    ($($message:ident -> $reply:ty,)+) => {
        #[derive(Serialize, Deserialize)]
        pub(crate) enum PeerRequest {
            $($message($message),)+
        }

        $(impl PeerMessage for $message {
            type Reply = $reply;

            fn into_request(self) -> PeerRequest {
                PeerRequest::$message(self)
            }
        })+
    };
}

messages! {
    RegisterAttempt -> AttemptRegistered,
    LaunchTask -> (TaskCompletion, RelayedOutput),
    Ping -> Pong,
    FreeBlocks -> (),
    EndAttempt -> RelayedOutput,
    GetModule -> Payload,
    GetFile -> Payload,
    GetLocations -> Arc<ShuffleLocations>,
    GetManifest -> SnapshotManifest,
    GetChunks -> Payload,
    FetchBlocks -> Option<FrameBatch>,
    CopyBlocks -> Vec<BlockId>,
    GetBlock -> Option<BlockPiece>,
}

/// From a driver: get ready to run this attempt's tasks.
#[derive(Serialize, Deserialize)]
pub(crate) struct RegisterAttempt {
    pub spec: Box<JobSpec>,
    pub info: JobInfo,
    pub driver: WorkerInfo,
    /// The blocks of the job's earlier attempts that are still wanted. Any others are freed.
    pub earlier_blocks: Vec<StoredBlock>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct AttemptRegistered {
    /// How many tasks other jobs have there.
    pub other_tasks: u32,
    /// The wanted blocks that the worker still has.
    pub earlier_blocks: HashSet<BlockId>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct LaunchTask {
    pub task: TaskDescription,
    /// Stands for the task's shuffle blocks, if they are many; see [`GetLocations`].
    pub locations: Option<u64>,
    pub received: LogAck,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Ping(pub LogAck);

#[derive(Serialize, Deserialize)]
pub(crate) struct Pong {
    /// The runs that have started, and the time since each did.
    pub started: Vec<(TaskRunId, Duration)>,
    /// How many tasks other jobs have there.
    pub other_tasks: u32,
    pub relayed: RelayedOutput,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct FreeBlocks(pub Vec<BlockId>);

/// From a driver: stop the attempt's tasks and free its blocks or retain them for the next.
#[derive(Serialize, Deserialize)]
pub(crate) struct EndAttempt {
    pub retain_blocks: bool,
}

/// From a driver: copy these blocks from another worker. The reply has the ids of the first few copies.
#[derive(Serialize, Deserialize)]
pub(crate) struct CopyBlocks {
    pub from: WorkerInfo,
    pub blocks: Vec<(BlockId, BlockKind)>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct GetBlock {
    pub block: BlockId,
    pub skip_frames: usize,
    pub compress: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct GetModule {
    pub compress: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct GetFile {
    pub name: String,
    pub compress: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct GetLocations(pub u64);

#[derive(Serialize, Deserialize)]
pub(crate) struct GetManifest {
    pub action: u32,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct GetChunks {
    pub action: u32,
    pub indices: Vec<u32>,
    pub compress: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct FetchBlocks {
    pub blocks: Vec<BlockId>,
    pub channel: u32,
    /// How many frames of the first block to skip.
    pub skip_frames: usize,
    pub max_bytes: usize,
    pub compress: bool,
}

/// Frames of successive blocks.
#[derive(Serialize, Deserialize)]
pub(crate) struct FrameBatch {
    /// The length of each frame. A 0 ends each block.
    pub lens: VecDeque<u32>,
    pub bytes: Payload,
}

/// Successive frames of a block.
#[derive(Serialize, Deserialize)]
pub(crate) struct BlockPiece {
    /// The channel and length of each frame.
    pub frames: Vec<(u32, u32)>,
    pub bytes: Payload,
    /// The block's checksum, present only in its last piece.
    pub checksum: Option<u64>,
}

/// Bulk data, compressed if that saves enough to be worth decompressing.
#[derive(Serialize, Deserialize)]
pub(crate) struct Payload {
    is_compressed: bool,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
}

impl Payload {
    pub fn pack(bytes: Vec<u8>, try_compressing: bool) -> Self {
        let compressed = try_compressing.then(|| lz4_flex::compress_prepend_size(&bytes));
        match compressed.filter(|compressed| compressed.len() < bytes.len() / 8 * 7) {
            Some(bytes) => Self { is_compressed: true, bytes },
            None => Self { is_compressed: false, bytes },
        }
    }

    pub fn unpack(self) -> Result<Vec<u8>, Fault> {
        if !self.is_compressed {
            return Ok(self.bytes);
        }
        lz4_flex::decompress_size_prepended(&self.bytes).map_err(unreadable)
    }
}

/// The version, the message, and a checksum of both.
pub(crate) fn encode(message: &impl Serialize) -> Result<Bytes, Fault> {
    let mut bytes = postcard::to_extend(message, vec![VERSION]).map_err(internal)?;
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    Ok(bytes.into())
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Fault> {
    match bytes.split_last_chunk() {
        Some((checked @ [VERSION, message @ ..], sum))
            if xxh3_64(checked).to_le_bytes() == *sum =>
        {
            postcard::from_bytes(message).map_err(unreadable)
        }
        Some(([VERSION, ..], _)) | None => Err(unreadable("its checksum is wrong")),
        Some(_) => Err(unreadable("it comes from another version of wisk")),
    }
}

fn unreadable(why: impl std::fmt::Display) -> Fault {
    Fault::new(FaultCode::WorkerLost, format!("a message between workers cannot be read: {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_damaged_byte_is_noticed() {
        let sent = encode(&Payload::pack(vec![7; 1000], true)).unwrap();
        assert!(sent.len() < 100);
        assert_eq!(decode::<Payload>(&sent).unwrap().unpack().unwrap(), [7; 1000]);
        for at in 0..sent.len() {
            let mut damaged = sent.to_vec();
            damaged[at] ^= 4;
            assert!(decode::<Payload>(&damaged).is_err());
            assert!(decode::<Payload>(&sent[..at]).is_err());
        }
    }
}
