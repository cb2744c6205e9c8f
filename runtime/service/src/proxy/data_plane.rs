//! HAProxy's Data Plane API, version 3.
//!
//! A server is added twice: to the running HAProxy, so that it gets requests at once, and to the
//! configuration file, so that reloads keep it. The API cannot start the health checks of a server
//! that it adds at run time. They start with the reload that follows the change to the file.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use reqwest::{Client, Method, RequestBuilder, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;

use super::backend::{CALL_TIMEOUT, ListedServer, NewServer};
use crate::http_client::cluster_http_client;

/// When several workers change the configuration at once, only one succeeds in each try. So this is
/// about how many can register at the same moment.
const MAX_VERSION_CONFLICTS: u32 = 20;

#[derive(Clone)]
pub(super) struct DataPlane {
    client: Client,
    /// With the credentials, which reqwest moves into the `Authorization` header.
    base: String,
    backend: String,
}

/// How far a server has got into the configuration file.
#[derive(Default)]
pub(super) struct ConfigFileStatus {
    is_written: bool,
    /// The id of the reload that will read it.
    pending_reload: Option<String>,
    /// Why the last reload failed. It is reported until one succeeds.
    reload_failure: Option<String>,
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

#[derive(Deserialize)]
struct Reload {
    status: String,
    #[serde(default)]
    response: String,
}

struct DataPlaneResponse {
    status: StatusCode,
    reload_id: Option<String>,
    body: String,
}

impl DataPlane {
    pub fn new(mut url: Url, backend: String) -> Result<Self> {
        url.set_query(None);
        let root = url.as_str().trim_end_matches('/').trim_end_matches("/v3");
        let client = cluster_http_client().timeout(CALL_TIMEOUT).build()?;
        Ok(Self { client, base: format!("{root}/v3/services/haproxy"), backend })
    }

    pub async fn servers(&self) -> Result<Vec<ListedServer>> {
        let answer = send(self.request(Method::GET, &self.runtime_path())).await?;
        // Go writes an empty list as `null`.
        let listed: Option<Vec<RuntimeServer>> = answer.json()?;
        let servers = listed.into_iter().flatten().filter_map(|server| {
            Some(ListedServer {
                address: SocketAddr::new(server.address.parse().ok()?, server.port?),
                in_maintenance: server.admin_state == "maint",
                is_draining: server.admin_state == "drain",
                name: server.name,
            })
        });
        Ok(servers.collect())
    }

    /// Does what is still needed for the server to be enabled now and after a reload.
    pub async fn register(
        &self,
        server: &NewServer,
        is_enabled: bool,
        file: &mut ConfigFileStatus,
    ) -> Result<()> {
        let mut added = Ok(());
        if !is_enabled {
            file.is_written = false;
            added = self.add_at_run_time(server).await;
        }
        // The file is written even if that failed, since a reload may still bring the server up.
        self.keep_in_file(server, file).await.and(added)
    }

    async fn add_at_run_time(&self, server: &NewServer) -> Result<()> {
        let request = self.request(Method::POST, &self.runtime_path()).json(&settings(server));
        send(request).await?.accept(&[StatusCode::CONFLICT])?;
        // A server that is added at run time starts in maintenance.
        self.set_state(&server.name, "ready").await
    }

    async fn keep_in_file(&self, server: &NewServer, file: &mut ConfigFileStatus) -> Result<()> {
        if !file.is_written {
            let post = || self.request(Method::POST, &self.file_path()).json(&settings(server));
            let mut answer = self.configure(post).await?;
            let reload_id = answer.reload_id.take();
            answer.accept(&[StatusCode::CONFLICT])?;
            file.is_written = true;
            file.pending_reload = reload_id.or(file.pending_reload.take());
            if file.pending_reload.is_none() {
                file.reload_failure = None;
            }
        } else if let Some(id) = &file.pending_reload {
            match self.reload(id).await? {
                Some(reload) if reload.status == "in_progress" => {}
                // The API has put the last working file back, and will not try again by itself.
                Some(reload) if reload.status == "failed" => {
                    *file = ConfigFileStatus {
                        reload_failure: Some(reload.response),
                        ..ConfigFileStatus::default()
                    };
                }
                _ => *file = ConfigFileStatus { is_written: true, ..ConfigFileStatus::default() },
            }
        }
        match &file.reload_failure {
            Some(output) => bail!("HAProxy could not reload its configuration: {}", output.trim()),
            None => Ok(()),
        }
    }

