pub mod proxy;
mod trouble;
pub mod web;
pub mod wire;

/// Where every HTTP client starts. Its peers are parts of the cluster, so `HTTP_PROXY` and the like
/// do not apply.
pub(crate) fn http_client() -> reqwest::ClientBuilder {
    outside_http_client().no_proxy()
}

/// The same for a user's client, which may well reach the cluster through a proxy.
pub fn outside_http_client() -> reqwest::ClientBuilder {
    // reqwest needs a provider even for plain HTTP. This fails only if there is one already.
    #[allow(deprecated, reason = "the other provider, aws-lc, takes minutes to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder()
}
