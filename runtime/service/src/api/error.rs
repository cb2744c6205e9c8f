//! Turns every failure into `{"error": {"code", "message"}}`.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use wisk_engine::{Fault, FaultCode};

use crate::error_code::ErrorCode;
use crate::store::StoreError;
use crate::wire::{ErrorBody, Problem};

#[derive(Debug, thiserror::Error)]
#[error("{}", problem.message)]
pub struct ApiError {
    status: StatusCode,
    problem: Problem,
}

pub type ApiResult<T> = Result<T, ApiError>;

impl ApiError {
    pub fn new(status: StatusCode, code: impl Into<ErrorCode>, message: impl Into<String>) -> Self {
        Self { status, problem: Problem { code: code.into().to_string(), message: message.into() } }
    }

    pub fn from_fault(status: StatusCode, fault: Fault) -> Self {
        Self { status, problem: fault.into() }
    }

    /// The request was understood, but a value in it is not allowed.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, ErrorCode::InvalidRequest, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, FaultCode::NotFound, message)
    }

    /// Logs the cause, which may say more than a client should know.
    pub fn internal(cause: impl std::fmt::Display) -> Self {
        tracing::error!(%cause, "a request failed");
        let message = "the request failed inside wisk; the worker's log has the cause";
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, FaultCode::Internal, message)
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Unavailable(_) | StoreError::TimedOut | StoreError::Locked(_) => Self::new(
                StatusCode::SERVICE_UNAVAILABLE,
                ErrorCode::DatabaseUnavailable,
                "the database cannot be reached; try again shortly",
            ),
            StoreError::Refused { status, code, message } => {
                let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST);
                Self::new(status, code, message)
            }
            StoreError::Failed(cause) => Self::internal(cause),
        }
    }
}

impl From<tokio::task::JoinError> for ApiError {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::internal(error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(ErrorBody { error: self.problem })).into_response();
        let (name, value) = match self.status {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => {
                (header::RETRY_AFTER, "1")
            }
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}

/// Turns axum's own refusals, which are plain text, into the same JSON as wisk's errors.
pub(super) async fn plain_text_error_to_json(response: Response) -> Response {
    let status = response.status();
    let is_json = |kind: &HeaderValue| kind == "application/json";
    if !status.is_client_error()
        || response.headers().get(header::CONTENT_TYPE).is_some_and(is_json)
    {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let text = axum::body::to_bytes(body, 1 << 16).await.unwrap_or_default();
    let message = match String::from_utf8_lossy(&text) {
        text if text.is_empty() => status.canonical_reason().unwrap_or_default().into(),
        text => text,
    };
    let code = match status {
        StatusCode::NOT_FOUND => FaultCode::NotFound.into(),
        StatusCode::METHOD_NOT_ALLOWED => ErrorCode::MethodNotAllowed,
        _ => ErrorCode::InvalidRequest,
    };
    let (reshaped, body) = ApiError::new(status, code, message).into_response().into_parts();
    head.headers.remove(header::CONTENT_LENGTH);
    head.headers.extend(reshaped.headers);
    Response::from_parts(head, body)
}
