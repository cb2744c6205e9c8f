//! `/v1/schedules`

use axum::Json;
use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::IntoParams;

use super::auth::ApiCaller;
use super::body;
use super::error::{ApiError, ApiResult};
use super::state::AppState;
use super::submit::{check_job, idempotency_key};
use crate::schedules::{self, RangeEnd, Timetable};
use crate::store::{BackfillOrigin, StoreError};
use crate::wire::{Backfill, Backfilled, NewSchedule, Schedule, Schedules};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct ScheduleNamePath {
    #[param(pattern = "^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$")]
    name: String,
}

/// Add or replace a schedule
///
/// One that is paused stays so.
#[utoipa::path(put, path = "/v1/schedules/{name}", tag = "schedules", params(ScheduleNamePath),
    request_body = NewSchedule,
    responses((status = CREATED, description = "The schedule, new or not", body = Schedule)))]
pub(super) async fn put_schedule(
    State(state): State<AppState>,
    caller: ApiCaller,
    Path(ScheduleNamePath { name }): Path<ScheduleNamePath>,
    request: Request,
) -> ApiResult<(StatusCode, Json<Schedule>)> {
    let schedule: NewSchedule = body::read_json(request, "a schedule").await?;
    if schedule.job.start_at.is_some() {
        return Err(ApiError::invalid(
            "a schedule's job starts at each tick, so it has no `start_at`",
        ));
    }
    check_job(&schedule.job, &state.limits)?;
    let time_zone = schedule.time_zone.as_deref().unwrap_or("UTC");
    schedules::check(&schedule.cron, time_zone, &schedule.job.args).await?;
    state.store.put_schedule(caller.tenant(), &name, &schedule).await?;
    Ok((StatusCode::CREATED, with_next_tick(&state, &caller, &name).await?))
}

/// Does at once what the schedule loop would soon, so that the answer has `next_tick_at`.
async fn with_next_tick(
    state: &AppState,
    caller: &ApiCaller,
    name: &str,
) -> ApiResult<Json<Schedule>> {
    let store = &state.store;
    schedules::advance(store, &store.schedule_state(caller.tenant(), name).await?).await?;
    Ok(Json(store.schedule(caller.tenant(), name).await?))
}

/// List schedules
#[utoipa::path(get, path = "/v1/schedules", tag = "schedules",
    responses((status = OK, description = "The tenant's schedules", body = Schedules)))]
pub(super) async fn list_schedules(
    State(state): State<AppState>,
    caller: ApiCaller,
) -> ApiResult<Json<Schedules>> {
    Ok(Json(Schedules { schedules: state.store.schedules(caller.tenant()).await? }))
}

/// Get a schedule
#[utoipa::path(get, path = "/v1/schedules/{name}", tag = "schedules", params(ScheduleNamePath),
    responses((status = OK, description = "The schedule", body = Schedule)))]
pub(super) async fn get_schedule(
    State(state): State<AppState>,
    caller: ApiCaller,
    Path(ScheduleNamePath { name }): Path<ScheduleNamePath>,
) -> ApiResult<Json<Schedule>> {
    Ok(Json(state.store.schedule(caller.tenant(), &name).await?))
}

/// Delete a schedule
///
/// Its jobs stay. Those that wait for an earlier one are cancelled.
#[utoipa::path(delete, path = "/v1/schedules/{name}", tag = "schedules", params(ScheduleNamePath),
    responses((status = NO_CONTENT, description = "Deleted")))]
pub(super) async fn delete_schedule(
    State(state): State<AppState>,
    caller: ApiCaller,
    Path(ScheduleNamePath { name }): Path<ScheduleNamePath>,
) -> ApiResult<StatusCode> {
    state.store.delete_schedule(caller.tenant(), &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Pause a schedule
///
/// Its ticks get no job until it is resumed. The jobs that it has submitted go on.
#[utoipa::path(post, path = "/v1/schedules/{name}/pause", tag = "schedules", params(ScheduleNamePath),
    responses((status = OK, description = "The schedule", body = Schedule)))]
pub(super) async fn pause_schedule(
    State(state): State<AppState>,
    caller: ApiCaller,
    Path(ScheduleNamePath { name }): Path<ScheduleNamePath>,
) -> ApiResult<Json<Schedule>> {
    state.store.pause_schedule(caller.tenant(), &name).await?;
    Ok(Json(state.store.schedule(caller.tenant(), &name).await?))
}

/// Resume a schedule
///
/// It goes on from its next tick.
#[utoipa::path(post, path = "/v1/schedules/{name}/resume", tag = "schedules", params(ScheduleNamePath),
    responses((status = OK, description = "The schedule", body = Schedule)))]
pub(super) async fn resume_schedule(
    State(state): State<AppState>,
    caller: ApiCaller,
    Path(ScheduleNamePath { name }): Path<ScheduleNamePath>,
) -> ApiResult<Json<Schedule>> {
    state.store.resume_schedule(caller.tenant(), &name).await?;
    with_next_tick(&state, &caller, &name).await
}

/// Submit a schedule's past ticks
///
/// At most 1,000. A tick that has a job gets no other, unless `rerun` is set.
#[utoipa::path(post, path = "/v1/schedules/{name}/backfill", tag = "schedules",
    params(ScheduleNamePath, ("Idempotency-Key" = Option<String>, Header, description = "A repeat of a rerun gives the same jobs")),
    request_body = Backfill,
    responses((status = OK, description = "Each tick in the range, with its job", body = Backfilled)))]
pub(super) async fn backfill_schedule(
    State(state): State<AppState>,
    caller: ApiCaller,
    Path(ScheduleNamePath { name }): Path<ScheduleNamePath>,
    request: Request,
) -> ApiResult<Json<Backfilled>> {
    let key = idempotency_key(request.headers())?;
    let Backfill { from, to, rerun } = body::read_json(request, "a range").await?;
    let schedule = state.store.schedule_state(caller.tenant(), &name).await?;
    let range = Timetable::new(&schedule.cron, &schedule.time_zone).and_then(|timetable| {
        Ok((timetable.parse_time(&from, RangeEnd::From)?, timetable.parse_time(&to, RangeEnd::To)?))
    });
    let range = range.map_err(StoreError::from)?;
    let rerun_key = rerun.then(|| key.unwrap_or_else(|| rand::random::<u128>().to_string()));
    let origin = BackfillOrigin { rerun_key, pending: None };
    let ticks = schedules::backfill(&state.store, &schedule, range, &origin).await?;
    Ok(Json(Backfilled { ticks }))
}
