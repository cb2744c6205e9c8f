//! The memory mappings behind sandboxes. All of the host's `unsafe` is here.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};
use wasmtime::unix::StoreExt;
use wasmtime::{Engine, LinearMemory, MemoryCreator, MemoryType, Module, Store};

use super::memory::InstanceMemory;

/// All that 32 bits can address. With the guards, it spares compiled code its bounds checks.
pub(super) const CAPACITY: usize = 4 << 30;
pub(super) const GUARD: usize = 32 << 20;

const HUGE_PAGE: usize = 2 << 20;
/// Below this, small pages keep a short task cheap. Above it, huge ones save most page faults.
const HUGE_PAGE_THRESHOLD: usize = 4 << 20;

/// A reserved address range: a guard, the 4 GiB that a memory can grow to, and another guard.
struct AddressRange {
    start: usize,
    is_poll_page_readable: Mutex<bool>,
}

/// A memory's addresses. Only its start and its [`PollPage`] are accessible.
pub(super) struct MemoryMapping {
    range: Arc<AddressRange>,
    accessible: usize,
    #[cfg(target_os = "linux")]
    is_huge: bool,
}

impl MemoryMapping {
    /// Begins with a copy-on-write view of the first `len` bytes of a snapshot's file.
    pub fn new(file: &File, len: usize) -> io::Result<Self> {
        let accessible = within_capacity(len)?;
        let (flags, whole) = (MapFlags::PRIVATE | MapFlags::NORESERVE, CAPACITY + 2 * GUARD);
        // SAFETY: the kernel chooses the address, so nothing that exists is touched.
        let start =
            unsafe { mm::mmap_anonymous(std::ptr::null_mut(), whole, ProtFlags::empty(), flags) }
                .map_err(|error| match check_address_space(u32::MAX) {
                Ok(()) => io::Error::from(error),
                Err(limit) => io::Error::other(format!("{error}; {limit}")),
            })?;
        let this = Self {
            range: Arc::new(AddressRange {
                start: start.expose_provenance(),
                is_poll_page_readable: false.into(),
            }),
            accessible,
            #[cfg(target_os = "linux")]
            is_huge: false,
        };
        if len > 0 {
            let protection = ProtFlags::READ | ProtFlags::WRITE;
            // SAFETY: the range lies within the reservation, and nothing refers to it yet. A
            // snapshot's file is at least `len` long and never changes once made.
            unsafe { mm::mmap(this.at(0), len, protection, flags | MapFlags::FIXED, file, 0) }?;
        }
        this.poll_page().set_readable(true)?;
        Ok(this)
    }

    /// Makes `size` bytes accessible. A large size is rounded up to a huge page, since the kernel
    /// uses one only if all of it is accessible at its first fault. Pages that become inaccessible
    /// keep their contents.
    pub fn make_accessible(&mut self, size: usize) -> io::Result<()> {
        let wanted =
            if size > HUGE_PAGE_THRESHOLD { size.next_multiple_of(HUGE_PAGE) } else { size };
        let (from, to) =
            (self.accessible.min(wanted), self.accessible.max(within_capacity(wanted)?));
        #[cfg(target_os = "linux")]
        if wanted > HUGE_PAGE_THRESHOLD && !std::mem::replace(&mut self.is_huge, true) {
            // SAFETY: the range lies within the reservation, and the advice changes no contents.
            let _ = unsafe {
                mm::madvise(
                    self.at(HUGE_PAGE_THRESHOLD),
                    CAPACITY - HUGE_PAGE_THRESHOLD,
                    mm::Advice::LinuxHugepage,
                )
            };
        }
        if from < to {
            let mut flags = MprotectFlags::empty();
            flags.set(MprotectFlags::READ | MprotectFlags::WRITE, wanted == to);
            // SAFETY: the range lies within the reservation, which is borrowed exclusively.
            unsafe { mm::mprotect(self.at(from), to - from, flags) }?;
            self.accessible = wanted;
        }
        Ok(())
    }

    /// All the bytes that are accessible.
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: these pages are mapped for reading and writing. A guest that has them is either
        // gone or waiting for its memory to grow.
        unsafe { std::slice::from_raw_parts_mut(self.at(0).cast(), self.accessible) }
    }

    pub fn base(&self) -> *mut u8 {
        self.at(0).cast()
    }

    pub fn poll_page(&self) -> PollPage {
        PollPage(Arc::clone(&self.range))
    }

    fn at(&self, offset: usize) -> *mut std::ffi::c_void {
        self.range.at(offset)
    }
}

