//! Reads the entries that earlier attempts stored, a few segments at a time.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::JournalStore;
use super::frames::{FrameReader, JobFiles};
use super::segment::{Segment, SegmentBody, damaged};

pub(super) struct JournalReader {
    store: Arc<dyn JournalStore>,
    files: JobFiles,
    pub segments: u64,
    /// The driver's clock in the last segment.
    pub clock: Duration,
    /// The size of the entries that have been read.
    pub bytes: u64,
    segments_begun: u64,
    fetched: VecDeque<Vec<u8>>,
    file: Option<FrameReader>,
    chunk: Vec<u8>,
    offset: usize,
}

impl JournalReader {
    /// `None` if the journal is empty.
    pub fn open(store: &Arc<dyn JournalStore>, files: &JobFiles) -> io::Result<Option<Self>> {
        let segments = store.segments().map_err(io::Error::other)?;
        let Some(last) = segments.checked_sub(1) else { return Ok(None) };
        let stored = store.read(last).map_err(io::Error::other)?;
        Ok(Some(Self {
            store: Arc::clone(store),
            files: files.clone(),
            segments,
            clock: Segment::decode(stored.first().ok_or_else(damaged)?, last)?.clock,
            bytes: 0,
            segments_begun: 0,
            fetched: VecDeque::new(),
            file: None,
            chunk: Vec::new(),
            offset: 0,
        }))
    }

    /// The next entry, with the position of its segment.
    pub fn next(&mut self) -> io::Result<Option<(u64, &[u8])>> {
        while self.offset == self.chunk.len() {
            let Some(chunk) = self.next_chunk()? else { return Ok(None) };
            self.bytes += chunk.len() as u64;
            (self.chunk, self.offset) = (chunk, 0);
        }
        let (len, rest) = self.chunk[self.offset..].split_first_chunk().ok_or_else(damaged)?;
        let entry = rest.get(..u32::from_le_bytes(*len) as usize).ok_or_else(damaged)?;
        self.offset += len.len() + entry.len();
        Ok(Some((self.segments_begun - 1, entry)))
    }

    fn next_chunk(&mut self) -> io::Result<Option<Vec<u8>>> {
        loop {
            if let Some(chunk) = self.file.as_mut().map(FrameReader::next).transpose()?.flatten() {
                return Ok(Some(chunk));
            }
            self.file = None;
            let position = self.segments_begun;
            if position == self.segments {
                return Ok(None);
            }
            if self.fetched.is_empty() {
                self.fetched = self.store.read(position).map_err(io::Error::other)?.into();
            }
            let segment =
                Segment::decode(&self.fetched.pop_front().ok_or_else(damaged)?, position)?;
            self.segments_begun += 1;
            match segment.entries {
                SegmentBody::Chunk(chunk) => return Ok(Some(chunk)),
                SegmentBody::File(name) => self.file = Some(FrameReader::open(&self.files, &name)?),
            }
        }
    }
}
