//! Apache Livy's batch API, `/batches`. A batch is a job, and has the job's id.

mod files;
mod log;
mod settings;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};

use super::auth::ApiCaller;
use super::body;
use super::error::{ApiError, ApiResult};
use super::jobs::{JobIdPath, cancel_and_wait};
use super::state::AppState;
use super::submit::{check_and_submit, idempotency_key};
use crate::store::{Store, Submission};
use crate::wire::{ErrorBody, Job, JobState};
use settings::NewBatch;

const DEFAULT_PAGE_SIZE: i64 = 100;
const MAX_PAGE_SIZE: i64 = 1000;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum BatchState {
    Starting,
    Running,
    Success,
    Dead,
    Killed,
}

impl From<JobState> for BatchState {
    fn from(state: JobState) -> Self {
        match state {
            JobState::Queued => Self::Starting,
            JobState::Running => Self::Running,
            JobState::Succeeded => Self::Success,
            JobState::Failed => Self::Dead,
            JobState::Cancelled => Self::Killed,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Batch {
    id: i64,
    name: Option<String>,
    /// The tenant.
    owner: String,
    /// Always null.
    proxy_user: Option<String>,
    state: BatchState,
    app_id: String,
    app_info: AppInfo,
    /// The last ten lines.
    log: Vec<String>,
}

/// Both are null, since a worker does not know the address at which clients reach the cluster.
#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct AppInfo {
    driver_log_url: Option<String>,
    spark_ui_url: Option<String>,
}

impl Batch {
    fn new(job: Job, log: Vec<String>) -> Self {
        Self {
            id: job.id,
            name: job.name,
            owner: job.tenant,
            proxy_user: None,
            state: job.state.into(),
            app_id: format!("wisk-{}", job.id),
            app_info: AppInfo::default(),
            log,
        }
    }

    async fn read(store: &Store, job: Job) -> ApiResult<Self> {
        let log = log::last_lines(store, &job).await?;
        Ok(Self::new(job, log))
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct Batches {
    from: i64,
    total: i64,
    /// Oldest first.
    sessions: Vec<Batch>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct BatchStatus {
    id: i64,
    state: BatchState,
}

#[derive(Serialize, ToSchema)]
pub(super) struct BatchLog {
    id: i64,
    from: usize,
    total: usize,
    log: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct BatchDeleted {
    msg: &'static str,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct PageQuery {
    /// How many to skip. Without it a list begins at its start, and a log shows its end.
    from: Option<i64>,
    /// 100 by default. A negative one gives a whole log.
    size: Option<i64>,
}

/// Submit a batch
#[utoipa::path(post, path = "/batches", tag = "livy",
    params(("Idempotency-Key" = Option<String>, Header, description = "A repeat gives the same batch")),
    request_body = NewBatch,
    responses((status = CREATED, description = "The batch", body = Batch)))]
pub(super) async fn create_batch(
    State(state): State<AppState>,
    caller: ApiCaller,
    request: Request,
) -> ApiResult<Response> {
    let idempotency_key = idempotency_key(request.headers())?;
    let batch: NewBatch = body::read_json(request, "a batch").await?;
    let (mut job, log) = batch.job_options(&state.limits)?;
    files::add_module(&state, &caller, &batch.file, &mut job).await?;
    files::attach(&caller, batch.files.as_deref().unwrap_or_default(), &mut job).await?;
    let tenant = caller.tenant().to_owned();
    let submission = Submission { tenant, job, idempotency_key, retry_of: None, log };
    let log = submission.log.iter().flat_map(|log| log.lines()).map(str::to_owned).collect();
    let (job, _) = check_and_submit(&state, submission).await?;
    let location = [(header::LOCATION, format!("/batches/{}", job.id))];
    Ok((StatusCode::CREATED, location, Json(Batch::new(job, log))).into_response())
}

/// List batches
///
/// Every job is one, however it was submitted. A page has at most 1,000.
#[utoipa::path(get, path = "/batches", tag = "livy", params(PageQuery),
    responses((status = OK, description = "A page of them", body = Batches)))]
pub(super) async fn list_batches(
    State(state): State<AppState>,
    caller: ApiCaller,
    Query(page): Query<PageQuery>,
) -> ApiResult<Json<Batches>> {
    let from = page.from.unwrap_or(0).max(0);
    let size = page.size.unwrap_or(DEFAULT_PAGE_SIZE).clamp(0, MAX_PAGE_SIZE);
    let (jobs, total) = state.store.jobs_oldest_first(caller.scope(), from, size).await?;
    let mut sessions = Vec::new();
    for job in jobs {
        sessions.push(Batch::read(&state.store, job).await?);
    }
    Ok(Json(Batches { from, total, sessions }))
}

/// Get a batch
#[utoipa::path(get, path = "/batches/{id}", tag = "livy", params(JobIdPath),
    responses((status = OK, description = "The batch", body = Batch)))]
