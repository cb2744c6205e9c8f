//! `/v1/secrets`

use axum::Json;
use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use wisk_engine::{check_secret_name, check_secret_value};

use super::auth::ApiCaller;
use super::body;
use super::error::{ApiError, ApiResult};
use super::state::AppState;
use crate::error_code::ErrorCode;
use crate::wire::{Secret, Secrets};

/// Store a secret
///
/// The body is its value, which replaces any earlier one. 409 if the worker has no key for secrets.
#[utoipa::path(put, path = "/v1/secrets/{name}", tag = "secrets",
    params(("name" = String, Path, description = "The variable's name in a job")),
    request_body(content = String, content_type = "text/plain"),
    responses((status = CREATED, description = "The secret, without its value", body = Secret)))]
pub(super) async fn put_secret(
    State(state): State<AppState>,
    caller: ApiCaller,
    Path(name): Path<String>,
    request: Request,
) -> ApiResult<(StatusCode, Json<Secret>)> {
    check_secret_name(&name).map_err(ApiError::invalid)?;
    let body = body::read(request, 1, ErrorCode::RequestTooLarge, "the request").await?;
    let value = check_secret_value(&body).map_err(ApiError::invalid)?;
    let encrypted = state.config.secret_keys.encrypt(caller.tenant(), &name, value);
    let encrypted =
        encrypted.map_err(|error| ApiError::from_fault(StatusCode::CONFLICT, error.into()))?;
    let secret = state.store.put_secret(caller.tenant(), &name, &encrypted).await?;
    Ok((StatusCode::CREATED, Json(secret)))
}

/// List secrets
#[utoipa::path(get, path = "/v1/secrets", tag = "secrets",
    responses((status = OK, description = "The tenant's secrets, without their values", body = Secrets)))]
pub(super) async fn list_secrets(
    State(state): State<AppState>,
    caller: ApiCaller,
) -> ApiResult<Json<Secrets>> {
    Ok(Json(Secrets { secrets: state.store.secrets(caller.tenant()).await? }))
}

/// Delete a secret
///
/// A running job keeps it. A queued job that names it fails when it starts.
#[utoipa::path(delete, path = "/v1/secrets/{name}", tag = "secrets",
    params(("name" = String, Path)),
    responses((status = NO_CONTENT, description = "Deleted")))]
pub(super) async fn delete_secret(
    State(state): State<AppState>,
    caller: ApiCaller,
    Path(name): Path<String>,
) -> ApiResult<StatusCode> {
    check_secret_name(&name).map_err(ApiError::invalid)?;
    state.store.delete_secret(caller.tenant(), &name).await?;
    Ok(StatusCode::NO_CONTENT)
}
