//! A store under a prefix of a bucket, on S3, Google Cloud Storage or Azure.

#[cfg(feature = "gcs-and-azure")]
mod azure;
mod client;
mod download;
mod error;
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
use object_store::path::Path;
use object_store::{Error, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use tokio::runtime::Runtime;

use self::client::BucketClient;
use self::error::io_error;
use super::request::{self, RemoteRequest};
use super::{
    AtomicFileWriter, BucketOps, FileStat, FileStore, FileType, PUT_IF_ABSENT_FILE, STAGING_FOLDER,
    StoreBackend,
};
use crate::meter::unmetered;
use crate::{ResourceMeter, path};

const PARALLEL_REQUESTS: usize = 16;

#[derive(Clone)]
pub(super) struct BucketStore {
    client: Arc<BucketClient>,
    prefix: String,
    address: String,
    runtime: &'static Runtime,
    meter: Arc<dyn ResourceMeter>,
}

fn to_file_stat(object: ObjectMeta) -> FileStat {
    let modified = Some(object.last_modified.timestamp_millis());
    // Azure quotes an ETag in a header, but not in a listing.
    let quoted = |tag: String| if tag.ends_with('"') { tag } else { format!("\"{tag}\"") };
    let version = object.e_tag.filter(|tag| !tag.is_empty()).map(quoted).unwrap_or_default();
    FileStat { kind: FileType::File, size: object.size, modified, version }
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
        request: impl FnOnce(Arc<BucketClient>) -> F,
    ) -> RemoteRequest<T> {
        let (request, provider) = (request(self.client.clone()), self.client.provider.name());
        let request = async move { request.await.map_err(|error| io_error(provider, error)) };
        RemoteRequest::start(self.runtime, &self.meter, request)
    }
}

impl FileStore for BucketStore {
    fn address(&self) -> &str {
        &self.address
    }

    fn with_meter(self: Arc<Self>, meter: &Arc<dyn ResourceMeter>) -> Arc<dyn FileStore> {
        Arc::new(Self { meter: Arc::clone(meter), ..Self::clone(&self) })
    }

    fn read_ahead_bytes(&self) -> u64 {
        download::BLOCK_BYTES
    }

    fn follow_links(&self, key: &str) -> io::Result<String> {
        Ok(key.to_owned())
    }

    fn stat(&self, key: &str) -> io::Result<Option<FileStat>> {
        if key.is_empty() {
            return Ok(Some(FileStat::FOLDER));
        }
        let path = self.path(key)?;
        let request = self.start(|client| async move {
            let object = match client.normal.head(&path).await {
                Err(Error::NotFound { .. }) => None,
                found => Some(to_file_stat(found?)),
            };
            // Some tools mark a folder with an empty object of the folder's very name.
            let may_be_folder = object.as_ref().is_none_or(|object| object.size == 0);
            let is_folder = may_be_folder && client.has_objects_in(&path).await?;
            Ok(if is_folder { Some(FileStat::FOLDER) } else { object })
        });
        request.wait()
    }

    fn list(&self, folder: &str) -> io::Result<Vec<(String, FileStat)>> {
        let path = self.path(folder)?;
        let request = self.start(|client| async move {
            let listing = client.list_folder(&path).await?;
            let folders: HashSet<Path> = listing.common_prefixes.into_iter().collect();
            let is_marker = |object: &ObjectMeta| {
                object.location == path || (object.size == 0 && folders.contains(&object.location))
            };
            let files = listing.objects.into_iter().filter(|object| !is_marker(object));
            let files = files.map(|object| (object.location.clone(), to_file_stat(object)));
            let inside = files.chain(folders.iter().map(|inner| (inner.clone(), FileStat::FOLDER)));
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
        Ok(Box::new(download::ObjectReader::new(self.clone(), path, version, range)))
    }

    fn create(&self, key: &str, _scratch: &str) -> io::Result<Box<dyn AtomicFileWriter>> {
        Ok(Box::new(upload::ObjectWriter::new(self.clone(), self.path(key)?)))
    }

    fn put(&self, key: &str, content: &[u8]) -> io::Result<()> {
        let (path, content) = (self.path(key)?, content.to_vec());
        let request =
            self.start(|client| async move { client.normal.put(&path, content.into()).await });
        request.wait().map(drop)
    }

    fn put_if_absent(&self, folder: &str, content: &[u8], _durable: bool) -> io::Result<()> {
        let (path, content) =
            (self.path(&path::join(folder, PUT_IF_ABSENT_FILE))?, content.to_vec());
        let request = self.start(|client| async move {
            match client.long_timeout.put_opts(&path, content.into(), PutMode::Create.into()).await
            {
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
            let deleted = client.normal.delete_stream(stream::iter(objects).map(Ok).boxed());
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
        // The object goes first, since MinIO does not list the keys below an existing object.
        self.delete(&[key.to_owned()])?;
        self.delete(&self.list_all(key)?)
    }

    fn remove_if_empty(&self, _folder: &str) {}

    fn sync(&self, _key: &str) -> io::Result<()> {
        Ok(())
    }

    fn backend(&self) -> StoreBackend<'_> {
        StoreBackend::Bucket(self)
    }
}

impl BucketOps for BucketStore {
    fn list_all(&self, folder: &str) -> io::Result<Vec<String>> {
        let path = self.path(folder)?;
        let request = self.start(|client| client.normal.list(Some(&path)).try_collect::<Vec<_>>());
        let mut keys = Vec::new();
        for object in request.wait()? {
            let Some(key) = path::strip_folder(object.location.as_ref(), &self.prefix) else {
                continue;
            };
            // The library drops the `/` that ends a marker's key, so any empty object may be one.
            if object.size == 0 && path::strip_folder(key, STAGING_FOLDER).is_none() {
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
