//! HAProxy's Runtime API: a line of commands on a socket. What it adds is lost at a reload.

use std::net::SocketAddr;

use anyhow::{Context, Result, bail};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};

use super::backend::{CALL_TIMEOUT, ListedServer, NewServer, ServerTls};

/// `default-server` does not apply to servers added at run time. Without the `pool-` options they
/// keep no idle connections. Without `on-marked-down`, a frozen worker's clients would wait for minutes.
const SERVER_OPTIONS: &str = "check inter 1s fall 2 rise 1 on-marked-down shutdown-sessions \
                              pool-max-conn 64 pool-purge-delay 5s";

#[derive(Clone)]
pub(super) enum Endpoint {
    Unix(String),
    Tcp(String),
}

#[derive(Clone)]
pub(super) struct RuntimeApi {
    pub endpoint: Endpoint,
    pub backend: String,
}

impl RuntimeApi {
    pub async fn servers(&self) -> Result<Vec<ListedServer>> {
        let reply = self.call(&format!("show servers state {}", self.backend), &[]).await?;
        let mut lines = reply.trim().lines();
        // The table starts with its format's version. Anything else is an error message.
        if lines.next() != Some("1") {
            bail!("HAProxy did not list the backend `{}`: {}", self.backend, reply.trim());
        }
        Ok(lines.filter_map(parse_server).collect())
    }

    pub async fn add(&self, NewServer { name, address, tls }: &NewServer) -> Result<()> {
        let tls = tls.as_ref().map_or(String::new(), |ServerTls { ca_file, name }| {
            // For a server added at run time, `ssl` does not imply `check-ssl`.
            format!(" ssl check-ssl verify required ca-file {ca_file} verifyhost {name}")
        });
        let server = format!("{}/{name}", self.backend);
        // Not `add server … enabled`, which corrupts the backend's count of servers in HAProxy 2.6.
        let commands = format!(
            "add server {server} {address} {SERVER_OPTIONS}{tls}; \
             enable health {server}; enable server {server}"
        );
        self.call(&commands, &["Already exists"]).await.map(drop)
    }

    pub async fn leave(&self, name: &str) -> Result<()> {
        let server = format!("{}/{name}", self.backend);
        // A draining worker fails its health checks, and HAProxy would then cut its requests.
        let commands = format!("set server {server} state drain; disable health {server}");
        self.call(&commands, &["No such server"]).await?;
        self.delete_if_idle(name).await
    }

    pub async fn delete_if_idle(&self, name: &str) -> Result<()> {
        // 4 selects servers, and -1 all of them. A row starts `pxname,svname,qcur,qmax,scur`.
        let table = self.call(&format!("show stat {} 4 -1", self.backend), &[]).await?;
        let is_busy = table.lines().any(|row| {
            matches!(row.split(',').collect::<Vec<_>>()[..],
                [_, server, _, _, sessions, ..] if server == name && sessions != "0")
        });
        if is_busy { Ok(()) } else { self.delete(name).await }
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        let server = format!("{}/{name}", self.backend);
        let commands = format!("set server {server} state maint; del server {server}");
        self.call(&commands, &["No such server", "still has connections"]).await.map(drop)
    }

    /// Fails if any of the commands does, except with one of the `harmless` messages.
    async fn call(&self, commands: &str, harmless: &[&str]) -> Result<String> {
        let line = format!("set severity-output number; {commands}\n");
        let reply = async {
            match &self.endpoint {
                Endpoint::Unix(path) => exchange(UnixStream::connect(path).await?, &line).await,
                Endpoint::Tcp(address) => exchange(TcpStream::connect(address).await?, &line).await,
            }
        };
        let (Endpoint::Unix(place) | Endpoint::Tcp(place)) = &self.endpoint;
        let reply = tokio::time::timeout(CALL_TIMEOUT, reply)
            .await
            .unwrap_or_else(|elapsed| Err(elapsed.into()))
            .with_context(|| format!("cannot reach HAProxy's Runtime API at {place}"))?;
        let mut errors = reply.lines().filter_map(|line| line.strip_prefix("[3]:"));
        match errors.find(|error| !harmless.iter().any(|text| error.contains(text))) {
            Some(error) => bail!("HAProxy refused `{commands}`:{error}"),
            None => Ok(reply),
        }
    }
}

async fn exchange(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    line: &str,
) -> std::io::Result<String> {
    stream.write_all(line.as_bytes()).await?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await?;
    Ok(reply)
}

/// `None` for the header, and for a server with no IP address, which is not one of ours.
fn parse_server(row: &str) -> Option<ListedServer> {
    const FORCED_MAINTENANCE: u32 = 1;
    const FORCED_DRAIN: u32 = 8;
    let columns: Vec<&str> = row.split(' ').collect();
    let admin_state: u32 = columns.get(6)?.parse().ok()?;
    Some(ListedServer {
        name: (*columns.get(3)?).to_owned(),
        address: SocketAddr::new(columns.get(4)?.parse().ok()?, columns.get(18)?.parse().ok()?),
        in_maintenance: admin_state & FORCED_MAINTENANCE != 0,
        is_draining: admin_state & FORCED_DRAIN != 0,
    })
}
