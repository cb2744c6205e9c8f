//! `/v1/previews`

use axum::Json;
use axum::extract::Path;
use serde::Serialize;
use serde_json::Value;
use tokio::sync::Semaphore;
use utoipa::ToSchema;
use wisk_abi::data::EntryKind;
use wisk_engine::{Fault, FaultCode};

use super::auth::ApiCaller;
use super::error::{ApiError, ApiResult};
use super::files::{File, run_blocking};
use crate::wire::Problem;

/// Bounds the number of previews that are read at once, and so their total memory.
static PREVIEW_PERMITS: Semaphore = Semaphore::const_new(4);

#[derive(Serialize, ToSchema)]
pub(super) struct Preview {
    file: File,
    /// Up to 100, and 1 MiB: a Parquet file's rows as objects, or any other's lines as strings.
    /// A folder has none.
    records: Vec<Value>,
    /// Whether the file may have more records.
    truncated: bool,
    /// Why the file's records cannot be read.
    error: Option<Problem>,
}

/// Describe a file or a folder, with a file's first records
#[utoipa::path(get, path = "/v1/previews/{*path}", tag = "files",
    params(("path" = String, Path, description = "From the data root")),
    responses((status = OK, description = "The preview", body = Preview)))]
pub(super) async fn get_preview(
    caller: ApiCaller,
    Path(path): Path<String>,
) -> ApiResult<Json<Preview>> {
    let roots = caller.roots()?;
    let permit = PREVIEW_PERMITS.acquire().await.map_err(ApiError::internal)?;
    run_blocking(move || {
        // The reading goes on if the client hangs up, so the permit stays with it.
        let _permit = permit;
        let missing = || Fault::new(FaultCode::NotFound, format!("`{path}` does not exist"));
        let entry = roots.stat(&path)?.ok_or_else(missing)?;
        let read = (entry.kind == EntryKind::File).then(|| roots.preview(&path));
        let (records, truncated, error) = match read {
            Some(Ok(preview)) => (preview.records, preview.is_truncated, None),
            Some(Err(fault)) => (Vec::new(), false, Some(fault.into())),
            None => (Vec::new(), false, None),
        };
        Ok(Json(Preview { file: entry.into(), records, truncated, error }))
    })
    .await
}
