//! Users' files, as sandboxes and the HTTP API reach them.
//!
//! Everything here blocks, so call it off the threads that serve HTTP.

mod access;
mod error;
mod files;
mod find;
mod memory;
#[cfg(feature = "parquet")]
mod parquet;
mod path;
mod read;
mod roots;
mod store;
#[cfg(test)]
mod tests;
mod tokens;
mod write;

use std::sync::Arc;

use serde_json::Value;
use wisk_abi::Fault;

pub use access::Access;
pub use files::{Download, Upload};
pub use roots::{Roots, RootsConfig};

/// One saved output: all that is needed to publish it.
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
    /// What only publishing reads. A ledger stores it unchanged.
    pub plan: Value,
}

/// Where a job's commits are recorded.
pub trait Ledger: Send + Sync {
    /// What any attempt of this job has committed as its save number `ordinal`.
    fn committed(&self, ordinal: u32) -> Result<Option<Manifest>, Fault>;
    /// The point of no return. Refused if the attempt is over or a cancel is pending.
    fn commit(&self, manifest: &Manifest) -> Result<(), Fault>;
    fn mark_published(&self, ordinal: u32) -> Result<(), Fault>;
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
