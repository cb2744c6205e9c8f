//! A client of the HTTP API that retries when its connection drops.

mod follow;

use std::cell::Cell;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Certificate, Method, RequestBuilder, Response, StatusCode};
use serde::de::DeserializeOwned;
use url::{Host, Url};
use wisk_service::wire::{ErrorBody, Module, TENANT_HEADER};

pub use self::follow::DisplayFlags;
use crate::error::{UnreachableError, UsageError};
use crate::{job_source, terminal};

/// A connection that says nothing for this long counts as dropped.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// The pause that the API's `Retry-After` header asks for.
const RATE_LIMIT_PAUSE: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// How long to keep trying an address that has not yet served a request.
const FIRST_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClientFlags {
    /// The cluster's address
    #[arg(long, global = true, env = "WISK_URL", default_value = "http://127.0.0.1:8080", value_parser = address)]
    url: Url,
    /// Your token. Prefer the environment variable, since other users of a machine can read a
    /// command's arguments
    #[arg(long, global = true, env = "WISK_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// With an operator's token, the tenant to act as
    #[arg(long, global = true, env = "WISK_TENANT", value_name = "NAME")]
    tenant: Option<String>,
    /// Trusts only these certificate authorities (PEM) for an https address
    #[arg(long, global = true, env = "WISK_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// How long to keep trying after the connection drops
    #[arg(long, global = true, env = "WISK_RECONNECT", value_name = "SECS", default_value_t = 120)]
    reconnect: u64,
}

fn address(text: &str) -> Result<Url, String> {
    Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| "it must be like http://HOST:PORT or https://HOST".to_owned())
}

pub struct ApiClient {
    http: reqwest::Client,
    base: Url,
    reconnect: Duration,
    has_had_successful_response: Cell<bool>,
    is_reconnecting: Cell<bool>,
}

