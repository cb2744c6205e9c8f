//! Serves a router on a port.

use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::trouble::Trouble;

/// A client that reads nothing of its answer for this long is cut off.
#[cfg(target_os = "linux")]
const UNREAD_MILLIS: u32 = 330_000;

/// After `stop`, it returns once the requests under way are answered. A connection is closed if
/// its next request's headers take longer than `idle`. A handler is dropped if its caller hangs up.
pub(crate) async fn serve(
    listener: TcpListener,
    router: Router,
    idle: Duration,
    stop: CancellationToken,
) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(idle);
    let connections = GracefulShutdown::new();
    let mut trouble = Trouble::new("accepting a connection");
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        let Some((socket, _)) = trouble.check(accepted) else {
            // Most likely the process is out of file descriptors.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        #[cfg(target_os = "linux")]
        let _ = rustix::net::sockopt::set_tcp_user_timeout(&socket, UNREAD_MILLIS);
        if socket.set_nodelay(true).is_ok() {
            let service = TowerToHyperService::new(router.clone());
            tokio::spawn(connections.watch(http.serve_connection(TokioIo::new(socket), service)));
        }
    }
    drop(listener);
    connections.shutdown().await;
}
