//! The interface that a directory, a bucket and HDFS all implement.
//!
//! A *key* is a normalized path from the store's top. Folders appear when a file is put in them.

#[cfg(feature = "s3")]
mod bucket;
mod directory;
#[cfg(feature = "hdfs")]
mod hdfs;
mod open;
#[cfg(any(feature = "hdfs", feature = "s3"))]
mod request;

use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::Arc;

use crate::ResourceMeter;
use crate::error::file_changed;

pub(crate) use directory::{canonical_address, if_present};
pub(crate) use open::open;

/// The folder at the top of every store for files that are written but not yet published.
pub(crate) const STAGING_FOLDER: &str = ".wisk-staging";
/// The name of the file that [`FileStore::put_if_absent`] writes.
pub(crate) const PUT_IF_ABSENT_FILE: &str = "record";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum FileType {
    File,
    Folder,
    /// A link that was not followed, a pipe or a device.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FileStat {
    pub kind: FileType,
    pub size: u64,
    /// In milliseconds since 1970.
    pub modified: Option<i64>,
    pub version: String,
}

impl FileStat {
    pub const FOLDER: Self =
        Self { kind: FileType::Folder, size: 0, modified: None, version: String::new() };
}

/// A file being written. It appears whole when finished, and leaves nothing if dropped.
pub(crate) trait AtomicFileWriter: Write + Send {
    /// Starts writing these bytes to the disk, so that a durable finish has less to wait for.
    fn write_behind(&self, _bytes: std::ops::Range<u64>) {}

    /// With `durable`, the bytes survive a power cut.
    fn finish(&mut self, durable: bool) -> io::Result<()>;
    /// The bytes that the writer holds in memory.
    fn buffered_bytes(&self) -> u64;
}

pub(crate) trait FileStore: Send + Sync {
    /// An absolute path or a URL, for comparing stores.
    fn address(&self) -> &str;
    /// The same store, but its slow requests are abandoned once the sandbox must stop.
    fn with_meter(self: Arc<Self>, meter: &Arc<dyn ResourceMeter>) -> Arc<dyn FileStore>;
    /// The most that a reader fetches ahead, and the least that is worth a request of its own.
    fn read_ahead_bytes(&self) -> u64;

    /// The key with every link followed, as far as it exists.
    fn follow_links(&self, key: &str) -> io::Result<String>;
    fn stat(&self, key: &str) -> io::Result<Option<FileStat>>;
    /// Lists a folder in no order, without following links. A missing folder is empty.
    fn list(&self, folder: &str) -> io::Result<Vec<(String, FileStat)>>;
    /// Fails with [`file_changed`](crate::error::file_changed) unless the file is still at
    /// `version`.
    fn read(&self, key: &str, version: &str, range: Range<u64>)
    -> io::Result<Box<dyn Read + Send>>;

    /// Replaces any file at `key`. A store that cannot write in one step writes to `scratch` first.
    fn create(&self, key: &str, scratch: &str) -> io::Result<Box<dyn AtomicFileWriter>>;
    /// Writes a small file in place.
    fn put(&self, key: &str, content: &[u8]) -> io::Result<()>;
    /// Atomically creates the file [`PUT_IF_ABSENT_FILE`] in `folder`, unless it exists. Read the
    /// file to learn who won, since a retried request can find the file that its own first try
    /// wrote.
    fn put_if_absent(&self, folder: &str, content: &[u8], durable: bool) -> io::Result<()>;
    /// Removes exactly these files. What is missing is no error.
    fn delete(&self, keys: &[String]) -> io::Result<()>;
    /// Removes a file, or a folder with all that it holds. What is missing is no error.
    fn remove(&self, key: &str) -> io::Result<()>;
    /// Removes a folder if it is empty.
    fn remove_if_empty(&self, folder: &str);
    /// Makes a file, or a folder's names, survive a power cut.
    fn sync(&self, key: &str) -> io::Result<()>;

    fn backend(&self) -> StoreBackend<'_>;

    fn exists(&self, key: &str) -> io::Result<bool> {
        Ok(self.stat(key)?.is_some())
    }

    /// Reads a whole file that is never rewritten. Returns `None` if it is gone.
    fn read_whole(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        let Some(FileStat { version, size, .. }) = self.stat(key)? else { return Ok(None) };
        let mut content = Vec::new();
        let reader = self.read(key, &version, 0..size);
        match reader.and_then(|mut reader| reader.read_to_end(&mut content)) {
            Err(error) if error.kind() == file_changed().kind() => Ok(None),
            result => result.map(|_| Some(content)),
        }
    }
}

/// The operations that only one kind of store has. Publishing differs between the kinds.
pub(crate) enum StoreBackend<'a> {
    FileSystem(&'a dyn FileSystemOps),
    #[cfg_attr(not(any(feature = "s3", test)), expect(dead_code))]
    Bucket(&'a dyn BucketOps),
}

/// Each call is one atomic step, and fails with `NotFound` rather than make a missing folder.
pub(crate) trait FileSystemOps {
    fn create_folder(&self, key: &str) -> io::Result<()>;
    /// A file replaces a file, and a folder replaces an empty folder.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Fails unless the folder is empty.
    fn remove_folder(&self, key: &str) -> io::Result<()>;
}

pub(crate) trait BucketOps {
    /// The keys of all objects at any depth. A folder marker's key ends in `/`, which
    /// [`FileStore::delete`] accepts.
    fn list_all(&self, folder: &str) -> io::Result<Vec<String>>;
    /// Copies each object over its target, and returns for each whether the source existed.
    fn copy(&self, copies: &[(String, String)]) -> io::Result<Vec<bool>>;
}
