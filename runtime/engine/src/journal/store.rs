//! Where a journal's segments are kept. The service implements this over Postgres.

use wisk_abi::Fault;

/// Keeps a job's journal as numbered segments. Its methods may block.
pub trait JournalStore: Send + Sync {
    /// Names the job's folder in the data root, for large segments and for checkpoints.
    fn folder(&self) -> &str;
    /// How many segments earlier attempts left.
    fn segments(&self) -> Result<u64, Fault>;
    /// Some segments in order, the first being the one at `position`.
    fn read(&self, position: u64) -> Result<Vec<Vec<u8>>, Fault>;
    /// Called before the first file is written, so that the folder is removed when the job ends.
    /// Like the writes below, it is refused if the attempt is over.
    fn register(&self) -> Result<(), Fault>;
    fn append(&self, position: u64, segment: &[u8], has_new_work: bool) -> Result<(), Fault>;
    /// Forgets all but the first `segments`.
    fn truncate(&self, segments: u64) -> Result<(), Fault>;
}
