//! The memory mappings behind sandboxes. All of the host's `unsafe` is here.

use std::fs::File;
use std::path::Path;

use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};
use wasmtime::{Engine, LinearMemory, Memory, MemoryCreator, MemoryType, Module, Store};

const HUGE_PAGE: usize = 2 << 20;
/// Below this, small pages keep a short task cheap. Above it, huge ones save most page faults.
const HUGE_FROM: usize = 4 << 20;

/// Gives each instance an address range of its own, which is unmapped with it.
pub(super) struct Memories;

/// A guard, the most that the memory can ever be, and another guard.
struct Reservation {
    start: usize,
    guard: usize,
    capacity: usize,
    size: usize,
    accessible: usize,
}

// SAFETY: each memory is fresh zeroed pages, with the reservation and the guard that wasmtime asks
// for, all inaccessible until it grows.
unsafe impl MemoryCreator for Memories {
    fn new_memory(
        &self,
        _ty: MemoryType,
        minimum: usize,
        _maximum: Option<usize>,
        reserved: Option<usize>,
        guard: usize,
    ) -> Result<Box<dyn LinearMemory>, String> {
        let capacity = reserved.ok_or("wasmtime asked for no reservation")?;
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        let len = capacity + 2 * guard;
        // SAFETY: the kernel chooses the address, so nothing that exists is touched.
        let start =
            unsafe { mm::mmap_anonymous(std::ptr::null_mut(), len, ProtFlags::empty(), flags) };
        let start = start.map_err(|error| error.to_string())?.expose_provenance();
        let mut memory = Reservation { start, guard, capacity, size: 0, accessible: 0 };
        memory.grow_to(minimum).map_err(|error| error.to_string())?;
        Ok(Box::new(memory))
    }
}

impl Reservation {
    fn at(&self, offset: usize) -> *mut std::ffi::c_void {
        std::ptr::with_exposed_provenance_mut(self.start + self.guard + offset)
    }
}

// SAFETY: the memory never moves, is page-aligned, and is followed by inaccessible pages to the end
// of the guard. A large one is accessible up to the next huge page; those bytes are this sandbox's
// own too, so all that it costs is a later trap for a guest that strays.
unsafe impl LinearMemory for Reservation {
    fn byte_size(&self) -> usize {
        self.size
    }

    fn byte_capacity(&self) -> usize {
        self.capacity
    }

    fn grow_to(&mut self, size: usize) -> wasmtime::Result<()> {
        // The kernel uses a huge page only if all of it is accessible at its first fault.
        let wanted = if size > HUGE_FROM { size.next_multiple_of(HUGE_PAGE) } else { size };
        wasmtime::ensure!(wanted <= self.capacity, "the memory would outgrow its reservation");
        #[cfg(target_os = "linux")]
        if wanted > HUGE_FROM && self.accessible <= HUGE_FROM {
            let len = self.capacity - HUGE_FROM;
            // SAFETY: the range lies within the reservation, and the advice changes no contents.
            let _ = unsafe { mm::madvise(self.at(HUGE_FROM), len, mm::Advice::LinuxHugepage) };
        }
        if wanted > self.accessible {
            let flags = MprotectFlags::READ | MprotectFlags::WRITE;
            // SAFETY: the range lies within the reservation, and nothing refers to it yet.
            unsafe { mm::mprotect(self.at(self.accessible), wanted - self.accessible, flags) }?;
            self.accessible = wanted;
        }
        self.size = size;
        Ok(())
    }

    fn as_ptr(&self) -> *mut u8 {
        self.at(0).cast()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let start = std::ptr::with_exposed_provenance_mut(self.start);
        // SAFETY: this is exactly the range that was mapped, and its instance is gone.
        let _ = unsafe { mm::munmap(start, self.capacity + 2 * self.guard) };
    }
}

/// Makes the start of `memory` a copy-on-write view of the first `len` bytes of `file`.
pub(super) fn map_over<T>(
    store: &mut Store<T>,
    memory: Memory,
    file: &File,
    len: usize,
) -> std::io::Result<()> {
    let Some(target) = memory.data_mut(store).get_mut(..len) else {
        return Err(std::io::Error::other("the snapshot is larger than its memory"));
    };
    if len > 0 {
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
        // SAFETY: the range is borrowed exclusively, and belongs to a `Reservation`, whose drop
        // unmaps this too. A snapshot's file is at least `len` long and never changes once made.
        unsafe { mm::mmap(target.as_mut_ptr().cast(), len, protection, flags, file, 0) }?;
    }
    Ok(())
}

pub(super) fn map_code(engine: &Engine, compiled: &Path) -> wasmtime::Result<Module> {
    // SAFETY: only our own compiler process writes these files, into a folder that no other user and
    // no job can write to, and they are renamed into place whole and never changed.
    unsafe { Module::deserialize_file(engine, compiled) }
}
