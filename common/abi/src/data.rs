//! Requests about users' files and [tables](table).
//!
//! Paths are relative to the data root. Records cross as text, except that Parquet's cross as
//! column [`buffers`], and that CSV is written as MessagePack.

pub mod buffers;
mod compressed;
pub mod decimal;
pub mod hive;
mod input;
mod message_pack;
mod quotes;
mod save;
mod schema;
mod selection;
pub mod table;

use serde::{Deserialize, Serialize};

pub use compressed::InputCompression;
pub use input::{InputFile, Split};
pub use message_pack::{MessagePackReader, MessagePackToken};
pub use quotes::{QuoteScanner, Quoting};
pub use save::{Compression, Format, PartTrailer, Save, SaveMode, Saved, StagedFile};
pub use schema::{Annotation, Column, DataType, MAX_COLUMNS, MAX_NESTING, TimeUnit, find_column};
pub use selection::{
    FolderFilter, FoundFiles, Selection, SplitStatistics, Statistics, StoredValue,
};

/// A frame of records that is read starts with this many bytes: its position in the file, as a
/// little-endian `u64`. That is a byte offset in the decoded text or, for Parquet, a row index.
pub const POSITION_BYTES: usize = 8;

/// Splits a Parquet frame, without its position, into rows. Each row is preceded by its length, a
/// little-endian `u32`.
pub fn rows(mut frame: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = frame.split_first_chunk()?;
        let row;
        (row, frame) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        Some(row)
    })
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DataRequest {
    /// Replies with the [`InputFile`]s that a file, folder, glob or comma-separated list names.
    Find {
        pattern: String,
    },
    /// As [`Self::Find`], with a [`FolderFilter`] as the body. Replies with [`FoundFiles`]. It may be
    /// asked to refuse the files of a Delta, Iceberg or Hudi table.
    FindWhere {
        pattern: String,
        refuses_table_logs: bool,
    },
    /// Replies with a folder's [`Entry`]s, sorted by name.
    List {
        path: String,
    },
    /// Replies with the path's [`Entry`], or with `null`.
    Stat {
        path: String,
    },

    /// Replies with a stream of a file's bytes, as they are stored.
    ReadBytes {
        file: InputFile,
    },
    /// Replies with a stream of text that should be UTF-8, which the guest must validate. Each
    /// frame has a position and whole records, with their line ends. A file that is compressed or
    /// in another encoding goes entirely to the split that starts at 0.
    ReadText {
        split: Split,
        decoding: Decoding,
        framing: Framing,
    },
    /// As [`Self::ReadText`], for CSV that is not quoted in the usual way.
    ReadCsv {
        split: Split,
        decoding: Decoding,
        framing: Framing,
        quoting: Quoting,
    },
    /// Replies with the number, from 1, of the line at a position that [`Self::ReadText`] gave.
    LineAt {
        file: InputFile,
        decoding: Decoding,
        position: u64,
    },
    /// Replies with a stream of the row groups whose middle lies in the split. Each frame has a
    /// position and [`rows`]. The rows have the columns of `wanted`, converted to its types where
    /// that loses nothing. Only the SDK of release 0.1.0 sends this request.
    ReadParquet {
        split: Split,
        wanted: DataType,
    },
    /// As [`Self::ReadParquet`], but no value is converted. The first frame is the JSON of a
    /// [`ParquetHeader`]. Each later one has a position and a batch of [`buffers`].
    ReadParquetColumns {
        split: Split,
        selection: Selection,
    },
    /// Replies with the [`SplitStatistics`] of the split's row groups. With `pages_in`, which lists
    /// the first rows of some groups in ascending order, they are those of these groups' pages.
    ParquetStatistics {
        split: Split,
        names: Vec<String>,
        pages_in: Option<Vec<u64>>,
    },

    /// Driver only. Replies with `null` if the tasks must write the output, and with [`Saved`] if
    /// an earlier attempt of the job has.
    BeginSave(Save),
    /// Replies with a stream for one partition's records, whose frames end in a [`PartTrailer`].
    /// Finishing it replies with its [`StagedFile`]s.
    WritePart(Save),
    /// Driver only. The body is the JSON of each partition's [`StagedFile`]s, in order. Replies with
    /// [`Saved`] once the output is visible.
    CommitSave(Save),

    Table(table::TableRequest),
}

/// What a Parquet file holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ParquetHeader {
    pub columns: Vec<Column>,
    /// The index and storage of each column that the batches contain, in ascending order.
    pub selected: Vec<(usize, buffers::ColumnStorage)>,
}

/// A file or a folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub name: String,
    /// Relative to the data root.
    pub path: String,
    pub kind: EntryKind,
    /// In bytes; 0 for a folder.
    pub size: u64,
    /// In milliseconds since 1970. A folder on S3 has none.
    pub modified: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EntryKind {
    File,
    Folder,
}

/// How a file's bytes become text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decoding {
    /// A WHATWG label, for files with no byte-order mark. UTF-8 if absent.
    pub encoding: Option<String>,
    /// How many times its size a large compressed file may expand to.
    pub max_expansion: u32,
}

impl Default for Decoding {
    fn default() -> Self {
        Self { encoding: None, max_expansion: 200 }
    }
}

/// Where records end: at LF, CRLF or a lone CR.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Framing {
    /// Set only for CSV, where a line end between quotes does not end the record.
    pub delimiter: Option<u8>,
    /// The position of the first record. What lies before it is left out.
    pub origin: u64,
    /// The size limit of a record, not counting its line end.
    pub max_record_bytes: u32,
}
