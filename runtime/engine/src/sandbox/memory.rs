//! A sandbox's linear memory, and how one that has been used is reset to its snapshot.
//!
//! Mapping, faulting in and unmapping pages costs more than the rest of a short task, and each change
//! to the address space interrupts the other cores. Undoing a task's writes does neither.

use std::cell::Cell;
use std::io;
use std::ops::Range;

use super::Snapshot;
use super::mapping::{MemoryMapping, PollPage};
use super::page_map::PageMap;

/// A new mapping is quicker than a reset if the snapshot, or the part that was written to, exceeds these.
const MAX_RESET_SNAPSHOT_BYTES: usize = 16 << 20;
const MAX_RESET_DIRTY_BYTES: usize = 2 << 20;

// wasmtime creates and drops an instance's memory without saying which instance it belongs to. Both
// happen on the sandbox's thread, so the memory is handed over in thread-locals.
thread_local! {
    static PREPARED: Cell<Option<SandboxMemory>> = const { Cell::new(None) };
    static RETURNED: Cell<Option<SandboxMemory>> = const { Cell::new(None) };
}

pub(super) struct SandboxMemory {
    pages: MemoryMapping,
    /// Inaccessible pages below this offset may still hold what an earlier task wrote.
    peak_accessible: usize,
    /// Tells which pages were written to. Without it, the memory is never reused.
    page_map: Option<&'static PageMap>,
}

impl SandboxMemory {
    pub fn map(snapshot: &Snapshot, page_map: Option<&'static PageMap>) -> io::Result<Self> {
        let mut pages = snapshot.map()?;
        pages.make_accessible(snapshot.memory_bytes as usize)?;
        Ok(Self { peak_accessible: pages.bytes().len(), pages, page_map })
    }

    /// Restores the snapshot's contents. Returns `None` if mapping a new memory is cheaper.
    pub fn reset(mut self, snapshot: &Snapshot) -> io::Result<Option<Self>> {
        let size = snapshot.memory_bytes as usize;
        let Some(page_map) = self.page_map.filter(|_| size <= MAX_RESET_SNAPSHOT_BYTES) else {
            return Ok(None);
        };
        self.pages.make_accessible(size)?;
        let (contents, slack) = self.pages.bytes().split_at_mut(size);
        let changed = page_map.written(contents);
        if changed.iter().map(Range::len).sum::<usize>() > MAX_RESET_DIRTY_BYTES {
            return Ok(None);
        }
        changed.into_iter().try_for_each(|run| snapshot.read_at(run.start, &mut contents[run]))?;
        zero_written_pages(slack, page_map);
        Ok(Some(self))
    }

    /// Makes at least `size` bytes accessible, and returns all the accessible bytes.
    pub fn make_accessible(&mut self, size: usize) -> io::Result<&mut [u8]> {
        let before = self.pages.bytes().len();
        if size > before {
            self.pages.make_accessible(size)?;
            let bytes = self.pages.bytes();
            let after = bytes.len();
            if let Some(page_map) = self.page_map {
                zero_written_pages(&mut bytes[before..self.peak_accessible.min(after)], page_map);
            }
            self.peak_accessible = self.peak_accessible.max(after);
        }
        Ok(self.pages.bytes())
    }

    /// An upper bound on this memory's resident size.
    pub fn bytes(&self) -> u64 {
        self.peak_accessible as u64
    }

    pub fn poll_page(&self) -> PollPage {
        self.pages.poll_page()
    }

    /// Gives the memory to the instance that `run` makes, and takes it back when `run` has dropped
    /// that instance.
    pub fn lend_to_instance<T>(self, run: impl FnOnce() -> T) -> (T, Option<Self>) {
        PREPARED.set(Some(self));
        let result = run();
        PREPARED.take();
        (result, RETURNED.take())
    }
}

/// A memory while an instance has it.
pub(super) struct InstanceMemory {
    /// `None` only once the memory has been given back.
    memory: Option<SandboxMemory>,
    size: usize,
}

impl InstanceMemory {
    pub fn prepared(size: usize) -> io::Result<Self> {
        let mut prepared = Self { memory: PREPARED.take(), size: 0 };
        prepared.grow(size).map(|()| prepared)
    }

    pub fn grow(&mut self, size: usize) -> io::Result<()> {
        let memory = self.memory.as_mut().ok_or_else(|| io::Error::other("none was prepared"))?;
        memory.make_accessible(size).map(|_| self.size = size)
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn base(&self) -> *mut u8 {
        self.memory.as_ref().map_or(std::ptr::null_mut(), |memory| memory.pages.base())
    }
}

impl Drop for InstanceMemory {
    fn drop(&mut self) {
        RETURNED.set(self.memory.take());
    }
}

fn zero_written_pages(bytes: &mut [u8], page_map: &PageMap) {
    page_map.written(bytes).into_iter().for_each(|run| bytes[run].fill(0));
}
