//! A store in a directory. `cap-std` keeps every operation inside it, whatever links it holds.

use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use cap_std::fs::{Dir, File, Metadata, MetadataExt};

use super::{
    AtomicFileWriter, FileStat, FileStore, FileSystemOps, FileType, PUT_IF_ABSENT_FILE,
    StoreBackend,
};
use crate::clock::{ClockAndRandom, SystemClock};
use crate::error::file_changed;
use crate::{ResourceMeter, path};

#[derive(Clone)]
pub(super) struct DirectoryStore {
    top: Arc<Dir>,
    address: String,
}

/// A path as [`FileStore::address`] would give it, even if its end does not exist yet.
pub(crate) fn canonical_address(path: &Path) -> io::Result<String> {
    let path = std::path::absolute(path)?;
    let real = path.ancestors().find_map(|ancestor| {
        Some(ancestor.canonicalize().ok()?.join(path.strip_prefix(ancestor).ok()?))
    });
    let real: PathBuf = real.unwrap_or(path);
    Ok(real.to_string_lossy().trim_end_matches('/').to_owned())
}

fn or_current_dir(key: &str) -> &str {
    if key.is_empty() { "." } else { key }
}

pub(crate) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}

fn to_file_stat(metadata: &Metadata) -> FileStat {
    let (kind, size) = match metadata.file_type() {
        kind if kind.is_file() => (FileType::File, metadata.len()),
        kind if kind.is_dir() => (FileType::Folder, 0),
        _ => (FileType::Other, 0),
    };
    let (seconds, nanos) = (metadata.mtime(), metadata.mtime_nsec());
    let modified = Some(seconds.saturating_mul(1000).saturating_add(nanos / 1_000_000));
    // No inode number: machines that share a network file system need not agree on it.
    FileStat { kind, size, modified, version: format!("{size}-{seconds}.{nanos}") }
}

impl DirectoryStore {
    pub fn open(location: &str) -> io::Result<Self> {
        let location = or_current_dir(location);
        let top = Arc::new(Dir::open_ambient_dir(location, cap_std::ambient_authority())?);
        Ok(Self { top, address: canonical_address(Path::new(location))? })
    }

    /// Runs `act`, and creates `key`'s folder if that is missing. It retries, since another process
    /// may remove the empty folder again.
    fn with_parent_folder<T>(&self, key: &str, act: impl Fn() -> io::Result<T>) -> io::Result<T> {
        use ErrorKind::{AlreadyExists, NotFound};
        for _ in 0..32 {
            match act() {
                Err(error) if error.kind() == NotFound => {}
                result => return result,
            }
            match self.top.create_dir_all(or_current_dir(path::split(key).0)) {
                Err(error) if matches!(error.kind(), NotFound | AlreadyExists) => {}
                result => result?,
            }
        }
        act()
    }

    fn move_file(&self, from: &str, to: &str) -> io::Result<bool> {
        self.with_parent_folder(to, || match self.top.rename(from, &self.top, to) {
            Err(error) if error.kind() == ErrorKind::NotFound && !self.top.exists(from) => {
                Ok(false)
            }
            result => result.map(|()| true),
        })
    }
}

impl FileStore for DirectoryStore {
    fn address(&self) -> &str {
        &self.address
    }

    fn with_meter(self: Arc<Self>, _meter: &Arc<dyn ResourceMeter>) -> Arc<dyn FileStore> {
        self
    }

    fn read_ahead_bytes(&self) -> u64 {
        0
    }

    fn follow_links(&self, key: &str) -> io::Result<String> {
        let is_link =
            |key: &str| self.top.symlink_metadata(key).is_ok_and(|found| found.is_symlink());
        let mut known = key;
        while !known.is_empty() {
            // A loop of links has no stable `ErrorKind`, and no retry would mend it.
            let real = if_present(self.top.canonicalize(known)).map_err(|error| {
                let mut ends = known.match_indices('/').map(|(end, _)| end).chain([known.len()]);
                let has_link = ends.any(|end| is_link(&known[..end]));
                if has_link { io::Error::new(ErrorKind::PermissionDenied, error) } else { error }
            })?;
            if let Some(real) = real {
                let real = real.to_str().ok_or(ErrorKind::InvalidFilename)?;
                let rest = key[known.len()..].trim_start_matches('/');
                return Ok(path::join(if real == "." { "" } else { real }, rest));
            }
            // Writing through a dangling link could create something where it points.
            if is_link(known) {
                return Err(io::Error::new(ErrorKind::PermissionDenied, "a link leads nowhere"));
            }
            known = path::split(known).0;
        }
        Ok(key.to_owned())
    }