impl AddressRange {
    fn at(&self, offset: usize) -> *mut std::ffi::c_void {
        std::ptr::with_exposed_provenance_mut(self.start + GUARD + offset)
    }
}

/// The first page after a memory's 4 GiB. It holds zeros, and is never writable.
pub(super) struct PollPage(Arc<AddressRange>);

impl PollPage {
    pub fn set_readable(&self, readable: bool) -> io::Result<()> {
        let mut is_readable = self.0.is_poll_page_readable.lock();
        if *is_readable != readable {
            let flags = if readable { MprotectFlags::READ } else { MprotectFlags::empty() };
            // SAFETY: the page lies within the span, which this keeps mapped. The host never reads it.
            unsafe { mm::mprotect(self.0.at(CAPACITY), rustix::param::page_size(), flags) }?;
            *is_readable = readable;
        }
        Ok(())
    }

    /// Calls `answer` in the signal handler when the guest faults on the page. With true the guest
    /// tries again, and with false it traps. `answer` may use only atomics and the futex.
    pub fn on_fault<T>(
        &self,
        store: &mut Store<T>,
        answer: impl Fn() -> bool + Send + Sync + 'static,
    ) {
        let page = self.0.at(CAPACITY).addr();
        // SAFETY: `info` is the kernel's, for a fault. The handler is async-signal-safe: it compares
        // an address, and its one caller passes an `answer` that keeps to the rule above.
        unsafe {
            store
                .set_signal_handler(move |_, info, _| (*info).si_addr().addr() == page && answer());
        }
    }
}

/// Returns an explanation if the process's address-space limit is too low for this many sandboxes.
pub fn check_address_space(sandboxes: u32) -> Result<(), String> {
    let needed = u64::from(sandboxes) * (CAPACITY + 2 * GUARD) as u64;
    match getrlimit(Resource::As).current {
        Some(limit) if limit < needed => Err(format!(
            "the process may have {} MiB of addresses (`ulimit -v`, or systemd's LimitAS), and each \
             sandbox reserves over 4 GiB that it does not use; lift that limit, and bound memory \
             with `--total-memory` or a cgroup instead",
            limit >> 20
        )),
        _ => Ok(()),
    }
}

fn within_capacity(len: usize) -> io::Result<usize> {
    if len > CAPACITY { Err(io::Error::other("a memory would outgrow 4 GiB")) } else { Ok(len) }
}

impl Drop for AddressRange {
    fn drop(&mut self) {
        let start = std::ptr::with_exposed_provenance_mut(self.start);
        // SAFETY: this is exactly the range that was mapped, and its instance is gone.
        let _ = unsafe { mm::munmap(start, CAPACITY + 2 * GUARD) };
    }
}

/// Gives each instance the memory that its thread has prepared.
pub(super) struct HostMemoryCreator;

// SAFETY: the memory has the reservation and the guards that wasmtime asks for, and no other instance
// has it. It holds a snapshot where wasmtime expects zeros, but only the guest reads that.
unsafe impl MemoryCreator for HostMemoryCreator {
    fn new_memory(
        &self,
        _ty: MemoryType,
        minimum: usize,
        _maximum: Option<usize>,
        reserved: Option<usize>,
        guard: usize,
    ) -> Result<Box<dyn LinearMemory>, String> {
        if reserved != Some(CAPACITY) || guard > GUARD {
            return Err("wasmtime asked for another reservation than it was told to".to_owned());
        }
        Ok(Box::new(InstanceMemory::prepared(minimum).map_err(|error| error.to_string())?))
    }
}

// SAFETY: the memory never moves, is page-aligned, and is followed by inaccessible pages to the end
// of the guard. A large one is accessible up to the next huge page; those bytes are this sandbox's
// own too, so all that it costs is a later trap for a guest that strays. So is the poll page.
unsafe impl LinearMemory for InstanceMemory {
    fn byte_size(&self) -> usize {
        self.size()
    }

    fn byte_capacity(&self) -> usize {
        CAPACITY
    }

    fn grow_to(&mut self, size: usize) -> wasmtime::Result<()> {
        Ok(self.grow(size)?)
    }

    fn as_ptr(&self) -> *mut u8 {
        self.base()
    }
}

pub(super) fn map_code(engine: &Engine, compiled: &Path) -> wasmtime::Result<Module> {
    // SAFETY: only our own compiler process writes these files, into a folder that no other user and
    // no job can write to, and they are renamed into place whole and never changed.
    unsafe { Module::deserialize_file(engine, compiled) }
}
