//! A worker's process: its start, its two ports and its drain.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::net::{TcpListener, TcpSocket, lookup_host};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, timeout, timeout_at};
use wisk_engine::EngineConfig;

use crate::proxy::Registration;
use crate::store::Store;
use crate::worker::{Worker, WorkerConfig, peers};
use crate::{api, http};

/// For each step that follows the grace period. Each takes milliseconds unless Postgres is away.
const LAST_STEP: Duration = Duration::from_secs(2);

/// A worker that serves and takes jobs.
pub struct Server {
    worker: Arc<Worker>,
    address: SocketAddr,
    duties: JoinSet<()>,
    public_port: JoinHandle<()>,
    registration: Option<Registration>,
}

impl Server {
    /// Gives the engine its identity and its network.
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
        let identity = store.identity().await?;
        let credential =
            peers::credential(config.internal_secret.as_ref().unwrap_or(&identity.secret))?;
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
        engine.member.address = peers::address(internal_address, &id);
        engine.member.id.clone_from(&id);
        engine.network = Some(Arc::new(peers::Peers::new(credential.clone(), tls.as_ref())?));
        let worker = Worker::new(config, engine, store, address, identity.cluster_id)?;

        let router = peers::router(worker.engine.clone(), &id, credential);
        tokio::spawn(http::serve(
            internal,
            acceptor.clone(),
            router,
            peers::IDLE,
            worker.closing.clone(),
        ));
        let duties = worker.start().await?;
        let router = api::router(worker.clone());
        let public_port = tokio::spawn(http::serve(
            public,
            acceptor,
            router,
            worker.config.client_timeout,
            worker.closing.clone(),
        ));
        let registration = worker
            .config
            .proxy
            .clone()
            .map(|proxy| Registration::start(proxy, &id, address, tls.as_ref()));
        tracing::info!(worker = id, %address, %internal_address, "the worker is serving");
        Ok(Self { worker, address, duties, public_port, registration })
    }

    /// Where the public API is reached.
    pub fn url(&self) -> String {
        let scheme = if self.worker.config.tls.is_some() { "https" } else { "http" };
        format!("{scheme}://{}", self.address)
    }

    /// Resolves only if one of the worker's loops has crashed. Then the process should end, since
    /// with its lease alive nobody would take over its jobs.
    pub async fn broken(&mut self) -> anyhow::Error {
        match self.duties.join_next().await {
            Some(Err(crash)) => anyhow::Error::new(crash).context("the worker broke"),
            _ => anyhow::anyhow!("one of the worker's loops ended"),
        }
    }

    /// Takes no more work, and hands its jobs over half way through the grace period. What is left at
    /// its end, or at `hurry`, goes back to the queue.
    pub async fn drain(mut self, hurry: impl Future<Output = ()>) {
        let worker = &self.worker;
        tracing::info!(grace_secs = worker.config.grace.as_secs(), "draining");
        let mut deadline = Instant::now() + worker.config.grace;
        // HAProxy first, so that it never has cause to count this worker as failed.
        if let Some(registration) = self.registration {
            let _ = timeout(LAST_STEP, registration.leave()).await;
        }
        worker.stop_taking_work();
        tokio::select! {
            _ = timeout_at(deadline, worker.idle()) => {}
            () = worker.hand_over_after(worker.config.grace / 2) => {}
            () = hurry => deadline = Instant::now(),
        }
        if timeout(LAST_STEP, worker.hand_back()).await.is_err() {
            tracing::warn!("some jobs could not be handed back; they will start a new attempt");
        }
        worker.closing.cancel();
        let lease_given_up = timeout(LAST_STEP, self.duties.join_next());
        let answered = timeout_at(deadline.max(Instant::now() + LAST_STEP), self.public_port);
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
