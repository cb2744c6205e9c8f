//! HAProxy's Data Plane API, version 3. Servers go into the configuration file, so that the reloads
//! which other workers cause do not drop them.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use reqwest::{Client, Method, RequestBuilder, StatusCode};
use serde::Deserialize;
use serde_json::json;
use url::Url;

use super::{CALL_TIMEOUT, Server};

/// Every writer but one loses each round, so this is about how many may write at one moment
/// before some have to wait for their next turn.
const VERSION_CONFLICT_TRIES: u32 = 20;

#[derive(Clone)]
pub(super) struct DataPlane {
    client: Client,
    /// With the credentials, which reqwest moves into the `Authorization` header.
    base: String,
    backend: String,
}

#[derive(Deserialize)]
struct RuntimeServer {
    name: String,
    #[serde(default)]
    address: String,
    port: Option<u16>,
    #[serde(default)]
    admin_state: String,
}

struct Answer {
    status: StatusCode,
    body: String,
}

impl DataPlane {
    pub fn new(mut url: Url, backend: String) -> Result<Self> {
        url.set_query(None);
        let root = url.as_str().trim_end_matches('/').trim_end_matches("/v3");
        let client = crate::http_client().timeout(CALL_TIMEOUT).build()?;
        Ok(Self { client, base: format!("{root}/v3/services/haproxy"), backend })
    }

    pub async fn servers(&self) -> Result<Vec<Server>> {
        let path = format!("runtime/backends/{}/servers", self.backend);
        let body = send(self.request(Method::GET, &path)).await?.accept(&[])?;
        // Go writes an empty list as `null`.
        let listed: Option<Vec<RuntimeServer>> =
            serde_json::from_str(&body).context("the Data Plane API's list of servers is odd")?;
        let servers = listed.into_iter().flatten().filter_map(|server| {
            Some(Server {
                address: SocketAddr::new(server.address.parse().ok()?, server.port?),
                in_maintenance: server.admin_state == "maint",
                name: server.name,
            })
        });
        Ok(servers.collect())
    }

    pub async fn enlist(&self, name: &str, address: SocketAddr) -> Result<()> {
        let server = json!({
            "name": name, "address": address.ip(), "port": address.port(), "check": "enabled",
        });
        let path = format!("configuration/backends/{}/servers", self.backend);
        let answer = self.configure(|| self.request(Method::POST, &path).json(&server)).await?;
        // After a 202 the queued reload brings the server up. After a 201 it is running already,
        // but in maintenance.
        if answer.status == StatusCode::ACCEPTED {
            return Ok(());
        }
        answer.accept(&[StatusCode::CONFLICT])?;
        self.set_state(name, "ready").await
    }

    pub async fn remove(&self, name: &str) -> Result<()> {
        // Deleting takes effect only at the next reload, which may be seconds away.
        self.set_state(name, "maint").await?;
        let path = format!("configuration/backends/{}/servers/{name}", self.backend);
        let answer = self.configure(|| self.request(Method::DELETE, &path)).await?;
        answer.accept(&[StatusCode::NOT_FOUND]).map(drop)
    }

    /// Does nothing for a server that the running HAProxy does not have.
    async fn set_state(&self, name: &str, state: &str) -> Result<()> {
        let path = format!("runtime/backends/{}/servers/{name}", self.backend);
        let request = self.request(Method::PUT, &path).json(&json!({ "admin_state": state }));
        send(request).await?.accept(&[StatusCode::NOT_FOUND]).map(drop)
    }

    /// Sends a change with the configuration's current version, again if another writer got there
    /// first.
    async fn configure(&self, change: impl Fn() -> RequestBuilder) -> Result<Answer> {
        for _ in 0..VERSION_CONFLICT_TRIES {
            let version = send(self.request(Method::GET, "configuration/version")).await?;
            let answer = send(change().query(&[("version", version.accept(&[])?.trim())])).await?;
            if answer.status != StatusCode::CONFLICT || !answer.body.contains("version mismatch") {
                return Ok(answer);
            }
            tokio::time::sleep(Duration::from_millis(rand::random_range(5..100))).await;
        }
        bail!("others keep changing HAProxy's configuration")
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}/{path}", self.base))
    }
}

async fn send(request: RequestBuilder) -> Result<Answer> {
    let response = request.send().await.context("cannot reach HAProxy's Data Plane API")?;
    Ok(Answer { status: response.status(), body: response.text().await? })
}

impl Answer {
    /// The body, if the status is a success or one of the `harmless` ones.
    fn accept(self, harmless: &[StatusCode]) -> Result<String> {
        match self.status {
            status if status.is_success() || harmless.contains(&status) => Ok(self.body),
            StatusCode::UNAUTHORIZED => {
                bail!("HAProxy's Data Plane API refused the user and password in the proxy URL")
            }
            status => bail!("HAProxy's Data Plane API answered {status}: {}", self.body.trim()),
        }
    }
}
