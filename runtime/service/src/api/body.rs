//! Bounds what a request's body may cost in time and memory.

use std::io::{self, Read};
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use bytes::Bytes;
use futures::{StreamExt, stream};
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout};

use super::{ApiError, ApiResult, AppState};

/// For a body of JSON, without any attached files.
pub(super) const JSON_LIMIT_MB: u64 = 2;

/// The slowest that a client may send, on average.
const BYTES_PER_SECOND: f64 = 1024.0;

/// The MiB that all bodies in memory may take together, so that many uploads cannot exhaust it.
static BUFFERED: Semaphore = Semaphore::const_new(MOST_BUFFERED_MB);
/// Each is copied about twice more on its way to Postgres. One body alone may be larger.
const MOST_BUFFERED_MB: usize = 192;

/// A body, with its share of [`BUFFERED`].
#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    shares: Vec<SemaphorePermit<'static>>,
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Buffer {
    /// The first MiB is free, so that ordinary requests never wait for uploads.
    fn add(&mut self, chunk: &[u8]) -> ApiResult<()> {
        while self.shares.len() < ((self.bytes.len() + chunk.len()) >> 20).min(MOST_BUFFERED_MB) {
            self.shares.push(BUFFERED.try_acquire().map_err(|_| {
                let message = "this worker is receiving too many uploads; try again shortly";
                ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too_many_uploads", message)
            })?);
        }
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }
}

/// Makes a body fail if its sender stalls or trickles. Waiting for the client uses up an allowance
/// of time, and each byte gives a little back.
pub(super) async fn pace(State(state): State<AppState>, request: Request) -> Request {
    if request.body().is_end_stream() {
        return request;
    }
    let most = state.config.client_timeout;
    request.map(|body| {
        Body::from_stream(stream::try_unfold(
            (body.into_data_stream(), most),
            move |(mut body, left)| async move {
                let start = Instant::now();
                let too_slow = |_| {
                    io::Error::new(io::ErrorKind::TimedOut, "the request's body came too slowly")
                };
                let Some(chunk) = timeout(left, body.next()).await.map_err(too_slow)? else {
                    return Ok(None);
                };
                let chunk = chunk.map_err(io::Error::other)?;
                let earned = Duration::from_secs_f64(chunk.len() as f64 / BYTES_PER_SECOND);
                let left = (left.saturating_sub(start.elapsed()) + earned).min(most);
                io::Result::Ok(Some((chunk, (body, left))))
            },
        ))
    })
}

/// Reads a whole body of at most `limit_mb`. `code` and `what` describe one that is larger.
pub(super) async fn read(
    request: Request,
    limit_mb: u64,
    code: &str,
    what: &str,
) -> ApiResult<Bytes> {
    let limit = limit_mb << 20;
    let too_large = || {
        let message = format!("{what} is larger than the limit of {limit_mb} MiB");
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, code, message)
    };
    let declared = request.headers().get(header::CONTENT_LENGTH);
    if declared.and_then(|length| length.to_str().ok()?.parse::<u64>().ok()) > Some(limit) {
        return Err(too_large());
    }
    let mut chunks = request.into_body().into_data_stream();
    let mut body = Buffer::default();
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(interrupted)?;
        if (body.bytes.len() + chunk.len()) as u64 > limit {
            return Err(too_large());
        }
        body.add(&chunk)?;
    }
    Ok(Bytes::from_owner(body))
}

/// `what` is what the body should be, such as "a schedule".
pub(super) async fn read_json<T: DeserializeOwned>(request: Request, what: &str) -> ApiResult<T> {
    parse_json(&read(request, JSON_LIMIT_MB, "request_too_large", "the request").await?, what)
}

pub(super) fn parse_json<T: DeserializeOwned>(body: &[u8], what: &str) -> ApiResult<T> {
    serde_json::from_slice(body).map_err(|error| {
        let status = if error.is_data() {
            StatusCode::UNPROCESSABLE_ENTITY
        } else {
            StatusCode::BAD_REQUEST
        };
        ApiError::new(status, "invalid_request", format!("the body is not {what} in JSON: {error}"))
    })
}

/// Reads a file that takes the place of a body, within the same budget. It blocks.
pub(super) fn read_file(
    mut file: impl Read,
    unreadable: impl Fn(io::Error) -> ApiError,
) -> ApiResult<Bytes> {
    let (mut content, mut chunk) = (Buffer::default(), vec![0; 1 << 16]);
    loop {
        match file.read(&mut chunk).map_err(&unreadable)? {
            0 => return Ok(Bytes::from_owner(content)),
            length => content.add(&chunk[..length])?,
        }
    }
}

/// The answer to a body that did not arrive whole.
pub(super) fn interrupted(error: axum::Error) -> ApiError {
    match anyhow::Error::new(error).chain().find_map(|cause| cause.downcast_ref::<io::Error>()) {
        Some(error) if error.kind() == io::ErrorKind::TimedOut => {
            ApiError::new(StatusCode::REQUEST_TIMEOUT, "slow_client", error.to_string())
        }
        _ => ApiError::new(
            StatusCode::BAD_REQUEST,
            "invalid_request",
            "the request's body was cut short",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_bodies_share_one_budget_and_small_ones_always_pass() {
        let others = BUFFERED.try_acquire_many(BUFFERED.available_permits() as u32 - 2).unwrap();
        let mut upload = Buffer::default();
        upload.add(&vec![0; 2 << 20]).unwrap();
        assert!(upload.add(&vec![0; 1 << 20]).is_err());
        Buffer::default().add(b"{}").unwrap();
        drop(upload);
        assert_eq!(BUFFERED.available_permits(), 2);
        drop(others);
    }
}
