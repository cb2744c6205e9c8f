//! Where every HTTP client starts.

use crate::tls;

/// A client for other parts of the cluster, to which `HTTP_PROXY` and the like do not apply.
pub(crate) fn cluster_http_client() -> reqwest::ClientBuilder {
    user_http_client().no_proxy()
}

/// A client for a user's commands, which may reach the cluster through `HTTP_PROXY`.
pub fn user_http_client() -> reqwest::ClientBuilder {
    // reqwest needs a provider even for plain HTTP. This fails only if there is one already.
    let _ = tls::provider().install_default();
    reqwest::Client::builder()
}
