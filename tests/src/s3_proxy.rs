//! Stands between wisk and a bucket's server, to delay requests or to answer as another server would.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::request::Parts;
use axum::response::Response;
use tokio::runtime::Runtime;

use crate::{Minio, Port};

pub enum Intervention {
    None,
    /// Before the request is passed on.
    Delay(Duration),
    /// A status and a body, with the headers of an object.
    Answer(u16, String),
}

/// Stops when dropped.
pub struct S3Proxy {
    pub url: String,
    _runtime: Runtime,
}

impl S3Proxy {
    pub fn start(
        minio: &Minio,
        intervene: impl Fn(&Parts) -> Intervention + Send + Sync + 'static,
    ) -> Self {
        Self::in_front_of(&minio.port, intervene)
    }

    pub fn in_front_of(
        server: &Port,
        intervene: impl Fn(&Parts) -> Intervention + Send + Sync + 'static,
    ) -> Self {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let (upstream, intervene) = (format!("http://{server}"), Arc::new(intervene));
        let handle = move |request: Request| async move {
            let (head, body) = request.into_parts();
            let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
            match intervene(&head) {
                Intervention::None => {}
                Intervention::Delay(time) => tokio::time::sleep(time).await,
                Intervention::Answer(status, body) => {
                    let answer = Response::builder().status(status).header("etag", "\"0\"");
                    let answer = answer.header("content-length", body.len());
                    return answer.body(Body::from(body)).unwrap();
                }
            }
            // With its `Host`, which is signed.
            let request = client.request(head.method, format!("{upstream}{}", head.uri));
            let answer = request.headers(head.headers).body(body).send().await.unwrap();
            Response::from(answer).map(Body::new)
        };
        let (runtime, url) = crate::http_server::serve(axum::Router::new().fallback(handle));
        Self { url, _runtime: runtime }
    }
}
