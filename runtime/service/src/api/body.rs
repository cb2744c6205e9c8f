//! Bounds what a request's body may cost in time and memory.

use std::io;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use bytes::Bytes;
use futures::{StreamExt, stream};
use tokio::time::{Instant, timeout};

use super::{ApiError, ApiResult, AppState};

/// The slowest that a client may send, on average.
const BYTES_PER_SECOND: f64 = 1024.0;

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
    let mut body = Vec::new();
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(interrupted)?;
        if (body.len() + chunk.len()) as u64 > limit {
            return Err(too_large());
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body.into())
}

/// The answer to a body that did not arrive whole.
pub(super) fn interrupted(error: axum::Error) -> ApiError {
    match error.into_inner().downcast::<io::Error>() {
        Ok(error) if error.kind() == io::ErrorKind::TimedOut => {
            ApiError::new(StatusCode::REQUEST_TIMEOUT, "slow_client", error.to_string())
        }
        _ => ApiError::new(
            StatusCode::BAD_REQUEST,
            "invalid_request",
            "the request's body was cut short",
        ),
    }
}
