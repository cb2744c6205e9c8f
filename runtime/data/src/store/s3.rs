//! A store under an S3 prefix. Requests run on a runtime of their own, so any thread may wait.

use std::io::{self, ErrorKind, Read, Write};
use std::ops::Range;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Setting};
use object_store::path::Path;
use object_store::{
    Error, GetOptions, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode,
    RetryConfig,
};
use tokio::runtime::Runtime;
use tokio::task::AbortHandle;

use super::{Kind, NewFile, Stat, Store};
use crate::error::changed;
use crate::memory::Unmetered;
use crate::{Meter, path};

/// Reads start small, because many only want a header or the end of a line.
const FIRST_BLOCK_BYTES: u64 = 512 << 10;
const BLOCK_BYTES: u64 = 8 << 20;
const PART_BYTES: usize = 8 << 20;
const PARALLEL_COPIES: usize = 16;

static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.thread_name("wisk-s3").enable_all().build()
});

#[derive(Clone)]
pub(super) struct S3 {
    client: AmazonS3,
    prefix: String,
    address: String,
    runtime: &'static Runtime,
    meter: Arc<dyn Meter>,
}

/// A request in flight. Dropping it abandons the request.
struct Request<T> {
    answer: mpsc::Receiver<Result<T, Error>>,
    task: AbortHandle,
    meter: Arc<dyn Meter>,
}

impl<T> Request<T> {
    fn wait(self) -> io::Result<T> {
        loop {
            match self.answer.recv_timeout(Duration::from_millis(50)) {
                Ok(answer) => return answer.map_err(io_error),
                Err(RecvTimeoutError::Timeout) => self.meter.check().map_err(io::Error::other)?,
                Err(lost) => return Err(io::Error::other(lost)),
            }
        }
    }
}

impl<T> Drop for Request<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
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
        let retry = RetryConfig {
            max_retries: 5,
            retry_timeout: Duration::from_secs(60),
            ..RetryConfig::default()
        };
        let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
        let is_set = |setting: &Setting| builder.get_config_value(setting).is_some();
        let anonymous =
            builder.get_config_value(&Setting::SkipSignature).is_some_and(|v| v == "true");
        // Left alone, the client would ask the machine's metadata service for credentials.
        let has_source = [Setting::AccessKeyId, Setting::MetadataEndpoint].iter().any(is_set)
            || is_set(&Setting::ContainerCredentialsRelativeUri)
            || [Setting::WebIdentityTokenFile, Setting::RoleArn].iter().all(is_set)
            || [Setting::ContainerCredentialsFullUri, Setting::ContainerAuthorizationTokenFile]
                .iter()
                .all(is_set);
        if !has_source && !anonymous {
            return Err("there are no credentials: set AWS_ACCESS_KEY_ID and \
                        AWS_SECRET_ACCESS_KEY, or AWS_METADATA_ENDPOINT for the machine's own role"
                .to_owned());
        }
        let endpoint = [Setting::S3Endpoint, Setting::Endpoint]
            .iter()
            .find_map(|setting| builder.get_config_value(setting));
        if endpoint.is_some_and(|url| url.starts_with("http://")) {
            builder = builder.with_allow_http(true);
        }
        // It fails only if a provider is installed already.
        #[allow(deprecated, reason = "the other provider, aws-lc, takes minutes to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        Ok(Self {
            client: builder.build().map_err(|error| error.to_string())?,
            address: format!("s3://{}", path::join(bucket, &prefix)),
            prefix,
            runtime: RUNTIME.as_ref().map_err(|error| error.to_string())?,
            meter: Arc::new(Unmetered),
        })
    }

    fn path(&self, key: &str) -> io::Result<Path> {
        Path::parse(path::join(&self.prefix, key))
            .map_err(|error| io::Error::new(ErrorKind::InvalidFilename, error))
    }

    fn start<T: Send + 'static, F: Future<Output = Result<T, Error>> + Send + 'static>(
        &self,
        request: impl FnOnce(AmazonS3) -> F,
    ) -> Request<T> {
        let (sender, answer) = mpsc::channel();
        let request = request(self.client.clone());
        let task = self.runtime.spawn(async move { sender.send(request.await).is_ok() });
        Request { answer, task: task.abort_handle(), meter: Arc::clone(&self.meter) }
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
        BLOCK_BYTES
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
            match client.head(&path).await {
                Err(Error::NotFound { .. }) => {}
                found => return Ok(Some(describe(found?))),
            }
            Ok(client.list(Some(&path)).try_next().await?.map(|_| Stat::FOLDER))
        });
        request.wait()
    }

    fn list(&self, folder: &str) -> io::Result<Vec<(String, Stat)>> {
        let path = self.path(folder)?;
        let request = self.start(|client| async move {
            let listing = client.list_with_delimiter(Some(&path)).await?;
            let folders = listing.common_prefixes.into_iter().map(|inner| (inner, Stat::FOLDER));
            let files = listing.objects.into_iter().map(|o| (o.location.clone(), describe(o)));
            // Consoles mark a folder with an empty object of the folder's own name.
            let inside = folders.chain(files).filter(|(inner, _)| *inner != path);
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
        let (store, path, version) = (self.clone(), self.path(key)?, version.to_owned());
        let (block, next) = (Bytes::new(), None);
        Ok(Box::new(Blocks { store, path, version, unasked: range, asked: 0, block, next }))
    }

    fn create(&self, key: &str, _scratch: &str) -> io::Result<Box<dyn NewFile>> {
        let (store, path) = (self.clone(), self.path(key)?);
        Ok(Box::new(Parts {
            store,
            path,
            buffer: Vec::new(),
            upload: None,
            sending: None,
            sent: 0,
        }))
    }

    fn put(&self, key: &str, content: &[u8], replace: bool) -> io::Result<bool> {
        let (path, content) = (self.path(key)?, content.to_vec());
        let mode = if replace { PutMode::Overwrite } else { PutMode::Create };
        let request = self.start(|client| async move {
            match client.put_opts(&path, content.into(), mode.into()).await {
                Err(Error::AlreadyExists { .. }) => Ok(false),
                result => result.map(|_| true),
            }
        });
        request.wait()
    }

    fn rename(&self, moves: &[(String, String)]) -> io::Result<Vec<bool>> {
        let paths = moves.iter().map(|(from, to)| Ok((self.path(from)?, self.path(to)?)));
        let paths = paths.collect::<io::Result<Vec<_>>>()?;
        let request = self.start(|client| {
            let moves = stream::iter(paths).map(move |(from, to)| {
                let client = client.clone();
                async move {
                    match client.rename(&from, &to).await {
                        Err(Error::NotFound { .. }) => Ok(false),
                        result => result.map(|()| true),
                    }
                }
            });
            moves.buffered(PARALLEL_COPIES).try_collect()
        });
        request.wait()
    }

    fn remove(&self, keys: &[String]) -> io::Result<()> {
        let paths = keys.iter().map(|key| self.path(key)).collect::<io::Result<Vec<_>>>()?;
        let request = self.start(|client| {
            let lister = client.clone();
            let doomed = stream::iter(paths).flat_map_unordered(PARALLEL_COPIES, move |path| {
                let inside = lister.list(Some(&path)).map_ok(|object| object.location);
                inside.chain(stream::iter([Ok(path)]))
            });
            client.delete_stream(doomed.boxed()).try_for_each(|_| async { Ok(()) })
        });
        request.wait()
    }

    fn prune(&self, _folder: &str) {}

    fn sync(&self, _folder: &str) -> io::Result<()> {
        Ok(())
    }
}

/// Reads a range as ever larger blocks, asking for the next while one is in use.
struct Blocks {
    store: S3,
    path: Path,
    version: String,
    unasked: Range<u64>,
    /// The bytes asked for so far.
    asked: u64,
    block: Bytes,
    next: Option<Request<Bytes>>,
}

impl Blocks {
    fn ask(&mut self) -> Option<Request<Bytes>> {
        let length = (self.asked * 3).clamp(FIRST_BLOCK_BYTES, BLOCK_BYTES);
        let range =
            self.unasked.start..self.unasked.end.min(self.unasked.start.saturating_add(length));
        if range.is_empty() {
            return None;
        }
        self.unasked.start = range.end;
        self.asked += length;
        let if_match = Some(self.version.clone()).filter(|version| !version.is_empty());
        let options = GetOptions { if_match, range: Some(range.into()), ..GetOptions::default() };
        let path = self.path.clone();
        Some(
            self.store.start(|client| async move {
                client.get_opts(&path, options).await?.bytes().await
            }),
        )
    }
}

impl Read for Blocks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.block.is_empty()
            && let Some(request) = self.next.take().or_else(|| self.ask())
        {
            let gone = |error: io::Error| {
                if error.kind() == ErrorKind::NotFound { changed() } else { error }
            };
            self.block = request.wait().map_err(gone)?;
            if self.asked > FIRST_BLOCK_BYTES {
                self.next = self.ask();
            }
        }
        let count = buffer.len().min(self.block.len());
        buffer[..count].copy_from_slice(&self.block.split_to(count));
        Ok(count)
    }
}

