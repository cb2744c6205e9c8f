//! A sandbox's linear memory, and how one that has been used is reset to its snapshot.
//!
//! Mapping, faulting in and unmapping pages costs more than the rest of a short task, and each change
//! to the address space interrupts the other cores. Undoing a task's writes does neither.

use std::cell::Cell;
use std::io;
use std::ops::Range;

use super::Snapshot;
use super::mapping::{PollPage, Reservation};
use super::page_map::PageMap;

/// Beyond these, a new mapping is quicker: the snapshot's size, and how much of it was written to.
const MOST_SEARCHED: usize = 16 << 20;
const MOST_UNDONE: usize = 2 << 20;

// wasmtime asks for an instance's memory with no word on which instance it is for, and drops it
// without one. Both happen on the sandbox's thread.
thread_local! {
    static PREPARED: Cell<Option<Memory>> = const { Cell::new(None) };
    static RETURNED: Cell<Option<Memory>> = const { Cell::new(None) };
}

pub(super) struct Memory {
    pages: Reservation,
    /// Up to here, pages that are shut off may hold what an earlier task wrote.
    ever_opened: usize,
    /// Which pages were written to. Without it, the memory is never used again.
    page_map: Option<&'static PageMap>,
}

impl Memory {
    pub fn map(snapshot: &Snapshot, page_map: Option<&'static PageMap>) -> io::Result<Self> {
        let mut pages = snapshot.map()?;
        pages.open_to(snapshot.memory_bytes as usize)?;
        Ok(Self { ever_opened: pages.bytes().len(), pages, page_map })
    }

    /// As it was when it was mapped, unless mapping another is cheaper.
    pub fn reset(mut self, snapshot: &Snapshot) -> io::Result<Option<Self>> {
        let size = snapshot.memory_bytes as usize;
        let Some(page_map) = self.page_map.filter(|_| size <= MOST_SEARCHED) else {
            return Ok(None);
        };
        self.pages.open_to(size)?;
        let (contents, slack) = self.pages.bytes().split_at_mut(size);
        let changed = page_map.written(contents);
        if changed.iter().map(Range::len).sum::<usize>() > MOST_UNDONE {
            return Ok(None);
        }
        changed.into_iter().try_for_each(|run| snapshot.read_at(run.start, &mut contents[run]))?;
        wipe(slack, page_map);
        Ok(Some(self))
    }

    /// Makes at least `size` bytes accessible, and gives all that are.
    pub fn open_to(&mut self, size: usize) -> io::Result<&mut [u8]> {
        let before = self.pages.bytes().len();
        if size > before {
            self.pages.open_to(size)?;
            let bytes = self.pages.bytes();
            let after = bytes.len();
            if let Some(page_map) = self.page_map {
                wipe(&mut bytes[before..self.ever_opened.min(after)], page_map);
            }
            self.ever_opened = self.ever_opened.max(after);
        }
        Ok(self.pages.bytes())
    }

    /// The most that it can have resident.
    pub fn bytes(&self) -> u64 {
        self.ever_opened as u64
    }

    pub fn poll_page(&self) -> PollPage {
        self.pages.poll_page()
    }

    /// Gives the memory to the instance that `run` makes, and takes it back when `run` has dropped
    /// that instance.
    pub fn use_in<T>(self, run: impl FnOnce() -> T) -> (T, Option<Self>) {
        PREPARED.set(Some(self));
        let result = run();
        PREPARED.take();
        (result, RETURNED.take())
    }
}

/// A memory while an instance has it.
pub(super) struct InstanceMemory {
    /// Absent only once it has been given back.
    memory: Option<Memory>,
    size: usize,
}

impl InstanceMemory {
    pub fn prepared(size: usize) -> io::Result<Self> {
        let mut prepared = Self { memory: PREPARED.take(), size: 0 };
        prepared.grow(size).map(|()| prepared)
    }

    pub fn grow(&mut self, size: usize) -> io::Result<()> {
        let memory = self.memory.as_mut().ok_or_else(|| io::Error::other("none was prepared"))?;
        memory.open_to(size).map(|_| self.size = size)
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

fn wipe(bytes: &mut [u8], page_map: &PageMap) {
    page_map.written(bytes).into_iter().for_each(|run| bytes[run].fill(0));
}
