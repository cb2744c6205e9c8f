//! One stored piece of a journal.

use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The first byte of every segment. A journal of another version is not replayed.
pub(super) const VERSION: u8 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct Segment {
    /// An upper bound on every reading of the driver's monotonic clock in this segment.
    pub clock: Duration,
    pub entries: SegmentBody,
}

/// A *chunk* is whole entries, each after its length as a little-endian `u32`.
#[derive(Serialize, Deserialize)]
pub(super) enum SegmentBody {
    Chunk(#[serde(with = "serde_bytes")] Vec<u8>),
    /// The name of a file whose frames are chunks.
    File(String),
}

impl Segment {
    /// The checksum covers the position, so a segment that is missing or moved is noticed too.
    pub fn encode(&self, position: u64) -> io::Result<Vec<u8>> {
        let mut bytes = postcard::to_extend(self, vec![VERSION]).map_err(io::Error::other)?;
        bytes.extend(xxh3_64_with_seed(&bytes, position).to_le_bytes());
        Ok(bytes)
    }

    pub fn decode(bytes: &[u8], position: u64) -> io::Result<Self> {
        let is_whole = |(rest, sum): &(&[u8], &[u8; 8])| {
            xxh3_64_with_seed(rest, position).to_le_bytes() == **sum
        };
        match bytes.split_last_chunk().filter(is_whole) {
            Some(([VERSION, segment @ ..], _)) => {
                postcard::from_bytes(segment).map_err(|_| damaged())
            }
            Some(_) => Err(io::Error::other("another version of wisk wrote it")),
            None => Err(damaged()),
        }
    }
}

pub(super) fn damaged() -> io::Error {
    io::Error::other("an entry is damaged")
}
