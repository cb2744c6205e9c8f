//! wisk speaks the XML API of Google Cloud Storage, and fake-gcs-server can only list, read and
//! delete through that. This passes those requests on, and turns each write and copy into its
//! JSON API. It also does three things itself: it checks the token and `If-Match`, and joins an
//! upload's parts.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, Query, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use serde_json::Value;
use tokio::runtime::Runtime;

pub(super) const TOKEN: &str = "a-token-for-tests";

/// Stops when dropped.
pub(super) struct XmlAdapter {
    pub url: String,
    _runtime: Runtime,
}

struct Upstream {
    url: String,
    client: reqwest::Client,
    /// The parts of each unfinished upload, by their numbers.
    uploads: Mutex<HashMap<String, BTreeMap<u32, Bytes>>>,
}

impl XmlAdapter {
    pub fn start(upstream: &str) -> Self {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let upstream = Upstream { url: upstream.to_owned(), client, uploads: Mutex::default() };
        let app = axum::Router::new().fallback(handle).layer(DefaultBodyLimit::disable());
        let (runtime, url) = crate::http_server::serve(app.with_state(Arc::new(upstream)));
        Self { url, _runtime: runtime }
    }
}

async fn handle(
    State(upstream): State<Arc<Upstream>>,
    method: Method,
    uri: Uri,
    Query(query): Query<HashMap<String, String>>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap());
    if header("authorization") != Some(&format!("Bearer {TOKEN}")) {
        let refusal = "<Error><Code>AuthenticationRequired</Code></Error>";
        return (StatusCode::UNAUTHORIZED, refusal).into_response();
    }
    // Both stay percent-encoded.
    let (bucket, key) = uri.path()[1..].split_once('/').unwrap_or_default();
    let uploads = || upstream.uploads.lock().unwrap();
    match (method.as_str(), query.get("uploadId"), header("x-goog-copy-source")) {
        ("POST", None, _) => {
            let id = rand::random::<u64>().to_string();
            uploads().insert(id.clone(), BTreeMap::new());
            format!("<Result><UploadId>{id}</UploadId></Result>").into_response()
        }
        ("PUT", Some(id), _) => {
            uploads().get_mut(id).unwrap().insert(query["partNumber"].parse().unwrap(), body);
            [(header::ETAG, "\"part\"")].into_response()
        }
        ("POST", Some(id), _) => {
            let parts: Vec<_> = uploads().remove(id).unwrap().into_values().collect();
            upstream.write(bucket, key, parts.concat().into(), None).await
        }
        ("DELETE", Some(id), _) => {
            uploads().remove(id);
            StatusCode::NO_CONTENT.into_response()
        }
        ("PUT", None, Some(source)) => {
            let source = source.replacen('/', "/o/", 1);
            let url = format!("{}/storage/v1/b/{source}/copyTo/b/{bucket}/o/{key}", upstream.url);
            xml_answer(upstream.client.post(url).body("{}")).await
        }
        ("PUT", None, None) => {
            upstream.write(bucket, key, body, header("x-goog-if-generation-match")).await
        }
        _ => {
            let mut request = upstream.client.request(method, format!("{}{uri}", upstream.url));
            if let Some(range) = header("range") {
                request = request.header(header::RANGE, range);
            }
            let answer = request.send().await.unwrap();
            match (header("if-match"), answer.headers().get(header::ETAG)) {
                (Some(wanted), Some(found)) if found != wanted => {
                    StatusCode::PRECONDITION_FAILED.into_response()
                }
                _ => Response::from(answer).map(Body::new),
            }
        }
    }
}

impl Upstream {
    async fn write(
        &self,
        bucket: &str,
        key: &str,
        body: Bytes,
        generation: Option<&str>,
    ) -> Response {
        let url =
            format!("{}/upload/storage/v1/b/{bucket}/o?uploadType=media&name={key}", self.url);
        let condition = generation.map(|generation| ("ifGenerationMatch", generation));
        xml_answer(self.client.post(url).query(condition.as_slice()).body(body)).await
    }
}

/// Sends a request that makes an object.
async fn xml_answer(request: reqwest::RequestBuilder) -> Response {
    let answer = request.send().await.unwrap();
    if !answer.status().is_success() {
        return answer.status().into_response();
    }
    let tag = answer.json::<Value>().await.unwrap()["etag"].to_string();
    ([(header::ETAG, tag.clone())], format!("<Result><ETag>{tag}</ETag></Result>")).into_response()
}
