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
use wisk_abi::{Fault, code};

use super::{Digest, check, compiler, rewrite};
use crate::Limits;
use crate::fault::{internal, io};
use crate::sandbox::{Program, Runtime, Snapshot};
use crate::stop::{POLL, Stop};

const KEPT_IN_MEMORY: usize = 32;
/// Beyond this, the files that were used longest ago go…
const KEPT_ON_DISK: u64 = 4 << 30;
/// …unless they are so new that another process may be at work on them.
const SPARED: Duration = Duration::from_secs(3600);
/// Changes whenever [`rewrite::for_snapshots`] does.
const REWRITE_VERSION: u32 = 1;

pub(crate) struct Programs {
    runtime: Runtime,
    limits: Limits,
    folder: PathBuf,
    engine_version: u64,
    /// The latest used first.
    loaded: Mutex<VecDeque<(Digest, Arc<Program>)>>,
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
        digest: Digest,
        stop: &Stop,
        fetch: impl FnOnce() -> Result<Vec<u8>, Fault>,
    ) -> Result<Arc<Program>, Fault> {
        if let Some(program) = self.recall(digest) {
            return Ok(program);
        }
        let _lock = self.lock(digest, stop)?;
        if let Some(program) = self.recall(digest) {
            return Ok(program);
        }

        // Whatever is missing, damaged or stale is made again.
        let stored = self.wasm(digest).ok().filter(|wasm| Digest::of(wasm) == digest);
        let program = match stored.as_deref().map(|wasm| self.load(digest, wasm)) {
            Some(Ok(program)) => program,
            _ => {
                let wasm = stored.map_or_else(fetch, Ok)?;
                self.compile(digest, &wasm, stop)?;
                self.load(digest, &wasm)?
            }
        };
        let mut loaded = self.loaded.lock();
        loaded.push_front((digest, Arc::clone(&program)));
        loaded.truncate(KEPT_IN_MEMORY);
        Ok(program)
    }

    /// The bytes of a module that was compiled here.
    pub fn wasm(&self, digest: Digest) -> Result<Vec<u8>, Fault> {
        fs::read(self.path(digest, "wasm")).map_err(io("read a module from the compile cache"))
    }

    fn recall(&self, digest: Digest) -> Option<Arc<Program>> {
        let mut loaded = self.loaded.lock();
        let index = loaded.iter().position(|(known, _)| *known == digest)?;
        let entry = loaded.remove(index)?;
        loaded.push_front(entry.clone());
        Some(entry.1)
    }

    fn load(&self, digest: Digest, wasm: &[u8]) -> Result<Arc<Program>, Fault> {
        check::check_size(wasm, &self.limits)?;
        let memory = rewrite::initial_memory(wasm)?;
        let initial = Snapshot::of_segments(memory.bytes, &memory.segments)?;
        let compiled = self.compiled_path(digest);
        for path in [&compiled, &self.path(digest, "wasm")] {
            // It only guides pruning.
            let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
        }
        self.runtime.load(&compiled, initial).map(Arc::new)
    }

    fn compile(&self, digest: Digest, wasm: &[u8], stop: &Stop) -> Result<(), Fault> {
        if Digest::of(wasm) != digest {
            return Err(internal(format!("the bytes given for module {digest} are not its own")));
        }
        check::check_module(wasm, &self.limits)?;
        let _ = self.prune();

        const DOING: &str = "write to the compile cache";
        let create = || NamedTempFile::new_in(&self.folder).map_err(io(DOING));
        let (mut source, compiled) = (create()?, create()?);
        source.write_all(wasm).map_err(io(DOING))?;
        compiler::compile(source.path(), compiled.as_file(), &self.limits, stop)?;
        // Machine code that a crash left half written must never have its final name.
        compiled.as_file().sync_all().map_err(io(DOING))?;
        compiled.persist(self.compiled_path(digest)).map_err(io(DOING))?;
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

    fn compiled_path(&self, digest: Digest) -> PathBuf {
        self.path(digest, &format!("{:016x}.cwasm", self.engine_version))
    }

    fn path(&self, digest: Digest, ending: &str) -> PathBuf {
        self.folder.join(format!("{digest}.{ending}"))
    }
}

/// Whoever can write to the cache can run code outside the sandbox.
fn make_private(folder: &Path) -> Result<(), Fault> {
    let shown = folder.display();
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    let metadata = made
        .and_then(|()| fs::metadata(folder))
        .map_err(io(&format!("create the compile cache {shown}")))?;
    let is_ours = [0, rustix::process::geteuid().as_raw()].contains(&metadata.uid());
    if !is_ours || metadata.mode() & 0o002 != 0 {
        let message = format!(
            "other users can write to the compile cache {shown}; choose another with --cache-dir"
        );
        return Err(Fault::new(code::IO, message));
    }
    Ok(())
}
