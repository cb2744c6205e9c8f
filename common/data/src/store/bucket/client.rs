//! What the clients of all object storage services share, and the requests that `object_store`
//! lacks.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use object_store::client::{
    HttpClient, HttpConnector, HttpRequest, HttpRequestBody, ReqwestConnector,
};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::{Error as PathError, Path};
use object_store::{
    BackoffConfig, ClientOptions, Error, ListResult, ObjectStore, ObjectStoreExt, Result,
    RetryConfig,
};

use super::error::is_copy_pending;

const RETRY_TIME: Duration = Duration::from_secs(60);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// S3 answers a copy only when it is done, and a file may have 4 GiB.
pub(super) const LONG_TIMEOUT: Duration = Duration::from_mins(15);
/// Counts from a request's first try. The library does not sign a retry again, and advises less
/// than five minutes.
const LONG_RETRY_TIME: Duration = Duration::from_mins(4);

pub(super) trait ListableObjectStore: ObjectStore + PaginatedListStore {}

impl<T: ObjectStore + PaginatedListStore> ListableObjectStore for T {}

/// The operations that differ between S3, Google Cloud Storage and Azure.
pub(super) trait CloudProvider: Send + Sync {
    /// For error messages.
    fn name(&self) -> &'static str;

    /// Builds a request to delete the folder marker `FOLDER/`, which no [`Path`] can name. With
    /// `None`, the marker stays.
    fn delete_marker_request<'a>(
        &'a self,
        _folder: &'a Path,
    ) -> BoxFuture<'a, Result<Option<HttpRequest>>> {
        async { Ok(None) }.boxed()
    }

    /// Returns once a copy that the service has accepted is complete.
    fn await_copy<'a>(&'a self, _from: &'a Path, _to: &'a Path) -> BoxFuture<'a, Result<()>> {
        async { Ok(()) }.boxed()
    }
}

pub(super) struct BucketClient {
    /// Gives up on a request after the library's 30 s, and tries it again.
    pub normal: Arc<dyn ListableObjectStore>,
    /// For requests whose time grows with a file's size.
    pub long_timeout: Arc<dyn ListableObjectStore>,
    pub provider: Box<dyn CloudProvider>,
    http: HttpClient,
}

pub(super) fn generic_error(source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::Generic { store: "bucket", source: source.into() }
}

/// Builds a DELETE request, to which the caller adds credentials.
pub(super) fn delete_request(url: &str) -> Result<HttpRequest> {
    let mut request = HttpRequest::new(HttpRequestBody::empty());
    *request.method_mut() = b"DELETE".as_slice().try_into().map_err(generic_error)?;
    *request.uri_mut() = url.parse().map_err(generic_error)?;
    Ok(request)
}

/// Reads the HTTP options from the environment variables with this prefix. The library's builders
/// read them too, but do not expose them.
pub(super) fn http_options(prefix: &str, endpoint: Option<&str>) -> ClientOptions {
    let settings = std::env::vars_os().filter_map(|(name, value)| {
        let key = name.to_str()?.strip_prefix(prefix)?.to_ascii_lowercase().parse().ok()?;
        Some((key, value.into_string().ok()?))
    });
    let options = settings
        .fold(ClientOptions::new(), |options, (key, value)| options.with_config(key, value));
    if endpoint.is_some_and(|url| url.starts_with("http://")) {
        options.with_allow_http(true)
    } else {
        options
    }
}

fn retry_for(time: Duration) -> RetryConfig {
    let backoff = BackoffConfig { max_backoff: MAX_BACKOFF, ..BackoffConfig::default() };
    // The first retries come 0.1 s apart, so any count would end them long before the time does.
    RetryConfig { backoff, max_retries: usize::MAX, retry_timeout: time }
}

impl BucketClient {
    /// `build` is called twice: for the normal client, and then for the one with the long timeout,
    /// which shares the first one's credentials.
    pub fn new<T: ListableObjectStore>(
        options: &ClientOptions,
        build: impl Fn(ClientOptions, RetryConfig, Option<&T>) -> Result<T>,
        provider: impl FnOnce(Arc<T>) -> Box<dyn CloudProvider>,
    ) -> Result<Self, String> {
        // It fails only if a provider is installed already.
        #[allow(deprecated, reason = "the other provider, aws-lc, takes minutes to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let connect = || {
            let normal = Arc::new(build(options.clone(), retry_for(RETRY_TIME), None)?);
            let slow_options = options.clone().with_timeout(LONG_TIMEOUT);
            let long_timeout =
                Arc::new(build(slow_options, retry_for(LONG_RETRY_TIME), Some(&normal))?);
            let http = ReqwestConnector::default().connect(options)?;
            Ok(Self { provider: provider(normal.clone()), normal, long_timeout, http })
        };
        connect().map_err(|error: Error| error.to_string())
    }

    async fn first_object(&self, prefix: &str) -> Result<ListResult> {
        let options = PaginatedListOptions { max_keys: Some(1), ..Default::default() };
        let mut page = self.normal.list_paginated(Some(prefix), options.clone()).await?;
        // S3 may answer an empty page that is not the last.
        while page.result.objects.is_empty() && page.page_token.is_some() {
            let next = PaginatedListOptions { page_token: page.page_token, ..options.clone() };
            page = self.normal.list_paginated(Some(prefix), next).await?;
        }
        Ok(page.result)
    }

    pub async fn has_objects_in(&self, folder: &Path) -> Result<bool> {
        match self.first_object(&format!("{folder}/")).await {
            Err(Error::InvalidPath { .. }) => Ok(true),
            first => Ok(!first?.objects.is_empty()),
        }
    }

    pub async fn list_folder(&self, folder: &Path) -> Result<ListResult> {
        let listing = self.normal.list_with_delimiter(Some(folder)).await;
        // For a key with `//`, this error holds only the key's start. Listing that start fails with
        // an error that holds the whole key.
        if let Err(Error::InvalidPath {
            source: PathError::EmptySegment { path } | PathError::BadSegment { path, .. },
        }) = &listing
        {
            self.first_object(path).await?;
        }
        listing
    }

    /// Returns whether the source existed.
    pub async fn copy(&self, from: &Path, to: &Path) -> Result<bool> {
        match self.long_timeout.copy(from, to).await {
            Err(Error::NotFound { .. }) => return Ok(false),
            // On Azure: an earlier try, or an earlier publisher, has begun the same copy.
            Err(error) if is_copy_pending(&error) => {}
            result => result?,
        }
        self.provider.await_copy(from, to).await.map(|()| true)
    }

    pub async fn delete_marker(&self, folder: Path) -> Result<()> {
        let Some(request) = self.provider.delete_marker_request(&folder).await? else {
            return Ok(());
        };
        let deadline = tokio::time::Instant::now() + RETRY_TIME;
        loop {
            let status = self.http.execute(request.clone()).await.map(|answer| answer.status());
            let is_retryable = status.as_ref().map_or(true, |status| status.is_server_error());
            if is_retryable && tokio::time::Instant::now() < deadline {
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
            return match status.map_err(generic_error)? {
                status if status.is_success() || status == 404 => Ok(()),
                status => Err(generic_error(format!("deleting `{folder}/` was answered {status}"))),
            };
        }
    }
}
