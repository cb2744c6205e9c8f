pub mod proxy;
mod trouble;
pub mod wire;

/// Where every HTTP client starts. Its peers are parts of the cluster, so `HTTP_PROXY` and the like
/// do not apply.
pub(crate) fn http_client() -> reqwest::ClientBuilder {
    // reqwest needs a provider even for plain HTTP. This fails only if there is one already.
    #[allow(deprecated, reason = "the other provider, aws-lc, takes minutes to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().no_proxy()
}
