//! A run of bytes that only grows, in pages of memory or of a scratch file.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use memmap2::MmapMut;
use parking_lot::Mutex;
use wisk_abi::{Fault, FaultCode};

use super::disk::{Disk, EXTENT, Extent};
use crate::limits::mib;

/// The size of all but a run's first few pages: one huge page of memory, or one extent on disk.
const PAGE: usize = EXTENT;
/// Runs start on the heap and double, so that a small block takes little.
const MOST_ON_HEAP: u64 = 512 << 10;

/// A worker's room for blocks.
pub(crate) struct Space {
    memory_budget: u64,
    pub folder: PathBuf,
    /// By tenant, for as long as it has an attempt here.
    tenants_disk_used: Mutex<HashMap<Option<String>, Weak<AtomicU64>>>,
    pub memory_used: AtomicU64,
    pub disk_used: AtomicU64,
}

impl Space {
    pub fn new(memory_budget: u64, folder: PathBuf) -> Self {
        let (tenants_disk_used, memory_used, disk_used) = Default::default();
        Self { memory_budget, folder, tenants_disk_used, memory_used, disk_used }
    }

    /// `ceiling_mb` bounds the disk of all the tenant's attempts together.
    pub fn scratch_for(
        space: &Arc<Self>,
        tenant: Option<&str>,
        ceiling_mb: Option<u64>,
    ) -> Scratch {
        let mut tenants = space.tenants_disk_used.lock();
        tenants.retain(|_, used| used.strong_count() > 0);
        let known = tenants.entry(tenant.map(str::to_owned)).or_default();
        let tenant_disk_used = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&tenant_disk_used);
        Scratch { space: Arc::clone(space), disk: Disk::default(), tenant_disk_used, ceiling_mb }
    }

    fn take_memory(&self, bytes: usize) -> bool {
        let within = |used: u64| Some(used + bytes as u64).filter(|new| *new <= self.memory_budget);
        self.memory_used.fetch_update(Relaxed, Relaxed, within).is_ok()
    }
}

/// An attempt's share of the worker's room.
pub(crate) struct Scratch {
    space: Arc<Space>,
    pub(super) disk: Disk,
    tenant_disk_used: Arc<AtomicU64>,
    ceiling_mb: Option<u64>,
}

enum Page {
    Heap(Box<[u8]>),
    Mapped(MmapMut),
    Disk(Extent),
}

impl Page {
    fn len(&self) -> usize {
        match self {
            Self::Heap(bytes) => bytes.len(),
            Self::Mapped(_) | Self::Disk(_) => PAGE,
        }
    }
}

impl Scratch {
    /// The page that follows `so_far` bytes, when `wanted` more are waiting.
    fn allocate(&self, so_far: u64, wanted: usize) -> io::Result<Page> {
        let is_small = so_far + wanted as u64 <= MOST_ON_HEAP;
        let size = if is_small { wanted.max(so_far as usize) } else { PAGE };
        if !self.space.take_memory(size) {
            return self.allocate_on_disk();
        }
        if is_small {
            return Ok(Page::Heap(vec![0; size].into()));
        }
        let map = MmapMut::map_anon(PAGE)
            .inspect_err(|_| _ = self.space.memory_used.fetch_sub(PAGE as u64, Relaxed))?;
        // Only advice: it saves 511 page faults where the kernel takes it.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(Page::Mapped(map))
    }

    fn allocate_on_disk(&self) -> io::Result<Page> {
        let used = self.tenant_disk_used.fetch_add(PAGE as u64, Relaxed) + PAGE as u64;
        let extent = match self.ceiling_mb.filter(|ceiling| used > mib(*ceiling)) {
            None => self.disk.allocate(&self.space.folder),
            Some(ceiling) => Err(io::Error::other(Fault::new(
                FaultCode::TenantCeiling,
                format!("the tenant's jobs may have {ceiling} MiB of scratch space on each worker"),
            ))),
        };
        let extent =
            extent.inspect_err(|_| _ = self.tenant_disk_used.fetch_sub(PAGE as u64, Relaxed))?;
        self.space.disk_used.fetch_add(PAGE as u64, Relaxed);
        Ok(Page::Disk(extent))
    }

    fn release(&self, pages: impl Iterator<Item = Page>) {
        let mut extents = Vec::new();
        for page in pages {
            match page {
                Page::Disk(extent) => extents.push(extent),
                page => _ = self.space.memory_used.fetch_sub(page.len() as u64, Relaxed),
            }
        }
        let on_disk = (extents.len() * PAGE) as u64;
        self.disk.release(extents);
        self.tenant_disk_used.fetch_sub(on_disk, Relaxed);
        self.space.disk_used.fetch_sub(on_disk, Relaxed);
    }
}

pub(super) struct Pages {
    scratch: Arc<Scratch>,
    /// Each with the position of its first byte.
    pages: Vec<(u64, Page)>,
    len: u64,
}

impl Pages {
    pub fn new(scratch: Arc<Scratch>) -> Self {
        Self { scratch, pages: Vec::new(), len: 0 }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn append(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let has_room = |(start, page): &&mut (u64, Page)| start + page.len() as u64 > self.len;
            let Some((start, page)) = self.pages.last_mut().filter(has_room) else {
                self.pages.push((self.len, self.scratch.allocate(self.len, bytes.len())?));
                continue;
            };
            let at = (self.len - *start) as usize;
            let (piece, rest) = bytes.split_at(bytes.len().min(page.len() - at));
            match page {
                Page::Heap(memory) => memory[at..][..piece.len()].copy_from_slice(piece),
                Page::Mapped(memory) => memory[at..][..piece.len()].copy_from_slice(piece),
                Page::Disk(extent) => extent.write(at, piece)?,
            }
            self.len += piece.len() as u64;
            bytes = rest;
        }
        Ok(())
    }

    /// The range must lie within what was appended.
    pub fn read(&self, mut position: u64, mut buffer: &mut [u8]) -> io::Result<()> {
        let first = self.pages.partition_point(|(start, _)| *start <= position).saturating_sub(1);
        for (start, page) in &self.pages[first..] {
            if buffer.is_empty() {
                break;
            }
            let at = (position - start) as usize;
            let (piece, rest) = buffer.split_at_mut(buffer.len().min(page.len() - at));
            match page {
                Page::Heap(memory) => piece.copy_from_slice(&memory[at..][..piece.len()]),
                Page::Mapped(memory) => piece.copy_from_slice(&memory[at..][..piece.len()]),
                Page::Disk(extent) => extent.read(at, piece)?,
            }
            position += piece.len() as u64;
            buffer = rest;
        }
        Ok(())
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        self.scratch.release(self.pages.drain(..).map(|(_, page)| page));
    }
}
