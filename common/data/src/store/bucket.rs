//! A store under a prefix of a bucket, on S3, Google Cloud Storage or Azure.

#[cfg(feature = "gcs-and-azure")]
mod azure;
mod client;
mod download;
#[cfg(feature = "gcs-and-azure")]
mod gcs;
mod s3;
mod upload;

use std::collections::HashSet;
use std::future::ready;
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
pub(super) struct BucketStore {
    client: Arc<Client>,
    prefix: String,
    address: String,
    runtime: &'static Runtime,
    meter: Arc<dyn Meter>,
}

/// Jobs see these messages, and a service's refusals quote the key id and the signed headers, so their
/// bodies are left out.
fn io_error(service: &str, error: Error) -> io::Error {
    let text = error.to_string();
    let code = text.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<'));
    let reason = code.map_or(text.clone(), |(code, _)| format!("{service} answered {code}"));
    let kind = match error {
        _ if text.contains("NoSuchBucket") || text.contains("ContainerNotFound") => {
            ErrorKind::PermissionDenied
        }
        _ if text.contains("StorageFull") || text.contains("QuotaExceeded") => {
            ErrorKind::StorageFull
        }
        Error::PermissionDenied { .. } | Error::Unauthenticated { .. } => {
            ErrorKind::PermissionDenied
        }
        _ if text.contains("401 Unauthorized") || text.contains("403 Forbidden") => {
            ErrorKind::PermissionDenied
        }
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
    // Azure quotes a tag in a header, and not in a listing.
    let quoted = |tag: String| if tag.ends_with('"') { tag } else { format!("\"{tag}\"") };
    let version = object.e_tag.filter(|tag| !tag.is_empty()).map(quoted).unwrap_or_default();
    Stat { kind: Kind::File, size: object.size, modified, version }
}

impl BucketStore {
    /// `location` is what follows `SCHEME://`.
    pub fn open(scheme: &str, location: &str) -> Result<Self, String> {
        let (bucket, prefix) = location.split_once('/').unwrap_or((location, ""));
        let prefix = path::normalize(prefix).map_err(|fault| fault.message)?;
        let client = match scheme {
            _ if bucket.is_empty() => return Err("it names no bucket".to_owned()),
            #[cfg(feature = "gcs-and-azure")]
            "gs" => gcs::connect(bucket)?,
            #[cfg(feature = "gcs-and-azure")]
            "az" => azure::connect(bucket)?,
            _ => s3::connect(bucket)?,
        };
        Ok(Self {
            client: Arc::new(client),
            address: format!("{scheme}://{}", path::join(bucket, &prefix)),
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
        let (request, service) = (request(self.client.clone()), self.client.service.name());
        let request = async move { request.await.map_err(|error| io_error(service, error)) };
        Request::start(self.runtime, &self.meter, request)
    }
}

impl Store for BucketStore {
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
            // Only S3 is silent about an object that is missing.
            let is_missing =
                |result: &Result<Path, Error>| matches!(result, Err(Error::NotFound { .. }));
            let others = deleted.filter(|result| ready(!is_missing(result)));
            others.try_for_each(|_| ready(Ok(()))).await?;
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

impl Bucket for BucketStore {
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
                async move { client.copy(&from, &to).await }
            });
            copies.buffered(PARALLEL_REQUESTS).try_collect()
        });
        request.wait()
    }
}
