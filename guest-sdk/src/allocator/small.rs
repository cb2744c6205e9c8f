//! Small blocks, in slabs that each hold one size class and have a free list of their own. A slab
//! that becomes empty is given back, so that one phase of a job leaves its memory to the next.

use std::ptr::{self, null_mut};

use super::large::{ALIGNMENT, LargeHeap};

pub(super) const MAX_BYTES: usize = 512;
const CLASSES: usize = MAX_BYTES / ALIGNMENT + 1;
/// Also a slab's alignment, so that a block's address gives its slab.
const SLAB_BYTES: usize = 32 << 10;
/// Leaves room for dlmalloc's own header, so that slabs can lie side by side.
const USABLE_BYTES: usize = SLAB_BYTES - 8;
const FIRST_BLOCK: usize = std::mem::size_of::<Slab>().next_multiple_of(ALIGNMENT);
/// Blocks join the free list a page at a time, since a task pays for each page that it touches.
const EXTEND_BYTES: usize = 4 << 10;

/// The start of a slab.
struct Slab {
    free: *mut FreeBlock,
    /// How many blocks are in use.
    used: usize,
    block_bytes: usize,
    /// Where the blocks begin that were never on the free list.
    untouched: usize,
    /// Whether it is the current slab of its class, or on the list of those with room.
    has_room: bool,
    previous: *mut Slab,
    next: *mut Slab,
}

struct FreeBlock {
    next: *mut FreeBlock,
}

/// Every pointer in it is null or points to a live slab, whose free list holds only its free blocks.
pub(super) struct SmallHeap {
    /// For each class, the slab that allocations come from.
    current: [*mut Slab; CLASSES],
    /// For each class, a list of the other slabs that have a free block.
    partial: [*mut Slab; CLASSES],
    /// Whether each slab-sized piece of the address space is a slab.
    is_slab: [bool; usize::MAX / SLAB_BYTES + 1],
}

/// Goes through an integer, since the block's pointer has no provenance over the slab's header.
#[inline(always)]
fn slab_of(block: *mut u8) -> *mut Slab {
    ptr::with_exposed_provenance_mut(block.addr() & !(SLAB_BYTES - 1))
}

/// `block` must be a live small block.
#[inline(always)]
pub(super) unsafe fn size_of(block: *mut u8) -> usize {
    // SAFETY: a live block's slab is live.
    unsafe { (*slab_of(block)).block_bytes }
}

impl SmallHeap {
    pub const fn new() -> Self {
        Self { current: [null_mut(); _], partial: [null_mut(); _], is_slab: [false; _] }
    }

    #[inline(always)]
    pub fn contains(&self, block: *mut u8) -> bool {
        self.is_slab[block.addr() / SLAB_BYTES]
    }

    /// `size` is at most [`MAX_BYTES`]. Null if there is no memory.
    #[inline(always)]
    pub fn allocate(&mut self, size: usize, large: &mut LargeHeap) -> *mut u8 {
        let class = size.div_ceil(ALIGNMENT).max(1);
        let mut slab = self.current[class];
        // SAFETY: by the type's invariant, and `refill` gives a slab with a free block or null.
        unsafe {
            if slab.is_null() || (*slab).free.is_null() {
                slab = self.refill(class, large);
                if slab.is_null() {
                    return null_mut();
                }
            }
            let block = (*slab).free;
            (*slab).free = (*block).next;
            (*slab).used = (*slab).used.wrapping_add(1);
            block.cast()
        }
    }

    /// `block` must be a live small block.
    #[inline(always)]
    pub unsafe fn free(&mut self, block: *mut u8, large: &mut LargeHeap) {
        let slab = slab_of(block);
        let block: *mut FreeBlock = ptr::with_exposed_provenance_mut(block.addr());
        // SAFETY: the block and its slab are live, and every block has room for a pointer.
        unsafe {
            (*block).next = (*slab).free;
            (*slab).free = block;
            (*slab).used = (*slab).used.wrapping_sub(1);
            if (*slab).used == 0 || !(*slab).has_room {
                self.update_slab_lists(slab, large);
            }
        }
    }

