//! A driver's memory and globals at an action: how closures reach tasks.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use serde::{Deserialize, Serialize};
use wasmtime::{Global, Memory, Store, V128, Val, ValType};
use wisk_abi::{Fault, FaultCode};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::mapping::MemoryMapping;
use crate::Limits;
use crate::fault::{internal, io, over_limit};
use crate::limits::mib_to_bytes;

/// The unit in which snapshots travel between workers: one WebAssembly page.
const CHUNK: usize = 64 << 10;
/// The unit in which zeros are left out.
const PAGE: usize = 4 << 10;
const WRITE_OPERATION: &str = "write a snapshot";

type ChunkHash = [u8; 32];

/// A live instance, about to be copied.
pub(crate) struct InstanceImage<'a> {
    pub memory: &'a [u8],
    pub globals: Vec<u128>,
    pub clock_nanos: u64,
    pub descriptors_in_use: u32,
}

impl InstanceImage<'_> {
    /// The indices of the pages that are not all zeros.
    pub fn used_pages(&self) -> Vec<usize> {
        let pages = self.memory.chunks(PAGE).enumerate();
        pages.filter(|(_, page)| **page != [0; PAGE]).map(|(index, _)| index).collect()
    }

    /// Two drivers that are in the same state have the same hash.
    pub fn hash(&self, used_pages: &[usize]) -> u64 {
        let globals: Vec<_> = self.globals.iter().flat_map(|global| global.to_le_bytes()).collect();
        let start = xxh3_64_with_seed(&globals, self.memory.len() as u64);
        used_pages.chunk_by(|a, b| a + 1 == *b).fold(start, |hash, run| {
            let bytes = &self.memory[run[0] * PAGE..][..run.len() * PAGE];
            xxh3_64_with_seed(bytes, hash ^ run[0] as u64)
        })
    }
}

/// Where a snapshot's bytes go.
pub(crate) struct SnapshotFile {
    file: File,
    /// Gives the memory back to the worker when it is dropped.
    _reservation: Option<Box<dyn Send + Sync>>,
}

impl SnapshotFile {
    pub fn in_memory(reservation: Option<Box<dyn Send + Sync>>) -> io::Result<Self> {
        Ok(Self { file: unnamed_file()?, _reservation: reservation })
    }

    pub fn on_disk(folder: &Path) -> io::Result<Self> {
        std::fs::create_dir_all(folder)?;
        Ok(Self { file: tempfile::tempfile_in(folder)?, _reservation: None })
    }
}

pub(crate) struct Snapshot {
    /// Unique in this process.
    pub(super) id: u64,
    /// The memory from address 0, since a module may keep its statics below its stack. Zero pages
    /// are holes.
    storage: SnapshotFile,
    pub(super) memory_bytes: u64,
    /// How many descriptors may belong to files that the driver had open.
    pub(super) descriptors_in_use: u32,
    /// The chunks that are not all zeros, in order.
    chunks: Vec<u32>,
    globals: Vec<u128>,
    /// A reading of the driver's monotonic clock, and when it was taken.
    clock: (u64, Instant),
    hashes: OnceLock<Result<Vec<ChunkHash>, Fault>>,
}

/// Everything in a snapshot except its chunks' contents.
#[derive(Serialize, Deserialize)]
pub(crate) struct SnapshotManifest {
    memory_bytes: u64,
    chunks: Vec<(u32, ChunkHash)>,
    globals: Vec<u128>,
    clock_nanos: u64,
    descriptors_in_use: u32,
}

impl Snapshot {
    /// `used` are the image's [`InstanceImage::used_pages`]. `create` is given the size that the
    /// file can grow to, holes included, since a task that touches a hole allocates it.
    pub fn take(
        image: InstanceImage,
        used: &[usize],
        limits: &Limits,
        create: impl FnOnce(u64) -> io::Result<SnapshotFile>,
    ) -> Result<Self, Fault> {
        if (used.len() * PAGE) as u64 > mib_to_bytes(limits.snapshot_mb) {
            let what = format!(
                "the driver's memory holds {} MiB, which every task would inherit",
                (used.len() * PAGE) >> 20
            );
            return Err(over_limit(
                FaultCode::SnapshotLimit,
                what,
                "snapshot_mb",
                limits.snapshot_mb,
            ));
        }
        let file = create(used.last().map_or(0, |last| offset((last * PAGE / CHUNK) as u32 + 1)));
        let mut snapshot =
            Self::empty(file, image.memory.len() as u64, image.globals, image.clock_nanos)?;
        snapshot.descriptors_in_use = image.descriptors_in_use;
        for run in used.chunk_by(|a, b| a + 1 == *b) {
            let start = run[0] * PAGE;
            snapshot.write(start as u64, &image.memory[start..start + run.len() * PAGE])?;
        }
        Ok(snapshot)
    }

