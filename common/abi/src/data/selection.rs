//! Skipping folders, row groups and pages. The host reports folder names and statistics. The guest
//! decides what to skip, since only it knows how a value becomes a field.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Column, InputFile};

/// Which `key=value` folders to list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FolderFilter {
    /// A folder with one of these keys is listed only once it is known to be wanted.
    pub keys: Vec<String>,
    /// The guest's decisions so far, by folder name.
    pub is_wanted: BTreeMap<String, bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FoundFiles {
    /// The list is complete only if no folder is undecided.
    pub files: Vec<InputFile>,
    /// The names of folders that the filter has yet to decide on.
    pub undecided: BTreeSet<String>,
    pub skipped_folders: u64,
}

/// Which part of a Parquet file's split to read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    /// The columns to read, matched by name. Of a struct column, only the fields that its type
    /// names are read. All columns are read if this is absent.
    pub columns: Option<Vec<Column>>,
    /// Ranges of row indices in the file, ascending and not overlapping. All rows are read if this
    /// is absent.
    pub rows: Option<Vec<Range<u64>>>,
    pub all_as_message_pack: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SplitStatistics {
    /// All of the file's columns.
    pub columns: Vec<Column>,
    /// Each row group's rows.
    pub groups: Vec<Range<u64>>,
    /// For each requested column, the statistics of each row group or page. The list is empty for a
    /// column that is absent or nested.
    pub statistics: Vec<Vec<Statistics>>,
}

/// What a file says of one column in some of its rows, as far as that can be trusted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Statistics {
    pub rows: Range<u64>,
    pub nulls: Option<u64>,
    /// A lower and an upper bound of all values but NaN. The bounds need not occur as values.
    pub bounds: Option<[StoredValue; 2]>,
}

/// A value as Parquet stores it. Floats are their bits, since JSON has no NaN.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StoredValue {
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    Float32(u32),
    Float64(u64),
    Bytes(Vec<u8>),
}
