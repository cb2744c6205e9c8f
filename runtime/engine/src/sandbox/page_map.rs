//! Asks the kernel which pages of a private mapping were written to.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
const FILE_BACKED: u64 = 1 << 61;

/// A file in the format of Linux's `/proc/self/pagemap`.
pub(super) struct PageMap(pub File);

impl PageMap {
    /// The ranges of `bytes`, which must be whole pages, that may differ from what was mapped. If
    /// the page map cannot be read, that is all of them.
    pub fn written(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let page = rustix::param::page_size();
        let mut entries = vec![[0; 8]; bytes.len() / page];
        let first = (bytes.as_ptr().addr() / page * 8) as u64;
        let is_known = self.0.read_exact_at(entries.as_flattened_mut(), first).is_ok();

        let mut runs: Vec<Range<usize>> = Vec::new();
        for (entry, start) in entries.into_iter().map(u64::from_ne_bytes).zip((0..).step_by(page)) {
            if !is_known || entry & SWAPPED != 0 || entry & (PRESENT | FILE_BACKED) == PRESENT {
                match runs.last_mut().filter(|run| run.end == start) {
                    Some(run) => run.end += page,
                    None => runs.push(start..start + page),
                }
            }
        }
        runs
    }
}
