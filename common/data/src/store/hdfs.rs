//! A store in a folder of HDFS. Renames are atomic there, so it publishes as a directory does.

mod download;
mod error;
mod upload;

use std::io::{self, ErrorKind, Read, Write};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use hdfs_native::client::FileStatus;
use hdfs_native::{Client, HdfsError};
use tokio::runtime::Runtime;

use self::error::io_error;
use super::request::{self, RemoteRequest};
use super::{
    AtomicFileWriter, FileStat, FileStore, FileSystemOps, FileType, PUT_IF_ABSENT_FILE,
    StoreBackend, if_present,
};
use crate::clock::{ClockAndRandom, SystemClock};
use crate::hadoop::{Hadoop, Login};
use crate::meter::unmetered;
use crate::{ResourceMeter, path};

/// The cluster's umask applies.
const FOLDER_MODE: u32 = 0o777;
/// How long opening waits for the NameNode. The library would retry a wrong address for minutes.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// Through these names HDFS shows any folder's past, and any file by its number.
const RESERVED_NAMES: [&str; 2] = [".snapshot", ".reserved"];
/// How often to create a file's folder again, if other processes keep removing it while it is
/// empty.
const MAX_FOLDER_TRIES: usize = 32;

#[derive(Clone)]
pub(super) struct HdfsStore {
    client: Client,
    /// The store's folder, without the `/` at its start.
    top: String,
    address: String,
    runtime: &'static Runtime,
    meter: Arc<dyn ResourceMeter>,
}

fn to_file_stat(status: &FileStatus) -> FileStat {
    let (size, millis) = (status.length as u64, status.modification_time);
    FileStat {
        kind: if status.isdir { FileType::Folder } else { FileType::File },
        size,
        modified: i64::try_from(millis).ok(),
        version: format!("{size}-{millis}"),
    }
}

impl HdfsStore {
    /// `location` is what follows `hdfs://`.
    pub fn open(location: &str) -> Result<Self, String> {
        let (authority, top) = location.split_once('/').unwrap_or((location, ""));
        let top = path::normalize(top).map_err(|fault| fault.message)?;
        let (hadoop, runtime) = (Hadoop::from_env()?, request::runtime()?);
        let authority = hadoop.full_authority(authority)?;
        let store = Self {
            client: hadoop.hdfs(&authority, &Login::from_env()?, runtime.handle().clone())?,
            address: format!("hdfs://{}", path::join(&authority, &top)),
            top,
            runtime,
            meter: unmetered(),
        };
        let status = store.call("", |client, path| async move {
            Ok(tokio::time::timeout(CONNECT_TIMEOUT, client.get_file_info(&path)).await)
        });
        match status.map_err(|error| error.to_string())? {
            Ok(Ok(status)) if status.isdir => Ok(store),
            Ok(Ok(_) | Err(HdfsError::FileNotFound(_))) => {
                Err("HDFS has no such folder".to_owned())
            }
            Ok(Err(error)) => Err(io_error(error).to_string()),
            Err(_) => Err(format!("no active NameNode answers at {authority}")),
        }
    }

    fn path(&self, key: &str) -> String {
        format!("/{}", path::join(&self.top, key))
    }

    fn start<T: Send + 'static>(
        &self,
        request: impl Future<Output = Result<T, HdfsError>> + Send + 'static,
    ) -> RemoteRequest<T> {
        RemoteRequest::start(self.runtime, &self.meter, async { request.await.map_err(io_error) })
    }

    /// Makes a request about the path of `key`, and waits for the answer.
    fn call<T: Send + 'static, F: Future<Output = Result<T, HdfsError>> + Send + 'static>(
        &self,
        key: &str,
        request: impl FnOnce(Client, String) -> F,
    ) -> io::Result<T> {
        self.start(request(self.client.clone(), self.path(key))).wait()
    }

    fn move_path(&self, from: &str, to: &str, overwrite: bool) -> io::Result<()> {
        let to = self.path(to);
        self.call(from, |client, from| async move { client.rename(&from, &to, overwrite).await })
    }

    /// Also makes the folder of `to`.
    fn move_into_folder(&self, from: &str, to: &str, overwrite: bool) -> io::Result<()> {
        for _ in 0..MAX_FOLDER_TRIES {
            self.call(path::split(to).0, |client, folder| async move {
                client.mkdirs(&folder, FOLDER_MODE, true).await
            })?;
            match self.move_path(from, to, overwrite) {
                Err(error) if error.kind() == ErrorKind::NotFound && self.exists(from)? => {}
                result => return result,
            }
        }
        Err(io::Error::other("its folder keeps being removed"))
    }

    /// Fails with `NotFound` if nothing is there.
    fn delete_path(&self, key: &str, recursive: bool) -> io::Result<()> {
        let was_there =
            self.call(key, |client, path| async move { client.delete(&path, recursive).await })?;
        if was_there { Ok(()) } else { Err(ErrorKind::NotFound.into()) }
    }
}

