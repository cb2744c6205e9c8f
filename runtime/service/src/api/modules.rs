//! `/v1/modules`

use axum::Json;
use axum::extract::{Path, Query, Request, State};
use axum::http::StatusCode;
use bytes::Bytes;
use serde::Deserialize;
use tokio::task::spawn_blocking;
use utoipa::{IntoParams, ToSchema};
use wisk_engine::{Digest, FaultCode, check_module};

use super::auth::ApiCaller;
use super::body;
use super::error::{ApiError, ApiResult};
use super::state::AppState;
use crate::wire::{Module, Modules};

/// A WebAssembly module for `wasm32-wasip1`.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
pub(super) struct Wasm(());

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct UploadQuery {
    /// A name to submit it by, taken from any module that had it.
    #[param(pattern = "^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$")]
    name: Option<String>,
    /// The file that it comes from, for people to know it by. No job can be submitted by this.
    #[param(max_length = 255)]
    file_name: Option<String>,
}

/// Upload a module
#[utoipa::path(post, path = "/v1/modules", tag = "modules", params(UploadQuery),
    request_body(content((Wasm = "application/wasm"), (Wasm = "application/octet-stream"))),
    responses((status = CREATED, description = "The module, new or not", body = Module)))]
pub(super) async fn upload_module(
    State(state): State<AppState>,
    caller: ApiCaller,
    Query(UploadQuery { name, file_name }): Query<UploadQuery>,
    request: Request,
) -> ApiResult<(StatusCode, Json<Module>)> {
    if !name.as_deref().is_none_or(is_module_name) {
        return Err(ApiError::invalid(
            "a module's name has up to 63 letters, digits, `.`, `-` and `_`, and starts with a letter or a digit",
        ));
    }
    if file_name.as_ref().is_some_and(|file_name| file_name.chars().count() > 255) {
        return Err(ApiError::invalid("`file_name` may have 255 characters"));
    }
    let digest = receive_module(&state, &caller, request).await?;
    if let Some(file_name) = file_name {
        state.store.set_module_file_name(caller.tenant(), digest, &file_name).await?;
    }
    if let Some(name) = name {
        state.store.name_module(caller.tenant(), digest, &name).await?;
    }
    Ok((StatusCode::CREATED, Json(state.store.module(caller.tenant(), &digest.to_string()).await?)))
}

/// A name is shorter than a digest, so that the two are never confused.
fn is_module_name(name: &str) -> bool {
    name.len() < 64
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || "._-".contains(character))
}

/// Checks and stores the module that is the request's body.
pub(super) async fn receive_module(
    state: &AppState,
    caller: &ApiCaller,
    request: Request,
) -> ApiResult<Digest> {
    let wasm =
        body::read(request, state.limits.module_mb, FaultCode::ModuleTooLarge.into(), "the module")
            .await?;
    store_module(state, caller, wasm).await
}

pub(super) async fn store_module(
    state: &AppState,
    caller: &ApiCaller,
    wasm: Bytes,
) -> ApiResult<Digest> {
    let (digest, wasm) = spawn_blocking(move || (Digest::from_bytes(&wasm), wasm)).await?;
    if !state.store.touch_module(caller.tenant(), digest).await? {
        let limits = state.limits.clone();
        let wasm = spawn_blocking(move || check_module(&wasm, &limits).map(|()| wasm))
            .await?
            .map_err(|fault| match fault.code {
                FaultCode::Io | FaultCode::Internal => ApiError::internal(fault),
                _ => ApiError::from_fault(StatusCode::UNPROCESSABLE_ENTITY, fault),
            })?;
        state.store.add_module(caller.tenant(), digest, &wasm).await?;
    }
    Ok(digest)
}

/// List modules
#[utoipa::path(get, path = "/v1/modules", tag = "modules",
    responses((status = OK, description = "The tenant's modules", body = Modules)))]
pub(super) async fn list_modules(
    State(state): State<AppState>,
    caller: ApiCaller,
) -> ApiResult<Json<Modules>> {
    Ok(Json(Modules { modules: state.store.modules(caller.tenant()).await? }))
}

/// Describe a module
#[utoipa::path(get, path = "/v1/modules/{module}", tag = "modules",
    params(("module" = String, Path, description = "A digest or a name")),
    responses((status = OK, description = "The module", body = Module)))]
pub(super) async fn get_module(
    State(state): State<AppState>,
    caller: ApiCaller,
    Path(module): Path<String>,
) -> ApiResult<Json<Module>> {
    Ok(Json(state.store.module(caller.tenant(), &module).await?))
}

/// Delete a module and its names
///
/// 409 while a schedule, or a queued or running job, uses it. Jobs that have ended stay.
#[utoipa::path(delete, path = "/v1/modules/{module}", tag = "modules",
    params(("module" = String, Path, description = "A digest or a name")),
    responses((status = NO_CONTENT, description = "Deleted")))]
pub(super) async fn delete_module(
    State(state): State<AppState>,
    caller: ApiCaller,
    Path(module): Path<String>,
) -> ApiResult<StatusCode> {
    state.store.delete_module(caller.tenant(), &module).await?;
    Ok(StatusCode::NO_CONTENT)
}
