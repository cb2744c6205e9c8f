//! A job with a global allocator of its own, which counts its calls.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use wisk_sdk::prelude::*;

struct Counting(AtomicUsize);

// SAFETY: every call is passed on unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(1, Relaxed);
        // SAFETY: the contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the contract is the same.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting(AtomicUsize::new(0));

fn main() -> Result<()> {
    let sc = Context::new();
    let texts = sc.range(0, 1000, 1, 2).map(|n| n.to_string()).collect()?;
    sc.emit(&(texts.len(), ALLOCATOR.0.load(Relaxed) >= texts.len()))
}