pub(super) async fn get_batch(
    State(state): State<AppState>,
    caller: ApiCaller,
    Path(JobIdPath { id }): Path<JobIdPath>,
) -> ApiResult<Json<Batch>> {
    let job = state.store.job(caller.scope(), id).await?;
    Ok(Json(Batch::read(&state.store, job).await?))
}

/// Get a batch's state
#[utoipa::path(get, path = "/batches/{id}/state", tag = "livy", params(JobIdPath),
    responses((status = OK, description = "Its state", body = BatchStatus)))]
pub(super) async fn get_batch_state(
    State(state): State<AppState>,
    caller: ApiCaller,
    Path(JobIdPath { id }): Path<JobIdPath>,
) -> ApiResult<Json<BatchStatus>> {
    let job = state.store.job(caller.scope(), id).await?;
    Ok(Json(BatchStatus { id, state: job.state.into() }))
}

/// Get lines of a batch's log
///
/// The log of one that failed ends with its error.
#[utoipa::path(get, path = "/batches/{id}/log", tag = "livy", params(JobIdPath, PageQuery),
    responses((status = OK, description = "The lines", body = BatchLog)))]
pub(super) async fn get_batch_log(
    State(state): State<AppState>,
    caller: ApiCaller,
    Path(JobIdPath { id }): Path<JobIdPath>,
    Query(page): Query<PageQuery>,
) -> ApiResult<Json<BatchLog>> {
    let job = state.store.job(caller.scope(), id).await?;
    let text = log::text_from(&state.store, &job, 0).await?;
    let total = text.lines().count();
    let size = usize::try_from(page.size.unwrap_or(DEFAULT_PAGE_SIZE)).unwrap_or(total);
    let from = page.from.and_then(|from| usize::try_from(from).ok());
    let from = from.unwrap_or(total.saturating_sub(size));
    let log = text.lines().skip(from).take(size).map(str::to_owned).collect();
    Ok(Json(BatchLog { id, from, total, log }))
}

/// Kill a batch
///
/// Cancels the job and waits for it to stop. Unlike in Livy, its state and log can still be read.
#[utoipa::path(delete, path = "/batches/{id}", tag = "livy", params(JobIdPath),
    responses((status = OK, description = "It has ended, or its cancel is stored", body = BatchDeleted)))]
pub(super) async fn delete_batch(
    State(state): State<AppState>,
    caller: ApiCaller,
    Path(JobIdPath { id }): Path<JobIdPath>,
) -> ApiResult<Json<BatchDeleted>> {
    cancel_and_wait(&state, &caller, id).await?;
    Ok(Json(BatchDeleted { msg: "deleted" }))
}

/// Livy's clients look for an error's text in `msg`.
pub(super) async fn add_msg_to_errors(request: Request, next: Next) -> Response {
    if !request.uri().path().starts_with("/batches") {
        return next.run(request).await;
    }
    let response = next.run(request).await;
    if response.status().is_success() {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let body = match axum::body::to_bytes(body, usize::MAX).await {
        Ok(body) => body,
        Err(error) => return ApiError::internal(error).into_response(),
    };
    let Ok(ErrorBody { error }) = serde_json::from_slice(&body) else {
        return Response::from_parts(head, body.into());
    };
    head.headers.remove(header::CONTENT_LENGTH);
    Response::from_parts(
        head,
        Body::from(json!({"msg": error.message, "error": error}).to_string()),
    )
}
