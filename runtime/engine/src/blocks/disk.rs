//! An attempt's scratch files. They have no names, so none outlives the process.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

pub(super) const EXTENT: usize = 2 << 20;
/// The kernel serialises writes to one file, so threads are spread over this many files.
const FILES: usize = 8;

#[derive(Default)]
pub(super) struct ScratchDisk {
    files: [Mutex<ScratchFile>; FILES],
    is_closing: AtomicBool,
}

#[derive(Default)]
struct ScratchFile {
    file: Option<Arc<File>>,
    end: u64,
    unused: Vec<u64>,
}

pub(super) struct Extent {
    file: Arc<File>,
    file_number: usize,
    offset: u64,
}

impl Extent {
    pub fn write(&self, at: usize, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, self.offset + at as u64)
    }

    pub fn read(&self, at: usize, bytes: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(bytes, self.offset + at as u64)
    }
}

impl ScratchDisk {
    pub fn allocate(&self, folder: &Path) -> io::Result<Extent> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static FILE_NUMBER: usize = THREADS.fetch_add(1, Relaxed) % FILES);
        let file_number = FILE_NUMBER.with(|number| *number);
        let mut extents = self.files[file_number].lock();
        let file = match &extents.file {
            Some(file) => Arc::clone(file),
            None => {
                std::fs::create_dir_all(folder)?;
                let file = Arc::new(tempfile::tempfile_in(folder)?);
                Arc::clone(extents.file.insert(file))
            }
        };
        let offset = extents.unused.pop().unwrap_or(extents.end);
        extents.end = extents.end.max(offset + EXTENT as u64);
        Ok(Extent { file, file_number, offset })
    }

    /// Stops punching holes for released extents. The files are about to close, which frees them faster.
    pub fn mark_closing(&self) {
        self.is_closing.store(true, Relaxed);
    }

    pub fn release(&self, extents: Vec<Extent>) {
        if self.is_closing.load(Relaxed) {
            return;
        }
        let adjoin = |a: &Extent, b: &Extent| {
            (a.file_number, a.offset + EXTENT as u64) == (b.file_number, b.offset)
        };
        for run in extents.chunk_by(adjoin) {
            punch_hole(&run[0].file, run[0].offset, (run.len() * EXTENT) as u64);
            let offsets = run.iter().rev().map(|extent| extent.offset);
            self.files[run[0].file_number].lock().unused.extend(offsets);
        }
    }
}

/// Returns the extents' space to the file system. Where that fails, reusing them still bounds the file.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn punch_hole(file: &File, offset: u64, len: u64) {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{FallocateFlags as Flags, fallocate};
        let _ = fallocate(file, Flags::PUNCH_HOLE | Flags::KEEP_SIZE, offset, len);
    }
}
