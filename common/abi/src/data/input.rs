//! An input file, and the parts of it that tasks read.

use serde::{Deserialize, Serialize};

/// A file as it was when the driver listed it. Reading it after it has changed is an error.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputFile {
    pub path: String,
    pub size: u64,
    pub version: String,
}

/// The records of a file whose first byte lies in `start..end`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Split {
    pub file: InputFile,
    pub start: u64,
    pub end: u64,
}
