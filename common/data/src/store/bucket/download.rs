//! Reading an object.

use std::io::{self, ErrorKind, Read};
use std::ops::Range;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore};

use super::{BucketStore, Request};
use crate::error::changed;

/// Reads start small, because many only want a header or the end of a line.
const FIRST_BLOCK_BYTES: u64 = 512 << 10;
pub(super) const BLOCK_BYTES: u64 = 8 << 20;

/// Reads a range as ever larger blocks, asking for the next while one is in use.
pub(super) struct Blocks {
    store: BucketStore,
    path: Path,
    version: String,
    unasked: Range<u64>,
    /// The bytes asked for so far.
    asked: u64,
    block: Bytes,
    next: Option<Request<Bytes>>,
}

impl Blocks {
    pub fn new(store: BucketStore, path: Path, version: String, range: Range<u64>) -> Self {
        Self { store, path, version, unasked: range, asked: 0, block: Bytes::new(), next: None }
    }

    fn ask(&mut self) -> Option<Request<Bytes>> {
        let length = (self.asked * 3).clamp(FIRST_BLOCK_BYTES, BLOCK_BYTES);
        let range =
            self.unasked.start..self.unasked.end.min(self.unasked.start.saturating_add(length));
        if range.is_empty() {
            return None;
        }
        self.unasked.start = range.end;
        self.asked += length;
        let if_match = Some(self.version.clone()).filter(|version| !version.is_empty());
        let options = GetOptions { if_match, range: Some(range.into()), ..GetOptions::default() };
        let path = self.path.clone();
        Some(self.store.start(|client| async move {
            client.quick.get_opts(&path, options).await?.bytes().await
        }))
    }
}

impl Read for Blocks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.block.is_empty()
            && let Some(request) = self.next.take().or_else(|| self.ask())
        {
            let gone = |error: io::Error| {
                if error.kind() == ErrorKind::NotFound { changed() } else { error }
            };
            self.block = request.wait().map_err(gone)?;
            if self.asked > FIRST_BLOCK_BYTES {
                self.next = self.ask();
            }
        }
        let count = buffer.len().min(self.block.len());
        buffer[..count].copy_from_slice(&self.block.split_to(count));
        Ok(count)
    }
}