    /// A module's memory before it runs.
    pub fn from_segments(memory_bytes: u64, segments: &[(u64, &[u8])]) -> Result<Self, Fault> {
        let mut snapshot = Self::empty(SnapshotFile::in_memory(None), memory_bytes, Vec::new(), 0)?;
        segments.iter().try_for_each(|(address, bytes)| snapshot.write(*address, bytes))?;
        snapshot.chunks.sort_unstable();
        Ok(snapshot)
    }

    /// Rebuilds another worker's snapshot. `fetch` gives the contents of the chunks that it is
    /// asked for, which are only those that `previous` lacks.
    pub fn assemble(
        manifest: SnapshotManifest,
        previous: Option<&Self>,
        create: impl FnOnce(u64) -> io::Result<SnapshotFile>,
        mut fetch: impl FnMut(&[u32]) -> Result<Vec<u8>, Fault>,
    ) -> Result<Self, Fault> {
        const CHUNKS_PER_FETCH: usize = 64;
        let file = create(manifest.chunks.last().map_or(0, |(last, _)| offset(last + 1)));
        let mut snapshot =
            Self::empty(file, manifest.memory_bytes, manifest.globals, manifest.clock_nanos)?;
        snapshot.descriptors_in_use = manifest.descriptors_in_use;
        let known: HashMap<ChunkHash, u32> = match previous {
            Some(old) => old.hashes()?.iter().copied().zip(old.chunks.iter().copied()).collect(),
            None => HashMap::new(),
        };
        let mut missing = Vec::new();
        for (index, hash) in &manifest.chunks {
            match previous.zip(known.get(hash)) {
                Some((old, there)) => snapshot.write(offset(*index), &old.read(&[*there])?)?,
                None => missing.push(*index),
            }
        }
        for indices in missing.chunks(CHUNKS_PER_FETCH) {
            let contents = fetch(indices)?;
            if contents.len() != indices.len() * CHUNK {
                return Err(internal("a snapshot's chunks came short"));
            }
            for (index, chunk) in indices.iter().zip(contents.chunks(CHUNK)) {
                snapshot.write(offset(*index), chunk)?;
            }
        }
        let hashes;
        (snapshot.chunks, hashes) = manifest.chunks.into_iter().unzip();
        snapshot.hashes = Ok(hashes).into();
        Ok(snapshot)
    }

    pub fn manifest(&self) -> Result<SnapshotManifest, Fault> {
        Ok(SnapshotManifest {
            memory_bytes: self.memory_bytes,
            chunks: self.chunks.iter().copied().zip(self.hashes()?.iter().copied()).collect(),
            globals: self.globals.clone(),
            clock_nanos: self.clock_now(),
            descriptors_in_use: self.descriptors_in_use,
        })
    }

    /// The contents of these chunks, one after another.
    pub fn read(&self, indices: &[u32]) -> Result<Vec<u8>, Fault> {
        let mut contents = vec![0; indices.len() * CHUNK];
        for (index, chunk) in indices.iter().zip(contents.chunks_mut(CHUNK)) {
            self.storage
                .file
                .read_exact_at(chunk, offset(*index))
                .map_err(io("read a snapshot"))?;
        }
        Ok(contents)
    }

    /// Goes on from the driver's clock, so that an `Instant` which a closure captured stays in the past.
    pub(super) fn clock_now(&self) -> u64 {
        self.clock.0.saturating_add(self.clock.1.elapsed().as_nanos() as u64)
    }

    /// A new memory that shares this one's pages until it writes to them.
    pub(super) fn map(&self) -> io::Result<MemoryMapping> {
        let used = self.chunks.last().map_or(0, |last| offset(*last) as usize + CHUNK);
        MemoryMapping::new(&self.storage.file, used)
    }

    pub(super) fn read_at(&self, address: usize, bytes: &mut [u8]) -> io::Result<()> {
        self.storage.file.read_exact_at(bytes, address as u64)
    }

