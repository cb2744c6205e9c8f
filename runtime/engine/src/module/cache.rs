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

use super::{Digest, Variant, check, compiler, rewrite};
use crate::Limits;
use crate::fault::{internal, io};
use crate::resources::JobResources;
use crate::sandbox::{Program, Runtime, Snapshot};
use crate::stop::{POLL, Stop};

const KEPT_IN_MEMORY: usize = 32;
const BYTES_KEPT_IN_MEMORY: u64 = 256 << 20;
/// Beyond this, the files that were used longest ago go…
const KEPT_ON_DISK: u64 = 4 << 30;
/// …unless they are so new that another process may be at work on them.
const SPARED: Duration = Duration::from_secs(3600);
/// Changes whenever a rewrite does, or what a module is checked for.
const REWRITE_VERSION: u32 = 5;

pub(crate) struct Programs {
    runtime: Runtime,
    limits: Limits,
    folder: PathBuf,
    engine_version: u64,
    /// The latest used first.
    loaded: Mutex<VecDeque<Loaded>>,
}

#[derive(Clone)]
struct Loaded {
    variant: Variant,
    program: Arc<Program>,
    /// The most memory that it can come to hold: reading a gap in its data fills that gap for good.
    bytes: u64,
}

impl Programs {
    pub fn new(folder: PathBuf, limits: &Limits) -> Result<Self, Fault> {
        make_private(&folder)?;
        let runtime = Runtime::new(limits)?;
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
        variant: Variant,
        resources: &JobResources,
        stop: &Stop,
        fetch: impl FnOnce() -> Result<Vec<u8>, Fault>,
    ) -> Result<Arc<Program>, Fault> {
        let digest = variant.digest;
        if let Some(program) = self.recall(variant) {
            return Ok(program);
        }
        let _lock = self.lock(digest, stop)?;
        if let Some(program) = self.recall(variant) {
            return Ok(program);
        }

        // Whatever is missing, damaged or stale is made again.
        let stored = self.wasm(digest).ok().filter(|wasm| Digest::of(wasm) == digest);
        let new = match stored.as_deref().map(|wasm| self.load(variant, wasm)) {
            Some(Ok(loaded)) => loaded,
            _ => {
                let wasm = stored.map_or_else(fetch, Ok)?;
                self.compile(variant, &wasm, resources, stop)?;
                self.load(variant, &wasm)?
            }
        };
        let (mut loaded, mut room) = (self.loaded.lock(), BYTES_KEPT_IN_MEMORY);
        loaded.push_front(new.clone());
        loaded.retain(|entry| room.checked_sub(entry.bytes).map(|left| room = left).is_some());
        loaded.truncate(KEPT_IN_MEMORY);
        Ok(new.program)
    }

    /// The bytes of a module that was compiled here.
    pub fn wasm(&self, digest: Digest) -> Result<Vec<u8>, Fault> {
        fs::read(self.path(digest, "wasm")).map_err(io("read a module from the compile cache"))
    }

    /// A module that is loaded already.
    pub fn recall(&self, variant: Variant) -> Option<Arc<Program>> {
        let mut loaded = self.loaded.lock();
        let index = loaded.iter().position(|entry| entry.variant == variant)?;
        let entry = loaded.remove(index)?;
        loaded.push_front(entry.clone());
        Some(entry.program)
    }

    fn load(&self, variant: Variant, wasm: &[u8]) -> Result<Loaded, Fault> {
        let digest = variant.digest;
        check::check_size(wasm, &self.limits)?;
        let compiled = self.compiled_path(variant);
        let sealed = fs::read(&compiled).map_err(io("read from the compile cache"))?;
        // wasmtime would run damaged machine code as it is.
        if sealed.split_last_chunk().is_none_or(|(code, found)| *found != seal(digest, code)) {
            return Err(Fault::new(FaultCode::Io, format!("{} is damaged", compiled.display())));
        }
        let memory = rewrite::initial_memory(wasm)?;
        let initial = Snapshot::of_segments(memory.bytes, &memory.segments)?;
        for path in [&compiled, &self.path(digest, "wasm")] {
            // It only guides pruning.
            let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
        }
        let program = Arc::new(self.runtime.load(&compiled, initial)?);
        Ok(Loaded { variant, program, bytes: wasm.len() as u64 + memory.data_end() })
    }

    fn compile(
        &self,
        variant: Variant,
        wasm: &[u8],
        resources: &JobResources,
        stop: &Stop,
    ) -> Result<(), Fault> {
        let Variant { digest, is_profiled } = variant;
        if Digest::of(wasm) != digest {
            return Err(internal(format!("the bytes given for module {digest} are not its own")));
        }
        let _ = self.prune();

        const DOING: &str = "write to the compile cache";
        let create = || NamedTempFile::new_in(&self.folder).map_err(io(DOING));
        let (mut source, mut compiled) = (create()?, create()?);
        compiler::compile(wasm, is_profiled, compiled.as_file(), &self.limits, resources, stop)?;
        let code = fs::read(compiled.path()).map_err(io(DOING))?;
        compiled.write_all(&seal(digest, &code)).map_err(io(DOING))?;
        source.write_all(wasm).map_err(io(DOING))?;
        compiled.persist(self.compiled_path(variant)).map_err(io(DOING))?;
        source.persist(self.path(digest, "wasm")).map_err(io(DOING))?;
        Ok(())
    }

    /// Lets one thread of one process compile a module while the others wait for it.
    fn lock(&self, digest: Digest, stop: &Stop) -> Result<File, Fault> {
        const DOING: &str = "lock the compile cache";
        make_private(&self.folder)?;
        let file = File::create(self.path(digest, "lock")).map_err(io(DOING))?;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) => std::thread::sleep(POLL),
                Err(TryLockError::Error(error)) => return Err(io(DOING)(error)),
            }
            stop.check()?;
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
            if total > KEPT_ON_DISK && age > SPARED {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    fn compiled_path(&self, variant: Variant) -> PathBuf {
        let mark = if variant.is_profiled { ".profiled" } else { "" };
        self.path(variant.digest, &format!("{:016x}{mark}.cwasm", self.engine_version))
    }

    fn path(&self, digest: Digest, ending: &str) -> PathBuf {
        self.folder.join(format!("{digest}.{ending}"))
    }
}

/// Follows a module's machine code in its file.
fn seal(digest: Digest, code: &[u8]) -> [u8; 8] {
    xxh3_64_with_seed(code, xxh3_64(&digest.0)).to_le_bytes()
}

/// Whoever can write to the cache can run code outside the sandbox.
fn make_private(folder: &Path) -> Result<(), Fault> {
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
