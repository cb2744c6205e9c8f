//! Large blocks and slabs, which come from dlmalloc. dlmalloc aligns only to 8 bytes and does not
//! report a block's size, so each block has a header and some padding before it.

use std::ptr;

use dlmalloc::Dlmalloc;

/// The alignment that C expects of `malloc`.
pub(super) const ALIGNMENT: usize = 16;

pub(super) struct LargeHeap(Dlmalloc);

#[derive(Clone, Copy)]
struct BlockHeader {
    size: usize,
    /// The distance from dlmalloc's pointer to the block. It is at most the alignment, since both
    /// are multiples of 8.
    offset: usize,
}

/// `block` must be a live large block.
unsafe fn header(block: *mut u8) -> BlockHeader {
    // SAFETY: `write_header` wrote it there.
    unsafe { block.cast::<BlockHeader>().sub(1).read() }
}

/// `block` must be a live large block.
pub(super) unsafe fn size_of(block: *mut u8) -> usize {
    // SAFETY: the contract is the same.
    unsafe { header(block) }.size
}

/// `base` must be from dlmalloc, with `size + alignment` bytes.
unsafe fn write_header(base: *mut u8, size: usize, alignment: usize) -> *mut u8 {
    let offset = offset_in(base, alignment);
    // SAFETY: the offset leaves room for the header before it and for `size` bytes after it.
    unsafe {
        let block = base.add(offset);
        block.cast::<BlockHeader>().sub(1).write(BlockHeader { size, offset });
        block
    }
}

fn offset_in(base: *mut u8, alignment: usize) -> usize {
    alignment - (base.addr() & (alignment - 1))
}

impl LargeHeap {
    pub const fn new() -> Self {
        Self(Dlmalloc::new())
    }

    #[inline(never)]
    pub fn allocate(&mut self, size: usize, alignment: usize) -> *mut u8 {
        // SAFETY: dlmalloc takes any size, and refuses one that has saturated.
        unsafe {
            let base = self.0.c_malloc(size.saturating_add(alignment));
            if base.is_null() { base } else { write_header(base, size, alignment) }
        }
    }

    /// `block` must be a live large block.
    #[inline(never)]
    pub unsafe fn free(&mut self, block: *mut u8) {
        // SAFETY: that gives dlmalloc's own pointer back.
        unsafe { self.0.c_free(block.sub(header(block).offset)) }
    }

    /// `block` must be a live large block. It stays live if the result is null.
    pub unsafe fn resize(&mut self, block: *mut u8, size: usize) -> *mut u8 {
        // SAFETY: the new allocation has room for the content at both its old and its new offset.
        unsafe {
            let old = header(block);
            let needed = size.saturating_add(old.offset.max(ALIGNMENT));
            let base = self.0.c_realloc(block.sub(old.offset), needed);
            if base.is_null() {
                return base;
            }
            let offset = offset_in(base, ALIGNMENT);
            if offset != old.offset {
                ptr::copy(base.add(old.offset), base.add(offset), size.min(old.size));
            }
            write_header(base, size, ALIGNMENT)
        }
    }

    /// Allocates memory with no header. Returns null if there is none.
    pub fn allocate_slab(&mut self, size: usize, alignment: usize) -> *mut u8 {
        // SAFETY: the alignment is a power of two, and only dlmalloc's own pointer is freed.
        unsafe {
            // Try `malloc` first: `memalign` asks for twice the size, so it cannot reuse a freed
            // slab's space.
            let slab = self.0.c_malloc(size);
            if slab.addr().is_multiple_of(alignment) {
                return slab;
            }
            self.0.c_free(slab);
            self.0.c_memalign(alignment, size)
        }
    }

    /// `slab` must be from `allocate_slab`, and not yet freed.
    pub unsafe fn free_slab(&mut self, slab: *mut u8) {
        // SAFETY: it is dlmalloc's own pointer.
        unsafe { self.0.c_free(slab) }
    }
}
