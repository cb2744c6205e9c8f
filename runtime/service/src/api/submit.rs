//! The two routes that make a job.

use std::str::FromStr;

use axum::Json;
use axum::extract::{Path, Query, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use wisk_engine::{
    Limits, MAX_ATTACHED_BYTES, Parallelism, check_env, check_files, check_secret_name,
};

use super::auth::ApiCaller;
use super::body;
use super::body::JSON_LIMIT_MB;
use super::error::{ApiError, ApiResult};
use super::jobs::{JobIdPath, WaitQuery, require_ended_job, wait_for_end};
use super::modules::{self, Wasm};
use super::state::AppState;
use crate::error_code::ErrorCode;
use crate::store::Submission;
use crate::wire::{Job, JobChanges, NewJob};
use crate::worker::JobEndReceiver;

/// The attached files are in Base64, which may have line breaks.
const JSON_WITH_FILES_LIMIT_MB: u64 = JSON_LIMIT_MB + (MAX_ATTACHED_BYTES >> 20) * 3 / 2;

/// Submit a job
///
/// The body is JSON that names an uploaded module, or else the module itself, with the job's options
/// in the query.
#[utoipa::path(post, path = "/v1/jobs", tag = "jobs",
    params(
        WaitQuery,
        ("Idempotency-Key" = Option<String>, Header, description = "A repeat gives the same job"),
        ("arg" = Option<Vec<String>>, Query, description = "With a module as the body, as for all below"),
        ("label" = Option<Vec<String>>, Query, description = "`key=value`"),
        ("env" = Option<Vec<String>>, Query, description = "`KEY=VALUE`"),
        ("secret" = Option<Vec<String>>, Query, description = "A secret's name"),
        ("start_at" = Option<String>, Query, description = "A time in RFC 3339"),
        ("name" = Option<String>, Query),
        ("priority" = Option<i32>, Query),
        ("timeout_secs" = Option<u32>, Query),
        ("memory_mb" = Option<u32>, Query),
        ("parallelism" = Option<String>, Query, description = "A number, or `auto`"),
        ("max_attempts" = Option<u32>, Query),
        ("seed" = Option<u64>, Query),
        ("profile" = Option<bool>, Query),
    ),
    request_body(content((NewJob = "application/json"), (Wasm = "application/wasm"))),
    responses((status = CREATED, description = "The job", body = Job)))]
pub(super) async fn submit_job(
    State(state): State<AppState>,
    caller: ApiCaller,
    Query(wait): Query<WaitQuery>,
    Query(mut options): Query<Vec<(String, String)>>,
    request: Request,
) -> ApiResult<Response> {
    options.retain(|(key, _)| key != "wait");
    let idempotency_key = idempotency_key(request.headers())?;
    // Kept until the job is stored, since it counts against the memory for bodies.
    let mut json = Bytes::new();
    let job = if has_wasm_content_type(request.headers()) {
        let job = job_from_query(options)?;
        NewJob {
            module: modules::receive_module(&state, &caller, request).await?.to_string(),
            ..job
        }
    } else if let Some((key, _)) = options.first() {
        return Err(ApiError::invalid(format!(
            "`{key}` is read from the query only with `Content-Type: application/wasm`; \
             with JSON, the job's options go in the body"
        )));
    } else {
        let what = "a body without `Content-Type: application/wasm`";
        json =
            body::read(request, JSON_WITH_FILES_LIMIT_MB, ErrorCode::RequestTooLarge, what).await?;
        parse_job_json(&json, what)?
    };
    let tenant = caller.tenant().to_owned();
    let submission = Submission { tenant, job, idempotency_key, retry_of: None, log: None };
    let added = check_and_submit(&state, submission).await?;
    drop(json);
    respond_with_job(&state, added, wait).await
}

/// Run a job again
///
/// Makes a new job with the same module, files, options and seed, except for what the body changes.
/// 409 unless the first has ended.
#[utoipa::path(post, path = "/v1/jobs/{id}/retry", tag = "jobs",
    params(JobIdPath, WaitQuery, ("Idempotency-Key" = Option<String>, Header, description = "A repeat gives the same job")),
    request_body = Option<JobChanges>,
    responses((status = CREATED, description = "The new job", body = Job)))]
pub(super) async fn retry_job(
    State(state): State<AppState>,
    caller: ApiCaller,
    Path(JobIdPath { id }): Path<JobIdPath>,
    Query(wait): Query<WaitQuery>,
    request: Request,
) -> ApiResult<Response> {
    let idempotency_key = idempotency_key(request.headers())?;
    let first = require_ended_job(&state, &caller, id).await?;
    let what = "the request";
    let json =
        body::read(request, JSON_WITH_FILES_LIMIT_MB, ErrorCode::RequestTooLarge, what).await?;
    let changes = match json.trim_ascii() {
        b"" => None,
        json => parse_job_json::<Option<JobChanges>>(json, what)?,
    };
    let tenant = first.tenant.clone();
    let job = changes.unwrap_or_default().applied_to(first);
    let submission = Submission { tenant, job, idempotency_key, retry_of: Some(id), log: None };
    let added = check_and_submit(&state, submission).await?;
    drop(json);
    respond_with_job(&state, added, wait).await
}

