//! An output, and the files that tasks write for it.

use serde::{Deserialize, Serialize};

use super::{Column, InputCompression};

/// One output folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Save {
    pub path: String,
    pub format: Format,
    pub compression: Compression,
    pub mode: SaveMode,
    /// The keys of the `key=value` folders, outermost first.
    pub partition_by: Vec<String>,
    /// For [`SaveMode::OverwritePartitions`]: the folders to replace, whether or not they get a
    /// record. They are spelt as in [`PartTrailer`], and may leave out the inner keys.
    #[serde(default)]
    pub replaced_partitions: Option<Vec<String>>,
    /// Adds to a table even if its files have other columns.
    #[serde(default)]
    pub allow_schema_change: bool,
}

/// What a save does if its folder exists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SaveMode {
    #[default]
    ErrorIfExists,
    /// Replaces all that the folder holds.
    Overwrite,
    /// Replaces the `key=value` folders that get a record, and keeps the others.
    OverwritePartitions,
    /// Adds files, numbered after those that are there.
    Append,
}

/// Follows the records of a frame that is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PartTrailer<'a> {
    /// The `key=value/` folders of these records, as `hive::push_folder` writes them.
    pub folder: &'a str,
    pub records: u32,
}

impl<'a> PartTrailer<'a> {
    pub fn append_to(self, frame: &mut Vec<u8>) {
        frame.extend_from_slice(self.folder.as_bytes());
        frame.extend_from_slice(&(self.folder.len() as u32).to_le_bytes());
        frame.extend_from_slice(&self.records.to_le_bytes());
    }

    /// The frame's records and its trailer, unless it is malformed.
    pub fn split(frame: &'a [u8]) -> Option<(&'a [u8], Self)> {
        let (rest, records) = frame.split_last_chunk()?;
        let (rest, length) = rest.split_last_chunk()?;
        let (body, folder) =
            rest.split_at(rest.len().checked_sub(u32::from_le_bytes(*length) as usize)?);
        let folder = std::str::from_utf8(folder).ok()?;
        Some((body, Self { folder, records: u32::from_le_bytes(*records) }))
    }
}

/// A file that a task wrote, which nobody sees before the commit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StagedFile {
    pub name: String,
    /// The `key=value/` folders of the file, spelt as in [`PartTrailer`].
    pub folder: String,
    pub records: u64,
}

/// What a save wrote.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Saved {
    pub records: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    None,
    Gzip,
    Zstd,
    /// For Parquet only.
    Snappy,
}

impl Compression {
    /// The compression that a file's extension names, if a save can write it, and otherwise `None`.
    pub fn of(path: &str) -> Self {
        match InputCompression::from_path(path) {
            Some(InputCompression::Gzip) => Self::Gzip,
            Some(InputCompression::Zstd) => Self::Zstd,
            _ => Self::None,
        }
    }
}

/// How the records of an output are encoded. A `Text` or `JsonLines` record is a line with its line
/// end. A `Csv` or `Parquet` record is a MessagePack map by column name, or an array in the
/// columns' order. A Parquet frame may start with [`BATCH_MARK`](super::buffers::BATCH_MARK) and a
/// batch of column buffers, whose records come before the MessagePack ones.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Text,
    JsonLines,
    Csv { columns: Vec<String>, delimiter: u8, header: bool, for_spreadsheet: bool },
    Parquet { columns: Vec<Column> },
}
