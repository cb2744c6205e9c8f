//! Keeps compiled modules: the latest in memory, the rest on disk by digest and engine version.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tempfile::NamedTempFile;
use wisk_abi::{Fault, FaultCode};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{check, compiler, rewrite};
use crate::Limits;
use crate::cancellation::{CancelToken, POLL_INTERVAL};
use crate::digest::{Digest, ModuleVariant};
use crate::fault::{internal, io};
use crate::resources::JobResources;
use crate::sandbox::{CompiledModule, Snapshot, WasmRuntime};

const MAX_MODULES_IN_MEMORY: usize = 32;
const MAX_BYTES_IN_MEMORY: u64 = 256 << 20;
/// When the cache on disk is larger than this, the least recently used files are deleted.
const MAX_BYTES_ON_DISK: u64 = 4 << 30;
/// A newer file is never deleted, since another process may be working on it.
const MIN_AGE_TO_PRUNE: Duration = Duration::from_hours(1);
/// Increase this whenever the rewrite or the checks of a module change.
const REWRITE_VERSION: u32 = 5;

pub(crate) struct ModuleCache {
    runtime: WasmRuntime,
    limits: Limits,
    folder: PathBuf,
    engine_version: u64,
    /// The most recently used first.
    loaded: Mutex<VecDeque<CacheEntry>>,
}

#[derive(Clone)]
struct CacheEntry {
    variant: ModuleVariant,
    module: Arc<CompiledModule>,
    /// The most memory that the module can come to hold. Reading a gap in its data allocates that
    /// gap for good.
    bytes: u64,
}

impl ModuleCache {
    pub fn new(folder: PathBuf, limits: &Limits) -> Result<Self, Fault> {
        ensure_private_folder(&folder)?;
        let runtime = WasmRuntime::new(limits)?;
        let mut hasher = DefaultHasher::new();
        (REWRITE_VERSION, runtime.engine().precompile_compatibility_hash()).hash(&mut hasher);
        let engine_version = hasher.finish();
        Ok(Self {
            runtime,
            limits: limits.clone(),
            folder,
            engine_version,
            loaded: Mutex::default(),
        })
    }

    /// Calls `fetch` only for a module that the cache lacks.
    pub fn get(
        &self,
        variant: ModuleVariant,
        resources: &JobResources,
        cancel_token: &CancelToken,
        fetch: impl FnOnce() -> Result<Vec<u8>, Fault>,
    ) -> Result<Arc<CompiledModule>, Fault> {
        let digest = variant.digest;
        if let Some(module) = self.get_if_loaded(variant) {
            return Ok(module);
        }
        let _lock = self.lock(digest, cancel_token)?;
        if let Some(module) = self.get_if_loaded(variant) {
            return Ok(module);
        }

        // A cached file that is missing, damaged or stale is made again.
        let stored = self.wasm(digest).ok().filter(|wasm| Digest::from_bytes(wasm) == digest);
        let new = match stored.as_deref().map(|wasm| self.load(variant, wasm)) {
            Some(Ok(loaded)) => loaded,
            _ => {
                let wasm = stored.map_or_else(fetch, Ok)?;
                self.compile(variant, &wasm, resources, cancel_token)?;
                self.load(variant, &wasm)?
            }
        };
        let (mut loaded, mut bytes_left) = (self.loaded.lock(), MAX_BYTES_IN_MEMORY);
        loaded.push_front(new.clone());
        loaded.retain(|entry| {
            bytes_left.checked_sub(entry.bytes).map(|left| bytes_left = left).is_some()
        });
        loaded.truncate(MAX_MODULES_IN_MEMORY);
        Ok(new.module)
    }

    /// The bytes of a module that was compiled here.
    pub fn wasm(&self, digest: Digest) -> Result<Vec<u8>, Fault> {
        fs::read(self.path(digest, "wasm")).map_err(io("read a module from the compile cache"))
    }

    pub fn get_if_loaded(&self, variant: ModuleVariant) -> Option<Arc<CompiledModule>> {
        let mut loaded = self.loaded.lock();
        let index = loaded.iter().position(|entry| entry.variant == variant)?;
        let entry = loaded.remove(index)?;
        loaded.push_front(entry.clone());
        Some(entry.module)
    }

