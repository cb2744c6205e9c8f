//! Google Cloud Storage.

use std::env;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use object_store::Result;
use object_store::client::HttpRequest;
use object_store::gcp::{
    GoogleCloudStorage, GoogleCloudStorageBuilder, GoogleConfigKey as Setting,
};
use object_store::path::Path;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::client::{BucketClient, CloudProvider, delete_request, generic_error, http_options};

/// The file that `gcloud auth application-default login` writes, relative to the home folder.
const LOGIN_FILE: &str = ".config/gcloud/application_default_credentials.json";

struct Gcs {
    objects: Arc<GoogleCloudStorage>,
    bucket_url: String,
    is_anonymous: bool,
}

/// Settings come from the `GOOGLE_*` variables.
pub(super) fn connect(bucket: &str) -> Result<BucketClient, String> {
    let builder = GoogleCloudStorageBuilder::from_env().with_bucket_name(bucket);
    let setting = |setting: &Setting| builder.get_config_value(setting);
    let is_anonymous = setting(&Setting::SkipSignature).is_some_and(|value| value == "true");
    let sources = [
        Setting::ApplicationCredentials,
        Setting::ServiceAccount,
        Setting::ServiceAccountKey,
        Setting::BearerToken,
    ];
    // Without this check, the client would ask the machine's metadata service for credentials.
    let has_source = sources.iter().any(|source| setting(source).is_some())
        || env::var_os("GCE_METADATA_HOST").is_some()
        || env::var_os("HOME")
            .is_some_and(|home| std::path::Path::new(&home).join(LOGIN_FILE).exists());
    if !has_source && !is_anonymous {
        return Err("there are no credentials: set GOOGLE_APPLICATION_CREDENTIALS, or \
                    GCE_METADATA_HOST for the machine's own service account"
            .to_owned());
    }
    let endpoint =
        setting(&Setting::BaseUrl).unwrap_or_else(|| "https://storage.googleapis.com".to_owned());
    let endpoint = endpoint.trim_end_matches('/');
    BucketClient::new(
        &http_options("GOOGLE_", Some(endpoint)),
        |options, retry, first: Option<&GoogleCloudStorage>| {
            let builder = builder.clone().with_base_url(endpoint);
            let builder = builder.with_client_options(options).with_retry(retry);
            match first {
                Some(first) => builder.with_credentials(first.credentials().clone()).build(),
                None => builder.build(),
            }
        },
        |objects| {
            Box::new(Gcs { objects, bucket_url: format!("{endpoint}/{bucket}"), is_anonymous })
        },
    )
}

impl CloudProvider for Gcs {
    fn name(&self) -> &'static str {
        "Google Cloud Storage"
    }

    fn delete_marker_request<'a>(
        &'a self,
        folder: &'a Path,
    ) -> BoxFuture<'a, Result<Option<HttpRequest>>> {
        async move {
            if self.is_anonymous {
                return Ok(None);
            }
            let key = utf8_percent_encode(folder.as_ref(), NON_ALPHANUMERIC);
            let mut request = delete_request(&format!("{}/{key}%2F", self.bucket_url))?;
            let token = self.objects.credentials().get_credential().await?;
            let authorization =
                format!("Bearer {}", token.bearer).try_into().map_err(generic_error)?;
            request.headers_mut().insert("authorization", authorization);
            Ok(Some(request))
        }
        .boxed()
    }
}
