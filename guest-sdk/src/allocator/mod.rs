//! The sandbox's allocator. Records with `String` fields spend much of their time allocating, and
//! the C library's `malloc` is slow for small sizes.
//!
//! It takes the place of that `malloc`, which Rust's default allocator calls. A
//! `#[global_allocator]` here would stop a job that has its own from compiling.
#![allow(unsafe_code)]

mod large;
mod small;

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::ptr;

use large::{ALIGNMENT, LargeHeap};
use small::SmallHeap;

const HUGE_BLOCK_BYTES: usize = 1 << 20;
const EINVAL: c_int = 28;
const ENOMEM: c_int = 48;

struct Heap {
    small: SmallHeap,
    large: LargeHeap,
}

struct Global(UnsafeCell<Heap>);

// SAFETY: a sandbox has one thread.
unsafe impl Sync for Global {}

static HEAP: Global =
    Global(UnsafeCell::new(Heap { small: SmallHeap::new(), large: LargeHeap::new() }));

/// The reference must end before the next call.
#[inline(always)]
unsafe fn heap<'a>() -> &'a mut Heap {
    // SAFETY: there is one thread, and the caller holds no other reference.
    unsafe { &mut *HEAP.0.get() }
}

impl Heap {
    #[inline(always)]
    fn allocate(&mut self, size: usize, alignment: usize) -> *mut u8 {
        if size <= small::MAX_BYTES && alignment <= ALIGNMENT {
            self.small.allocate(size, &mut self.large)
        } else {
            self.large_heap_for(size).allocate(size, alignment.max(ALIGNMENT))
        }
    }

    /// Frees the empty slabs before a huge allocation, since one of them could split the free space
    /// that it needs.
    #[inline(never)]
    fn large_heap_for(&mut self, size: usize) -> &mut LargeHeap {
        if size >= HUGE_BLOCK_BYTES {
            self.small.free_empty_slabs(&mut self.large);
        }
        &mut self.large
    }

    /// `block` must be null, or allocated and not yet freed.
    #[inline(always)]
    unsafe fn free(&mut self, block: *mut u8) {
        // SAFETY: each heap gets only its own blocks.
        unsafe {
            if self.small.contains(block) {
                self.small.free(block, &mut self.large);
            } else if !block.is_null() {
                self.large.free(block);
            }
        }
    }

    /// `block` must be allocated and not yet freed.
    #[inline(always)]
    unsafe fn size_of(&self, block: *mut u8) -> usize {
        // SAFETY: each heap gets only its own blocks.
        unsafe {
            if self.small.contains(block) { small::size_of(block) } else { large::size_of(block) }
        }
    }

    /// `block` must be allocated and not yet freed.
    unsafe fn resize(&mut self, block: *mut u8, size: usize) -> *mut u8 {
        // SAFETY: the old block is live until it is freed here, and the new one is another.
        unsafe {
            let (old_size, is_small) = (self.size_of(block), self.small.contains(block));
            if is_small && size <= old_size && old_size <= 2 * size.max(ALIGNMENT) {
                return block;
            }
            if !is_small && size > small::MAX_BYTES {
                return self.large_heap_for(size).resize(block, size);
            }
            let moved = self.allocate(size, ALIGNMENT);
            if !moved.is_null() {
                ptr::copy_nonoverlapping(block, moved, size.min(old_size));
                self.free(block);
            }
            moved
        }
    }
}

// These are all that the C library's allocator defines. If one were missing, the linker would take
// that allocator too, and refuse the others as duplicates.

#[unsafe(no_mangle)]
extern "C" fn malloc(size: usize) -> *mut c_void {
    // SAFETY: the heap calls none of these functions, so this is the only reference to it.
    unsafe { heap() }.allocate(size, ALIGNMENT).cast()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(block: *mut c_void) {
    // SAFETY: as in `malloc`, and by the contract of `free`.
    unsafe { heap().free(block.cast()) }
}

#[unsafe(no_mangle)]
extern "C" fn calloc(count: usize, each: usize) -> *mut c_void {
    let size = count.saturating_mul(each);
    // SAFETY: as in `malloc`, and the block has `size` bytes.
    unsafe {
        let block = heap().allocate(size, ALIGNMENT);
        if !block.is_null() {
            block.write_bytes(0, size);
        }
        block.cast()
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(block: *mut c_void, size: usize) -> *mut c_void {
    if block.is_null() {
        return malloc(size);
    }
    // SAFETY: as in `malloc`, and by the contract of `realloc`.
    unsafe { heap().resize(block.cast(), size).cast() }
}

#[unsafe(no_mangle)]
extern "C" fn aligned_alloc(alignment: usize, size: usize) -> *mut c_void {
    if !alignment.is_power_of_two() {
        return ptr::null_mut();
    }
    // SAFETY: as in `malloc`.
    unsafe { heap() }.allocate(size, alignment).cast()
}

#[unsafe(no_mangle)]
extern "C" fn posix_memalign(out: &mut *mut c_void, alignment: usize, size: usize) -> c_int {
    if !alignment.is_power_of_two() {
        return EINVAL;
    }
    let block = aligned_alloc(alignment, size);
    if block.is_null() {
        return ENOMEM;
    }
    *out = block;
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn malloc_usable_size(block: *mut c_void) -> usize {
    // SAFETY: as in `malloc`, and by the contract of `malloc_usable_size`.
    if block.is_null() { 0 } else { unsafe { heap().size_of(block.cast()) } }
}

#[unsafe(no_mangle)]
extern "C" fn __libc_malloc(size: usize) -> *mut c_void {
    malloc(size)
}

#[unsafe(no_mangle)]
extern "C" fn __libc_calloc(count: usize, each: usize) -> *mut c_void {
    calloc(count, each)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __libc_free(block: *mut c_void) {
    // SAFETY: the contract is the same.
    unsafe { free(block) }
}
