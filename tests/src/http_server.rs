//! An HTTP server inside the test's own process.

use tokio::runtime::Runtime;

/// Serves on a free port of loopback until the runtime is dropped. Also gives the URL.
pub(crate) fn serve(app: axum::Router) -> (Runtime, String) {
    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    runtime.spawn(axum::serve(listener, app).into_future());
    (runtime, url)
}
