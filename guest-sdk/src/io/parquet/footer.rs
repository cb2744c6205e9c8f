//! What a file's footer says: its columns and their statistics.

use wisk_abi::data::{Column, DataRequest, InputFile, Split, SplitStatistics};

use crate::Result;
use crate::host;

pub(super) fn statistics(
    split: &Split,
    names: Vec<String>,
    pages_in: Option<Vec<u64>>,
) -> Result<SplitStatistics> {
    host::call_data(DataRequest::ParquetStatistics { split: split.clone(), names, pages_in })
}

/// A file's columns, for which only its footer is read.
pub(in crate::io) fn columns(file: &InputFile) -> Result<Vec<Column>> {
    let no_rows = Split { file: file.clone(), start: 0, end: 0 };
    Ok(statistics(&no_rows, Vec::new(), None)?.columns)
}
