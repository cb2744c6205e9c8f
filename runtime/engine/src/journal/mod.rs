//! A job's journal: what the host told its driver, in order.
//!
//! `main` is a function of those answers. So a later attempt runs it again, answers from the journal
//! until that ends, and goes on from there. This module only keeps entries. The sandbox and the
//! driver say what they hold.

mod frames;
mod reader;
mod segment;
mod store;
#[cfg(test)]
mod tests;
mod writer;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use wisk_abi::{Fault, FaultCode};

use reader::JournalReader;
pub use store::JournalStore;
pub use writer::JournalWriter;
pub(crate) use writer::WriterSettings;

use crate::blocks::{Block, BlockKind, BlockManager};
use crate::cancellation::CancelToken;

/// The first byte of a stored entry.
#[derive(Clone, Copy)]
pub(crate) enum JournalEntryKind {
    DataRequest,
    Read,
    WasiCall,
    Print,
    Action,
}

/// Changing what any entry holds takes a new [`segment::VERSION`].
pub(crate) trait JournalEntry: Serialize + DeserializeOwned {
    const KIND: JournalEntryKind;

    /// The error that the driver was given, if any.
    fn fault(&self) -> Option<&Fault> {
        None
    }

    /// Whether the entry records work that no attempt had finished before.
    fn is_new_work(&self) -> bool {
        false
    }
}

/// One attempt's use of the journal. Only the driver's thread calls it.
pub(crate) struct Journal {
    state: Mutex<JournalState>,
    writer: Arc<JournalWriter>,
    cancel_token: CancelToken,
    elapsed_in_earlier_attempts: Duration,
}

#[derive(Default)]
struct JournalState {
    /// `None` once every entry has been replayed.
    reader: Option<JournalReader>,
    /// The segment that begins with the latest I/O error, until an action starts after it.
    io_error_at: Option<u64>,
}

impl Journal {
    pub fn open(writer: Arc<JournalWriter>, cancel_token: CancelToken) -> Result<Self, Fault> {
        let reader = JournalReader::open(&writer.store, &writer.files).map_err(unusable)?;
        let elapsed_in_earlier_attempts =
            reader.as_ref().map(|reader| reader.clock).unwrap_or_default();
        writer.start(
            reader.as_ref().map_or(0, |reader| reader.segments),
            elapsed_in_earlier_attempts,
        );
        let state = Mutex::new(JournalState { reader, ..JournalState::default() });
        Ok(Self { state, writer, cancel_token, elapsed_in_earlier_attempts })
    }

    /// How long the driver had run when the journal was last written.
    pub fn elapsed_in_earlier_attempts(&self) -> Duration {
        self.elapsed_in_earlier_attempts
    }

    pub fn is_replaying(&self) -> bool {
        self.state.lock().reader.is_some()
    }

    /// The next entry, which must be of this kind. `None` once all are replayed.
    pub fn replay<E: JournalEntry>(&self) -> Result<Option<E>, Fault> {
        let JournalState { reader: slot, io_error_at } = &mut *self.state.lock();
        let Some(reader) = slot else { return Ok(None) };
        self.cancel_token.check()?;
        let Some((position, bytes)) = reader.next().map_err(|why| self.abandon(why))? else {
            self.writer.count_earlier_bytes(reader.bytes);
            *slot = None;
            return Ok(None);
        };
        let entry = match bytes.split_first() {
            Some((kind, entry)) if *kind == E::KIND as u8 => postcard::from_bytes::<E>(entry),
            _ => return Err(self.abandon_for_mismatch()),
        };
        let entry = entry.map_err(|_| self.abandon("an entry is damaged"))?;
        if entry.fault().is_some_and(|fault| fault.code == FaultCode::Io) {
            *io_error_at = Some(position);
        }
        Ok(Some(entry))
    }

