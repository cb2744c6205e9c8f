//! Serves one row group's bytes to the Parquet library, and reserves memory for each page first.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use wisk_abi::Fault;

use super::thrift;
use crate::error::{AtPath, Result, bad_file};
use crate::meter::Reservation;
use crate::read::MeteredInput;

/// Enough for the start of a page's header.
const HEADER_BYTES: u64 = 64;
const MIN_BLOCK_BYTES: u64 = 64 << 10;
/// What is read ahead in all of a row group's columns together.
const READ_AHEAD_BYTES: u64 = 32 << 20;
/// A view of a string, or a value with its levels.
const BYTES_PER_VALUE: u64 = 24;

/// Exactly the bytes of `range`. The caller has reserved them.
pub(super) fn fetch(input: &MeteredInput, range: Range<u64>) -> Result<Bytes> {
    if range.start > range.end || range.end > input.file.size {
        return Err(bad_file(input.path(), "it is cut short or damaged"));
    }
    let mut bytes = vec![0; (range.end - range.start) as usize];
    input.open_range(range)?.read_exact(&mut bytes).at(input.path())?;
    Ok(bytes.into())
}

#[derive(Default)]
struct ColumnChunkState {
    range: Range<u64>,
    is_repeated: bool,
    block: Bytes,
    block_start: u64,
    /// The offset of the last page whose memory was counted.
    page_start: Option<u64>,
    /// The memory that this page takes if its body is read. A skipped page takes none.
    unread_page_bytes: u64,
    /// The memory of the pages read for this batch. `peak_bytes` is the most for any batch.
    batch_bytes: u64,
    peak_bytes: u64,
}

struct RowGroupState {
    input: MeteredInput,
    /// Sorted by their ranges.
    chunks: Vec<ColumnChunkState>,
    block_bytes: u64,
    memory: Reservation,
    /// The library turns errors into text, so the first fault is kept here for the caller.
    fault: Option<Fault>,
}

#[derive(Clone)]
pub(super) struct RowGroupChunkReader(Arc<Mutex<RowGroupState>>);

impl RowGroupChunkReader {
    /// `columns` has the byte range of each column that will be read, and whether it is in a list.
    pub fn new(input: &MeteredInput, columns: Vec<(Range<u64>, bool)>) -> Result<Self> {
        let share = READ_AHEAD_BYTES / columns.len().max(1) as u64;
        let block_bytes =
            input.resolved.root.store.read_ahead_bytes().min(share).max(MIN_BLOCK_BYTES);
        let blocks =
            columns.iter().map(|(range, _)| block_bytes.min(range.end - range.start)).sum();
        let memory = Reservation::new(&input.meter, blocks)?;
        let chunk = |(range, is_repeated)| ColumnChunkState {
            range,
            is_repeated,
            ..ColumnChunkState::default()
        };
        let mut chunks: Vec<ColumnChunkState> = columns.into_iter().map(chunk).collect();
        chunks.sort_by_key(|chunk| (chunk.range.start, chunk.range.end));
        Ok(Self(Arc::new(Mutex::new(RowGroupState {
            input: input.clone(),
            chunks,
            block_bytes,
            memory,
            fault: None,
        }))))
    }

    fn state(&self) -> MutexGuard<'_, RowGroupState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn start_batch(&self) {
        self.state().chunks.iter_mut().for_each(|chunk| chunk.batch_bytes = 0);
    }

    pub fn take_fault(&self) -> Option<Fault> {
        self.state().fault.take()
    }

    fn with_state<T>(&self, act: impl FnOnce(&mut RowGroupState) -> Result<T>) -> io::Result<T> {
        let mut state = self.state();
        act(&mut state).map_err(|fault| io::Error::other(state.fault.get_or_insert(fault).clone()))
    }
}

impl RowGroupState {
    fn chunk_at(&self, offset: u64) -> Result<usize> {
        let index = self.chunks.partition_point(|chunk| chunk.range.start <= offset).checked_sub(1);
        index
            .filter(|&index| offset <= self.chunks[index].range.end)
            .ok_or_else(|| bad_file(self.input.path(), "a page lies outside its column"))
    }

    fn reserve_for_batch(&mut self, index: usize, bytes: u64) -> Result<()> {
        let chunk = &mut self.chunks[index];
        chunk.batch_bytes += bytes;
        self.memory.grow(chunk.batch_bytes.saturating_sub(chunk.peak_bytes))?;
        chunk.peak_bytes = chunk.peak_bytes.max(chunk.batch_bytes);
        Ok(())
    }

    /// At most `length` bytes: a column's end cuts them short.
    fn bytes(&mut self, start: u64, length: u64) -> Result<Bytes> {
        let index = self.chunk_at(start)?;
        let chunk = &self.chunks[index];
        let (end, limit) = (start.saturating_add(length).min(chunk.range.end), chunk.range.end);
        if start < chunk.block_start || end > chunk.block_start + chunk.block.len() as u64 {
            self.reserve_for_batch(index, (end - start).saturating_sub(self.block_bytes))?;
            let block = fetch(&self.input, start..end.max(start + self.block_bytes).min(limit))?;
            (self.chunks[index].block, self.chunks[index].block_start) = (block, start);
        }
        let ColumnChunkState { block, block_start, .. } = &self.chunks[index];
        Ok(block.slice((start - block_start) as usize..(end - block_start) as usize))
    }

    fn reserve_for_page(&mut self, start: u64) -> Result<()> {
        let index = self.chunk_at(start)?;
        if self.chunks[index].page_start.replace(start) == Some(start) {
            return Ok(());
        }
        let page = thrift::page_size(&self.bytes(start, HEADER_BYTES)?)
            .ok_or_else(|| bad_file(self.input.path(), "a page's header is damaged"))?;
        // Other pages are decoded a batch of rows at a time, but one row may be a whole page of a
        // list.
        let values =
            if page.is_dictionary || self.chunks[index].is_repeated { page.values } else { 0 };
        let bytes = page.uncompressed_bytes + values * BYTES_PER_VALUE;
        self.chunks[index].unread_page_bytes = if page.is_dictionary { 0 } else { bytes };
        self.memory.grow(if page.is_dictionary { bytes } else { 0 })
    }

    fn page_body(&mut self, start: u64, length: u64) -> Result<Bytes> {
        // Look up the column by the header's last byte, since an empty body may start where the
        // next column does.
        let index = self.chunk_at(start.saturating_sub(1))?;
        let bytes = std::mem::take(&mut self.chunks[index].unread_page_bytes);
        self.reserve_for_batch(index, bytes)?;
        self.bytes(start, length)
    }
}

/// Reads a page's header.
pub(super) struct PageHeaderReader {
    pages: RowGroupChunkReader,
    start: u64,
    offset: u64,
}

impl Read for PageHeaderReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.pages.with_state(|state| {
            if self.offset == self.start {
                state.reserve_for_page(self.start)?;
            }
            state.bytes(self.offset, buffer.len() as u64)
        })?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.offset += bytes.len() as u64;
        Ok(bytes.len())
    }
}

impl Length for RowGroupChunkReader {
    fn len(&self) -> u64 {
        self.state().input.file.size
    }
}

impl ChunkReader for RowGroupChunkReader {
    type T = PageHeaderReader;

    fn get_read(&self, start: u64) -> Result<PageHeaderReader, ParquetError> {
        Ok(PageHeaderReader { pages: self.clone(), start, offset: start })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        Ok(self.with_state(|state| state.page_body(start, length as u64))?)
    }
}
