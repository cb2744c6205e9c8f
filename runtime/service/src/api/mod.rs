//! The public HTTP API.

mod auth;
mod body;
mod cluster;
mod error;
mod files;
mod jobs;
mod livy;
mod modules;
mod openapi;
mod previews;
mod rate_limiter;
mod records;
mod schedules;
mod secrets;
mod state;
mod streams;
mod submit;

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderValue, header};
use axum::middleware::{from_fn, from_fn_with_state, map_request_with_state, map_response};
use axum::response::Response;
use axum::routing::get;
use bytes::Bytes;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::worker::{WorkerHandle, WorkerResources};
use state::{ApiState, AppState};

/// Every route here needs a token, once the cluster has one.
fn authenticated_routes() -> OpenApiRouter<AppState> {
    OpenApiRouter::new()
        .routes(routes!(modules::upload_module, modules::list_modules))
        .routes(routes!(modules::get_module, modules::delete_module))
        .routes(routes!(submit::submit_job, jobs::list_jobs))
        .routes(routes!(jobs::get_job, jobs::delete_job))
        .routes(routes!(jobs::cancel_job))
        .routes(routes!(submit::retry_job))
        .routes(routes!(streams::get_result))
        .routes(routes!(streams::get_logs))
        .routes(routes!(streams::get_events))
        .routes(routes!(records::list_actions))
        .routes(routes!(records::list_tasks))
        .routes(routes!(records::get_quantiles))
        .routes(routes!(records::get_profile))
        .routes(routes!(records::list_outputs))
        .routes(routes!(files::list_root))
        .routes(routes!(files::get_file, files::put_file, files::delete_file))
        .routes(routes!(previews::get_preview))
        .routes(routes!(secrets::list_secrets))
        .routes(routes!(secrets::put_secret, secrets::delete_secret))
        .routes(routes!(schedules::list_schedules))
        .routes(routes!(
            schedules::put_schedule,
            schedules::get_schedule,
            schedules::delete_schedule
        ))
        .routes(routes!(schedules::pause_schedule))
        .routes(routes!(schedules::resume_schedule))
        .routes(routes!(schedules::backfill_schedule))
        .routes(routes!(livy::create_batch, livy::list_batches))
        .routes(routes!(livy::get_batch, livy::delete_batch))
        .routes(routes!(livy::get_batch_state))
        .routes(routes!(livy::get_batch_log))
        .routes(routes!(cluster::list_workers))
        .routes(routes!(cluster::get_identity))
        .routes(routes!(cluster::get_metrics))
}

pub(crate) fn router(resources: WorkerResources, worker: WorkerHandle) -> Router {
    let state = Arc::new(ApiState::new(resources, worker));
    let (router, routes) = authenticated_routes()
        .route_layer(from_fn_with_state(state.clone(), auth::authenticate))
        .routes(routes!(cluster::get_health))
        .split_for_parts();
    let spec = Bytes::from(openapi::complete_document(routes).to_string());
    router
        .route("/openapi.json", get(async || ([(header::CONTENT_TYPE, "application/json")], spec)))
        .with_state(state.clone())
        .merge(crate::web::router())
        .layer(map_request_with_state(state, body::reject_slow_body))
        .layer(map_response(finish_response))
        .layer(from_fn(livy::add_msg_to_errors))
}

async fn finish_response(response: Response) -> Response {
    let mut response = error::plain_text_error_to_json(response).await;
    // Logs, results and files are users' text, which no browser may take for a page.
    response
        .headers_mut()
        .insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    // A browser would otherwise keep a tenant's data on disk, and show it again on Back.
    let no_store = HeaderValue::from_static("no-store");
    response.headers_mut().entry(header::CACHE_CONTROL).or_insert(no_store);
    response
}
