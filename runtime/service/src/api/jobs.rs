//! Finding, awaiting, cancelling and deleting jobs.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use serde::Deserialize;
use tokio::time::timeout;
use utoipa::IntoParams;

use super::auth::ApiCaller;
use super::error::{ApiError, ApiResult};
use super::state::AppState;
use crate::error_code::ErrorCode;
use crate::store::TenantScope;
use crate::wire::{Job, JobFilter, Jobs, MAX_WAIT_SECS};
use crate::worker::JobEndReceiver;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct JobIdPath {
    pub id: i64,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct WaitQuery {
    /// Holds the answer until the job ends, for up to this many seconds; 300 at most.
    wait: Option<u64>,
}

impl WaitQuery {
    pub fn duration(&self) -> Duration {
        Duration::from_secs(self.wait.unwrap_or(0).min(MAX_WAIT_SECS))
    }
}

/// Waits until the job ends, the time is up or this worker stops, and returns the job as it is
/// then.
pub(super) async fn wait_for_end(
    state: &AppState,
    job: Job,
    job_end: JobEndReceiver,
    time: Duration,
) -> ApiResult<Job> {
    if job.state.has_ended() || time.is_zero() {
        return Ok(job);
    }
    match timeout(time, state.shutdown.closing.run_until_cancelled(job_end)).await {
        Ok(Some(Ok(Some(job)))) => Ok(job),
        _ => Ok(state.store.job(TenantScope(None), job.id).await?),
    }
}

pub(super) async fn require_ended_job(
    state: &AppState,
    caller: &ApiCaller,
    id: i64,
) -> ApiResult<Job> {
    let job = state.store.job(caller.scope(), id).await?;
    if job.state.has_ended() {
        return Ok(job);
    }
    let message = format!("job {id} is {}; wait for it, or cancel it first", job.state);
    Err(ApiError::new(StatusCode::CONFLICT, ErrorCode::JobNotEnded, message))
}

/// List jobs
#[utoipa::path(get, path = "/v1/jobs", tag = "jobs", params(JobFilter),
    responses((status = OK, description = "A page of jobs, newest first", body = Jobs)))]
pub(super) async fn list_jobs(
    State(state): State<AppState>,
    caller: ApiCaller,
    Query(filter): Query<JobFilter>,
) -> ApiResult<Json<Jobs>> {
    Ok(Json(state.store.jobs(caller.scope(), &filter).await?))
}

/// Get a job, or wait for it
#[utoipa::path(get, path = "/v1/jobs/{id}", tag = "jobs", params(JobIdPath, WaitQuery),
    responses((status = OK, description = "The job", body = Job)))]
pub(super) async fn get_job(
    State(state): State<AppState>,
    caller: ApiCaller,
    Path(JobIdPath { id }): Path<JobIdPath>,
    Query(wait): Query<WaitQuery>,
) -> ApiResult<Json<Job>> {
    let job_end = state.worker.waiters.subscribe(id);
    let job = state.store.job(caller.scope(), id).await?;
    Ok(Json(wait_for_end(&state, job, job_end, wait.duration()).await?))
}

/// Cancel a job
///
/// A job that has ended is left as it is.
#[utoipa::path(post, path = "/v1/jobs/{id}/cancel", tag = "jobs", params(JobIdPath),
    responses(
        (status = OK, description = "The job, in its final state", body = Job),
        (status = ACCEPTED, description = "The cancel is stored, but the job's worker has not answered", body = Job)))]
pub(super) async fn cancel_job(
    State(state): State<AppState>,
    caller: ApiCaller,
    Path(JobIdPath { id }): Path<JobIdPath>,
) -> ApiResult<(StatusCode, Json<Job>)> {
    let job = cancel_and_wait(&state, &caller, id).await?;
    Ok((if job.state.has_ended() { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(job)))
}

/// Requests a cancel and waits for the job to end. If the job's worker does not answer, it returns
/// the job still running.
pub(super) async fn cancel_and_wait(
    state: &AppState,
    caller: &ApiCaller,
    id: i64,
) -> ApiResult<Job> {
    let job_end = state.worker.waiters.subscribe(id);
    let job = state.store.job(caller.scope(), id).await?;
    if !job.state.has_ended() {
        state.worker.canceller.request_cancel(id).await?;
    }
    // If the job's worker is dead, this is long enough for the `DeadWorkerReaper` to end the job.
    wait_for_end(state, job, job_end, 2 * state.config.lease + Duration::from_secs(10)).await
}

/// Delete a job with its result, log and tasks
///
/// 409 unless it has ended. Files that it saved stay.
#[utoipa::path(delete, path = "/v1/jobs/{id}", tag = "jobs", params(JobIdPath),
    responses((status = NO_CONTENT, description = "Deleted")))]
pub(super) async fn delete_job(
    State(state): State<AppState>,
    caller: ApiCaller,
    Path(JobIdPath { id }): Path<JobIdPath>,
) -> ApiResult<StatusCode> {
    require_ended_job(&state, &caller, id).await?;
    state.store.delete_job(id).await?;
    Ok(StatusCode::NO_CONTENT)
}
