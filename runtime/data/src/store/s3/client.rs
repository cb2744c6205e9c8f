//! A bucket's client: its settings, and the requests that `object_store` lacks.

use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Setting, AwsAuthorizer};
use object_store::client::{
    HttpClient, HttpConnector, HttpRequest, HttpRequestBody, ReqwestConnector,
};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::{Error as PathError, Path};
use object_store::signer::Signer;
use object_store::{
    BackoffConfig, ClientOptions, Error, ListResult, ObjectStore, Result, RetryConfig,
};

const RETRY_TIME: Duration = Duration::from_secs(60);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// S3 answers a copy only when it is done, and a file may have 4 GiB.
const PATIENT_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// It counts from a request's first try. The library does not sign a retry anew, and advises less
/// than five minutes.
const PATIENT_RETRY_TIME: Duration = Duration::from_secs(4 * 60);

pub(super) struct Client {
    /// Gives up on a request after the library's 30 s, and tries it again.
    pub quick: AmazonS3,
    /// For requests whose time grows with a file's size.
    pub patient: AmazonS3,
    http: HttpClient,
    region: String,
    is_anonymous: bool,
}

fn generic(source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::Generic { store: "S3", source: source.into() }
}

fn retry_for(time: Duration) -> RetryConfig {
    let backoff = BackoffConfig { max_backoff: LONGEST_BACKOFF, ..BackoffConfig::default() };
    // The first retries come 0.1 s apart, so any count would end them long before the time does.
    RetryConfig { backoff, max_retries: usize::MAX, retry_timeout: time }
}

/// What the builder takes from the environment for its HTTP client, and does not give out.
fn http_options() -> ClientOptions {
    let settings = std::env::vars_os().filter_map(|(name, value)| {
        let name = name.to_str().filter(|name| name.starts_with("AWS_"))?.to_ascii_lowercase();
        let Setting::Client(key) = name.parse().ok()? else { return None };
        Some((key, value.into_string().ok()?))
    });
    settings.fold(ClientOptions::new(), |options, (key, value)| options.with_config(key, value))
}

impl Client {
    pub fn from_env(bucket: &str) -> Result<Self, String> {
        let builder = AmazonS3Builder::from_env().with_bucket_name(bucket);
        let setting = |setting: &Setting| builder.get_config_value(setting);
        let is_set = |name: &Setting| setting(name).is_some();
        let is_anonymous = setting(&Setting::SkipSignature).is_some_and(|value| value == "true");
        // Left alone, the client would ask the machine's metadata service for credentials.
        let has_source = [Setting::AccessKeyId, Setting::MetadataEndpoint].iter().any(is_set)
            || is_set(&Setting::ContainerCredentialsRelativeUri)
            || [Setting::WebIdentityTokenFile, Setting::RoleArn].iter().all(is_set)
            || [Setting::ContainerCredentialsFullUri, Setting::ContainerAuthorizationTokenFile]
                .iter()
                .all(is_set);
        if !has_source && !is_anonymous {
            return Err("there are no credentials: set AWS_ACCESS_KEY_ID and \
                        AWS_SECRET_ACCESS_KEY, or AWS_METADATA_ENDPOINT for the machine's own role"
                .to_owned());
        }
        let mut options = http_options();
        let endpoint = [Setting::S3Endpoint, Setting::Endpoint].iter().find_map(setting);
        if endpoint.is_some_and(|url| url.starts_with("http://")) {
            options = options.with_allow_http(true);
        }
        // It fails only if a provider is installed already.
        #[allow(deprecated, reason = "the other provider, aws-lc, takes minutes to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();

        let build = || {
            let quick = builder.clone().with_client_options(options.clone());
            let quick = quick.with_retry(retry_for(RETRY_TIME)).build()?;
            let patient = (builder.clone())
                .with_client_options(options.clone().with_timeout(PATIENT_TIMEOUT))
                .with_retry(retry_for(PATIENT_RETRY_TIME))
                .with_credentials(quick.credentials().clone())
                .build()?;
            let http = ReqwestConnector::default().connect(&options)?;
            let region = setting(&Setting::Region).unwrap_or_else(|| "us-east-1".to_owned());
            Ok(Self { quick, patient, http, region, is_anonymous })
        };
        build().map_err(|error: Error| error.to_string())
    }

    async fn first_object(&self, prefix: &str) -> Result<ListResult> {
        let options = PaginatedListOptions { max_keys: Some(1), ..Default::default() };
        let mut page = self.quick.list_paginated(Some(prefix), options.clone()).await?;
        // S3 may answer an empty page that is not the last.
        while page.result.objects.is_empty() && page.page_token.is_some() {
            let next = PaginatedListOptions { page_token: page.page_token, ..options.clone() };
            page = self.quick.list_paginated(Some(prefix), next).await?;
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
        let listing = self.quick.list_with_delimiter(Some(folder)).await;
        // The error has only the start of a key with `//`. Listing that start fails with all of it.
        if let Err(Error::InvalidPath {
            source: PathError::EmptySegment { path } | PathError::BadSegment { path, .. },
        }) = &listing
        {
            self.first_object(path).await?;
        }
        listing
    }

    /// Deletes the object whose key is `folder` and a `/`, which no [`Path`] can name.
    pub async fn delete_marker(&self, folder: Path) -> Result<()> {
        // The address below comes with a signature, for which the library would seek credentials.
        if self.is_anonymous {
            return Ok(());
        }
        let mut request = HttpRequest::new(HttpRequestBody::empty());
        *request.method_mut() = b"DELETE".as_slice().try_into().map_err(generic)?;
        let mut url = self.quick.signed_url(request.method().clone(), &folder, RETRY_TIME).await?;
        url.set_query(None);
        *request.uri_mut() = format!("{url}/").parse().map_err(generic)?;
        let credential = self.quick.credentials().get_credential().await?;
        AwsAuthorizer::new(&credential, "s3", &self.region).try_authorize(&mut request, None)?;

        let deadline = tokio::time::Instant::now() + RETRY_TIME;
        loop {
            let status = self.http.execute(request.clone()).await.map(|answer| answer.status());
            let may_pass = status.as_ref().map_or(true, |status| status.is_server_error());
            if may_pass && tokio::time::Instant::now() < deadline {
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
            return match status.map_err(generic)? {
                status if status.is_success() || status == 404 => Ok(()),
                status => Err(generic(format!("deleting `{folder}/` was answered {status}"))),
            };
        }
    }
}