    fn load(&self, variant: ModuleVariant, wasm: &[u8]) -> Result<CacheEntry, Fault> {
        let digest = variant.digest;
        check::check_size(wasm, &self.limits)?;
        let compiled = self.compiled_path(variant);
        let contents = fs::read(&compiled).map_err(io("read from the compile cache"))?;
        // wasmtime would run damaged machine code as it is.
        if contents.split_last_chunk().is_none_or(|(code, found)| *found != checksum(digest, code))
        {
            return Err(Fault::new(FaultCode::Io, format!("{} is damaged", compiled.display())));
        }
        let memory = rewrite::initial_memory(wasm)?;
        let initial = Snapshot::from_segments(memory.bytes, &memory.segments)?;
        for path in [&compiled, &self.path(digest, "wasm")] {
            // The time only guides pruning, so a failure does no harm.
            let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
        }
        let module = Arc::new(self.runtime.load(&compiled, initial)?);
        Ok(CacheEntry { variant, module, bytes: wasm.len() as u64 + memory.data_end() })
    }

    fn compile(
        &self,
        variant: ModuleVariant,
        wasm: &[u8],
        resources: &JobResources,
        cancel_token: &CancelToken,
    ) -> Result<(), Fault> {
        let ModuleVariant { digest, is_profiled } = variant;
        if Digest::from_bytes(wasm) != digest {
            return Err(internal(format!("the bytes given for module {digest} are not its own")));
        }
        let _ = self.prune();

        const OPERATION: &str = "write to the compile cache";
        let create = || NamedTempFile::new_in(&self.folder).map_err(io(OPERATION));
        let (mut source, mut compiled) = (create()?, create()?);
        compiler::compile(
            wasm,
            is_profiled,
            compiled.as_file(),
            &self.limits,
            resources,
            cancel_token,
        )?;
        let code = fs::read(compiled.path()).map_err(io(OPERATION))?;
        compiled.write_all(&checksum(digest, &code)).map_err(io(OPERATION))?;
        source.write_all(wasm).map_err(io(OPERATION))?;
        compiled.persist(self.compiled_path(variant)).map_err(io(OPERATION))?;
        source.persist(self.path(digest, "wasm")).map_err(io(OPERATION))?;
        Ok(())
    }

    /// Lets one thread of one process compile a module while the others wait for it.
    fn lock(&self, digest: Digest, cancel_token: &CancelToken) -> Result<File, Fault> {
        const OPERATION: &str = "lock the compile cache";
        ensure_private_folder(&self.folder)?;
        let file = File::create(self.path(digest, "lock")).map_err(io(OPERATION))?;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) => std::thread::sleep(POLL_INTERVAL),
                Err(TryLockError::Error(error)) => return Err(io(OPERATION)(error)),
            }
            cancel_token.check()?;
        }
    }

    fn prune(&self) -> std::io::Result<()> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let (path, metadata) = entry.and_then(|entry| Ok((entry.path(), entry.metadata()?)))?;
            if path.extension().is_some_and(|end| end == "wasm" || end == "cwasm" || end == "lock")
            {
                files.push((
                    metadata.modified()?.elapsed().unwrap_or_default(),
                    metadata.len(),
                    path,
                ));
            }
        }
        files.sort();
        let mut total = 0;
        for (age, bytes, path) in files {
            total += bytes;
            if total > MAX_BYTES_ON_DISK && age > MIN_AGE_TO_PRUNE {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    fn compiled_path(&self, variant: ModuleVariant) -> PathBuf {
        let mark = if variant.is_profiled { ".profiled" } else { "" };
        self.path(variant.digest, &format!("{:016x}{mark}.cwasm", self.engine_version))
    }

    fn path(&self, digest: Digest, extension: &str) -> PathBuf {
        self.folder.join(format!("{digest}.{extension}"))
    }
}

/// The checksum that is appended to a module's machine code in its file.
fn checksum(digest: Digest, code: &[u8]) -> [u8; 8] {
    xxh3_64_with_seed(code, xxh3_64(&digest.0)).to_le_bytes()
}

/// Whoever can write to the cache can run code outside the sandbox.
fn ensure_private_folder(folder: &Path) -> Result<(), Fault> {
    let shown = folder.display();
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    let metadata = made
        .and_then(|()| fs::metadata(folder))
        .map_err(io(&format!("create the compile cache {shown}")))?;
    let is_ours = [0, rustix::process::geteuid().as_raw()].contains(&metadata.uid());
    if !is_ours || metadata.mode() & 0o022 != 0 {
        let message = format!(
            "other users can write to the compile cache {shown}; choose another with --cache-dir"
        );
        return Err(Fault::new(FaultCode::Io, message));
    }
    Ok(())
}
