//! Responses that are streamed: results, logs and events. None holds a database connection between
//! pieces. One that cannot go on breaks the connection, so that no client takes a part for the
//! whole.

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use serde::Deserialize;
use tokio::time::timeout;
use utoipa::IntoParams;

use super::auth::ApiCaller;
use super::error::{ApiError, ApiResult};
use super::jobs::JobIdPath;
use super::state::AppState;
use crate::error_code::ErrorCode;
use crate::store::TenantScope;
use crate::wire::{Job, JobState};
use crate::worker::POLL_INTERVAL;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct ResultRangeQuery {
    /// Rows to skip.
    offset: Option<u32>,
    /// The most rows to give.
    limit: Option<u32>,
}

/// Get a job's result
///
/// 409 unless the job succeeded.
#[utoipa::path(get, path = "/v1/jobs/{id}/result", tag = "jobs", params(JobIdPath, ResultRangeQuery),
    responses((status = OK, description = "The rows, as JSON Lines", content_type = "application/x-ndjson")))]
pub(super) async fn get_result(
    State(state): State<AppState>,
    caller: ApiCaller,
    Path(JobIdPath { id }): Path<JobIdPath>,
    Query(rows): Query<ResultRangeQuery>,
) -> ApiResult<Response> {
    let job = state.store.job(caller.scope(), id).await?;
    if job.state != JobState::Succeeded {
        let cause = job.error.map(|error| format!(": {}", error.message)).unwrap_or_default();
        let message = format!("job {id} has no result, because its state is {}{cause}", job.state);
        return Err(ApiError::new(StatusCode::CONFLICT, ErrorCode::NoResult, message));
    }
    let start = i64::from(rows.offset.unwrap_or(0));
    let end = job.result_rows.unwrap_or(0).min(start + i64::from(rows.limit.unwrap_or(u32::MAX)));
    let (first, next) = result_piece(&state, id, start, end).await?.unwrap_or((String::new(), end));
    let body = if next >= end {
        Body::from(first)
    } else {
        let rest = stream::try_unfold(next, move |position| {
            let state = state.clone();
            async move { result_piece(&state, id, position, end).await }
        });
        Body::from_stream(stream::iter([Ok(first)]).chain(rest))
    };
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], body).into_response())
}

/// Returns some rows from `position` on, and the position after them.
async fn result_piece(
    state: &AppState,
    id: i64,
    position: i64,
    end: i64,
) -> ApiResult<Option<(String, i64)>> {
    if position >= end {
        return Ok(None);
    }
    let lines = state.store.result_from(id, position).await?;
    let lines = lines.ok_or_else(|| ApiError::not_found(format!("job {id} has been deleted")))?;
    let rows: Vec<_> = lines.split('\n').take((end - position) as usize).collect();
    Ok(Some((rows.join("\n") + "\n", position + rows.len() as i64)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct LogQuery {
    /// Goes on until the job ends.
    follow: Option<bool>,
    /// Bytes to skip, as when resuming.
    offset: Option<u32>,
}

/// Get or follow a job's log
#[utoipa::path(get, path = "/v1/jobs/{id}/logs", tag = "jobs", params(JobIdPath, LogQuery),
    responses((status = OK, description = "What all its attempts printed", body = String, content_type = "text/plain")))]
pub(super) async fn get_logs(
    State(state): State<AppState>,
    caller: ApiCaller,
    Path(JobIdPath { id }): Path<JobIdPath>,
    Query(part): Query<LogQuery>,
) -> ApiResult<Response> {
    let job = state.store.job(caller.scope(), id).await?;
    let follow = part.follow.unwrap_or(false);
    let start = (state, job, i64::from(part.offset.unwrap_or(0)));
    let pieces = stream::try_unfold(start, move |(state, mut job, position)| async move {
        loop {
            if position < job.log_bytes {
                let piece = state.store.log_from(id, position).await?;
                let next = position + piece.len() as i64;
                // Retention may have taken the log.
                return ApiResult::Ok((next > position).then_some((piece, (state, job, next))));
            } else if !follow || job.state.has_ended() {
                return Ok(None);
            }
            job = next_change(&state, &job).await?;
        }
    });
    Ok(([(header::CONTENT_TYPE, "text/plain; charset=utf-8")], Body::from_stream(pieces))
        .into_response())
}

/// Follow a job's progress
///
/// Server-sent events named `job`, each holding the job: one at once, then one for each change,
/// until it has ended.
#[utoipa::path(get, path = "/v1/jobs/{id}/events", tag = "jobs", params(JobIdPath),
    responses((status = OK, description = "The events", content_type = "text/event-stream")))]
pub(super) async fn get_events(
    State(state): State<AppState>,
    caller: ApiCaller,
    Path(JobIdPath { id }): Path<JobIdPath>,
) -> ApiResult<Response> {
    let job = state.store.job(caller.scope(), id).await?;
    let changes = stream::try_unfold((state, job.clone()), |(state, job)| async move {
        if job.state.has_ended() {
            return ApiResult::Ok(None);
        }
        let job = next_change(&state, &job).await?;
        Ok(Some((job.clone(), (state, job))))
    });
    let events = stream::iter([Ok(job)])
        .chain(changes)
        .map(|job| Event::default().event("job").json_data(job?).map_err(ApiError::internal));
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}

/// Polls until the job differs from `job`. It waits through a database outage, but fails if this
/// worker stops.
async fn next_change(state: &AppState, job: &Job) -> ApiResult<Job> {
    while !state.shutdown.closing.is_cancelled() {
        let _ = timeout(POLL_INTERVAL, state.worker.waiters.subscribe(job.id)).await;
        match state.store.job(TenantScope(None), job.id).await {
            Ok(now) if now == *job => {}
            Err(error) if error.is_transient() => {}
            outcome => return Ok(outcome?),
        }
    }
    Err(ApiError::new(
        StatusCode::SERVICE_UNAVAILABLE,
        ErrorCode::Draining,
        "this worker is stopping",
    ))
}
