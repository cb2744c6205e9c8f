//! What all kinds of root have in common.
//!
//! A *key* is a normalized path from the store's top. Folders appear when a file is put in them.

#[cfg(feature = "s3")]
mod bucket;
mod directory;
#[cfg(feature = "hdfs")]
mod hdfs;
#[cfg(any(feature = "hdfs", feature = "s3"))]
mod request;

use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::Arc;

use crate::Meter;
use crate::error::{Result, changed};

pub(crate) use directory::{if_present, real_address};

/// The name of the file that [`Store::put_once`] writes.
pub(crate) const RECORD: &str = "record";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    File,
    Folder,
    /// A link that was not followed, a pipe or a device.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Stat {
    pub kind: Kind,
    pub size: u64,
    /// In milliseconds since 1970.
    pub modified: Option<i64>,
    pub version: String,
}

impl Stat {
    pub const FOLDER: Self =
        Self { kind: Kind::Folder, size: 0, modified: None, version: String::new() };
}

/// A file being written. It appears whole when finished, and leaves nothing if dropped.
pub(crate) trait NewFile: Write + Send {
    /// Starts these bytes on their way to the disk, so that a durable finish has less to wait for.
    fn write_behind(&self, _bytes: std::ops::Range<u64>) {}

    /// With `durable`, the bytes survive a power cut.
    fn finish(&mut self, durable: bool) -> io::Result<()>;
    /// The memory that it holds.
    fn buffered(&self) -> u64;
}

pub(crate) trait Store: Send + Sync {
    /// An absolute path or a URL, for comparing stores.
    fn address(&self) -> &str;
    /// The same store, but giving up on a slow request once the sandbox must stop.
    fn watched(self: Arc<Self>, meter: &Arc<dyn Meter>) -> Arc<dyn Store>;
    /// The most that a reader fetches ahead, and the least that is worth a request of its own.
    fn read_ahead(&self) -> u64;

    /// The key with every link followed, as far as it exists.
    fn resolve(&self, key: &str) -> io::Result<String>;
    fn stat(&self, key: &str) -> io::Result<Option<Stat>>;
    /// In no order, and without following links. A missing folder is empty.
    fn list(&self, folder: &str) -> io::Result<Vec<(String, Stat)>>;
    /// Fails with [`changed`](crate::error::changed) unless the file is still at `version`.
    fn read(&self, key: &str, version: &str, range: Range<u64>)
    -> io::Result<Box<dyn Read + Send>>;

    /// Replaces any file at `key`. A store that cannot write in one step writes to `scratch` first.
    fn create(&self, key: &str, scratch: &str) -> io::Result<Box<dyn NewFile>>;
    /// Writes a small file in place.
    fn put(&self, key: &str, content: &[u8]) -> io::Result<()>;
    /// Makes the file [`RECORD`] in `folder` appear whole, unless it is there. Read it to learn who
    /// won, since a request that is repeated can lose to itself.
    fn put_once(&self, folder: &str, content: &[u8], durable: bool) -> io::Result<()>;
    /// Removes exactly these files. What is missing is no error.
    fn delete(&self, keys: &[String]) -> io::Result<()>;
    /// Removes a file, or a folder with all that it holds. What is missing is no error.
    fn remove(&self, key: &str) -> io::Result<()>;
    /// Removes a folder if it is empty.
    fn prune(&self, folder: &str);
    /// Makes a file, or a folder's names, survive a power cut.
    fn sync(&self, key: &str) -> io::Result<()>;

    fn backend(&self) -> Backend<'_>;

    fn exists(&self, key: &str) -> io::Result<bool> {
        Ok(self.stat(key)?.is_some())
    }

    /// All of a file that never changes, unless it is gone.
    fn read_whole(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        let Some(Stat { version, size, .. }) = self.stat(key)? else { return Ok(None) };
        let mut content = Vec::new();
        let reader = self.read(key, &version, 0..size);
        match reader.and_then(|mut reader| reader.read_to_end(&mut content)) {
            Err(error) if error.kind() == changed().kind() => Ok(None),
            result => result.map(|_| Some(content)),
        }
    }
}

/// What only one kind of store can do. Publishing differs between them.
pub(crate) enum Backend<'a> {
    FileSystem(&'a dyn FileSystem),
    #[cfg_attr(not(any(feature = "s3", test)), expect(dead_code))]
    Bucket(&'a dyn Bucket),
}

/// Each call is one atomic step, and fails with `NotFound` rather than make a missing folder.
pub(crate) trait FileSystem {
    fn create_folder(&self, key: &str) -> io::Result<()>;
    /// Replaces a file, or with a folder an empty folder.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Fails unless it is empty.
    fn remove_folder(&self, key: &str) -> io::Result<()>;
}

pub(crate) trait Bucket {
    /// The keys of all objects at any depth. That of a folder's marker ends in `/`, and
    /// [`Store::delete`] takes it so.
    fn list_all(&self, folder: &str) -> io::Result<Vec<String>>;
    /// Copies each object over its target, and says for each whether it was there to be copied.
    fn copy(&self, copies: &[(String, String)]) -> io::Result<Vec<bool>>;
}

/// Opens a directory or a URL.
pub(crate) fn open(location: &str) -> Result<Arc<dyn Store>, String> {
    match location.split_once("://") {
        None => Ok(Arc::new(directory::Directory::open(location).map_err(|e| e.to_string())?)),
        #[cfg(feature = "s3")]
        Some(("s3", rest)) => Ok(Arc::new(bucket::BucketStore::open("s3", rest)?)),
        #[cfg(feature = "gcs-and-azure")]
        Some((scheme @ ("gs" | "az"), rest)) => {
            Ok(Arc::new(bucket::BucketStore::open(scheme, rest)?))
        }
        #[cfg(not(feature = "s3"))]
        Some(("s3", _)) => Err(crate::error::needs_feature("s3").message),
        #[cfg(feature = "hdfs")]
        Some(("hdfs", rest)) => Ok(Arc::new(hdfs::Hdfs::open(rest)?)),
        Some(_) => {
            Err("it must be a directory, or an s3://, gs://, az:// or hdfs:// URL".to_owned())
        }
    }
}
