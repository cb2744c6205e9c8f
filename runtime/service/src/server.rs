//! A worker's process: its start, its two ports and its drain.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::net::{TcpListener, TcpSocket, lookup_host};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use wisk_engine::{Engine, EngineConfig};

use crate::metrics::Metrics;
use crate::proxy::Registration;
use crate::store::Store;
use crate::worker::{
    self, Drainer, ShutdownSignals, StartedWorker, WorkerConfig, WorkerResources, internal_port,
};
use crate::{api, http};

/// The limit on each step of a drain other than the grace period. A step takes milliseconds unless
/// Postgres is down.
const SHUTDOWN_STEP_TIMEOUT: Duration = Duration::from_secs(2);

/// A worker that serves and takes jobs.
pub struct WorkerServer {
    config: Arc<WorkerConfig>,
    drainer: Drainer,
    closing: CancellationToken,
    address: SocketAddr,
    loops: JoinSet<()>,
    public_port: JoinHandle<()>,
    registration: Option<Registration>,
}

impl WorkerServer {
    /// Binds both ports, joins the cluster and starts serving. It fills in the `member` and the
    /// `network` of `engine`.
    pub async fn start(
        store: &Store,
        config: WorkerConfig,
        mut engine: EngineConfig,
    ) -> anyhow::Result<Self> {
        let store = store.with_connections(config.database_connections);
        store.migrate().await?;
        ensure!(
            config.listen.ip().is_loopback() || store.has_tokens().await?,
            "this cluster has no token yet, so anyone who reached {} could run jobs and read files: \
             make one with `wisk tenant create NAME`, or listen on loopback",
            config.listen
        );
        let identity = store.cluster_identity().await?;
        let credential =
            internal_port::credential(config.internal_secret.as_ref().unwrap_or(&identity.secret))?;
        let tls = config.tls.clone();
        let acceptor = tls.as_ref().map(|tls| tls.acceptor.clone());
        let host = config.advertise_host.as_deref();
        let (public, address) = bind(config.listen, host).await?;
        let (internal, internal_address) = bind(config.internal_listen, host).await?;
        if !address.ip().is_loopback() && internal_address.ip().is_loopback() {
            tracing::warn!(
                "workers on other machines cannot reach this one; see --internal-listen"
            );
        }

        let id = hex::encode(rand::random::<[u8; 6]>());
        engine.member.address = internal_port::address(internal_address, &id);
        engine.member.id.clone_from(&id);
        engine.network =
            Some(Arc::new(internal_port::HttpNetwork::new(credential.clone(), tls.as_ref())?));
        let (config, shutdown) = (Arc::new(config), ShutdownSignals::default());
        let resources = WorkerResources {
            config: config.clone(),
            store,
            roots: engine.roots.clone(),
            limits: engine.limits.clone(),
            member: engine.member.clone(),
            engine: Engine::new(engine)?,
            public_address: address,
            cluster_id: identity.cluster_id,
            metrics: Arc::new(Metrics::new()),
            shutdown: shutdown.clone(),
        };
        let closing = shutdown.closing;

        let router = internal_port::router(resources.engine.clone(), &id, credential);
        tokio::spawn(http::serve(
            internal,
            acceptor.clone(),
            router,
            internal_port::IDLE_TIMEOUT,
            closing.clone(),
        ));
        let StartedWorker { handle, drainer, loops } = worker::start(&resources).await?;
        let router = api::router(resources, handle);
        let public_port = tokio::spawn(http::serve(
            public,
            acceptor,
            router,
            config.client_timeout,
            closing.clone(),
        ));
        let registration = config
            .proxy
            .clone()
            .map(|proxy| Registration::start(proxy, &id, address, tls.as_ref()));
        tracing::info!(worker = id, %address, %internal_address, "the worker is serving");
        Ok(Self { config, drainer, closing, address, loops, public_port, registration })
    }

    /// Where the public API is reached.
    pub fn url(&self) -> String {
        let scheme = if self.config.tls.is_some() { "https" } else { "http" };
        format!("{scheme}://{}", self.address)
    }

    /// Resolves only if one of the worker's loops has crashed. Then the process should end, since
    /// with its lease alive nobody would take over its jobs.
    pub async fn wait_for_crash(&mut self) -> anyhow::Error {
        match self.loops.join_next().await {
            Some(Err(crash)) => anyhow::Error::new(crash).context("the worker broke"),
            _ => anyhow::anyhow!("one of the worker's loops ended"),
        }
    }

    /// Stops taking work. Half way through the grace period it hands its jobs to other workers, if
    /// there are any. Jobs that still run when the period ends, or when `hurry` resolves, go back
    /// to the queue.
    pub async fn drain(mut self, hurry: impl Future<Output = ()>) {
        let (drainer, grace) = (&self.drainer, self.config.grace);
        tracing::info!(grace_secs = grace.as_secs(), "draining");
        let mut deadline = Instant::now() + grace;
        // HAProxy first, so that it never has cause to count this worker as failed.
        if let Some(registration) = self.registration {
            let _ = timeout(SHUTDOWN_STEP_TIMEOUT, registration.leave()).await;
        }
        drainer.stop_taking_work();
        tokio::select! {
            _ = timeout_at(deadline, drainer.wait_until_idle()) => {}
            () = drainer.hand_over_jobs_after(grace / 2) => {}
            () = hurry => deadline = Instant::now(),
        }
        if timeout(SHUTDOWN_STEP_TIMEOUT, drainer.hand_back_jobs()).await.is_err() {
            tracing::warn!("some jobs could not be handed back; they will start a new attempt");
        }
        self.closing.cancel();
        let lease_given_up = timeout(SHUTDOWN_STEP_TIMEOUT, self.loops.join_next());
        let answered =
            timeout_at(deadline.max(Instant::now() + SHUTDOWN_STEP_TIMEOUT), self.public_port);
        let _ = tokio::join!(lease_given_up, answered);
        tracing::info!("the worker has stopped");
    }
}

/// Returns the listener, and the address at which others reach it.
async fn bind(
    address: SocketAddr,
    advertise_host: Option<&str>,
) -> anyhow::Result<(TcpListener, SocketAddr)> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        // The default backlog would drop part of a burst of clients.
        socket.listen(4096)
    };
    let listener = listen().with_context(|| format!("cannot listen on {address}"))?;
    let bound = listener.local_addr()?;
    let machine = rustix::system::uname();
    let host = match advertise_host {
        Some(host) if !bound.ip().is_loopback() => host.into(),
        None if bound.ip().is_unspecified() => machine.nodename().to_string_lossy(),
        _ => return Ok((listener, bound)),
    };
    let advice =
        || format!("no address of `{host}` is one for other machines; see --advertise-host");
    let mut found = lookup_host((&*host, bound.port())).await.with_context(advice)?;
    // Many machines resolve their own name to loopback.
    let reached = found.find(|found| {
        (found.is_ipv4() || bound.is_ipv6())
            && (advertise_host.is_some() || !found.ip().is_loopback())
    });
    Ok((listener, reached.with_context(advice)?))
}
