//! Gathers a driver's entries in batches, and stores each batch as a segment.
//!
//! The driver only adds to a buffer. Whoever started the job seals and stores the batches, on
//! another thread. If that fails, the job goes on, and the segments stored so far stay valid.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use wisk_abi::{Fault, FaultCode};
use wisk_data::Roots;

use super::JournalStore;
use super::frames::{FrameWriter, JobFiles};
use super::segment::{Segment, SegmentBody};
use crate::blocks::{Block, BlockKind, BlockManager, BlockWriter, read_frame};
use crate::limits::mib_to_bytes;
use crate::log::JobLog;

/// A job that ends sooner than this stores no journal.
const MIN_AGE_TO_STORE: Duration = Duration::from_secs(1);
/// A larger batch is stored as a file in the data root. Until then it waits in the block store.
const CHUNK_BYTES: usize = 256 << 10;

pub struct JournalWriter {
    pub(super) store: Arc<dyn JournalStore>,
    pub(super) files: JobFiles,
    settings: WriterSettings,
    buffer: Mutex<WriteBuffer>,
    /// Held while storing, so that segments arrive in order.
    storing: Mutex<()>,
}

pub(crate) struct WriterSettings {
    /// Makes the names of this attempt's files differ from the others'.
    pub attempt: i32,
    pub limit_mb: u64,
    /// The tenant's ceiling on files, which the checkpoints that are kept must stay within.
    pub checkpoints_mb: Option<u64>,
    pub blocks: BlockManager,
    pub log: Arc<Mutex<JobLog>>,
}

#[derive(Default)]
struct WriteBuffer {
    /// When the driver started, and what its clock read then. Absent once nothing more is stored.
    started: Option<(Instant, Duration)>,
    has_earlier_segments: bool,
    is_recording: bool,
    open: EntryBatch,
    sealed: VecDeque<(u64, Duration, EntryBatch)>,
    next_position: u64,
    bytes: u64,
    last_checkpoint_number: u64,
    /// The name and size of each checkpoint that has not been removed.
    checkpoints: Vec<(String, u64)>,
}

#[derive(Default)]
struct EntryBatch {
    full_chunks: Option<BlockWriter>,
    chunk: Vec<u8>,
    has_new_work: bool,
    new_checkpoints: Vec<(String, Vec<Arc<Block>>)>,
    removed_checkpoints: Vec<String>,
}

impl JournalWriter {
    pub(crate) fn new(
        store: Arc<dyn JournalStore>,
        roots: Roots,
        settings: WriterSettings,
    ) -> Self {
        let files = JobFiles { roots, folder: store.folder().to_owned() };
        Self { store, files, settings, buffer: Mutex::default(), storing: Mutex::default() }
    }

    /// Closes the current batch, and returns whether any batch waits to be stored.
    pub fn seal(&self) -> bool {
        let mut buffer = self.buffer.lock();
        if buffer.is_old_enough_to_store() {
            buffer.seal();
        }
        buffer.is_old_enough_to_store() && !buffer.sealed.is_empty()
    }

    /// Blocks until the sealed batches are stored.
    pub fn store_sealed(&self) {
        let _storing = self.storing.lock();
        let next = || {
            let mut buffer = self.buffer.lock();
            buffer.is_old_enough_to_store().then(|| buffer.sealed.pop_front()).flatten()
        };
        while let Some((position, clock, batch)) = next() {
            let Err(error) = self.store_batch(position, clock, batch) else { continue };
            let fault = error.get_ref().and_then(|error| error.downcast_ref::<Fault>());
            if fault.is_none_or(|fault| fault.code != FaultCode::Cancelled) {
                self.stop_recording(Some(&format!("it cannot be stored: {error}")));
            }
            self.close();
        }
    }

    /// Whether a later attempt may find a journal.
    pub(crate) fn may_have_segments(&self) -> bool {
        let buffer = self.buffer.lock();
        buffer.is_old_enough_to_store() || buffer.next_position > 0
    }

    /// Drops the entries that are not yet stored, and stores nothing more.
    pub(crate) fn close(&self) {
        let mut buffer = self.buffer.lock();
        (buffer.started, buffer.is_recording) = (None, false);
        let unstored = (std::mem::take(&mut buffer.open), std::mem::take(&mut buffer.sealed));
        drop(buffer);
        drop(unstored);
    }

    /// Leaves the next attempt only the first `segments`.
    pub(crate) fn truncate(&self, segments: u64) {
        if segments > 0 {
            self.store_sealed();
        }
        let may_exist = self.may_have_segments() || self.settings.attempt > 1;
        self.close();
        let _storing = self.storing.lock();
        if may_exist && let Err(fault) = self.store.truncate(segments) {
            tracing::warn!(%fault, "a journal could not be cut");
        }
    }

    pub(super) fn start(&self, earlier_segments: u64, clock: Duration) {
        let mut buffer = self.buffer.lock();
        (buffer.started, buffer.is_recording) = (Some((Instant::now(), clock)), true);
        (buffer.next_position, buffer.has_earlier_segments) =
            (earlier_segments, earlier_segments > 0);
    }

    pub(super) fn count_earlier_bytes(&self, bytes: u64) {
        self.buffer.lock().bytes += bytes;
    }

    /// Makes the next entry the first of a segment, and returns that segment's position.
    pub(super) fn begin_segment(&self) -> u64 {
        let mut buffer = self.buffer.lock();
        buffer.seal();
        buffer.next_position
    }

    pub(super) fn push(&self, kind: u8, entry: &impl Serialize, is_new_work: bool) {
        let mut buffer = self.buffer.lock();
        if buffer.is_recording
            && let Err(why) = buffer.push(kind, entry, is_new_work, &self.settings)
        {
            drop(buffer);
            self.stop_recording(Some(&why));
        }
    }

