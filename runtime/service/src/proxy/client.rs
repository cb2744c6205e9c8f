//! Lists, adds and removes a backend's servers, through whichever API the proxy's URL names.

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use url::Url;

use super::backend::{ListedServer, NAME_PREFIX, NewServer};
use super::data_plane::{ConfigFileStatus, DataPlane};
use super::runtime_api::{Endpoint, RuntimeApi};

const DEFAULT_BACKEND: &str = "wisk";

/// One backend of one HAProxy.
#[derive(Clone)]
pub struct Proxy {
    api: HaproxyApi,
    /// The file on HAProxy's host that it checks workers' certificates against, if they use TLS.
    pub(super) ca_file: Option<String>,
}

#[derive(Clone)]
enum HaproxyApi {
    Runtime(RuntimeApi),
    DataPlane(DataPlane),
}

impl Proxy {
    /// `unix:///PATH` and `tcp://HOST:PORT` name the Runtime API, and
    /// `http(s)://USER:PASSWORD@HOST:PORT` the Data Plane API. Each takes the options `backend`
    /// and `ca-file`.
    ///
    /// No error repeats the URL, because it may hold a password.
    pub fn from_url(url: &str) -> Result<Self> {
        const FORMS: &str = "use unix:///PATH or tcp://HOST:PORT for HAProxy's Runtime API, \
                             or http(s)://USER:PASSWORD@HOST:PORT for its Data Plane API";
        let url = Url::parse(url).with_context(|| format!("the proxy is not a URL; {FORMS}"))?;
        let (mut backend, mut ca_file) = (DEFAULT_BACKEND.to_owned(), None);
        for (key, value) in url.query_pairs() {
            match &*key {
                "backend" => backend = value.into_owned(),
                "ca-file" => ca_file = Some(value.into_owned()),
                _ => bail!("the proxy URL has no option `{key}`, only `backend` and `ca-file`"),
            }
        }
        // The name goes into commands and paths unquoted. These are the characters HAProxy allows.
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.:".contains(c);
        ensure!(
            !backend.is_empty() && backend.chars().all(allowed),
            "`{backend}` is not the name of an HAProxy backend"
        );
        ensure!(
            ca_file
                .iter()
                .all(|file| !file.is_empty() && file.chars().all(|c| allowed(c) || c == '/')),
            "the proxy URL's ca-file must be a path of letters, digits and `/-_.:`"
        );
        let api = match (url.scheme(), url.host_str(), url.port()) {
            ("unix", None, _) => {
                let path = percent_decode_str(url.path()).decode_utf8()?.into_owned();
                HaproxyApi::Runtime(RuntimeApi { endpoint: Endpoint::Unix(path), backend })
            }
            ("tcp", Some(host), Some(port)) => HaproxyApi::Runtime(RuntimeApi {
                endpoint: Endpoint::Tcp(format!("{host}:{port}")),
                backend,
            }),
            ("http" | "https", ..) => HaproxyApi::DataPlane(DataPlane::new(url, backend)?),
            _ => bail!("the proxy URL is not understood; {FORMS}"),
        };
        Ok(Self { api, ca_file })
    }

    pub fn reaches_workers_by_tls(&self) -> bool {
        self.ca_file.is_some()
    }

    pub(crate) async fn servers(&self) -> Result<Vec<ListedServer>> {
        let mut servers = match &self.api {
            HaproxyApi::Runtime(api) => api.servers().await?,
            HaproxyApi::DataPlane(api) => api.servers().await?,
        };
        servers.retain(|server| server.name.starts_with(NAME_PREFIX));
        Ok(servers)
    }

    /// Adds the server unless it is there, and takes it out of maintenance. It is called again and
    /// again, with the same `file`.
    pub(super) async fn register(
        &self,
        server: &NewServer,
        file: &mut ConfigFileStatus,
    ) -> Result<()> {
        let listed = self.servers().await?;
        let is_enabled = listed.iter().any(|it| it.name == server.name && !it.in_maintenance);
        match &self.api {
            HaproxyApi::Runtime(_) if is_enabled => Ok(()),
            HaproxyApi::Runtime(api) => api.add(server).await,
            HaproxyApi::DataPlane(api) => api.register(server, is_enabled, file).await,
        }
    }

    /// Stops new requests to a live worker at once, and lets those under way finish. While there
    /// are any, the server may stay listed, as draining, for [`Self::remove`] to delete.
    ///
    /// Maintenance would not do: it marks the server down, and HAProxy then cuts its requests.
    pub(super) async fn leave(&self, name: &str) -> Result<()> {
        match &self.api {
            HaproxyApi::Runtime(api) => api.leave(name).await,
            HaproxyApi::DataPlane(api) => api.leave(name).await,
        }
    }

    /// Removes a worker that no longer answers. One that is draining keeps its requests, since it
    /// closes its port before it has answered the last. The server may stay listed for a while.
    pub(crate) async fn remove(&self, server: &ListedServer) -> Result<()> {
        match &self.api {
            HaproxyApi::Runtime(api) if server.is_draining => {
                api.delete_if_idle(&server.name).await
            }
            HaproxyApi::Runtime(api) => api.delete(&server.name).await,
            HaproxyApi::DataPlane(api) => api.remove(server).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_url_is_refused_without_showing_its_password() {
        for (url, cause) in [
            ("/run/haproxy.sock", "not a URL"),
            ("unix://run/haproxy.sock", "unix:///PATH"),
            ("tcp://edge", "tcp://HOST:PORT"),
            ("ftp://admin:hunter2@edge", "not understood"),
            ("http://admin:hunter2@edge:port", "not a URL"),
            ("http://admin:hunter2@edge?backends=a", "no option `backends`"),
            ("tcp://edge:9999?backend=a;shutdown", "not the name of an HAProxy backend"),
            ("tcp://edge:9999?ca-file=a%20verify%20none", "ca-file must be a path"),
        ] {
            let message = format!("{:#}", Proxy::from_url(url).err().expect(url));
            assert!(message.contains(cause) && !message.contains("hunter2"), "{url}: {message}");
        }
    }
}
