//! The messages between engines, and their encoding.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use wisk_abi::{Fault, FaultCode, JobInfo};
use xxhash_rust::xxh3::xxh3_64;

use super::block_copy::BlockPiece;
use super::relay::{Received, Relayed};
use super::shuffle_locations::Locations;
use crate::blocks::{BlockId, Kind, Made};
use crate::executor::{Batch, Report, Task};
use crate::fault::internal;
use crate::sandbox::Manifest;
use crate::scheduler::RunId;
use crate::{AttemptId, JobSpec, Member};

/// The first byte of every message. Workers of different versions do not share a job's tasks.
/// Change it with any type that these messages hold.
const VERSION: u8 = 6;

#[derive(Serialize, Deserialize)]
pub(super) struct Envelope {
    /// The worker meant, which may not be the one that now has its address.
    pub to: String,
    pub attempt: AttemptId,
    pub request: Request,
}

pub(crate) trait Message: Send + 'static {
    type Reply: Serialize + DeserializeOwned + Send + 'static;
    fn into_request(self) -> Request;
}

macro_rules! messages {
    ($($message:ident -> $reply:ty,)+) => {
        #[derive(Serialize, Deserialize)]
        pub(crate) enum Request {
            $($message($message),)+
        }

        $(impl Message for $message {
            type Reply = $reply;

            fn into_request(self) -> Request {
                Request::$message(self)
            }
        })+
    };
}

messages! {
    Enlist -> Enlisted,
    Launch -> (Report, Relayed),
    Ping -> Pong,
    Free -> (),
    End -> Relayed,
    GetModule -> Payload,
    GetFile -> Payload,
    GetLocations -> Arc<Locations>,
    GetManifest -> Manifest,
    GetChunks -> Payload,
    Fetch -> Option<Batch>,
    CopyBlocks -> Vec<BlockId>,
    GetBlock -> Option<BlockPiece>,
}

/// From a driver: get ready to run this attempt's tasks.
#[derive(Serialize, Deserialize)]
pub(crate) struct Enlist {
    pub spec: Box<JobSpec>,
    pub info: JobInfo,
    pub driver: Member,
    /// Those of the job's earlier attempts that are still wanted. Any others are freed.
    pub earlier_blocks: Vec<Made>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Enlisted {
    /// How many tasks other jobs have there.
    pub other_tasks: u32,
    /// Those of the wanted blocks that it has.
    pub earlier_blocks: HashSet<BlockId>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Launch {
    pub task: Task,
    /// Stands for the task's shuffle blocks, if they are many; see [`GetLocations`].
    pub locations: Option<u64>,
    pub received: Received,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Ping(pub Received);

#[derive(Serialize, Deserialize)]
pub(crate) struct Pong {
    /// The runs that have started, and the time since each did.
    pub started: Vec<(RunId, Duration)>,
    /// How many tasks other jobs have there.
    pub other_tasks: u32,
    pub relayed: Relayed,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Free(pub Vec<BlockId>);

/// From a driver: stop the attempt's tasks and free its blocks or retain them for the next.
#[derive(Serialize, Deserialize)]
pub(crate) struct End {
    pub retain_blocks: bool,
}

/// From a driver: copy these blocks from another worker. The reply has the ids of the first few copies.
#[derive(Serialize, Deserialize)]
pub(crate) struct CopyBlocks {
    pub from: Member,
    pub blocks: Vec<(BlockId, Kind)>,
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
pub(crate) struct Fetch {
    pub blocks: Vec<BlockId>,
    pub channel: u32,
    /// Of the first block.
    pub skip_frames: usize,
    pub max_bytes: usize,
    pub compress: bool,
}

/// Bytes in bulk, compressed if that saved enough to be worth undoing.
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
pub(super) fn encode(message: &impl Serialize) -> Result<Bytes, Fault> {
    let mut bytes = postcard::to_extend(message, vec![VERSION]).map_err(internal)?;
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    Ok(bytes.into())
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Fault> {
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
