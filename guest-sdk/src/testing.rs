//! For tests of a job, which run natively with no runtime installed.
//!
//! Each thread is a job of its own, so tests that run at once do not disturb each other.

use std::path::Path;

use serde_json::Value;

use crate::host::backend::with_host;
use crate::{Error, Result};

/// Makes `folder` this thread's data root, in place of the current directory.
pub fn set_data_root(folder: impl AsRef<Path>) -> Result<()> {
    let folder = folder.as_ref();
    let root = folder
        .to_str()
        .ok_or_else(|| Error::invalid(format!("{} is not valid UTF-8", folder.display())))?;
    Ok(with_host(|host| host.files.set_root(root))?)
}

/// Runs `job` and returns the rows that it emits, which would otherwise be printed.
///
/// ```
/// # use wisk_sdk::prelude::*;
/// let rows = wisk_sdk::testing::emitted(|| Context::new().emit(&("total", 3)))?;
/// assert_eq!(rows, [serde_json::json!(["total", 3])]);
/// # Ok::<(), Error>(())
/// ```
pub fn emitted(job: impl FnOnce() -> Result<()>) -> Result<Vec<Value>> {
    with_host(|host| host.rows = Some(Vec::new()));
    let outcome = job();
    let rows = with_host(|host| host.rows.take());
    outcome.map(|()| rows.unwrap_or_default())
}
