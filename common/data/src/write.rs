//! Saving: tasks stage files, and then the driver records the save in its ledger and commits it. A
//! save to files commits in `OutputCommitter::commit_save`, and a save to a table in
//! `OutputCommitter::commit_table_save`.

mod committer;
mod csv;
mod encoder;
mod format;
mod names;
mod part;
mod partitions;
pub(crate) mod sample;
mod schema;
mod staged;
mod table;

pub(crate) use committer::OutputCommitter;
#[cfg(feature = "parquet")]
pub(crate) use encoder::{RecordEncoder, StagedFileWriter};