    /// Makes the class's current slab one that has a free block.
    #[cold]
    #[inline(never)]
    fn refill(&mut self, class: usize, large: &mut LargeHeap) -> *mut Slab {
        // SAFETY: by the type's invariant, and a new slab has room for its header and a block.
        unsafe {
            let full = self.current[class];
            if !full.is_null() {
                if extend(full) {
                    return full;
                }
                (*full).has_room = false;
            }
            let mut slab = self.partial[class];
            if slab.is_null() {
                slab = large.allocate_slab(USABLE_BYTES, SLAB_BYTES).cast();
                if !slab.is_null() {
                    self.is_slab[slab.expose_provenance() / SLAB_BYTES] = true;
                    slab.write(Slab {
                        free: null_mut(),
                        used: 0,
                        block_bytes: class * ALIGNMENT,
                        untouched: FIRST_BLOCK,
                        has_room: true,
                        previous: null_mut(),
                        next: null_mut(),
                    });
                    extend(slab);
                }
            } else {
                self.unlink(slab, class);
            }
            self.current[class] = slab;
            slab
        }
    }

    /// Puts a live slab that was full back on its class's list, or frees one that has just become
    /// empty.
    #[cold]
    #[inline(never)]
    unsafe fn update_slab_lists(&mut self, slab: *mut Slab, large: &mut LargeHeap) {
        // SAFETY: by the type's invariant. A slab has many blocks, so it is never both at once.
        unsafe {
            let class = (*slab).block_bytes / ALIGNMENT;
            if !(*slab).has_room {
                let next = std::mem::replace(&mut self.partial[class], slab);
                ((*slab).has_room, (*slab).previous, (*slab).next) = (true, null_mut(), next);
                if !next.is_null() {
                    (*next).previous = slab;
                }
            } else if slab != self.current[class] {
                self.unlink(slab, class);
                self.free_slab(slab, large);
            }
        }
    }

    /// Checks only each class's current slab, since any other is freed as soon as it is empty.
    pub fn free_empty_slabs(&mut self, large: &mut LargeHeap) {
        for class in 0..CLASSES {
            let slab = self.current[class];
            // SAFETY: by the type's invariant, and nothing else points to it.
            unsafe {
                if !slab.is_null() && (*slab).used == 0 {
                    self.current[class] = null_mut();
                    self.free_slab(slab, large);
                }
            }
        }
    }

    /// `slab` must be live and empty, and neither current nor on a list.
    unsafe fn free_slab(&mut self, slab: *mut Slab, large: &mut LargeHeap) {
        self.is_slab[slab.addr() / SLAB_BYTES] = false;
        // SAFETY: it came from `allocate_slab`.
        unsafe { large.free_slab(slab.cast()) }
    }

    /// `slab` must be on the class's list of slabs with room.
    unsafe fn unlink(&mut self, slab: *mut Slab, class: usize) {
        // SAFETY: it and its neighbours are live.
        unsafe {
            let (previous, next) = ((*slab).previous, (*slab).next);
            *if previous.is_null() { &mut self.partial[class] } else { &mut (*previous).next } =
                next;
            if !next.is_null() {
                (*next).previous = previous;
            }
        }
    }
}

/// Fills the empty free list of a live slab from its untouched blocks, and says if there were any.
unsafe fn extend(slab: *mut Slab) -> bool {
    // SAFETY: only blocks that lie inside the slab, and that nobody has had, are written.
    unsafe {
        let (start, bytes) = ((*slab).untouched, (*slab).block_bytes);
        let count = (USABLE_BYTES - start).min(EXTEND_BYTES) / bytes;
        for index in (0..count).rev() {
            let block = slab.byte_add(start + index * bytes).cast::<FreeBlock>();
            (*block).next = (*slab).free;
            (*slab).free = block;
        }
        (*slab).untouched = start + count * bytes;
        count > 0
    }
}
