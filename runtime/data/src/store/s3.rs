//! A store under an S3 prefix.

mod client;
mod download;
mod upload;

use std::collections::HashSet;
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::{Error as PathError, Path};
use object_store::{Error, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use tokio::runtime::Runtime;

use self::client::Client;
use super::request::{self, Request};
use super::{Backend, Bucket, Kind, NewFile, RECORD, Stat, Store};
use crate::error::changed;
use crate::memory::unmetered;
use crate::roots::STAGING;
use crate::{Meter, path};

const PARALLEL_REQUESTS: usize = 16;

#[derive(Clone)]
pub(super) struct S3 {
    client: Arc<Client>,
    prefix: String,
    address: String,
    runtime: &'static Runtime,
    meter: Arc<dyn Meter>,
}

/// Jobs see these messages, and S3's refusals quote the key id and the signed headers, so their
/// bodies are left out.
fn io_error(error: Error) -> io::Error {
    let text = error.to_string();
    let code = text.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<'));
    let reason = code.map_or(text.clone(), |(code, _)| format!("S3 answered {code}"));
    let kind = match error {
        _ if text.contains("NoSuchBucket") => ErrorKind::PermissionDenied,
        _ if text.contains("StorageFull") || text.contains("QuotaExceeded") => {
            ErrorKind::StorageFull
        }
        Error::PermissionDenied { .. } | Error::Unauthenticated { .. } => {
            ErrorKind::PermissionDenied
        }
        _ if text.contains("403 Forbidden") => ErrorKind::PermissionDenied,
        Error::NotFound { .. } => ErrorKind::NotFound,
        Error::Precondition { .. } => return changed(),
        Error::AlreadyExists { .. } => ErrorKind::AlreadyExists,
        Error::InvalidPath {
            source: PathError::EmptySegment { path } | PathError::BadSegment { path, .. },
        } => {
            let reason = format!(
                "the bucket has the key {path:?}, which no file can have; rename or remove that object"
            );
            return io::Error::new(ErrorKind::InvalidFilename, reason);
        }
        Error::InvalidPath { .. } => ErrorKind::InvalidFilename,
        _ => ErrorKind::Other,
    };
    io::Error::new(kind, reason)
}

fn describe(object: ObjectMeta) -> Stat {
    let modified = Some(object.last_modified.timestamp_millis());
    Stat {
        kind: Kind::File,
        size: object.size,
        modified,
        version: object.e_tag.unwrap_or_default(),
    }
}

impl S3 {
    /// Settings come from the usual `AWS_*` variables.
    pub fn open(location: &str) -> Result<Self, String> {
        let (bucket, prefix) = location.split_once('/').unwrap_or((location, ""));
        let prefix = path::normalize(prefix).map_err(|fault| fault.message)?;
        Ok(Self {
            client: Arc::new(Client::from_env(bucket)?),
            address: format!("s3://{}", path::join(bucket, &prefix)),
            prefix,
            runtime: request::runtime()?,
            meter: unmetered(),
        })
    }

    fn path(&self, key: &str) -> io::Result<Path> {
        Path::parse(path::join(&self.prefix, key))
            .map_err(|error| io::Error::new(ErrorKind::InvalidFilename, error))
    }

    fn start<T: Send + 'static, F: Future<Output = Result<T, Error>> + Send + 'static>(
        &self,
        request: impl FnOnce(Arc<Client>) -> F,
    ) -> Request<T> {
        let request = request(self.client.clone());
        Request::start(self.runtime, &self.meter, async { request.await.map_err(io_error) })
    }
}

impl Store for S3 {
    fn address(&self) -> &str {
        &self.address
    }

    fn watched(self: Arc<Self>, meter: &Arc<dyn Meter>) -> Arc<dyn Store> {
        Arc::new(Self { meter: Arc::clone(meter), ..Self::clone(&self) })
    }

    fn read_ahead(&self) -> u64 {
        download::BLOCK_BYTES
    }

    fn resolve(&self, key: &str) -> io::Result<String> {
        Ok(key.to_owned())
    }

    fn stat(&self, key: &str) -> io::Result<Option<Stat>> {
        if key.is_empty() {
            return Ok(Some(Stat::FOLDER));
        }
        let path = self.path(key)?;
        let request = self.start(|client| async move {
            let object = match client.quick.head(&path).await {
                Err(Error::NotFound { .. }) => None,
                found => Some(describe(found?)),
            };
            // Some tools mark a folder with an empty object of the folder's very name.
            let may_be_folder = object.as_ref().is_none_or(|object| object.size == 0);
            let is_folder = may_be_folder && client.has_objects_in(&path).await?;
            Ok(if is_folder { Some(Stat::FOLDER) } else { object })
        });
        request.wait()
    }

    fn list(&self, folder: &str) -> io::Result<Vec<(String, Stat)>> {
        let path = self.path(folder)?;
        let request = self.start(|client| async move {
            let listing = client.list_folder(&path).await?;
            let folders: HashSet<Path> = listing.common_prefixes.into_iter().collect();
            let is_marker = |object: &ObjectMeta| {
                object.location == path || (object.size == 0 && folders.contains(&object.location))
            };
            let files = listing.objects.into_iter().filter(|object| !is_marker(object));
            let files = files.map(|object| (object.location.clone(), describe(object)));
            let inside = files.chain(folders.iter().map(|inner| (inner.clone(), Stat::FOLDER)));
            Ok(inside
                .filter_map(|(inner, stat)| Some((inner.filename()?.to_owned(), stat)))
                .collect())
        });
        request.wait()
    }

    fn read(
        &self,
        key: &str,
        version: &str,
        range: Range<u64>,
    ) -> io::Result<Box<dyn Read + Send>> {
        let (path, version) = (self.path(key)?, version.to_owned());
        Ok(Box::new(download::Blocks::new(self.clone(), path, version, range)))
    }

    fn create(&self, key: &str, _scratch: &str) -> io::Result<Box<dyn NewFile>> {
        Ok(Box::new(upload::Parts::new(self.clone(), self.path(key)?)))
    }

    fn put(&self, key: &str, content: &[u8]) -> io::Result<()> {
        let (path, content) = (self.path(key)?, content.to_vec());
        let request =
            self.start(|client| async move { client.quick.put(&path, content.into()).await });
        request.wait().map(drop)
    }

    fn put_once(&self, folder: &str, content: &[u8], _durable: bool) -> io::Result<()> {
        let (path, content) = (self.path(&path::join(folder, RECORD))?, content.to_vec());
        let request = self.start(|client| async move {
            match client.patient.put_opts(&path, content.into(), PutMode::Create.into()).await {
                Err(Error::AlreadyExists { .. }) => Ok(()),
                result => result.map(drop),
            }
        });
        request.wait()
    }

    fn delete(&self, keys: &[String]) -> io::Result<()> {
        let paths = |of_markers: bool| {
            let keys = keys.iter().filter(|key| key.ends_with('/') == of_markers);
            keys.map(|key| self.path(key)).collect::<io::Result<Vec<_>>>()
        };
        let (objects, markers) = (paths(false)?, paths(true)?);
        let request = self.start(|client| async move {
            let deleted = client.quick.delete_stream(stream::iter(objects).map(Ok).boxed());
            deleted.try_for_each(|_| async { Ok(()) }).await?;
            let delete = |folder| client.delete_marker(folder);
            stream::iter(markers).map(Ok).try_for_each_concurrent(PARALLEL_REQUESTS, delete).await
        });
        request.wait()
    }

    fn remove(&self, key: &str) -> io::Result<()> {
        // First, since MinIO does not list what lies below an object.
        self.delete(&[key.to_owned()])?;
        self.delete(&self.list_all(key)?)
    }

    fn prune(&self, _folder: &str) {}

    fn sync(&self, _key: &str) -> io::Result<()> {
        Ok(())
    }

    fn backend(&self) -> Backend<'_> {
        Backend::Bucket(self)
    }
}

