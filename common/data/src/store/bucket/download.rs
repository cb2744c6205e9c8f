//! Reading an object.

use std::io::{self, ErrorKind, Read};
use std::ops::Range;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore};

use super::{BucketStore, RemoteRequest};
use crate::error::file_changed;

/// Reads start small, because many only want a header or the end of a line.
const FIRST_BLOCK_BYTES: u64 = 512 << 10;
pub(super) const BLOCK_BYTES: u64 = 8 << 20;

/// Reads a range in ever larger blocks, and prefetches the next block while one is in use.
pub(super) struct ObjectReader {
    store: BucketStore,
    path: Path,
    version: String,
    unrequested: Range<u64>,
    /// The number of bytes requested so far.
    requested_bytes: u64,
    block: Bytes,
    next: Option<RemoteRequest<Bytes>>,
}

impl ObjectReader {
    pub fn new(store: BucketStore, path: Path, version: String, range: Range<u64>) -> Self {
        Self {
            store,
            path,
            version,
            unrequested: range,
            requested_bytes: 0,
            block: Bytes::new(),
            next: None,
        }
    }

    fn request_next_block(&mut self) -> Option<RemoteRequest<Bytes>> {
        let length = (self.requested_bytes * 3).clamp(FIRST_BLOCK_BYTES, BLOCK_BYTES);
        let range = self.unrequested.start
            ..self.unrequested.end.min(self.unrequested.start.saturating_add(length));
        if range.is_empty() {
            return None;
        }
        self.unrequested.start = range.end;
        self.requested_bytes += length;
        let if_match = Some(self.version.clone()).filter(|version| !version.is_empty());
        let options = GetOptions { if_match, range: Some(range.into()), ..GetOptions::default() };
        let path = self.path.clone();
        Some(self.store.start(|client| async move {
            client.normal.get_opts(&path, options).await?.bytes().await
        }))
    }
}

impl Read for ObjectReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.block.is_empty()
            && let Some(request) = self.next.take().or_else(|| self.request_next_block())
        {
            let gone = |error: io::Error| {
                if error.kind() == ErrorKind::NotFound { file_changed() } else { error }
            };
            self.block = request.wait().map_err(gone)?;
            if self.requested_bytes > FIRST_BLOCK_BYTES {
                self.next = self.request_next_block();
            }
        }
        let count = buffer.len().min(self.block.len());
        buffer[..count].copy_from_slice(&self.block.split_to(count));
        Ok(count)
    }
}
