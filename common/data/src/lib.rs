//! Users' files and tables, as sandboxes and the HTTP API reach them.
//!
//! Everything here blocks, so call it off the threads that serve HTTP.

mod access;
mod clock;
mod commit;
mod database;
mod delegate;
mod error;
mod files;
mod find;
mod grant;
#[cfg(feature = "hdfs")]
pub mod hadoop;
mod memory;
#[cfg(feature = "parquet")]
mod parquet;
mod path;
mod preview;
mod read;
mod roots;
mod store;
#[cfg(test)]
mod tests;
mod tokens;
mod unsupervised;
mod usage;
mod write;

use std::sync::Arc;

use serde_json::Value;
use wisk_abi::Fault;

pub use access::Access;
pub use commit::UnfinishedCommit;
pub use database::{Connection, Database, Transaction};
pub use delegate::{DELEGATE_ARGUMENT, Delegate, serve_as_delegate};
pub use files::{Download, Upload};
pub use memory::Reservation;
pub use preview::Preview;
pub use roots::{Roots, RootsConfig};
pub use unsupervised::UnsupervisedAccess;
pub use usage::over_file_ceiling;

/// What a job's ledger keeps of one save.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Manifest {
    /// Counts the job's saves from 0, so that a new attempt recognises its own.
    pub ordinal: u32,
    pub path: String,
    pub format: String,
    pub records: u64,
    pub bytes: u64,
    /// The first 100 records.
    pub sample: Vec<Value>,
    /// Where the commit is decided, in the data root or a database. A ledger stores it unchanged.
    pub plan: Value,
}

impl Manifest {
    /// The format of a save to a table, whose path is `CONNECTION/TABLE`.
    pub const TABLE_FORMAT: &str = "table";

    /// The attempt that made it, as [`Caller::staging`] names it.
    pub fn staging(&self) -> Option<&str> {
        self.plan["staging"].as_str()
    }

    /// Tells apart the tries at committing one save. Version 0.1.0 made only one, and gave no id.
    pub fn commit_id(&self) -> Option<&str> {
        self.plan["commit"].as_str()
    }
}

/// Remembers a job's saves across its attempts. The data root decides whether each commits.
pub trait Ledger: Send + Sync {
    /// What any attempt has recorded as the job's save number `ordinal`, and whether it is marked
    /// as published.
    fn recorded(&self, ordinal: u32) -> Result<Option<(Manifest, bool)>, Fault>;
    /// Comes before the commit. Refused if the attempt is over or a cancel is pending.
    fn record(&self, manifest: &Manifest) -> Result<(), Fault>;
    /// Marks the save as published, or else forgets it. Does nothing if the save is marked already,
    /// or is recorded with another [`Manifest::commit_id`].
    fn resolve(&self, manifest: &Manifest, is_published: bool) -> Result<(), Fault>;
    /// The [`Caller::staging`] of each earlier attempt, whose files a resumed save may name.
    fn earlier_staging(&self) -> Vec<String> {
        Vec::new()
    }
}

/// What the host does on a sandbox's behalf counts against that sandbox.
pub trait Meter: Send + Sync {
    /// Fails once the sandbox must stop. Call it between steps of long work.
    fn check(&self) -> Result<(), Fault>;
    /// Takes host memory from the sandbox's allowance.
    fn reserve(&self, bytes: u64) -> Result<(), Fault>;
    fn release(&self, bytes: u64);
    /// Counts bytes written to files against the job's limit.
    fn wrote(&self, bytes: u64) -> Result<(), Fault>;
    /// The most that the job's tenant may store in the data root.
    fn file_ceiling_mb(&self) -> Option<u64> {
        None
    }
}

/// The sandbox that an [`Access`] serves.
pub struct Caller {
    /// Names the job's attempt among all that share the roots. Letters, digits and `-` only.
    pub staging: String,
    /// Differs for every run of every task of the attempt.
    pub sandbox: u64,
    /// Only a driver has one.
    pub ledger: Option<Arc<dyn Ledger>>,
    pub meter: Arc<dyn Meter>,
}

/// What a request gives. The host replies to a source or a sink with its new stream's id.
pub enum Outcome {
    Reply(Value),
    Source(Box<dyn Source>),
    Sink(Box<dyn Sink>),
}

pub trait Source: Send {
    /// As the ABI's `read`: the frame's length, 0 at the end, or more than fits and nothing taken.
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Fault>;
}

/// Dropping a sink that was not finished leaves nothing behind.
pub trait Sink: Send {
    fn write(&mut self, frame: &[u8]) -> Result<(), Fault>;
    fn finish(self: Box<Self>) -> Result<Value, Fault>;
}