/// Writes a small file in one request and a large one in parts, filling one while another is sent.
struct Parts {
    store: S3,
    path: Path,
    buffer: Vec<u8>,
    upload: Option<Box<dyn MultipartUpload>>,
    sending: Option<Request<()>>,
    sent: usize,
}

impl Parts {
    /// Grows now and then, since S3 takes only 10,000 parts.
    fn part_bytes(&self) -> usize {
        PART_BYTES << (self.sent / 2000)
    }

    fn await_part(&mut self) -> io::Result<()> {
        self.sending.take().map_or(Ok(()), Request::wait)
    }

    fn send_part(&mut self) -> io::Result<()> {
        self.await_part()?;
        let upload = match &mut self.upload {
            Some(upload) => upload,
            none => {
                let path = self.path.clone();
                none.insert(
                    self.store
                        .start(|client| async move { client.put_multipart(&path).await })
                        .wait()?,
                )
            }
        };
        let part = upload.put_part(std::mem::take(&mut self.buffer).into());
        self.sending = Some(self.store.start(|_| part));
        self.sent += 1;
        Ok(())
    }
}

impl Write for Parts {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() >= self.part_bytes() {
            self.send_part()?;
            self.buffer.reserve_exact(self.part_bytes());
        }
        let count = bytes.len().min(self.part_bytes() - self.buffer.len());
        self.buffer.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl NewFile for Parts {
    fn finish(&mut self, _durable: bool) -> io::Result<()> {
        if self.upload.is_some() {
            self.send_part()?;
            self.await_part()?;
        }
        let (path, content) = (self.path.clone(), std::mem::take(&mut self.buffer));
        let upload = self.upload.take();
        let request = self.store.start(|client| async move {
            match upload {
                Some(mut upload) => upload.complete().await,
                None => client.put(&path, content.into()).await,
            }
        });
        request.wait().map(drop)
    }

    fn buffered(&self) -> u64 {
        (self.buffer.len() + self.sending.as_ref().map_or(0, |_| self.part_bytes())) as u64
    }
}

impl Drop for Parts {
    fn drop(&mut self) {
        if let Some(mut upload) = self.upload.take() {
            self.store.runtime.spawn(async move { upload.abort().await });
        }
    }
}
