use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use anyhow::ensure;
use clap::value_parser;
use wisk_service::proxy::Proxy;
use wisk_service::store::Store;
use wisk_service::{WorkerConfig, WorkerServer, WorkerTls};

use crate::error::UsageError;
use crate::flags::{DatabaseFlags, EngineFlags};
use crate::logging::LogFlags;
use crate::runtime::{StopSignals, serve};
use crate::secret_key::SecretKeyFlags;
use crate::terminal;

/// Serve the API and run jobs, as one worker of a cluster
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  wisk worker --database-url postgres://wisk@db/wisk --listen 127.0.0.1:8080
  wisk worker --listen 10.0.0.5:8000 --internal-listen 10.0.0.5:8001 --data s3://bucket/wisk

Prints `ready http://ADDRESS` once it serves. SIGTERM or SIGINT drains it; a second one hands its
jobs back at once. Give secrets through their WISK_* variables, which other users cannot read.")]
pub struct Args {
    #[command(flatten)]
    database: DatabaseFlags,
    /// The address of the public API, as HOST:PORT; port 0 takes a free one
    #[arg(long, env = "WISK_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = address)]
    listen: SocketAddr,
    /// The address on which other workers send tasks and fetch blocks
    #[arg(long, env = "WISK_INTERNAL_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = address)]
    internal_listen: SocketAddr,
    /// Where other machines reach this one [default: the address it listens on; for 0.0.0.0, its host name]
    #[arg(long, env = "WISK_ADVERTISE_HOST", value_name = "HOST")]
    advertise_host: Option<String>,
    /// The secret with which workers authenticate to each other [default: a random secret kept in
    /// Postgres]
    #[arg(long, env = "WISK_INTERNAL_SECRET", value_name = "SECRET", hide_env_values = true)]
    internal_secret: Option<String>,
    /// The HAProxy to register with: unix:///PATH, tcp://HOST:PORT, or a Data Plane API's URL
    #[arg(long, env = "WISK_PROXY", value_name = "URL", hide_env_values = true)]
    proxy: Option<String>,
    #[command(flatten)]
    secret_key: SecretKeyFlags,
    #[command(flatten)]
    tls: TlsFlags,
    #[command(flatten)]
    worker: WorkerFlags,
    #[command(flatten)]
    log: LogFlags,
}

#[derive(clap::Args)]
struct TlsFlags {
    /// Use TLS on both ports, with this certificate chain: a PEM file, or its text
    #[arg(long, env = "WISK_TLS_CERT", value_name = "PEM", hide_env_values = true, requires_all = ["tls_key", "tls_ca"])]
    tls_cert: Option<String>,
    /// The certificate's private key
    #[arg(
        long,
        env = "WISK_TLS_KEY",
        value_name = "PEM",
        hide_env_values = true,
        requires = "tls_cert"
    )]
    tls_key: Option<String>,
    /// The authorities that sign workers' certificates
    #[arg(
        long,
        env = "WISK_TLS_CA",
        value_name = "PEM",
        hide_env_values = true,
        requires = "tls_cert"
    )]
    tls_ca: Option<String>,
    /// The name that every worker's certificate has
    #[arg(long, env = "WISK_TLS_NAME", value_name = "NAME", default_value = "wisk")]
    tls_name: String,
}

impl TlsFlags {
    /// Fails unless HAProxy and this worker agree on whether to use TLS.
    fn load(&self, proxy: Option<&Proxy>) -> anyhow::Result<Option<WorkerTls>> {
        let proxy_uses_tls = proxy.map(Proxy::reaches_workers_by_tls);
        let (Some(cert), Some(key), Some(ca)) = (&self.tls_cert, &self.tls_key, &self.tls_ca)
        else {
            ensure!(proxy_uses_tls != Some(true), "the proxy URL's ca-file needs --tls-cert");
            return Ok(None);
        };
        ensure!(
            proxy_uses_tls != Some(false),
            "with --tls-cert, add ca-file=PATH to the proxy URL: the CA's file on HAProxy's host"
        );
        WorkerTls::load(cert, key, ca, &self.tls_name).map(Some)
    }
}

/// The flags that `wisk up` takes too, and passes on.
#[derive(clap::Args)]
pub struct WorkerFlags {
    /// How many jobs' drivers run here at once; with 0 it runs only tasks
    #[arg(long, env = "WISK_DRIVERS", value_name = "N", default_value_t = 16, value_parser = value_parser!(u32).range(..=4096))]
    drivers: u32,
    /// How long this worker may be silent before it counts as dead
    #[arg(long, env = "WISK_LEASE_SECS", value_name = "SECS", default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    lease_secs: u32,
    /// How long a drain may take; after half of it, jobs are handed over if another worker takes jobs
    #[arg(long, env = "WISK_GRACE_SECS", value_name = "SECS", default_value_t = 20)]
    grace_secs: u32,
    /// How long a client may stall in the middle of a request, or idle between two
    #[arg(long, env = "WISK_CLIENT_TIMEOUT_SECS", value_name = "SECS", default_value_t = 30, value_parser = value_parser!(u32).range(1..))]
    client_timeout_secs: u32,
    /// The size of the pool of Postgres connections; the worker opens two more besides
    #[arg(long, env = "WISK_DATABASE_CONNECTIONS", value_name = "N", default_value_t = 8, value_parser = value_parser!(u16).range(1..))]
    database_connections: u16,
    /// Use no LISTEN and no prepared statements, which a pooler in transaction mode cannot serve
    #[arg(long, visible_alias = "pooler", env = "WISK_POLL_ONLY", value_parser = clap::builder::BoolishValueParser::new())]
    poll_only: bool,
    #[command(flatten)]
    engine: EngineFlags,
}

/// For a name with several addresses, IPv4 is preferred.
fn address(host_and_port: &str) -> io::Result<SocketAddr> {
    let found = host_and_port.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    found.ok_or_else(|| io::Error::other("that host has no address"))
}

pub fn run(args: Args) -> anyhow::Result<()> {
    args.log.start()?;
    let seconds = |count: u32| Duration::from_secs(count.into());
    let usage = |error: anyhow::Error| UsageError(format!("{error:#}"));
    let proxy = args.proxy.as_deref().map(Proxy::from_url).transpose().map_err(usage)?;
    let config = WorkerConfig {
        listen: args.listen,
        internal_listen: args.internal_listen,
        advertise_host: args.advertise_host,
        internal_secret: args.internal_secret,
        secret_keys: args.secret_key.load(&args.database.state)?.into(),
        tls: args.tls.load(proxy.as_ref()).map_err(usage)?,
        proxy,
        drivers: args.worker.drivers,
        lease: seconds(args.worker.lease_secs),
        grace: seconds(args.worker.grace_secs),
        client_timeout: seconds(args.worker.client_timeout_secs),
        database_connections: args.worker.database_connections.into(),
        poll_only: args.worker.poll_only,
    };
    let store = Store::new(&args.database.url()?)?;
    let engine = args.worker.engine.config(&args.database.state)?;
    serve(async {
        let mut signals = StopSignals::listen()?;
        let mut server = tokio::select! {
            server = WorkerServer::start(&store, config, engine) => server?,
            () = signals.next() => return Ok(()),
        };
        terminal::write_stdout(|out| writeln!(out, "ready {}", server.url()))?;
        tokio::select! {
            error = server.wait_for_crash() => return Err(error),
            () = signals.next() => {}
        }
        server.drain(signals.next()).await;
        Ok(())
    })
}