    /// `None` if the API has been restarted, and so has forgotten it.
    async fn reload(&self, id: &str) -> Result<Option<Reload>> {
        match send(self.request(Method::GET, &format!("reloads/{id}"))).await? {
            answer if answer.status == StatusCode::NOT_FOUND => Ok(None),
            answer => answer.json(),
        }
    }

    pub async fn leave(&self, name: &str) -> Result<()> {
        let drained = self.set_state(name, "drain").await;
        // A draining worker fails its health checks, which this API cannot turn off, and HAProxy
        // would then cut its requests. A reload leaves those to the old process, which checks nothing.
        self.delete_from_file(name, true).await.and(drained)
    }

    pub async fn remove(&self, server: &ListedServer) -> Result<()> {
        // Deleting takes effect only at the next reload, which may be seconds away.
        if !server.in_maintenance && !server.is_draining {
            self.set_state(&server.name, "maint").await?;
        }
        self.delete_from_file(&server.name, false).await
    }

    async fn delete_from_file(&self, name: &str, force_reload: bool) -> Result<()> {
        let path = format!("{}/{name}", self.file_path());
        let delete =
            || self.request(Method::DELETE, &path).query(&[("force_reload", force_reload)]);
        self.configure(delete).await?.accept(&[StatusCode::NOT_FOUND]).map(drop)
    }

    /// Does nothing for a server that the running HAProxy does not have.
    async fn set_state(&self, name: &str, state: &str) -> Result<()> {
        let path = format!("{}/{name}", self.runtime_path());
        let request = self.request(Method::PUT, &path).json(&json!({ "admin_state": state }));
        let answer = send(request).await?;
        // Before 3.2 the API answers 500 for a missing server, as it does for a real failure.
        if answer.status == StatusCode::INTERNAL_SERVER_ERROR
            && self.servers().await?.iter().all(|server| server.name != name)
        {
            return Ok(());
        }
        answer.accept(&[StatusCode::NOT_FOUND]).map(drop)
    }

    /// Sends a change with the configuration's current version, again if another writer got there
    /// first.
    async fn configure(&self, change: impl Fn() -> RequestBuilder) -> Result<DataPlaneResponse> {
        for _ in 0..MAX_VERSION_CONFLICTS {
            let version = send(self.request(Method::GET, "configuration/version")).await?;
            let answer = send(change().query(&[("version", version.accept(&[])?.trim())])).await?;
            if answer.status != StatusCode::CONFLICT || !answer.body.contains("version mismatch") {
                return Ok(answer);
            }
            tokio::time::sleep(Duration::from_millis(rand::random_range(5..100))).await;
        }
        bail!("others keep changing HAProxy's configuration")
    }

    fn runtime_path(&self) -> String {
        format!("runtime/backends/{}/servers", self.backend)
    }

    fn file_path(&self) -> String {
        format!("configuration/backends/{}/servers", self.backend)
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}/{path}", self.base))
    }
}

/// The same options as the Runtime API's client gives, by this API's names. Times are in ms.
fn settings(server: &NewServer) -> Value {
    let mut settings = json!({
        "name": server.name, "address": server.address.ip(), "port": server.address.port(),
        "check": "enabled", "inter": 1000, "fall": 2, "rise": 1,
        "on-marked-down": "shutdown-sessions", "pool_max_conn": 64, "pool_purge_delay": 5000,
    });
    if let Some(tls) = &server.tls {
        settings["ssl"] = "enabled".into();
        settings["check-ssl"] = "enabled".into();
        settings["verify"] = "required".into();
        settings["ssl_cafile"] = tls.ca_file.as_str().into();
        settings["verifyhost"] = tls.name.as_str().into();
    }
    settings
}

async fn send(request: RequestBuilder) -> Result<DataPlaneResponse> {
    let response = request.send().await.context("cannot reach HAProxy's Data Plane API")?;
    let reload_id = response.headers().get("Reload-ID").and_then(|id| id.to_str().ok());
    Ok(DataPlaneResponse {
        status: response.status(),
        reload_id: reload_id.map(str::to_owned),
        body: response.text().await?,
    })
}

impl DataPlaneResponse {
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

    fn json<T: DeserializeOwned>(self) -> Result<T> {
        serde_json::from_str(&self.accept(&[])?)
            .context("the answer of HAProxy's Data Plane API is not as in its version 3")
    }
}