impl ClientFlags {
    pub fn connect(&self) -> anyhow::Result<ApiClient> {
        let mut headers = HeaderMap::new();
        if let Some(token) = self.token.as_ref().filter(|token| !token.trim().is_empty()) {
            let mut value = header("--token", &format!("Bearer {}", token.trim()))?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        if let Some(tenant) = &self.tenant {
            headers.insert(TENANT_HEADER, header("--tenant", tenant)?);
        }
        let mut http = wisk_service::user_http_client()
            .default_headers(headers)
            .user_agent(concat!("wisk/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(Duration::from_secs(10));
        if let Some(file) = &self.ca_file {
            let pem =
                std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
            http = http.tls_certs_only(Certificate::from_pem_bundle(&pem)?);
        } else if self.url.scheme() == "http" {
            // Loading the system's certificates takes longer than a small job.
            http = http.tls_certs_only([]);
        }
        if is_loopback(&self.url) {
            http = http.no_proxy();
        }
        Ok(ApiClient {
            http: http.build()?,
            base: self.url.clone(),
            reconnect: Duration::from_secs(self.reconnect),
            has_had_successful_response: Cell::new(false),
            is_reconnecting: Cell::new(false),
        })
    }
}

fn header(flag: &str, text: &str) -> Result<HeaderValue, UsageError> {
    text.parse().map_err(|_| UsageError(format!("{flag} has a control character in it")))
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(ip)) => ip.is_loopback(),
        Some(Host::Ipv6(ip)) => ip.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

impl ApiClient {
    /// The cluster's address, without any password in its URL.
    pub fn address(&self) -> String {
        self.base.origin().ascii_serialization() + self.base.path().trim_end_matches('/')
    }

    /// A request for `/v1/PATH`. Each segment is escaped, so it cannot add a query or a fragment.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let mut url = self.base.clone();
        let segments = path.split('/');
        url.path_segments_mut()
            .expect("an HTTP URL has a path")
            .pop_if_empty()
            .push("v1")
            .extend(segments);
        self.http.request(method, url)
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        self.request(Method::GET, path)
    }

    pub fn post(&self, path: &str) -> RequestBuilder {
        self.request(Method::POST, path)
    }

    pub async fn upload(
        &self,
        module: job_source::LocalModule,
        name: Option<&str>,
    ) -> anyhow::Result<Module> {
        let file_name = format!("{:.250}.wasm", module.name);
        let request =
            self.post("modules").query(&[("name", name), ("file_name", Some(&file_name))]);
        self.json(request.header(CONTENT_TYPE, "application/wasm").body(module.wasm)).await
    }

    pub async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> anyhow::Result<T> {
        serde_json::from_slice(&self.bytes(request).await?)
            .with_context(|| format!("{} does not answer as this wisk expects", self.address()))
    }

    /// Sends the request and reads the whole response, retrying both if the connection drops.
    pub async fn bytes(&self, request: RequestBuilder) -> anyhow::Result<Vec<u8>> {
        self.retry_while_unreachable(async || {
            let request = request.try_clone().expect("only streams cannot be sent again");
            self.read(self.send(request).await?).await
        })
        .await
    }

    /// Repeats `attempt` while it fails with [`UnreachableError`], until the time for reconnecting
    /// runs out.
    pub async fn retry_while_unreachable<T>(
        &self,
        mut attempt: impl AsyncFnMut() -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let mut failing_since = None;
        loop {
            let error = match attempt().await {
                Err(error) if error.is::<UnreachableError>() => error,
                done => return done,
            };
            if !self.is_reconnecting.replace(true) || failing_since.is_none() {
                failing_since = Some(Instant::now());
                if self.has_had_successful_response.get() {
                    terminal::note(&format!("{error:#}; trying again"));
                }
            }
            let timeout = if self.has_had_successful_response.get() {
                self.reconnect
            } else {
                FIRST_CONNECT_TIMEOUT
            };
            if failing_since.is_some_and(|since| since.elapsed() >= timeout) {
                bail!(UnreachableError(format!(
                    "{error:#}\nStart a cluster with `wisk up`, or name one with --url or WISK_URL."
                )));
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// Sends the request, and again after a pause if it exceeds the tenant's request rate. Any
    /// other status but success is an error.
    pub async fn send(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let request = request.build()?;
        // A large upload gets no response until it ends, so it has no timeout. TCP's keepalive
        // detects a dead peer.
        let is_upload =
            request.body().is_some_and(|b| b.as_bytes().is_none_or(|b| b.len() > 1 << 16));
        let timeout = if is_upload { Duration::MAX } else { IDLE_TIMEOUT };
        let again = request.try_clone();
        let response = self.with_timeout(timeout, self.http.execute(request)).await?;
        let status = response.status();
        if status.is_success() {
            self.has_had_successful_response.set(true);
            self.is_reconnecting.set(false);
            return Ok(response);
        }
        let problem = serde_json::from_slice::<ErrorBody>(&self.read(response).await?);
        // A full queue has the same status, but only the rate limit lets the request through a
        // moment later.
        if let Some(again) = again
            && problem.as_ref().is_ok_and(|body| body.error.code == "too_many_requests")
        {
            tokio::time::sleep(RATE_LIMIT_PAUSE).await;
            return Box::pin(self.send(RequestBuilder::from_parts(self.http.clone(), again))).await;
        }
        let is_outage = matches!(
            status,
            StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE | StatusCode::GATEWAY_TIMEOUT
        );
        Err(match problem.map(|body| body.error) {
            Ok(problem) if is_outage => self.unreachable(&problem.message),
            Ok(problem) => anyhow!("{} ({})", problem.message, problem.code),
            Err(_) if is_outage => self.unreachable(&format!("no worker answered ({status})")),
            Err(_) => anyhow!("{} answered {status}; is it a wisk cluster?", self.address()),
        })
    }

    /// The next piece of an answer's body.
    pub async fn chunk(
        &self,
        response: &mut Response,
    ) -> anyhow::Result<Option<impl AsRef<[u8]> + use<>>> {
        self.with_timeout(IDLE_TIMEOUT, response.chunk()).await
    }

    pub async fn read(&self, mut response: Response) -> anyhow::Result<Vec<u8>> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk(&mut response).await? {
            body.extend_from_slice(chunk.as_ref());
        }
        Ok(body)
    }

    async fn with_timeout<T>(
        &self,
        timeout: Duration,
        step: impl Future<Output = reqwest::Result<T>>,
    ) -> anyhow::Result<T> {
        match tokio::time::timeout(timeout, step).await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(error)) => Err(self.unreachable(&anyhow!(error).root_cause().to_string())),
            Err(_) => Err(self.unreachable("it has fallen silent")),
        }
    }

    fn unreachable(&self, cause: &str) -> anyhow::Error {
        UnreachableError(format!("cannot reach {}: {cause}", self.address())).into()
    }
}
