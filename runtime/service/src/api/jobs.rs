//! Finding, awaiting, cancelling and deleting jobs.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use serde::Deserialize;
use tokio::time::timeout;
use utoipa::IntoParams;

use super::{ApiError, ApiResult, AppState, Caller};
use crate::store::{News, Scope};
use crate::wire::{Job, JobFilter, Jobs, MAX_WAIT_SECS};
use crate::worker::Ended;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct JobId {
    pub id: i64,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Wait {
    /// Holds the answer until the job ends, for up to this many seconds; 300 at most.
    wait: Option<u64>,
}

impl Wait {
    pub fn time(&self) -> Duration {
        Duration::from_secs(self.wait.unwrap_or(0).min(MAX_WAIT_SECS))
    }
}

/// The job once it has ended, or as it is when the time is up or this worker stops.
pub(super) async fn wait_for_end(
    state: &AppState,
    job: Job,
    ended: Ended,
    time: Duration,
) -> ApiResult<Job> {
    if job.state.has_ended() || time.is_zero() {
        return Ok(job);
    }
    match timeout(time, state.closing.run_until_cancelled(ended)).await {
        Ok(Some(Ok(Some(job)))) => Ok(job),
        _ => Ok(state.store.job(Scope(None), job.id).await?),
    }
}

pub(super) async fn ended_job(state: &AppState, caller: &Caller, id: i64) -> ApiResult<Job> {
    let job = state.store.job(caller.scope(), id).await?;
    if job.state.has_ended() {
        return Ok(job);
    }
    let message = format!("job {id} is {}; wait for it, or cancel it first", job.state);
    Err(ApiError::new(StatusCode::CONFLICT, "job_not_ended", message))
}

/// List jobs
#[utoipa::path(get, path = "/v1/jobs", tag = "jobs", params(JobFilter),
    responses((status = OK, description = "A page of jobs, newest first", body = Jobs)))]
pub(super) async fn list_jobs(
    State(state): State<AppState>,
    caller: Caller,
    Query(filter): Query<JobFilter>,
) -> ApiResult<Json<Jobs>> {
    Ok(Json(state.store.jobs(caller.scope(), &filter).await?))
}

/// Get a job, or wait for it
#[utoipa::path(get, path = "/v1/jobs/{id}", tag = "jobs", params(JobId, Wait),
    responses((status = OK, description = "The job", body = Job)))]
pub(super) async fn get_job(
    State(state): State<AppState>,
    caller: Caller,
    Path(JobId { id }): Path<JobId>,
    Query(wait): Query<Wait>,
) -> ApiResult<Json<Job>> {
    let ended = state.waiters.subscribe(id);
    let job = state.store.job(caller.scope(), id).await?;
    Ok(Json(wait_for_end(&state, job, ended, wait.time()).await?))
}

/// Cancel a job
///
/// A job that has ended is left as it is.
#[utoipa::path(post, path = "/v1/jobs/{id}/cancel", tag = "jobs", params(JobId),
    responses(
        (status = OK, description = "The job, in its final state", body = Job),
        (status = ACCEPTED, description = "The cancel is stored, but the job's worker has not answered", body = Job)))]
pub(super) async fn cancel_job(
    State(state): State<AppState>,
    caller: Caller,
    Path(JobId { id }): Path<JobId>,
) -> ApiResult<(StatusCode, Json<Job>)> {
    let job = cancel(&state, &caller, id).await?;
    Ok((if job.state.has_ended() { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(job)))
}

/// The job once it has ended, or as it is if its worker does not answer.
pub(super) async fn cancel(state: &AppState, caller: &Caller, id: i64) -> ApiResult<Job> {
    let ended = state.waiters.subscribe(id);
    let job = state.store.job(caller.scope(), id).await?;
    if !job.state.has_ended() {
        state.store.cancel(id).await?;
        state.hear(News::Cancel);
    }
    // Long enough for the reaper to act, should the owner be dead.
    wait_for_end(state, job, ended, 2 * state.config.lease + Duration::from_secs(10)).await
}

/// Delete a job with its result, log and tasks
///
/// 409 unless it has ended. Files that it saved stay.
#[utoipa::path(delete, path = "/v1/jobs/{id}", tag = "jobs", params(JobId),
    responses((status = NO_CONTENT, description = "Deleted")))]
pub(super) async fn delete_job(
    State(state): State<AppState>,
    caller: Caller,
    Path(JobId { id }): Path<JobId>,
) -> ApiResult<StatusCode> {
    ended_job(&state, &caller, id).await?;
    state.store.delete_job(id).await?;
    Ok(StatusCode::NO_CONTENT)
}
