//! The internal port, which carries the engines' tasks and blocks.

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::routing::post;
use bytes::Bytes;
use futures::future::BoxFuture;
use subtle::ConstantTimeEq;
use tokio::runtime::Handle;
use wisk_engine::{Engine, Network};

use crate::http_client::cluster_http_client;
use crate::tls::WorkerTls;

/// How long the port keeps an idle connection. Clients close theirs after half this time.
pub const IDLE_TIMEOUT: Duration = Duration::from_mins(2);

/// The address includes the worker's id, so that a new process on a dead worker's port is not taken
/// for that worker.
pub fn address(socket: SocketAddr, worker: &str) -> String {
    format!("{socket}/{worker}")
}

pub fn credential(secret: &str) -> anyhow::Result<HeaderValue> {
    anyhow::ensure!(secret.len() >= 16, "the internal secret needs at least 16 characters");
    let mut value = HeaderValue::try_from(format!("Bearer {secret}"))
        .map_err(|_| anyhow::anyhow!("the internal secret may not hold control characters"))?;
    value.set_sensitive(true);
    Ok(value)
}

pub fn router(engine: Engine, worker: &str, credential: HeaderValue) -> Router {
    let serve = async move |request: Request| {
        let shown = request.headers().get(header::AUTHORIZATION).map(HeaderValue::as_bytes);
        if !bool::from(shown.unwrap_or_default().ct_eq(credential.as_bytes())) {
            return Err(StatusCode::UNAUTHORIZED);
        }
        let message = axum::body::to_bytes(request.into_body(), usize::MAX).await;
        Ok(engine.serve_peer(message.map_err(|_| StatusCode::BAD_REQUEST)?).await)
    };
    Router::new().route(&format!("/{worker}/v1"), post(serve))
}

pub struct HttpNetwork {
    client: reqwest::Client,
    scheme: &'static str,
    credential: HeaderValue,
    runtime: Handle,
}

impl HttpNetwork {
    pub fn new(credential: HeaderValue, tls: Option<&WorkerTls>) -> anyhow::Result<Self> {
        let (scheme, client) = match tls {
            Some(tls) => {
                ("https", cluster_http_client().tls_backend_preconfigured(tls.client.clone()))
            }
            None => ("http", cluster_http_client().tls_certs_only([])),
        };
        let client = client
            .redirect(reqwest::redirect::Policy::none())
            .tcp_nodelay(true)
            .connect_timeout(Duration::from_secs(5))
            .pool_idle_timeout(IDLE_TIMEOUT / 2)
            .build()?;
        Ok(Self { client, scheme, credential, runtime: Handle::current() })
    }
}

impl Network for HttpNetwork {
    fn call(&self, address: &str, request: Bytes) -> BoxFuture<'static, Result<Bytes, String>> {
        let request = self
            .client
            .post(format!("{}://{address}/v1", self.scheme))
            .header(header::AUTHORIZATION, self.credential.clone())
            .body(request);
        Box::pin(async move {
            let answer = async { request.send().await?.error_for_status()?.bytes().await };
            answer.await.map_err(|error| format!("{:#}", anyhow::Error::new(error)))
        })
    }

    fn runtime(&self) -> &Handle {
        &self.runtime
    }
}
