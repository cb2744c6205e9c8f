//! Azure Blob Storage. Its word for a bucket is *container*.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use object_store::azure::{AzureConfigKey as Setting, MicrosoftAzure, MicrosoftAzureBuilder};
use object_store::path::Path;
use object_store::{Error, ObjectStoreExt, Result};

use super::client::{BucketClient, CloudProvider, LONG_TIMEOUT, generic_error, http_options};

const COPY_POLL_INTERVAL: Duration = Duration::from_millis(500);

struct Azure(Arc<MicrosoftAzure>);

/// Settings come from the `AZURE_*` variables.
pub(super) fn connect(container: &str) -> Result<BucketClient, String> {
    let builder = MicrosoftAzureBuilder::from_env().with_container_name(container);
    let setting = |setting: &Setting| builder.get_config_value(setting);
    let is_set = |name: &Setting| setting(name).is_some();
    let is_true = |name: &Setting| setting(name).is_some_and(|value| value == "true");
    if !is_set(&Setting::AccountName) {
        return Err("the storage account is not known: set AZURE_STORAGE_ACCOUNT_NAME".to_owned());
    }
    // Without this check, the client would ask the machine's metadata service for credentials.
    let has_source = [Setting::AccessKey, Setting::SasKey, Setting::Token].iter().any(is_set)
        || [Setting::UseAzureCli, Setting::SkipSignature].iter().any(is_true)
        || setting(&Setting::CredentialType).is_some_and(|kind| kind != "auto")
        || ([Setting::ClientId, Setting::AuthorityId].iter().all(is_set)
            && [Setting::ClientSecret, Setting::FederatedTokenFile].iter().any(is_set));
    if !has_source {
        return Err(
            "there are no credentials: set AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_TOKEN, \
                    or AZURE_CREDENTIAL_TYPE=managed_identity for the machine's own identity"
                .to_owned(),
        );
    }
    BucketClient::new(
        &http_options("AZURE_", setting(&Setting::Endpoint).as_deref()),
        |options, retry, first: Option<&MicrosoftAzure>| {
            let builder = builder.clone().with_client_options(options).with_retry(retry);
            match first {
                Some(first) => builder.with_credentials(first.credentials().clone()).build(),
                None => builder.build(),
            }
        },
        |objects| Box::new(Azure(objects)),
    )
}

impl Azure {
    async fn size(&self, path: &Path) -> Result<Option<u64>> {
        match self.0.head(path).await {
            Err(Error::NotFound { .. }) => Ok(None),
            found => Ok(Some(found?.size)),
        }
    }
}

impl CloudProvider for Azure {
    fn name(&self) -> &'static str {
        "Azure"
    }

    /// Azure may finish a copy after it has answered, and fails it if the source goes first. The
    /// library does not show a copy's status, but until the end the target is empty.
    fn await_copy<'a>(&'a self, from: &'a Path, to: &'a Path) -> BoxFuture<'a, Result<()>> {
        async move {
            let deadline = tokio::time::Instant::now() + LONG_TIMEOUT;
            while self.size(to).await? == Some(0) && self.size(from).await? > Some(0) {
                if tokio::time::Instant::now() > deadline {
                    return Err(generic_error(format!(
                        "Azure has not finished the copy to `{to}`"
                    )));
                }
                tokio::time::sleep(COPY_POLL_INTERVAL).await;
            }
            Ok(())
        }
        .boxed()
    }
}