    /// The entries that are already recorded will still be stored.
    pub(super) fn stop_recording(&self, why: Option<&dyn Display>) {
        if std::mem::take(&mut self.buffer.lock().is_recording)
            && let Some(why) = why
        {
            let line = format!(
                "wisk: the job's journal ends here, so a later attempt would redo all that follows: {why}\n"
            );
            // A warning must not fail a job whose log is at its limit.
            self.settings.log.lock().write(&line).ok();
        }
    }

    pub(super) fn add_checkpoint(&self, partitions: Vec<Arc<Block>>) -> String {
        let mut buffer = self.buffer.lock();
        buffer.last_checkpoint_number += 1;
        let name =
            format!("checkpoint-{}-{}", self.settings.attempt, buffer.last_checkpoint_number);
        buffer.checkpoints.push((name.clone(), partitions.iter().map(|block| block.len()).sum()));
        let bytes: u64 = buffer.checkpoints.iter().map(|(_, bytes)| bytes).sum();
        if self.settings.checkpoints_mb.is_some_and(|ceiling| bytes > mib_to_bytes(ceiling)) {
            drop(buffer);
            self.stop_recording(Some(&"its checkpoints would pass the tenant's ceiling on files"));
        } else if buffer.is_recording {
            buffer.open.new_checkpoints.push((name.clone(), partitions));
        }
        name
    }

    pub(super) fn remove_checkpoint(&self, name: String) {
        let mut buffer = self.buffer.lock();
        buffer.checkpoints.retain(|(kept, _)| *kept != name);
        if !buffer.is_recording {
            return;
        }
        // A checkpoint that is added and removed within one batch is never written.
        let batch = &mut buffer.open;
        if batch.new_checkpoints.extract_if(.., |(new, _)| *new == name).count() == 0 {
            batch.removed_checkpoints.push(name);
        }
    }

    /// A file is written before the segment that names it, and deleted only after the segment that
    /// releases it.
    fn store_batch(&self, position: u64, clock: Duration, batch: EntryBatch) -> io::Result<()> {
        if batch.full_chunks.is_some() || !batch.new_checkpoints.is_empty() {
            self.store.register().map_err(io::Error::other)?;
        }
        for (name, partitions) in batch.new_checkpoints {
            FrameWriter::create(&self.files, &name, |file| {
                partitions.into_iter().try_for_each(|block| {
                    self.copy_frames(block, file)?;
                    file.end_list()
                })
            })?;
        }
        let entries = match batch.full_chunks {
            None => SegmentBody::Chunk(batch.chunk),
            Some(chunks) => {
                let name = format!("segment-{}-{position}", self.settings.attempt);
                FrameWriter::create(&self.files, &name, |file| {
                    self.copy_frames(chunks.finish().map_err(io::Error::other)?, file)?;
                    if !batch.chunk.is_empty() {
                        file.write(&batch.chunk)?;
                    }
                    file.end_list()
                })?;
                SegmentBody::File(name)
            }
        };
        let segment = Segment { clock, entries }.encode(position)?;
        self.store.append(position, &segment, batch.has_new_work).map_err(io::Error::other)?;
        for name in batch.removed_checkpoints {
            // A file that cannot be deleted now is removed with the job's folder.
            let _ = self.files.roots.delete_job_file(&self.files.folder, &name);
        }
        Ok(())
    }

    fn copy_frames(&self, block: Arc<Block>, file: &mut FrameWriter) -> io::Result<()> {
        let (mut frames, mut buffer) = (block.frames(), Vec::new());
        while let Some(frame) = read_frame(&mut frames, &mut buffer).map_err(io::Error::other)? {
            if self.buffer.lock().started.is_none() {
                return Err(io::Error::other(Fault::new(
                    FaultCode::Cancelled,
                    "the attempt is over",
                )));
            }
            file.write(frame)?;
        }
        Ok(())
    }
}

impl WriteBuffer {
    fn is_old_enough_to_store(&self) -> bool {
        self.started
            .is_some_and(|(at, _)| self.has_earlier_segments || at.elapsed() >= MIN_AGE_TO_STORE)
    }

    fn seal(&mut self) {
        let is_empty = self.open.chunk.is_empty() && self.open.full_chunks.is_none();
        if let Some((started, clock)) = self.started.filter(|_| !is_empty) {
            let batch = std::mem::take(&mut self.open);
            self.sealed.push_back((self.next_position, clock + started.elapsed(), batch));
            self.next_position += 1;
        }
    }

    /// On an error the batch loses this entry, and perhaps the last few before it.
    fn push(
        &mut self,
        kind: u8,
        entry: &impl Serialize,
        is_new_work: bool,
        settings: &WriterSettings,
    ) -> Result<(), String> {
        let len = postcard::experimental::serialized_size(entry).map_err(|it| it.to_string())? + 1;
        self.bytes += (size_of::<u32>() + len) as u64;
        let len = u32::try_from(len).ok().filter(|_| self.bytes <= mib_to_bytes(settings.limit_mb));
        let len = len.ok_or_else(|| format!("it has reached journal_mb={}", settings.limit_mb))?;

        let batch = &mut self.open;
        batch.chunk.extend(len.to_le_bytes().into_iter().chain([kind]));
        let chunk = postcard::to_extend(entry, std::mem::take(&mut batch.chunk));
        batch.chunk = chunk.map_err(|error| error.to_string())?;
        if batch.chunk.len() > CHUNK_BYTES {
            let full =
                batch.full_chunks.get_or_insert_with(|| settings.blocks.create(BlockKind::Journal));
            full.write(0, &std::mem::take(&mut batch.chunk)).map_err(|fault| fault.message)?;
        }
        batch.has_new_work |= is_new_work;
        Ok(())
    }
}
