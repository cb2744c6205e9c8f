//! Access to users' files and tables, for sandboxes and the HTTP API.
//!
//! - [`DataAccess::handle`] is where a sandbox's requests arrive.
//! - `roots` checks each path and finds its `store`: a directory, a bucket or HDFS.
//! - `find` expands input patterns, and `read` and `parquet` read splits.
//! - `write` stages a save's files, and `commit` makes them appear atomically.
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
mod ledger;
mod message_pack;
mod meter;
mod native_access;
#[cfg(feature = "parquet")]
mod parquet;
mod path;
mod preview;
mod read;
mod response;
mod roots;
mod sandbox_identity;
mod store;
#[cfg(test)]
mod tests;
mod usage;
mod write;

pub use access::DataAccess;
pub use commit::UnfinishedCommit;
pub use database::{Connection, Database, Transaction};
pub use delegate::{DELEGATE_ARGUMENT, Delegate, serve_as_delegate};
pub use files::{FileDownload, FileUpload};
pub use ledger::{SaveLedger, SaveManifest};
pub use meter::{Reservation, ResourceMeter};
pub use native_access::NativeDataAccess;
pub use preview::FilePreview;
pub use response::{DataResponse, FrameSink, FrameSource};
pub use roots::{Roots, RootsConfig};
pub use sandbox_identity::SandboxIdentity;
pub use usage::over_file_ceiling;
