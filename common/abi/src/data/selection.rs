//! Reading less. The host tells the guest what lies where, and the guest decides what to leave out,
//! since only it knows how a value becomes a field.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Column, InputFile};

/// Which `key=value` folders to list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FolderFilter {
    /// A folder with one of these keys is listed only once it is known to be wanted.
    pub keys: Vec<String>,
    /// By the folder's name.
    pub is_wanted: BTreeMap<String, bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Found {
    /// All of them, if no folder is undecided.
    pub files: Vec<InputFile>,
    /// The names of folders that the filter has yet to decide on.
    pub undecided: BTreeSet<String>,
    pub skipped_folders: u64,
}

/// Which part of a Parquet file's split to read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    /// Those that match by name, and of a struct in one only the fields that its type names. All
    /// if absent.
    pub columns: Option<Vec<Column>>,
    /// Indices in the file, rising and apart. All if absent.
    pub rows: Option<Vec<Range<u64>>>,
    pub all_as_message_pack: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SplitStatistics {
    /// All of the file's.
    pub columns: Vec<Column>,
    /// Each row group's rows.
    pub groups: Vec<Range<u64>>,
    /// For each name that was asked about, each row group's or page's. None for a column that is
    /// absent or nested.
    pub statistics: Vec<Vec<Statistics>>,
}

/// What a file says of one column in some of its rows, as far as that can be trusted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Statistics {
    pub rows: Range<u64>,
    pub nulls: Option<u64>,
    /// No value but NaN is below the first or above the second. Neither need occur.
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
