//! The batches of column buffers that the host sends for a split.

use std::ops::Range;
use std::sync::Arc;

use wisk_abi::data::buffers::{Buffers, take_length};
use wisk_abi::data::{DataRequest, ParquetHeader, Selection, Split};
use wisk_abi::{FaultCode, Request};

use crate::host::HostStream;
use crate::task::{self, FileRange, InputLocation};
use crate::{Error, Result};

/// The rows of one split.
pub(super) struct ColumnBatchStream {
    stream: HostStream,
    path: Arc<str>,
    pub header: ParquetHeader,
    frame: Vec<u8>,
}

impl ColumnBatchStream {
    pub fn open(split: &Split, selection: Selection) -> Result<Self> {
        let request = DataRequest::ReadParquetColumns { split: split.clone(), selection };
        let (stream, mut frame) = (HostStream::open(&Request::Data(request))?, Vec::new());
        stream.read(&mut frame)?;
        let header =
            serde_json::from_slice(&frame).map_err(|error| bad_file(&split.file.path, error))?;
        Ok(Self { stream, path: split.file.path.as_str().into(), header, frame })
    }

    /// The next batch: the numbers of its rows, from 1, and its columns.
    pub fn next(&mut self) -> Result<Option<(Range<u64>, Vec<Buffers<'_>>)>> {
        self.stream.read(&mut self.frame)?;
        let Some((position, mut batch)) = self.frame.split_first_chunk() else { return Ok(None) };
        let malformed = || bad_file(&self.path, "a batch of its columns is malformed");
        let rows = take_length(&mut batch).ok_or_else(malformed)?;
        let columns = (self.header.selected.iter())
            .map(|&(_, storage)| Buffers::take(&mut batch, rows, storage).ok_or_else(malformed))
            .collect::<Result<_>>()?;
        let first = u64::from_le_bytes(*position) + 1;
        let numbers = first..first + rows as u64;
        task::set_input(InputLocation {
            path: self.path.clone(),
            range: FileRange::Rows(numbers.clone()),
        });
        Ok(Some((numbers, columns)))
    }
}

pub(super) fn bad_file(path: &str, reason: impl std::fmt::Display) -> Error {
    Error::new(FaultCode::BadFile, format!("`{path}` cannot be read: {reason}"))
}