impl FileStore for HdfsStore {
    fn address(&self) -> &str {
        &self.address
    }

    fn with_meter(self: Arc<Self>, meter: &Arc<dyn ResourceMeter>) -> Arc<dyn FileStore> {
        Arc::new(Self { meter: Arc::clone(meter), ..Self::clone(&self) })
    }

    fn read_ahead_bytes(&self) -> u64 {
        download::READ_AHEAD_BYTES
    }

    fn follow_links(&self, key: &str) -> io::Result<String> {
        // The NameNode would object only at publishing, when it is too late to refuse the save.
        if key.contains(':') {
            return Err(io::Error::new(ErrorKind::InvalidFilename, "HDFS allows no `:` in a name"));
        }
        match key.split('/').find(|name| RESERVED_NAMES.contains(name)) {
            Some(name) => {
                let reason = format!("`{name}` could lead to others' files, so it needs a --mount");
                Err(io::Error::new(ErrorKind::PermissionDenied, reason))
            }
            None => Ok(key.to_owned()),
        }
    }

    fn stat(&self, key: &str) -> io::Result<Option<FileStat>> {
        let status =
            self.call(key, |client, path| async move { client.get_file_info(&path).await });
        Ok(if_present(status)?.as_ref().map(to_file_stat))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<(String, FileStat)>> {
        let listing = self.call(folder, |client, path| async move {
            let mut listing = client.list_status(&path, false).await?;
            // The listing of a file is that file.
            listing.retain(|status| status.path != path);
            Ok(listing)
        });
        let entry =
            |status: FileStatus| (path::split(&status.path).1.to_owned(), to_file_stat(&status));
        Ok(if_present(listing)?.into_iter().flatten().map(entry).collect())
    }

    fn read(
        &self,
        key: &str,
        version: &str,
        range: Range<u64>,
    ) -> io::Result<Box<dyn Read + Send>> {
        Ok(Box::new(download::HdfsReader::open(self, key, version, range)?))
    }

    fn create(&self, key: &str, scratch: &str) -> io::Result<Box<dyn AtomicFileWriter>> {
        Ok(Box::new(upload::HdfsWriter::create(self, key, scratch)?))
    }

    fn put(&self, key: &str, content: &[u8]) -> io::Result<()> {
        let mut file = self.create(key, key)?;
        file.write_all(content)?;
        file.finish(false)
    }

    /// The NameNode lets one of several renames to the same name succeed.
    fn put_if_absent(&self, folder: &str, content: &[u8], _durable: bool) -> io::Result<()> {
        let scratch = format!("{folder}-{:016x}", SystemClock.random());
        let written = self.put(&scratch, content);
        let Err(error) = written.and_then(|()| {
            self.move_into_folder(&scratch, &path::join(folder, PUT_IF_ABSENT_FILE), false)
        }) else {
            return Ok(());
        };
        self.remove(&scratch)?;
        // Another writer was first, or the commit is over and its folder has been removed.
        let has_lost = matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::NotFound);
        if has_lost { Ok(()) } else { Err(error) }
    }

    fn delete(&self, keys: &[String]) -> io::Result<()> {
        keys.iter().try_for_each(|key| if_present(self.delete_path(key, false)).map(drop))
    }

    fn remove(&self, key: &str) -> io::Result<()> {
        if_present(self.delete_path(key, true)).map(drop)
    }

    fn remove_if_empty(&self, folder: &str) {
        // The NameNode refuses unless it is empty.
        let _ = self.remove_folder(folder);
    }

    /// The NameNode logs each change before it answers, and a file is flushed as it is finished.
    fn sync(&self, _key: &str) -> io::Result<()> {
        Ok(())
    }

    fn backend(&self) -> StoreBackend<'_> {
        StoreBackend::FileSystem(self)
    }
}

impl FileSystemOps for HdfsStore {
    fn create_folder(&self, key: &str) -> io::Result<()> {
        self.call(key, |client, path| async move { client.mkdirs(&path, FOLDER_MODE, false).await })
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.move_path(from, to, true)
    }

    fn remove_folder(&self, key: &str) -> io::Result<()> {
        self.delete_path(key, false)
    }
}
