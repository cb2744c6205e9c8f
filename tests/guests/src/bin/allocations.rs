//! `allocations CASE`: exercises the sandbox's allocator.

use std::alloc::{Layout, alloc, alloc_zeroed, dealloc, realloc};
use std::hint::black_box;

use wisk_sdk::Rng;
use wisk_sdk::prelude::*;

const STEPS: usize = 100_000;
const MOST_LIVE: u64 = 3000;

/// Every byte of it is `fill`.
struct Block {
    start: *mut u8,
    layout: Layout,
    fill: u8,
}

impl Block {
    fn bytes(&mut self) -> &mut [u8] {
        assert!(self.start.addr().is_multiple_of(self.layout.align()) && !self.start.is_null());
        // SAFETY: the block is live, and has this size.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.layout.size()) }
    }

    fn check(&mut self, count: usize) {
        let fill = self.fill;
        assert!(self.bytes().iter().take(count).all(|&byte| byte == fill), "a block changed");
    }

    fn refill(&mut self, fill: u8) {
        self.fill = fill;
        self.bytes().fill(fill);
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.check(usize::MAX);
        // SAFETY: it was allocated with this layout.
        unsafe { dealloc(self.start, self.layout) }
    }
}

fn random_size(random: &mut Rng) -> usize {
    let most = [40, 40, 600, 600, 3000][random.below(5) as usize];
    let most = if random.below(500) == 0 { 200_000 } else { most };
    1 + random.below(most) as usize
}

/// Allocates, resizes and frees at random, and gives how many blocks it checked.
fn churn(mut random: Rng) -> usize {
    let mut blocks: Vec<Option<Block>> = (0..MOST_LIVE).map(|_| None).collect();
    for step in 0..STEPS {
        // Now and then most go, so that whole slabs are given back.
        if step % 20_000 == 0 {
            blocks.iter_mut().skip(50).for_each(|block| *block = None);
        }
        let (size, fill) = (random_size(&mut random), step as u8);
        match &mut blocks[random.below(MOST_LIVE) as usize] {
            Some(block) if random.below(2) == 0 => {
                let old = block.layout;
                block.layout = Layout::from_size_align(size, old.align()).unwrap();
                // SAFETY: it was allocated with the old layout, and the size is not zero.
                block.start = unsafe { realloc(block.start, old, size) };
                block.check(old.size());
                block.refill(fill);
            }
            place => {
                let align = 1 << [0, 0, 2, 3, 4, 6, 12][random.below(7) as usize];
                let layout = Layout::from_size_align(size, align).unwrap();
                let is_zeroed = random.below(4) == 0;
                // SAFETY: the size is not zero.
                let start = unsafe { if is_zeroed { alloc_zeroed(layout) } else { alloc(layout) } };
                let block = place.insert(Block { start, layout, fill: 0 });
                block.check(if is_zeroed { size } else { 0 });
                block.refill(fill);
            }
        }
    }
    STEPS
}

/// Fills 40 MB with blocks of one size after another, and gives how many it made.
fn phases() -> usize {
    let phase = |size: usize| {
        let blocks: Vec<Box<[u8]>> = (0..40_000_000 / size).map(|_| vec![1; size].into()).collect();
        black_box(blocks).len()
    };
    [64, 400, 100_000, 128, 40_000_000].map(phase).iter().sum()
}

fn main() -> Result<()> {
    let sc = Context::new();
    match &*std::env::args().nth(1).unwrap_or_default() {
        "churn" => {
            // The tasks start from a heap that the driver has left untidy.
            let kept: Vec<String> = (0..5000).map(|n| "x".repeat(n % 700)).step_by(3).collect();
            sc.emit(&sc.range(0, 4, 1, 4).map(|seed| churn(Rng::new(seed as u64)) as u64).sum()?)?;
            sc.emit(&kept.iter().all(|text| text.bytes().all(|byte| byte == b'x')))
        }
        "phases" => sc.emit(&phases()),
        "refusal" => {
            let mut bytes = vec![7_u8; 1000];
            let refused =
                [1 << 30, isize::MAX as usize - 1000].map(|n| bytes.try_reserve(n).is_err());
            sc.emit(&(refused, bytes == [7; 1000]))
        }
        case => Err(format!("no case {case:?}").into()),
    }
}
