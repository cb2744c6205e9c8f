//! What a job's latest attempt did.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::IntoParams;

use super::auth::ApiCaller;
use super::error::{ApiError, ApiResult};
use super::jobs::JobIdPath;
use super::state::AppState;
use crate::error_code::ErrorCode;
use crate::speedscope::ProfileFile;
use crate::wire::{Actions, Outputs, Quantiles, TaskFilter, Tasks};

/// List a job's actions, with their stages
#[utoipa::path(get, path = "/v1/jobs/{id}/actions", tag = "jobs", params(JobIdPath),
    responses((status = OK, description = "Those of the latest attempt", body = Actions)))]
pub(super) async fn list_actions(
    State(state): State<AppState>,
    caller: ApiCaller,
    Path(JobIdPath { id }): Path<JobIdPath>,
) -> ApiResult<Json<Actions>> {
    let job = state.store.job(caller.scope(), id).await?;
    let mut actions = state.store.actions(id).await?;
    if let Some(end) = job.finished_at {
        actions.iter_mut().for_each(|action| {
            action.fill_missing_end_times(end.timestamp_millis().cast_unsigned())
        });
    }
    Ok(Json(Actions { actions }))
}

/// List a job's tasks
#[utoipa::path(get, path = "/v1/jobs/{id}/tasks", tag = "jobs", params(JobIdPath, TaskFilter),
    responses((status = OK, description = "A page of those of the latest attempt", body = Tasks)))]
pub(super) async fn list_tasks(
    State(state): State<AppState>,
    caller: ApiCaller,
    Path(JobIdPath { id }): Path<JobIdPath>,
    Query(filter): Query<TaskFilter>,
) -> ApiResult<Json<Tasks>> {
    state.store.job(caller.scope(), id).await?;
    Ok(Json(state.store.tasks(id, &filter).await?))
}

/// Summarise the tasks of each stage
#[utoipa::path(get, path = "/v1/jobs/{id}/quantiles", tag = "jobs", params(JobIdPath),
    responses((status = OK, description = "Each stage that has a task that succeeded", body = Quantiles)))]
pub(super) async fn get_quantiles(
    State(state): State<AppState>,
    caller: ApiCaller,
    Path(JobIdPath { id }): Path<JobIdPath>,
) -> ApiResult<Json<Quantiles>> {
    state.store.job(caller.scope(), id).await?;
    Ok(Json(Quantiles { stages: state.store.quantiles(id).await? }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct ProfileFilter {
    /// Only this stage.
    stage: Option<u32>,
}

/// Get a job's profile
///
/// 409 unless the job was submitted with `profile`.
#[utoipa::path(get, path = "/v1/jobs/{id}/profile", tag = "jobs", params(JobIdPath, ProfileFilter),
    responses((status = OK, description = "The latest attempt's, in speedscope's format", body = ProfileFile)))]
pub(super) async fn get_profile(
    State(state): State<AppState>,
    caller: ApiCaller,
    Path(JobIdPath { id }): Path<JobIdPath>,
    Query(ProfileFilter { stage }): Query<ProfileFilter>,
) -> ApiResult<Json<ProfileFile>> {
    if !state.store.job(caller.scope(), id).await?.profile {
        let message = format!("job {id} has no profile; submit it again with `--profile`");
        return Err(ApiError::new(StatusCode::CONFLICT, ErrorCode::NotProfiled, message));
    }
    Ok(Json(ProfileFile::new(format!("job {id}"), state.store.stacks(id, stage).await?)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct OutputsQuery {
    /// With `false`, each `sample` is empty.
    samples: Option<bool>,
}

/// List what a job saved, with samples
#[utoipa::path(get, path = "/v1/jobs/{id}/outputs", tag = "jobs", params(JobIdPath, OutputsQuery),
    responses((status = OK, description = "Each committed save, in order", body = Outputs)))]
pub(super) async fn list_outputs(
    State(state): State<AppState>,
    caller: ApiCaller,
    Path(JobIdPath { id }): Path<JobIdPath>,
    Query(OutputsQuery { samples }): Query<OutputsQuery>,
) -> ApiResult<Json<Outputs>> {
    state.store.job(caller.scope(), id).await?;
    Ok(Json(Outputs { outputs: state.store.outputs(id, samples.unwrap_or(true)).await? }))
}
