//! Keeps one worker in HAProxy's list.

use std::fmt::Display;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::backend::{NewServer, ServerTls, server_name};
use super::client::Proxy;
use super::data_plane::ConfigFileStatus;
use crate::repeated_error_log::RepeatedErrorLog;
use crate::tls::WorkerTls;

/// Bounds how long HAProxy is without this worker after a reload.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Dropping it also removes the worker from HAProxy, but does not wait for that.
pub struct Registration {
    stop: DropGuard,
    task: JoinHandle<()>,
}

impl Registration {
    /// Registers in the background, and again whenever HAProxy forgets. `address` is where HAProxy
    /// reaches the worker's public API, which should be listening already.
    pub fn start(
        proxy: Proxy,
        worker_id: impl Display,
        address: SocketAddr,
        tls: Option<&WorkerTls>,
    ) -> Self {
        let tls = proxy.ca_file.clone().zip(tls);
        let tls = tls.map(|(ca_file, tls)| ServerTls { ca_file, name: tls.name.clone() });
        let server = NewServer { name: server_name(worker_id), address, tls };
        let stop = CancellationToken::new();
        let task = tokio::spawn(stay_registered(proxy, server, stop.clone()));
        Self { stop: stop.drop_guard(), task }
    }

    /// Once this returns, HAProxy sends no new requests here, unless it could not be reached.
    pub async fn leave(self) {
        drop(self.stop);
        if let Err(error) = self.task.await {
            tracing::error!("the registration with HAProxy broke: {error}");
        }
    }
}

async fn stay_registered(proxy: Proxy, server: NewServer, stop: CancellationToken) {
    let mut errors = RepeatedErrorLog::new("registering with HAProxy");
    let mut file = ConfigFileStatus::default();
    // A call is never abandoned half way, since it could then land after the removal.
    while !stop.is_cancelled() {
        errors.record(proxy.register(&server, &mut file).await);
        stop.run_until_cancelled(tokio::time::sleep(CHECK_INTERVAL)).await;
    }
    if let Err(error) = proxy.leave(&server.name).await {
        tracing::warn!("could not leave HAProxy, so the launcher will have to prune: {error:#}");
    }
}
