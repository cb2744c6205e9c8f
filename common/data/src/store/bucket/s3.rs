//! Amazon S3, and the services that speak its API.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use object_store::Result;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Setting, AwsAuthorizer};
use object_store::client::HttpRequest;
use object_store::path::Path;
use object_store::signer::Signer;

use super::client::{BucketClient, CloudProvider, delete_request, generic_error, http_options};

struct S3 {
    objects: Arc<AmazonS3>,
    region: String,
    is_anonymous: bool,
}

/// Settings come from the usual `AWS_*` variables.
pub(super) fn connect(bucket: &str) -> Result<BucketClient, String> {
    let builder = AmazonS3Builder::from_env().with_bucket_name(bucket);
    let setting = |setting: &Setting| builder.get_config_value(setting);
    let is_set = |name: &Setting| setting(name).is_some();
    let is_anonymous = setting(&Setting::SkipSignature).is_some_and(|value| value == "true");
    // Without this check, the client would ask the machine's metadata service for credentials.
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
    let endpoint = [Setting::S3Endpoint, Setting::Endpoint].iter().find_map(setting);
    let region = setting(&Setting::Region).unwrap_or_else(|| "us-east-1".to_owned());
    BucketClient::new(
        &http_options("AWS_", endpoint.as_deref()),
        |options, retry, first: Option<&AmazonS3>| {
            let builder = builder.clone().with_client_options(options).with_retry(retry);
            match first {
                Some(first) => builder.with_credentials(first.credentials().clone()).build(),
                None => builder.build(),
            }
        },
        |objects| Box::new(S3 { objects, region, is_anonymous }),
    )
}

impl CloudProvider for S3 {
    fn name(&self) -> &'static str {
        "S3"
    }

    fn delete_marker_request<'a>(
        &'a self,
        folder: &'a Path,
    ) -> BoxFuture<'a, Result<Option<HttpRequest>>> {
        async move {
            // The URL below comes from `signed_url`, which needs credentials.
            if self.is_anonymous {
                return Ok(None);
            }
            let method = b"DELETE".as_slice().try_into().map_err(generic_error)?;
            let mut url = self.objects.signed_url(method, folder, Duration::from_secs(60)).await?;
            url.set_query(None);
            let mut request = delete_request(&format!("{url}/"))?;
            let credential = self.objects.credentials().get_credential().await?;
            AwsAuthorizer::new(&credential, "s3", &self.region)
                .try_authorize(&mut request, None)?;
            Ok(Some(request))
        }
        .boxed()
    }
}