    /// Sets the memory size and the globals of a new instance, whose memory already has the contents.
    pub(super) fn restore<T>(
        &self,
        store: &mut Store<T>,
        memory: Memory,
        globals: &[Global],
    ) -> Result<(), Fault> {
        const OPERATION: &str = "restore a snapshot";
        let pages = (self.memory_bytes / CHUNK as u64).saturating_sub(memory.size(&*store));
        if pages > 0 {
            memory.grow(&mut *store, pages).map_err(io(OPERATION))?;
        }
        for (global, &bits) in globals.iter().zip(&self.globals) {
            let value = match global.ty(&*store).content() {
                ValType::I32 => Val::I32(bits as i32),
                ValType::I64 => Val::I64(bits as i64),
                ValType::F32 => Val::F32(bits as u32),
                ValType::F64 => Val::F64(bits as u64),
                _ => Val::V128(V128::from(bits)),
            };
            global.set(&mut *store, value).map_err(internal)?;
        }
        Ok(())
    }

    fn empty(
        storage: io::Result<SnapshotFile>,
        memory_bytes: u64,
        globals: Vec<u128>,
        clock_nanos: u64,
    ) -> Result<Self, Fault> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let storage = storage.map_err(io(WRITE_OPERATION))?;
        storage.file.set_len(memory_bytes).map_err(io(WRITE_OPERATION))?;
        let clock = (clock_nanos, Instant::now());
        let id = NEXT_ID.fetch_add(1, Relaxed);
        Ok(Self {
            id,
            storage,
            memory_bytes,
            descriptors_in_use: 0,
            chunks: Vec::new(),
            globals,
            clock,
            hashes: OnceLock::new(),
        })
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Fault> {
        let end = address + bytes.len() as u64;
        for chunk in (address / CHUNK as u64) as u32..end.div_ceil(CHUNK as u64) as u32 {
            if self.chunks.last() != Some(&chunk) {
                self.chunks.push(chunk);
            }
        }
        self.storage.file.write_all_at(bytes, address).map_err(io(WRITE_OPERATION))
    }

    /// The hashes are computed only if another worker asks for the snapshot.
    fn hashes(&self) -> Result<&[ChunkHash], Fault> {
        let hash = |index: &u32| Ok(blake3::hash(&self.read(&[*index])?).into());
        let hashes = self.hashes.get_or_init(|| self.chunks.iter().map(hash).collect());
        hashes.as_deref().map_err(Fault::clone)
    }
}

pub(super) fn global_bits(value: Val) -> u128 {
    match value {
        Val::I32(value) => value as u128,
        Val::I64(value) => value as u128,
        Val::F32(bits) => bits.into(),
        Val::F64(bits) => bits.into(),
        Val::V128(value) => value.as_u128(),
        // Modules with mutable references are refused.
        _ => 0,
    }
}

fn offset(chunk: u32) -> u64 {
    u64::from(chunk) * CHUNK as u64
}

#[cfg(target_os = "linux")]
fn unnamed_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("wisk-snapshot", rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

#[cfg(not(target_os = "linux"))]
fn unnamed_file() -> io::Result<File> {
    tempfile::tempfile()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn snapshot_of(memory: &[u8]) -> Snapshot {
        let image =
            InstanceImage { memory, globals: vec![7], clock_nanos: 0, descriptors_in_use: 0 };
        let used = image.used_pages();
        Snapshot::take(image, &used, &Limits::default(), |_| SnapshotFile::in_memory(None)).unwrap()
    }

    #[test]
    fn a_loop_sends_only_the_chunks_that_changed() {
        let mut memory = vec![0; 6 * CHUNK];
        (memory[0], memory[2 * CHUNK + 5], memory[5 * CHUNK - 1]) = (1, 2, 3);
        let mut copy = None;
        for expected in [vec![0, 2, 4], vec![2]] {
            let original = snapshot_of(&memory);
            let mut asked = Vec::new();
            let fetch = |indices: &[u32]| {
                asked.extend_from_slice(indices);
                original.read(indices)
            };
            let create = |_| SnapshotFile::on_disk(&std::env::temp_dir());
            let new =
                Snapshot::assemble(original.manifest().unwrap(), copy.as_ref(), create, fetch)
                    .unwrap();
            assert_eq!(asked, expected);
            assert!(new.read(&[0, 1, 2, 3, 4, 5]).unwrap() == memory);
            copy = Some(new);
            memory[2 * CHUNK] += 1;
        }
    }
}