    /// Call this only after [`Self::replay`] has returned `None`. It never waits for the store.
    pub fn record<E: JournalEntry>(&self, entry: &E) {
        match entry.fault().map(|fault| &fault.code) {
            // A fault caused by cancelling this attempt must not be replayed to the next.
            Some(code) if *code == FaultCode::Cancelled || self.cancel_token.check().is_err() => {
                return self.writer.stop_recording(None);
            }
            Some(FaultCode::Io) => {
                self.state.lock().io_error_at = Some(self.writer.begin_segment())
            }
            _ => {}
        }
        self.writer.push(E::KIND as u8, entry, entry.is_new_work());
    }

    /// Ends the journal here, because `main` is about to do something that cannot be replayed.
    pub fn stop_recording(&self, why: &str) {
        self.writer.stop_recording(Some(&why));
    }

    /// Waits until all that is recorded is stored, unless the job is too young to have a journal.
    pub fn flush(&self) {
        self.writer.seal();
        self.writer.store_sealed();
    }

    /// Called when an action starts, which shows that `main` has survived any I/O error that it was given.
    pub fn clear_io_error(&self) {
        self.state.lock().io_error_at = None;
    }

    /// Returns the name of the checkpoint's file, which is written before any later entry is stored.
    pub fn add_checkpoint(&self, partitions: Vec<Arc<Block>>) -> String {
        self.writer.add_checkpoint(partitions)
    }

    /// Removes the file once all that is recorded so far is stored.
    pub fn remove_checkpoint(&self, file: String) {
        // A `main` that fails of an I/O error drops its RDDs. The journal will be cut before that
        // error, so the next attempt still needs the file.
        if self.state.lock().io_error_at.is_none() {
            self.writer.remove_checkpoint(file);
        }
    }

    /// Reads a checkpoint whose partitions have these checksums.
    pub fn read_checkpoint(
        &self,
        file: &str,
        checksums: &[u64],
        blocks: &BlockManager,
    ) -> Result<Vec<Arc<Block>>, Fault> {
        let unreadable = |why: &dyn Display| self.abandon(format!("a checkpoint is lost: {why}"));
        let mut frames =
            frames::FrameReader::open(&self.writer.files, file).map_err(|why| unreadable(&why))?;
        let read = |checksum: &u64| {
            let mut block = blocks.create(BlockKind::Cache);
            while let Some(frame) = frames.next().map_err(|why| unreadable(&why))? {
                self.cancel_token.check()?;
                block.write(0, &frame)?;
            }
            let block = Some(block.finish()?).filter(|block| block.checksum == *checksum);
            block.ok_or_else(|| unreadable(&"a partition's checksum is wrong"))
        };
        checksums.iter().map(read).collect()
    }

    /// Takes the result of a `main` that was not cancelled, and returns the attempt's result. That
    /// is an error if `main` left entries unreplayed.
    pub fn check_exit(&self, exit: Result<(), Fault>) -> Result<(), Fault> {
        let JournalState { reader, io_error_at } = &mut *self.state.lock();
        match reader.as_mut().map(JournalReader::next) {
            None | Some(Ok(None)) => {}
            Some(Ok(Some(_))) => return Err(self.abandon_for_mismatch()),
            Some(Err(why)) => return Err(self.abandon(why)),
        }
        if let Some(position) =
            io_error_at.filter(|_| exit.as_ref().is_err_and(|it| it.code == FaultCode::Io))
        {
            // The next attempt must retry the request that failed, rather than replay its error.
            self.writer.truncate(position);
        }
        exit
    }

    pub fn abandon_for_mismatch(&self) -> Fault {
        self.abandon("`main` did not do what it did before")
    }

    /// Ends the attempt with a fault that `main` must not see, since the earlier attempt did not see it.
    pub fn end_attempt(&self, fault: Fault) -> Fault {
        self.cancel_token.cancel_with(fault)
    }

    /// Ends the attempt and declares the journal unusable, so the next attempt starts from the top.
    pub fn abandon(&self, why: impl Display) -> Fault {
        self.cancel_token.cancel_with(unusable(why))
    }
}

fn unusable(why: impl Display) -> Fault {
    Fault::new(FaultCode::JournalUnusable, why.to_string())
}