impl Bucket for S3 {
    fn list_all(&self, folder: &str) -> io::Result<Vec<String>> {
        let path = self.path(folder)?;
        let request = self.start(|client| client.quick.list(Some(&path)).try_collect::<Vec<_>>());
        let mut keys = Vec::new();
        for object in request.wait()? {
            let Some(key) = path::below(object.location.as_ref(), &self.prefix) else { continue };
            // The library drops the `/` that ends a marker's key, so any empty object may be one.
            if object.size == 0 && path::below(key, STAGING).is_none() {
                keys.push(format!("{key}/"));
            }
            if key != folder {
                keys.push(key.to_owned());
            }
        }
        Ok(keys)
    }

    fn copy(&self, copies: &[(String, String)]) -> io::Result<Vec<bool>> {
        let paths = copies.iter().map(|(from, to)| Ok((self.path(from)?, self.path(to)?)));
        let paths = paths.collect::<io::Result<Vec<_>>>()?;
        let request = self.start(|client| {
            let copies = stream::iter(paths).map(move |(from, to)| {
                let client = Arc::clone(&client);
                async move {
                    match client.patient.copy(&from, &to).await {
                        Err(Error::NotFound { .. }) => Ok(false),
                        result => result.map(|()| true),
                    }
                }
            });
            copies.buffered(PARALLEL_REQUESTS).try_collect()
        });
        request.wait()
    }
}
