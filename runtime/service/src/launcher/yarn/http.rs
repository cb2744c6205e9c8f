//! Requests to Hadoop's web servers: logging in, and finding the active ResourceManager.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hadoop_native::security::ClientAuth;
use hadoop_native::security::gssapi::SpnegoSession;
use parking_lot::Mutex;
use reqwest::header::{ACCEPT, AUTHORIZATION, LOCATION, REFRESH};
use reqwest::redirect::Policy;
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use crate::http_client::cluster_http_client;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(30);
/// To create a service, the ResourceManager may first copy all of Hadoop's jars to HDFS.
const CHANGE_TIMEOUT: Duration = Duration::from_mins(5);
/// How much of an error page that is not JSON goes into a message.
const MAX_QUOTED_CHARS: usize = 300;

pub(super) enum Authentication {
    /// Hadoop's `simple`: the server believes the name.
    User(String),
    Kerberos(Option<Arc<ClientAuth>>),
}

pub(super) struct HadoopHttpClient {
    client: Client,
    authentication: Authentication,
    /// The ResourceManagers, with the one that was last active first.
    urls: Mutex<Vec<Url>>,
}

pub(super) struct HadoopResponse {
    pub status: StatusCode,
    body: String,
}

impl HadoopResponse {
    async fn read(response: Response) -> Result<Self> {
        Ok(Self { status: response.status(), body: response.text().await? })
    }

    /// What YARN says of a failure, if the body is its JSON for one.
    pub fn reason(&self) -> Option<String> {
        let json: Value = serde_json::from_str(&self.body).ok()?;
        let reason = json["diagnostics"].as_str().or(json["RemoteException"]["message"].as_str())?;
        // The rest is a Java stack trace.
        reason.split("\n\tat ").next().map(str::to_owned)
    }

    /// The body, if the request succeeded.
    pub fn text(self) -> Result<String> {
        let status = self.status;
        if status.is_success() {
            return Ok(self.body);
        }
        ensure!(
            status != StatusCode::UNAUTHORIZED,
            "YARN answered {status}; a cluster with Kerberos needs --kerberos-principal and \
             --kerberos-keytab, and the host name of the server's HTTP principal in --yarn-url"
        );
        let reason =
            self.reason().unwrap_or_else(|| self.body.chars().take(MAX_QUOTED_CHARS).collect());
        bail!("YARN answered {status}: {}", reason.trim())
    }

    pub fn json<T: DeserializeOwned>(self) -> Result<T> {
        serde_json::from_str(&self.text()?).context("YARN's answer is not the expected JSON")
    }
}

impl HadoopHttpClient {
    pub fn new(urls: Vec<Url>, authentication: Authentication) -> Result<Self> {
        ensure!(
            !urls.is_empty() && urls.iter().all(|url| matches!(url.scheme(), "http" | "https")),
            "the ResourceManager's address must start with http:// or https://"
        );
        // A Kerberos token is for one host, so redirects are followed here.
        let client =
            cluster_http_client().redirect(Policy::none()).connect_timeout(CONNECT_TIMEOUT);
        Ok(Self { client: client.build()?, authentication, urls: Mutex::new(urls) })
    }

    /// Tries each ResourceManager, and the one that a standby names, until the active one answers.
    pub async fn call(
        &self,
        method: Method,
        path: &[&str],
        body: Option<&Value>,
    ) -> Result<HadoopResponse> {
        let mut reasons = Vec::new();
        let mut tried = Vec::new();
        loop {
            let next = self.urls.lock().iter().find(|url| !tried.contains(*url)).cloned();
            let Some(base) = next else { break };
            let mut request = self.request(method.clone(), &base, path).await?;
            if let Some(body) = body {
                request = request.json(body);
            }
            let reason = match request.send().await {
                Ok(response) if response.status().is_redirection() => {
                    self.remember_active_url(&base, &response);
                    anyhow!("it is a standby")
                }
                Ok(response) if response.headers().contains_key(REFRESH) => {
                    anyhow!("it is a standby, and knows no active one")
                }
                Ok(response) => {
                    self.urls.lock().sort_by_key(|url| *url != base);
                    return HadoopResponse::read(response).await;
                }
                // A change that may have arrived is not sent again. The next round first reads the
                // service's state.
                Err(error) if method != Method::GET && !error.is_connect() => {
                    return Err(error.without_url()).context(format!("{base} did not answer"));
                }
                Err(error) => error.without_url().into(),
            };
            reasons.push(format!("{base}: {reason:#}"));
            tried.push(base);
        }
        bail!("cannot reach an active ResourceManager ({})", reasons.join("; "))
    }

    /// Asks the NodeManager at `address`, which is `HOST:PORT`.
    pub async fn get_from_node(
        &self,
        address: &str,
        path: &[&str],
        query: &[(&str, &str)],
    ) -> Result<HadoopResponse> {
        let base = format!("{}://{address}", self.urls.lock()[0].scheme()).parse()?;
        let request = self.request(Method::GET, &base, path).await?.query(query);
        HadoopResponse::read(request.send().await?).await
    }

    fn remember_active_url(&self, standby: &Url, redirect: &Response) {
        let location = redirect.headers().get(LOCATION).and_then(|it| it.to_str().ok());
        let active = location.and_then(|it| standby.join(it).ok()?.join("/").ok());
        let mut urls = self.urls.lock();
        if let Some(active) =
            active.filter(|it| it.scheme() == standby.scheme() && !urls.contains(it))
        {
            urls.push(active);
        }
    }

    async fn request(&self, method: Method, base: &Url, path: &[&str]) -> Result<RequestBuilder> {
        let mut url = base.clone();
        url.path_segments_mut()
            .map_err(|()| anyhow!("{base} has no path"))?
            .pop_if_empty()
            .extend(path);
        let timeout = if method == Method::GET { TIMEOUT } else { CHANGE_TIMEOUT };
        let request = (self.client.request(method, url).timeout(timeout))
            .header(ACCEPT, "application/json, text/plain")
            // For clusters that guard against cross-site requests.
            .header("X-XSRF-HEADER", "wisk");
        Ok(match &self.authentication {
            Authentication::User(name) => request.query(&[("user.name", name)]),
            Authentication::Kerberos(credentials) => {
                let host = base.host_str().unwrap_or_default().to_owned();
                let token = spnego_token(host, credentials.clone()).await?;
                request
                    .header(AUTHORIZATION, format!("Negotiate {}", BASE64_STANDARD.encode(token)))
            }
        })
    }
}

async fn spnego_token(host: String, credentials: Option<Arc<ClientAuth>>) -> Result<Vec<u8>> {
    // It may ask the KDC, and blocks meanwhile.
    let token = tokio::task::spawn_blocking(move || {
        SpnegoSession::with_auth("HTTP", &host, credentials)
            .and_then(|mut session| session.step(None))
            .with_context(|| format!("Kerberos gives no ticket for HTTP/{host}"))
    });
    token.await?
}
