//! Serves a router on a port.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::repeated_error_log::RepeatedErrorLog;

/// A client that reads nothing of its answer for this long is cut off.
#[cfg(target_os = "linux")]
const UNREAD_RESPONSE_TIMEOUT_MILLIS: u32 = 330_000;

/// Serves until `stop` is cancelled and the requests under way are answered. A connection is closed
/// if its next request's headers take longer than `idle`. A handler is dropped if its client hangs
/// up.
pub(crate) async fn serve(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    router: Router,
    idle: Duration,
    stop: CancellationToken,
) {
    let has_logged_handshake = Arc::new(AtomicBool::new(false));
    let connections = GracefulShutdown::new();
    let mut errors = RepeatedErrorLog::new("accepting a connection");
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        let Some((socket, client)) = errors.record(accepted) else {
            // Most likely the process is out of file descriptors.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        #[cfg(target_os = "linux")]
        let _ = rustix::net::sockopt::set_tcp_user_timeout(&socket, UNREAD_RESPONSE_TIMEOUT_MILLIS);
        if socket.set_nodelay(true).is_err() {
            continue;
        }
        let (router, watcher) = (router.clone(), connections.watcher());
        let Some(tls) = &tls else {
            tokio::spawn(serve_connection(socket, router, idle, watcher));
            continue;
        };
        let handshake = tokio::time::timeout(idle, tls.accept(socket));
        let (stop, has_logged) = (stop.clone(), has_logged_handshake.clone());
        tokio::spawn(async move {
            match stop.run_until_cancelled(handshake).await {
                Some(Ok(Ok(stream))) => serve_connection(stream, router, idle, watcher).await,
                // Once, since anyone who reaches the port could otherwise fill the log.
                Some(Ok(Err(error)))
                    if error.kind() == ErrorKind::InvalidData
                        && !has_logged.swap(true, Relaxed) =>
                {
                    tracing::warn!(%client, "a TLS handshake failed, and later ones will not be logged: {error}");
                }
                _ => {}
            }
        });
    }
    drop(listener);
    connections.shutdown().await;
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    idle: Duration,
    watcher: Watcher,
) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(idle);
    let connection = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    // An error here is the client's: it hung up, stalled or did not speak HTTP.
    let _ = watcher.watch(connection).await;
}
