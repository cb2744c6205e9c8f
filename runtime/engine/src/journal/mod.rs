//! A job's journal: what the host told its driver, in order.
//!
//! `main` is a function of those answers. So a later attempt runs it again, answers from the journal
//! until that ends, and goes on from there. This module only keeps entries. The sandbox and the
//! driver say what they hold.

mod frames;
mod reader;
mod segment;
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

use reader::Reader;
pub use writer::JournalWriter;
pub(crate) use writer::Settings as WriterSettings;

use crate::blocks::{Block, Blocks, Kind};
use crate::stop::Stop;

/// Keeps a job's journal as numbered segments. Its methods may block.
pub trait JournalStore: Send + Sync {
    /// Names the job's folder in the data root, for large segments and for checkpoints.
    fn folder(&self) -> &str;
    /// How many segments earlier attempts left.
    fn segments(&self) -> Result<u64, Fault>;
    /// Some segments in order, the first being the one at `position`.
    fn read(&self, position: u64) -> Result<Vec<Vec<u8>>, Fault>;
    /// Comes before the first file is written, so that the folder is removed when the job ends.
    /// Like the writes below, it is refused if the attempt is over.
    fn register(&self) -> Result<(), Fault>;
    fn append(&self, position: u64, segment: &[u8], has_new_work: bool) -> Result<(), Fault>;
    /// Forgets all but the first `segments`.
    fn truncate(&self, segments: u64) -> Result<(), Fault>;
}

/// The first byte of a stored entry.
#[derive(Clone, Copy)]
pub(crate) enum EntryKind {
    DataRequest,
    Read,
    WasiCall,
    Print,
    Action,
}

/// Changing what any entry holds takes a new [`segment::VERSION`].
pub(crate) trait Entry: Serialize + DeserializeOwned {
    const KIND: EntryKind;

    /// The error that the driver was given, if any.
    fn fault(&self) -> Option<&Fault> {
        None
    }

    /// Whether it shows work that no attempt had finished before.
    fn is_new_work(&self) -> bool {
        false
    }
}

/// One attempt's use of the journal. Only the driver's thread calls it.
pub(crate) struct Journal {
    state: Mutex<State>,
    writer: Arc<JournalWriter>,
    stop: Stop,
    earlier_time: Duration,
}

#[derive(Default)]
struct State {
    /// Absent once all is replayed.
    reader: Option<Reader>,
    /// The segment that begins with the latest I/O error, until an action starts after it.
    io_error_at: Option<u64>,
}

impl Journal {
    pub fn open(writer: Arc<JournalWriter>, stop: Stop) -> Result<Self, Fault> {
        let reader = Reader::open(&writer.store, &writer.files).map_err(unusable)?;
        let earlier_time = reader.as_ref().map(|reader| reader.clock).unwrap_or_default();
        writer.start(reader.as_ref().map_or(0, |reader| reader.segments), earlier_time);
        let state = Mutex::new(State { reader, ..State::default() });
        Ok(Self { state, writer, stop, earlier_time })
    }

    /// How long the driver had run when the journal was last written.
    pub fn earlier_time(&self) -> Duration {
        self.earlier_time
    }

    pub fn is_replaying(&self) -> bool {
        self.state.lock().reader.is_some()
    }

    /// The next entry, which must be of this kind. `None` once all are replayed.
    pub fn replay<E: Entry>(&self) -> Result<Option<E>, Fault> {
        let State { reader: slot, io_error_at } = &mut *self.state.lock();
        let Some(reader) = slot else { return Ok(None) };
        self.stop.check()?;
        let Some((position, bytes)) = reader.next().map_err(|why| self.give_up(why))? else {
            self.writer.count_earlier_bytes(reader.bytes);
            *slot = None;
            return Ok(None);
        };
        let entry = match bytes.split_first() {
            Some((kind, entry)) if *kind == E::KIND as u8 => postcard::from_bytes::<E>(entry),
            _ => return Err(self.mismatch()),
        };
        let entry = entry.map_err(|_| self.give_up("an entry is damaged"))?;
        if entry.fault().is_some_and(|fault| fault.code == FaultCode::Io) {
            *io_error_at = Some(position);
        }
        Ok(Some(entry))
    }

