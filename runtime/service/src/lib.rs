//! wisk as a service: the queue in Postgres, the HTTP API, workers and their launcher.

mod api;
mod http;
pub mod launcher;
mod metrics;
pub mod proxy;
mod schedules;
mod secret_keys;
mod server;
pub mod speedscope;
pub mod store;
pub mod tables;
mod tls;
mod trouble;
pub mod web;
pub mod wire;
mod worker;

pub use secret_keys::SecretKeys;
pub use server::Server;
pub use tls::WorkerTls;
pub use worker::{Collected, WorkerConfig, collect_garbage};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Where every HTTP client starts. Its peers are parts of the cluster, so `HTTP_PROXY` and the like
/// do not apply.
pub(crate) fn http_client() -> reqwest::ClientBuilder {
    outside_http_client().no_proxy()
}

/// The same for a user's client, which may well reach the cluster through a proxy.
pub fn outside_http_client() -> reqwest::ClientBuilder {
    // reqwest needs a provider even for plain HTTP. This fails only if there is one already.
    let _ = tls::provider().install_default();
    reqwest::Client::builder()
}
