//! The cluster's workers, health and metrics.

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;

use super::auth::ApiCaller;
use super::error::{ApiError, ApiResult};
use super::state::AppState;
use crate::wire::{Health, Identity, Workers};

/// List the live workers
#[utoipa::path(get, path = "/v1/workers", tag = "cluster",
    responses((status = OK, description = "Oldest first", body = Workers)))]
pub(super) async fn list_workers(State(state): State<AppState>) -> ApiResult<Json<Workers>> {
    Ok(Json(Workers { workers: state.store.live_workers().await? }))
}

/// Say whom the token stands for
#[utoipa::path(get, path = "/v1/identity", tag = "cluster",
    responses((status = OK, description = "The caller", body = Identity)))]
pub(super) async fn get_identity(caller: ApiCaller) -> Json<Identity> {
    Json(caller.identity)
}

/// Check this worker
///
/// A database outage leaves it healthy, since no other worker would do better.
#[utoipa::path(get, path = "/healthz", tag = "cluster",
    responses(
        (status = OK, description = "It serves", body = Health),
        (status = SERVICE_UNAVAILABLE, description = "It is draining", body = Health)))]
pub(super) async fn get_health(State(state): State<AppState>) -> (StatusCode, Json<Health>) {
    let (code, status) = if state.shutdown.draining.is_cancelled() {
        (StatusCode::SERVICE_UNAVAILABLE, "draining")
    } else {
        (StatusCode::OK, "ok")
    };
    let health = Health {
        id: state.worker_id.clone(),
        status: status.to_owned(),
        database: state.worker.database_health.is_reachable(),
        container: std::env::var(crate::launcher::CONTAINER_VARIABLE).ok(),
    };
    (code, Json(health))
}

/// Get metrics for Prometheus
#[utoipa::path(get, path = "/metrics", tag = "cluster",
    responses((status = OK, description = "The cluster's queue, and this worker's counters",
        body = String, content_type = "application/openmetrics-text")))]
pub(super) async fn get_metrics(State(state): State<AppState>) -> ApiResult<impl IntoResponse> {
    let (queue, workers) = tokio::try_join!(state.store.queue_depth(), state.store.live_workers())?;
    let text = state
        .metrics
        .render(queue, workers.len(), state.engine.load())
        .map_err(ApiError::internal)?;
    Ok((
        [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        text,
    ))
}