    /// Only after [`Self::replay`] has given `None`. It never waits for the store.
    pub fn record<E: Entry>(&self, entry: &E) {
        match entry.fault().map(|fault| &fault.code) {
            // These are about this attempt, and the next must not be told of them.
            Some(code) if *code == FaultCode::Cancelled || self.stop.check().is_err() => {
                return self.writer.stop_recording(None);
            }
            Some(FaultCode::Io) => {
                self.state.lock().io_error_at = Some(self.writer.begin_segment())
            }
            _ => {}
        }
        self.writer.push(E::KIND as u8, entry, entry.is_new_work());
    }

    /// For something that cannot be replayed.
    pub fn stop_recording(&self, why: &str) {
        self.writer.stop_recording(Some(&why));
    }

    /// Waits until all that is recorded is stored, unless the job is too young to have a journal.
    pub fn flush(&self) {
        self.writer.seal();
        self.writer.store_sealed();
    }

    /// Says that `main` has got past any error that it was given.
    pub fn note_action(&self) {
        self.state.lock().io_error_at = None;
    }

    /// Returns the name of the file that the partitions will be in before any later entry is stored.
    pub fn add_checkpoint(&self, partitions: Vec<Arc<Block>>) -> String {
        self.writer.add_checkpoint(partitions)
    }

    /// Removes the file once all that is recorded so far is stored.
    pub fn remove_checkpoint(&self, file: String) {
        // A `main` that fails drops its RDDs, and the journal will be cut before that.
        if self.state.lock().io_error_at.is_none() {
            self.writer.remove_checkpoint(file);
        }
    }

    /// Reads a checkpoint whose partitions have these checksums.
    pub fn read_checkpoint(
        &self,
        file: &str,
        checksums: &[u64],
        blocks: &Blocks,
    ) -> Result<Vec<Arc<Block>>, Fault> {
        let unreadable = |why: &dyn Display| self.give_up(format!("a checkpoint is lost: {why}"));
        let mut frames =
            frames::FrameReader::open(&self.writer.files, file).map_err(|why| unreadable(&why))?;
        let read = |checksum: &u64| {
            let mut block = blocks.create(Kind::Cache);
            while let Some(frame) = frames.next().map_err(|why| unreadable(&why))? {
                self.stop.check()?;
                block.write(0, &frame)?;
            }
            let block = Some(block.finish()?).filter(|block| block.checksum == *checksum);
            block.ok_or_else(|| unreadable(&"a partition's checksum is wrong"))
        };
        checksums.iter().map(read).collect()
    }

    /// Takes how `main` ended by itself, and returns how the attempt does.
    pub fn note_exit(&self, exit: Result<(), Fault>) -> Result<(), Fault> {
        let State { reader, io_error_at } = &mut *self.state.lock();
        match reader.as_mut().map(Reader::next) {
            None | Some(Ok(None)) => {}
            Some(Ok(Some(_))) => return Err(self.mismatch()),
            Some(Err(why)) => return Err(self.give_up(why)),
        }
        if let Some(position) =
            io_error_at.filter(|_| exit.as_ref().is_err_and(|it| it.code == FaultCode::Io))
        {
            // The next attempt must try that request again, rather than be told the same.
            self.writer.truncate(position);
        }
        exit
    }

    pub fn mismatch(&self) -> Fault {
        self.give_up("`main` did not do what it did before")
    }

    /// Ends the attempt with a fault that `main` must not see, since it did not the first time.
    pub fn end_attempt(&self, fault: Fault) -> Fault {
        self.stop.raise(fault)
    }

    /// Ends the attempt. The next starts from the top.
    pub fn give_up(&self, why: impl Display) -> Fault {
        self.stop.raise(unusable(why))
    }
}

fn unusable(why: impl Display) -> Fault {
    Fault::new(FaultCode::JournalUnusable, why.to_string())
}