pub(super) async fn check_and_submit(
    state: &AppState,
    submission: Submission,
) -> ApiResult<(Job, JobEndReceiver)> {
    check_job(&submission.job, &state.limits)?;
    Ok(state.worker.submitter.submit(submission).await?)
}

/// Checks only what Postgres cannot. `wisk.add_job` checks the rest.
pub(super) fn check_job(job: &NewJob, limits: &Limits) -> ApiResult<()> {
    if job.args.iter().any(|argument| argument.contains('\0')) {
        return Err(ApiError::invalid("an argument may not hold a NUL, which would end it early"));
    }
    if job.module.contains('\0') {
        return Err(ApiError::invalid("`module` may not hold a NUL (0x00)"));
    }
    check_env(&job.env).map_err(ApiError::invalid)?;
    job.secrets.iter().try_for_each(|name| check_secret_name(name)).map_err(ApiError::invalid)?;
    // The sizes are given as 0, since Postgres decodes the files and checks their sizes.
    check_files(job.files.keys().map(|name| (name.as_str(), 0))).map_err(ApiError::invalid)?;
    for (option, asked, ceiling) in [
        ("memory_mb", job.memory_mb, limits.memory_mb),
        ("timeout_secs", job.timeout_secs, limits.timeout_secs),
        ("parallelism", job.parallelism.and_then(Parallelism::partitions), limits.partitions),
    ] {
        if asked.is_some_and(|asked| u64::from(asked) > ceiling) {
            let message = format!("`{option}` may be at most {ceiling} on this cluster");
            return Err(ApiError::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                ErrorCode::AboveCeiling,
                message,
            ));
        }
    }
    Ok(())
}

async fn respond_with_job(
    state: &AppState,
    (job, job_end): (Job, JobEndReceiver),
    wait: WaitQuery,
) -> ApiResult<Response> {
    // The job exists, so the client must get its id even if the database goes away during the wait.
    let job = wait_for_end(state, job.clone(), job_end, wait.duration()).await.unwrap_or(job);
    Ok((StatusCode::CREATED, [(header::LOCATION, format!("/v1/jobs/{}", job.id))], Json(job))
        .into_response())
}

pub(super) fn idempotency_key(headers: &HeaderMap) -> ApiResult<Option<String>> {
    let key = headers.get("idempotency-key").map(|key| key.to_str().map(str::to_owned));
    key.transpose().map_err(|_| ApiError::invalid("an idempotency key must be ASCII"))
}

fn has_wasm_content_type(headers: &HeaderMap) -> bool {
    let kind =
        headers.get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok()?.split(';').next());
    kind.is_some_and(|kind| kind.trim().eq_ignore_ascii_case("application/wasm"))
}

fn parse_job_json<T: DeserializeOwned>(body: &[u8], what: &str) -> ApiResult<T> {
    if body.starts_with(b"\0asm") {
        return Err(ApiError::invalid(
            "the body is a module, so send `Content-Type: application/wasm`",
        ));
    }
    #[derive(serde::Deserialize)]
    struct FilesField<'a> {
        #[serde(borrow)]
        files: &'a RawValue,
    }
    let files_bytes =
        || serde_json::from_slice::<FilesField>(body).map_or(0, |it| it.files.get().len());
    let limit = (JSON_LIMIT_MB << 20) as usize;
    if body.len() > limit && body.len() - files_bytes() > limit {
        let message =
            format!("{what} is larger than the limit of {JSON_LIMIT_MB} MiB, not counting `files`");
        return Err(ApiError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            ErrorCode::RequestTooLarge,
            message,
        ));
    }
    body::parse_json(body, "a job")
}

fn job_from_query(options: Vec<(String, String)>) -> ApiResult<NewJob> {
    fn parsed<T: FromStr<Err: std::fmt::Display>>(key: &str, text: &str) -> ApiResult<Option<T>> {
        text.parse()
            .map(Some)
            .map_err(|error| ApiError::invalid(format!("`{key}={text}`: {error}")))
    }
    let mut job = NewJob::default();
    for (key, value) in options {
        match key.as_str() {
            "arg" => job.args.push(value),
            "name" => job.name = Some(value),
            "label" => {
                let (key, value) = value.split_once('=').unwrap_or((&value, ""));
                job.labels.insert(key.to_owned(), value.to_owned());
            }
            "env" => {
                let unnamed = || ApiError::invalid("`env` must be like `KEY=VALUE`");
                let (key, value) = value.split_once('=').ok_or_else(unnamed)?;
                job.env.insert(key.to_owned(), value.to_owned());
            }
            "secret" => job.secrets.push(value),
            "start_at" => job.start_at = parsed(&key, &value)?,
            "priority" => job.priority = parsed(&key, &value)?,
            "timeout_secs" => job.timeout_secs = parsed(&key, &value)?,
            "memory_mb" => job.memory_mb = parsed(&key, &value)?,
            "parallelism" => job.parallelism = parsed(&key, &value)?,
            "max_attempts" => job.max_attempts = parsed(&key, &value)?,
            "seed" => job.seed = parsed(&key, &value)?,
            "profile" => job.profile = parsed(&key, &value)? == Some(true),
            _ => {
                return Err(ApiError::invalid(format!(
                    "there is no option `{key}`; there are arg, env, secret, name, label, priority, \
                     timeout_secs, memory_mb, parallelism, max_attempts, seed, profile, start_at and wait"
                )));
            }
        }
    }
    Ok(job)
}
