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

use super::error::{ApiError, ApiResult};
use super::state::AppState;
use crate::error_code::ErrorCode;

/// For a body of JSON, without any attached files.
pub(super) const JSON_LIMIT_MB: u64 = 2;

/// The slowest that a client may send, on average.
const MIN_BYTES_PER_SECOND: f64 = 1024.0;

/// The MiB that all bodies in memory may take together, so that many uploads cannot exhaust it.
static BUFFER_BUDGET: Semaphore = Semaphore::const_new(MAX_BUFFERED_MB);
/// A body is copied about twice more on its way to Postgres. A single body may exceed this limit,
/// if no other large one is being received.
const MAX_BUFFERED_MB: usize = 192;

/// A body in memory. It holds a permit of [`BUFFER_BUDGET`] for each whole MiB.
#[derive(Default)]
struct BufferedBody {
    bytes: Vec<u8>,
    permits: Vec<SemaphorePermit<'static>>,
}

impl AsRef<[u8]> for BufferedBody {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl BufferedBody {
    /// The first MiB is free, so that ordinary requests never wait for uploads.
    fn add(&mut self, chunk: &[u8]) -> ApiResult<()> {
        while self.permits.len() < ((self.bytes.len() + chunk.len()) >> 20).min(MAX_BUFFERED_MB) {
            self.permits.push(BUFFER_BUDGET.try_acquire().map_err(|_| {
                let message = "this worker is receiving too many uploads; try again shortly";
                ApiError::new(StatusCode::TOO_MANY_REQUESTS, ErrorCode::TooManyUploads, message)
            })?);
        }
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }
}

/// Makes a body fail if its sender stalls or trickles. The client may keep the worker waiting for
/// `client_timeout`, and each byte that it sends earns a little of that time back.
pub(super) async fn reject_slow_body(State(state): State<AppState>, request: Request) -> Request {
    if request.body().is_end_stream() {
        return request;
    }
    let max_wait = state.config.client_timeout;
    request.map(|body| {
        Body::from_stream(stream::try_unfold(
            (body.into_data_stream(), max_wait),
            move |(mut body, wait_left)| async move {
                let start = Instant::now();
                let too_slow = |_| {
                    io::Error::new(io::ErrorKind::TimedOut, "the request's body came too slowly")
                };
                let Some(chunk) = timeout(wait_left, body.next()).await.map_err(too_slow)? else {
                    return Ok(None);
                };
                let chunk = chunk.map_err(io::Error::other)?;
                let earned = Duration::from_secs_f64(chunk.len() as f64 / MIN_BYTES_PER_SECOND);
                let wait_left = (wait_left.saturating_sub(start.elapsed()) + earned).min(max_wait);
                io::Result::Ok(Some((chunk, (body, wait_left))))
            },
        ))
    })
}

/// Reads a whole body of at most `limit_mb`. The error for a larger one has this `code`, and calls
/// the body `what`.
pub(super) async fn read(
    request: Request,
    limit_mb: u64,
    code: ErrorCode,
    what: &str,
) -> ApiResult<Bytes> {
    let limit = limit_mb << 20;
    let too_large = || {
        let message = format!("{what} is larger than the limit of {limit_mb} MiB");
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, code.clone(), message)
    };
    let declared = request.headers().get(header::CONTENT_LENGTH);
    if declared.and_then(|length| length.to_str().ok()?.parse::<u64>().ok()) > Some(limit) {
        return Err(too_large());
    }
    let mut chunks = request.into_body().into_data_stream();
    let mut body = BufferedBody::default();
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(incomplete_body_error)?;
        if (body.bytes.len() + chunk.len()) as u64 > limit {
            return Err(too_large());
        }
        body.add(&chunk)?;
    }
    Ok(Bytes::from_owner(body))
}

/// `what` is what the body should be, such as "a schedule".
pub(super) async fn read_json<T: DeserializeOwned>(request: Request, what: &str) -> ApiResult<T> {
    parse_json(
        &read(request, JSON_LIMIT_MB, ErrorCode::RequestTooLarge, "the request").await?,
        what,
    )
}

pub(super) fn parse_json<T: DeserializeOwned>(body: &[u8], what: &str) -> ApiResult<T> {
    serde_json::from_slice(body).map_err(|error| {
        let status = if error.is_data() {
            StatusCode::UNPROCESSABLE_ENTITY
        } else {
            StatusCode::BAD_REQUEST
        };
        ApiError::new(
            status,
            ErrorCode::InvalidRequest,
            format!("the body is not {what} in JSON: {error}"),
        )
    })
}

/// Reads a file that takes the place of a body, within the same budget. It blocks.
pub(super) fn read_file(
    mut file: impl Read,
    unreadable: impl Fn(io::Error) -> ApiError,
) -> ApiResult<Bytes> {
    let (mut content, mut chunk) = (BufferedBody::default(), vec![0; 1 << 16]);
    loop {
        match file.read(&mut chunk).map_err(&unreadable)? {
            0 => return Ok(Bytes::from_owner(content)),
            length => content.add(&chunk[..length])?,
        }
    }
}

/// The error for a body that did not arrive whole.
pub(super) fn incomplete_body_error(error: axum::Error) -> ApiError {
    match anyhow::Error::new(error).chain().find_map(|cause| cause.downcast_ref::<io::Error>()) {
        Some(error) if error.kind() == io::ErrorKind::TimedOut => {
            ApiError::new(StatusCode::REQUEST_TIMEOUT, ErrorCode::SlowClient, error.to_string())
        }
        _ => ApiError::new(
            StatusCode::BAD_REQUEST,
            ErrorCode::InvalidRequest,
            "the request's body was cut short",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_bodies_share_one_budget_and_small_ones_always_pass() {
        let others =
            BUFFER_BUDGET.try_acquire_many(BUFFER_BUDGET.available_permits() as u32 - 2).unwrap();
        let mut upload = BufferedBody::default();
        upload.add(&vec![0; 2 << 20]).unwrap();
        assert!(upload.add(&vec![0; 1 << 20]).is_err());
        BufferedBody::default().add(b"{}").unwrap();
        drop(upload);
        assert_eq!(BUFFER_BUDGET.available_permits(), 2);
        drop(others);
    }
}
