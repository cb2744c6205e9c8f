//! `/v1/files`
//!
//! A file passes through one chunk at a time, and no thread waits for a client.

use std::io::{self, Read};

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use chrono::{DateTime, Utc};
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use utoipa::{IntoParams, ToSchema};
use wisk_abi::data::{Entry, EntryKind};
use wisk_data::{FileDownload, over_file_ceiling};
use wisk_engine::{Fault, FaultCode};

use super::auth::ApiCaller;
use super::body;
use super::error::{ApiError, ApiResult};
use super::state::AppState;

const CHUNK_BYTES: usize = 1 << 20;

/// A file's bytes.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
pub(super) struct Content(());

/// A file or a folder.
#[derive(Serialize, ToSchema)]
pub(super) struct File {
    name: String,
    /// From the data root.
    path: String,
    kind: FileKind,
    /// In bytes; 0 for a folder.
    size: u64,
    /// A folder on S3 has none.
    modified: Option<DateTime<Utc>>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum FileKind {
    File,
    Folder,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Files {
    /// Sorted by name.
    files: Vec<File>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct DeleteQuery {
    /// Removes a folder with all that it holds.
    #[serde(default)]
    recursive: bool,
}

impl From<Entry> for File {
    fn from(Entry { name, path, kind, size, modified }: Entry) -> Self {
        let kind = if kind == EntryKind::File { FileKind::File } else { FileKind::Folder };
        Self {
            name,
            path,
            kind,
            size,
            modified: modified.and_then(DateTime::from_timestamp_millis),
        }
    }
}

fn file_error(fault: Fault) -> ApiError {
    let status = match fault.code {
        FaultCode::NotFound => StatusCode::NOT_FOUND,
        FaultCode::InvalidPath => StatusCode::BAD_REQUEST,
        FaultCode::Forbidden | FaultCode::TenantCeiling => StatusCode::FORBIDDEN,
        FaultCode::PathConflict | FaultCode::InputChanged => StatusCode::CONFLICT,
        FaultCode::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    ApiError::from_fault(status, fault)
}

pub(super) async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> ApiResult<T> {
    spawn_blocking(work).await?.map_err(file_error)
}

/// List the data root
#[utoipa::path(get, path = "/v1/files", tag = "files",
    responses((status = OK, description = "What it holds", body = Files)))]
pub(super) async fn list_root(caller: ApiCaller) -> ApiResult<Response> {
    get_file(caller, Path(String::new())).await
}

/// Download a file, or list a folder
#[utoipa::path(get, path = "/v1/files/{*path}", tag = "files",
    params(("path" = String, Path, description = "From the data root")),
    responses((status = OK, description = "A file's bytes, or what a folder holds",
        content((Content = "application/octet-stream"), (Files = "application/json")))))]
pub(super) async fn get_file(caller: ApiCaller, Path(path): Path<String>) -> ApiResult<Response> {
    let roots = caller.roots()?;
    run_blocking(move || match roots.download(&path)? {
        Some(download) => Ok(download_response(download)),
        None => {
            let files = roots.list(&path)?.into_iter().map(File::from).collect();
            Ok(Json(Files { files }).into_response())
        }
    })
    .await
}

/// If the file changes during the download, the response ends short of its `Content-Length`.
fn download_response(FileDownload { size, reader }: FileDownload) -> Response {
    let chunks = stream::try_unfold(reader, async |mut reader| {
        spawn_blocking(move || {
            let mut chunk = Vec::with_capacity(CHUNK_BYTES);
            let length = reader.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk)?;
            io::Result::Ok((length > 0).then(|| (Bytes::from(chunk), reader)))
        })
        .await?
    });
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (header::CONTENT_LENGTH, size.to_string()),
    ];
    (headers, Body::from_stream(chunks)).into_response()
}

/// Upload a file
///
/// It appears whole or not at all, replaces any file of that name, and makes the folders above it.
#[utoipa::path(put, path = "/v1/files/{*path}", tag = "files",
    params(("path" = String, Path, description = "From the data root")),
    request_body(content = Content, content_type = "application/octet-stream"),
    responses((status = CREATED, description = "The file", body = File)))]
pub(super) async fn put_file(
    State(state): State<AppState>,
    caller: ApiCaller,
    Path(path): Path<String>,
    request: Request,
) -> ApiResult<(StatusCode, Json<File>)> {
    let roots = caller.roots()?;
    let ceiling_mb = state.store.file_ceiling_mb(caller.tenant()).await?;
    let free_bytes = async || {
        let (roots, path) = (roots.clone(), path.clone());
        run_blocking(move || {
            ceiling_mb.map_or(Ok(u64::MAX), |mb| roots.bytes_allowed_at(&path, mb))
        })
        .await
    };
    let check = |size: u64, free_bytes: u64| match ceiling_mb {
        Some(ceiling_mb) if size > free_bytes => Err(file_error(over_file_ceiling(ceiling_mb))),
        _ => Ok(()),
    };
    let (free_at_start, mut size) = (free_bytes().await?, 0);
    let (own_roots, own_path) = (roots.clone(), path.clone());
    let mut upload = run_blocking(move || own_roots.upload(&own_path)).await?;
    let (mut pieces, mut chunk) = (request.into_body().into_data_stream(), Vec::new());
    while let Some(piece) = pieces.next().await {
        let piece = piece.map_err(body::incomplete_body_error)?;
        size += piece.len() as u64;
        check(size, free_at_start)?;
        chunk.extend_from_slice(&piece);
        if chunk.len() >= CHUNK_BYTES {
            (upload, chunk) =
                run_blocking(move || upload.write(&chunk).map(|()| (upload, chunk))).await?;
            chunk.clear();
        }
    }
    // Other uploads and saves may have ended meanwhile.
    check(size, free_bytes().await?)?;
    let entry = run_blocking(move || upload.write(&chunk).and_then(|()| upload.finish())).await?;
    Ok((StatusCode::CREATED, Json(entry.into())))
}

/// Delete a file or a folder
///
/// 409 for a folder that is not empty, unless `recursive` is set.
#[utoipa::path(delete, path = "/v1/files/{*path}", tag = "files",
    params(("path" = String, Path, description = "From the data root"), DeleteQuery),
    responses((status = NO_CONTENT, description = "Deleted")))]
pub(super) async fn delete_file(
    caller: ApiCaller,
    Path(path): Path<String>,
    Query(DeleteQuery { recursive }): Query<DeleteQuery>,
) -> ApiResult<StatusCode> {
    let roots = caller.roots()?;
    run_blocking(move || roots.remove(&path, recursive)).await?;
    Ok(StatusCode::NO_CONTENT)
}
