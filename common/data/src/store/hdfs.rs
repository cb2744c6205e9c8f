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
use super::request::{self, Request};
use super::{Backend, FileSystem, Kind, NewFile, RECORD, Stat, Store, if_present};
use crate::clock::{Clock, SystemClock};
use crate::hadoop::{Hadoop, Login};
use crate::memory::unmetered;
use crate::{Meter, path};

/// The cluster's umask applies.
const FOLDER_MODE: u32 = 0o777;
/// The library would try a wrong address for minutes.
const FIRST_ANSWER: Duration = Duration::from_secs(20);
/// Through these names HDFS shows any folder's past, and any file by its number.
const RESERVED_NAMES: [&str; 2] = [".snapshot", ".reserved"];
/// How often a folder is made again, for a file whose folder others keep pruning.
const MOST_FOLDER_TRIES: usize = 32;

#[derive(Clone)]
pub(super) struct Hdfs {
    client: Client,
    /// The store's folder, without the `/` at its start.
    top: String,
    address: String,
    runtime: &'static Runtime,
    meter: Arc<dyn Meter>,
}

fn describe(status: &FileStatus) -> Stat {
    let (size, millis) = (status.length as u64, status.modification_time);
    Stat {
        kind: if status.isdir { Kind::Folder } else { Kind::File },
        size,
        modified: i64::try_from(millis).ok(),
        version: format!("{size}-{millis}"),
    }
}

impl Hdfs {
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
            Ok(tokio::time::timeout(FIRST_ANSWER, client.get_file_info(&path)).await)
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
    ) -> Request<T> {
        Request::start(self.runtime, &self.meter, async { request.await.map_err(io_error) })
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
        for _ in 0..MOST_FOLDER_TRIES {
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

impl Store for Hdfs {
    fn address(&self) -> &str {
        &self.address
    }

    fn watched(self: Arc<Self>, meter: &Arc<dyn Meter>) -> Arc<dyn Store> {
        Arc::new(Self { meter: Arc::clone(meter), ..Self::clone(&self) })
    }

    fn read_ahead(&self) -> u64 {
        download::READ_AHEAD_BYTES
    }

    fn resolve(&self, key: &str) -> io::Result<String> {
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

    fn stat(&self, key: &str) -> io::Result<Option<Stat>> {
        let status =
            self.call(key, |client, path| async move { client.get_file_info(&path).await });
        Ok(if_present(status)?.as_ref().map(describe))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<(String, Stat)>> {
        let listing = self.call(folder, |client, path| async move {
            let mut listing = client.list_status(&path, false).await?;
            // The listing of a file is that file.
            listing.retain(|status| status.path != path);
            Ok(listing)
        });
        let entry =
            |status: FileStatus| (path::split(&status.path).1.to_owned(), describe(&status));
        Ok(if_present(listing)?.into_iter().flatten().map(entry).collect())
    }

    fn read(
        &self,
        key: &str,
        version: &str,
        range: Range<u64>,
    ) -> io::Result<Box<dyn Read + Send>> {
        Ok(Box::new(download::Download::open(self, key, version, range)?))
    }

    fn create(&self, key: &str, scratch: &str) -> io::Result<Box<dyn NewFile>> {
        Ok(Box::new(upload::Upload::create(self, key, scratch)?))
    }

    fn put(&self, key: &str, content: &[u8]) -> io::Result<()> {
        let mut file = self.create(key, key)?;
        file.write_all(content)?;
        file.finish(false)
    }

    /// The NameNode lets one of several renames to the same name succeed.
    fn put_once(&self, folder: &str, content: &[u8], _durable: bool) -> io::Result<()> {
        let scratch = format!("{folder}-{:016x}", SystemClock.random());
        let written = self.put(&scratch, content);
        let Err(error) = written
            .and_then(|()| self.move_into_folder(&scratch, &path::join(folder, RECORD), false))
        else {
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

    fn prune(&self, folder: &str) {
        // The NameNode refuses unless it is empty.
        let _ = self.remove_folder(folder);
    }

    /// The NameNode logs each change before it answers, and a file is flushed as it is finished.
    fn sync(&self, _key: &str) -> io::Result<()> {
        Ok(())
    }

    fn backend(&self) -> Backend<'_> {
        Backend::FileSystem(self)
    }
}

impl FileSystem for Hdfs {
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
