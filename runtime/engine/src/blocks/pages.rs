//! An append-only buffer, in pages of memory or of a scratch file.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use memmap2::MmapMut;
use parking_lot::Mutex;
use wisk_abi::{Fault, FaultCode};

use super::disk::{EXTENT, Extent, ScratchDisk};
use crate::limits::mib_to_bytes;

/// The size of all but a buffer's first few pages: one huge page of memory, or one extent on disk.
const PAGE: usize = EXTENT;
/// A buffer's first pages are on the heap and double in size, so that a small block takes little.
const MAX_HEAP_BYTES: u64 = 512 << 10;

/// The memory and disk that a worker's blocks use, and the limit on that memory.
pub(crate) struct BlockBudget {
    memory_budget: u64,
    pub folder: PathBuf,
    /// The disk that each tenant uses, for as long as it has an attempt here.
    tenants_disk_used: Mutex<HashMap<Option<String>, Weak<AtomicU64>>>,
    pub memory_used: AtomicU64,
    pub disk_used: AtomicU64,
}

impl BlockBudget {
    pub fn new(memory_budget: u64, folder: PathBuf) -> Self {
        let (tenants_disk_used, memory_used, disk_used) = Default::default();
        Self { memory_budget, folder, tenants_disk_used, memory_used, disk_used }
    }

    /// `ceiling_mb` bounds the disk of all the tenant's attempts together.
    pub fn scratch_for_tenant(
        block_budget: &Arc<Self>,
        tenant: Option<&str>,
        ceiling_mb: Option<u64>,
    ) -> ScratchSpace {
        let mut tenants = block_budget.tenants_disk_used.lock();
        tenants.retain(|_, used| used.strong_count() > 0);
        let known = tenants.entry(tenant.map(str::to_owned)).or_default();
        let tenant_disk_used = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&tenant_disk_used);
        ScratchSpace {
            block_budget: Arc::clone(block_budget),
            disk: ScratchDisk::default(),
            tenant_disk_used,
            ceiling_mb,
        }
    }

    fn try_reserve_memory(&self, bytes: usize) -> bool {
        let within = |used: u64| Some(used + bytes as u64).filter(|new| *new <= self.memory_budget);
        self.memory_used.fetch_update(Relaxed, Relaxed, within).is_ok()
    }
}

/// Allocates one attempt's pages within the worker's budget and the tenant's ceiling.
pub(crate) struct ScratchSpace {
    block_budget: Arc<BlockBudget>,
    pub(super) disk: ScratchDisk,
    tenant_disk_used: Arc<AtomicU64>,
    ceiling_mb: Option<u64>,
}

enum BufferPage {
    Heap(Box<[u8]>),
    Mapped(MmapMut),
    Disk(Extent),
}

impl BufferPage {
    fn len(&self) -> usize {
        match self {
            Self::Heap(bytes) => bytes.len(),
            Self::Mapped(_) | Self::Disk(_) => PAGE,
        }
    }
}

impl ScratchSpace {
    /// Allocates the next page of a buffer that holds `current_len` bytes and has `wanted` more to write.
    fn allocate(&self, current_len: u64, wanted: usize) -> io::Result<BufferPage> {
        let is_small = current_len + wanted as u64 <= MAX_HEAP_BYTES;
        let size = if is_small { wanted.max(current_len as usize) } else { PAGE };
        if !self.block_budget.try_reserve_memory(size) {
            return self.allocate_on_disk();
        }
        if is_small {
            return Ok(BufferPage::Heap(vec![0; size].into()));
        }
        let map = MmapMut::map_anon(PAGE)
            .inspect_err(|_| _ = self.block_budget.memory_used.fetch_sub(PAGE as u64, Relaxed))?;
        // A huge page saves 511 page faults. The kernel is free to ignore the advice.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(BufferPage::Mapped(map))
    }

    fn allocate_on_disk(&self) -> io::Result<BufferPage> {
        let used = self.tenant_disk_used.fetch_add(PAGE as u64, Relaxed) + PAGE as u64;
        let extent = match self.ceiling_mb.filter(|ceiling| used > mib_to_bytes(*ceiling)) {
            None => self.disk.allocate(&self.block_budget.folder),
            Some(ceiling) => Err(io::Error::other(Fault::new(
                FaultCode::TenantCeiling,
                format!("the tenant's jobs may have {ceiling} MiB of scratch space on each worker"),
            ))),
        };
        let extent =
            extent.inspect_err(|_| _ = self.tenant_disk_used.fetch_sub(PAGE as u64, Relaxed))?;
        self.block_budget.disk_used.fetch_add(PAGE as u64, Relaxed);
        Ok(BufferPage::Disk(extent))
    }

    fn release(&self, pages: impl Iterator<Item = BufferPage>) {
        let mut extents = Vec::new();
        for page in pages {
            match page {
                BufferPage::Disk(extent) => extents.push(extent),
                page => _ = self.block_budget.memory_used.fetch_sub(page.len() as u64, Relaxed),
            }
        }
        let on_disk = (extents.len() * PAGE) as u64;
        self.disk.release(extents);
        self.tenant_disk_used.fetch_sub(on_disk, Relaxed);
        self.block_budget.disk_used.fetch_sub(on_disk, Relaxed);
    }
}

pub(super) struct PagedBuffer {
    scratch: Arc<ScratchSpace>,
    /// Each page with the position of its first byte.
    pages: Vec<(u64, BufferPage)>,
    len: u64,
}

impl PagedBuffer {
    pub fn new(scratch: Arc<ScratchSpace>) -> Self {
        Self { scratch, pages: Vec::new(), len: 0 }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn append(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let has_room =
                |(start, page): &&mut (u64, BufferPage)| start + page.len() as u64 > self.len;
            let Some((start, page)) = self.pages.last_mut().filter(has_room) else {
                self.pages.push((self.len, self.scratch.allocate(self.len, bytes.len())?));
                continue;
            };
            let at = (self.len - *start) as usize;
            let (piece, rest) = bytes.split_at(bytes.len().min(page.len() - at));
            match page {
                BufferPage::Heap(memory) => memory[at..][..piece.len()].copy_from_slice(piece),
                BufferPage::Mapped(memory) => memory[at..][..piece.len()].copy_from_slice(piece),
                BufferPage::Disk(extent) => extent.write(at, piece)?,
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
                BufferPage::Heap(memory) => piece.copy_from_slice(&memory[at..][..piece.len()]),
                BufferPage::Mapped(memory) => piece.copy_from_slice(&memory[at..][..piece.len()]),
                BufferPage::Disk(extent) => extent.read(at, piece)?,
            }
            position += piece.len() as u64;
            buffer = rest;
        }
        Ok(())
    }
}

impl Drop for PagedBuffer {
    fn drop(&mut self) {
        self.scratch.release(self.pages.drain(..).map(|(_, page)| page));
    }
}
