//! Reads a batch's `file` and `files` from the tenant's data root.

use std::io::{self, Read};

use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use tokio::task::spawn_blocking;
use wisk_engine::{FaultCode, MAX_ATTACHED_BYTES, check_files};

use crate::api::auth::ApiCaller;
use crate::api::error::{ApiError, ApiResult};
use crate::api::files::run_blocking;
use crate::api::state::AppState;
use crate::api::{body, modules};
use crate::error_code::ErrorCode;
use crate::store::StoreError;
use crate::wire::NewJob;

/// `file` is an uploaded module's name or digest if there is such a module, and otherwise a path.
pub(super) async fn add_module(
    state: &AppState,
    caller: &ApiCaller,
    file: &str,
    job: &mut NewJob,
) -> ApiResult<()> {
    match state.store.module(caller.tenant(), file).await {
        Err(StoreError::Refused { code: ErrorCode::ModuleNotFound, .. }) => {}
        found => {
            job.module = found.map(|_| file.to_owned())?;
            return Ok(());
        }
    }
    let limit_mb = state.limits.module_mb;
    let too_large = || {
        let message = format!("`{file}` is larger than the limit of {limit_mb} MiB for a module");
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, FaultCode::ModuleTooLarge, message)
    };
    let wasm = read(caller, file, limit_mb << 20, too_large).await?.ok_or_else(|| {
        let message = format!("`{file}` is neither an uploaded module nor a file in the data root");
        ApiError::new(StatusCode::BAD_REQUEST, ErrorCode::ModuleNotFound, message)
    })?;
    let digest = modules::store_module(state, caller, wasm).await?;
    state.store.set_module_file_name(caller.tenant(), digest, base_name(file)).await?;
    job.module = digest.to_string();
    job.name.get_or_insert_with(|| base_name(file).trim_end_matches(".wasm").to_owned());
    Ok(())
}

/// As in Spark, `PATH#NAME` gives a file another name.
pub(super) async fn attach(
    caller: &ApiCaller,
    files: &[String],
    job: &mut NewJob,
) -> ApiResult<()> {
    let named = files.iter().map(|file| file.rsplit_once('#').unwrap_or((file, base_name(file))));
    check_files(named.clone().map(|(_, name)| (name, 0))).map_err(ApiError::invalid)?;
    let mut bytes_left = MAX_ATTACHED_BYTES;
    for (path, name) in named {
        let too_large = || ApiError::invalid("a batch's `files` may have 32 MiB in all");
        let content = read(caller, path, bytes_left, too_large).await?.ok_or_else(|| {
            let message = format!("`files` names `{path}`, which is not a file in the data root");
            ApiError::new(StatusCode::BAD_REQUEST, FaultCode::NotFound, message)
        })?;
        bytes_left = bytes_left.saturating_sub(content.len() as u64);
        if job.files.insert(name.to_owned(), BASE64_STANDARD.encode(content)).is_some() {
            return Err(ApiError::invalid(format!("two of `files` are named `{name}`")));
        }
    }
    Ok(())
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// `None` if there is no such file.
async fn read(
    caller: &ApiCaller,
    path: &str,
    max_bytes: u64,
    too_large: impl Fn() -> ApiError,
) -> ApiResult<Option<Bytes>> {
    let (roots, path) = (caller.roots()?, path.to_owned());
    let open = move || match roots.download(&path) {
        Err(fault) if fault.code == FaultCode::NotFound => Ok(None),
        opened => opened,
    };
    let Some(download) = run_blocking(open).await? else { return Ok(None) };
    if download.size > max_bytes {
        return Err(too_large());
    }
    let unreadable = |error: io::Error| {
        let message = format!("a file of the batch cannot be read: {error}");
        ApiError::new(StatusCode::SERVICE_UNAVAILABLE, FaultCode::Io, message)
    };
    let reader = download.reader.take(download.size);
    spawn_blocking(move || body::read_file(reader, unreadable)).await?.map(Some)
}