    fn stat(&self, key: &str) -> io::Result<Option<FileStat>> {
        Ok(if_present(self.top.metadata(or_current_dir(key)))?.as_ref().map(to_file_stat))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<(String, FileStat)>> {
        let mut found = Vec::new();
        for entry in if_present(self.top.read_dir(or_current_dir(folder)))?.into_iter().flatten() {
            let entry = entry?;
            if let Some(metadata) = if_present(entry.metadata())? {
                found.push((
                    entry.file_name().to_string_lossy().into_owned(),
                    to_file_stat(&metadata),
                ));
            }
        }
        Ok(found)
    }

    fn read(
        &self,
        key: &str,
        version: &str,
        range: Range<u64>,
    ) -> io::Result<Box<dyn Read + Send>> {
        // Check before opening, because opening a pipe would block.
        let is_same = |stat: FileStat| stat.kind == FileType::File && stat.version == version;
        if !self.stat(key)?.is_some_and(is_same) {
            return Err(file_changed());
        }
        let mut file = if_present(self.top.open(key))?.ok_or_else(file_changed)?;
        file.seek(SeekFrom::Start(range.start))?;
        let length = range.end.saturating_sub(range.start);
        Ok(Box::new(VersionCheckedReader { file, version: version.to_owned() }.take(length)))
    }

    fn create(&self, key: &str, scratch: &str) -> io::Result<Box<dyn AtomicFileWriter>> {
        let file = self.with_parent_folder(scratch, || self.top.create(scratch))?;
        let (key, scratch) = (key.to_owned(), Some(scratch.to_owned()));
        Ok(Box::new(DirectoryFileWriter { directory: self.clone(), file, key, scratch }))
    }

    fn put(&self, key: &str, content: &[u8]) -> io::Result<()> {
        self.with_parent_folder(key, || self.top.write(key, content))
    }

    /// Renames a folder into place, which fails if one with a file is there. A hard link would do
    /// too, but some file systems have none.
    fn put_if_absent(&self, folder: &str, content: &[u8], durable: bool) -> io::Result<()> {
        let scratch = format!("{folder}-{:016x}", SystemClock.random());
        let record = path::join(&scratch, PUT_IF_ABSENT_FILE);
        let put = || {
            self.put(&record, content)?;
            if durable {
                self.sync(&record)?;
                self.sync(&scratch)?;
            }
            self.rename(&scratch, folder)
        };
        put().or_else(|error| {
            self.remove(&scratch)?;
            match error.kind() {
                ErrorKind::DirectoryNotEmpty | ErrorKind::AlreadyExists | ErrorKind::NotFound => {
                    Ok(())
                }
                _ => Err(error),
            }
        })
    }

    fn delete(&self, keys: &[String]) -> io::Result<()> {
        keys.iter().try_for_each(|key| if_present(self.top.remove_file(key)).map(drop))
    }

    fn remove(&self, key: &str) -> io::Result<()> {
        let removed = match if_present(self.top.symlink_metadata(key))? {
            Some(found) if found.is_dir() => self.top.remove_dir_all(key),
            Some(_) => self.top.remove_file(key),
            None => Ok(()),
        };
        if_present(removed).map(drop)
    }

    fn remove_if_empty(&self, folder: &str) {
        // This fails if the folder is not empty, as intended.
        let _ = self.top.remove_dir(folder);
    }

    fn sync(&self, key: &str) -> io::Result<()> {
        if_present(self.top.open(or_current_dir(key)))?.map_or(Ok(()), |file| file.sync_all())
    }

    fn backend(&self) -> StoreBackend<'_> {
        StoreBackend::FileSystem(self)
    }
}

impl FileSystemOps for DirectoryStore {
    fn create_folder(&self, key: &str) -> io::Result<()> {
        self.top.create_dir(key)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.top.rename(from, &self.top, to)
    }

    fn remove_folder(&self, key: &str) -> io::Result<()> {
        self.top.remove_dir(key)
    }
}

/// Notices a file that is rewritten in place while it is being read.
struct VersionCheckedReader {
    file: File,
    version: String,
}

impl Read for VersionCheckedReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        if to_file_stat(&self.file.metadata()?).version != self.version {
            return Err(file_changed());
        }
        Ok(count)
    }
}

struct DirectoryFileWriter {
    directory: DirectoryStore,
    file: File,
    key: String,
    /// Where the file lies until it is finished.
    scratch: Option<String>,
}

impl Write for DirectoryFileWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AtomicFileWriter for DirectoryFileWriter {
    #[cfg(target_os = "linux")]
    fn write_behind(&self, bytes: std::ops::Range<u64>) {
        // `DontNeed` starts writing the dirty pages, and drops only the clean ones.
        let len = std::num::NonZeroU64::new(bytes.end - bytes.start);
        let _ = rustix::fs::fadvise(&self.file, bytes.start, len, rustix::fs::Advice::DontNeed);
    }

    fn finish(&mut self, durable: bool) -> io::Result<()> {
        // The kernel's timestamps move in steps of milliseconds, so two files with the same name
        // and size could get the same version. Not every file system allows setting the time.
        let _ = self.file.try_clone()?.into_std().set_modified(SystemTime::now());
        if durable {
            self.file.sync_data()?;
        }
        if let Some(scratch) = self.scratch.as_ref().filter(|scratch| **scratch != self.key)
            && !self.directory.move_file(scratch, &self.key)?
        {
            return Err(io::Error::other("its scratch file was removed"));
        }
        self.scratch = None;
        Ok(())
    }

    fn buffered_bytes(&self) -> u64 {
        0
    }
}

impl Drop for DirectoryFileWriter {
    fn drop(&mut self) {
        if let Some(scratch) = &self.scratch {
            // If this fails, the file stays in the staging area, which is cleaned later.
            let _ = self.directory.top.remove_file(scratch);
        }
    }
}
