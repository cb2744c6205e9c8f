//! Paths as text: segments joined by `/`, with the empty path for the root.

use wisk_abi::{Fault, FaultCode};

use crate::error::Result;

/// S3's limit on a key.
const MAX_PATH_BYTES: usize = 1024;
/// Most file systems' limit on a name.
const MAX_NAME_BYTES: usize = 255;

/// Drops `.` and repeated slashes, and refuses whatever could lead out of a root. Nothing is
/// percent-decoded, so `%2e%2e` is a name like any other.
pub(crate) fn normalize(path: &str) -> Result<String> {
    let refuse = |reason: &str| {
        let shown: String = path.chars().take(200).collect();
        Err(Fault::new(FaultCode::InvalidPath, format!("the path {shown:?} {reason}")))
    };
    if path.len() > MAX_PATH_BYTES {
        return refuse(&format!("is longer than {MAX_PATH_BYTES} bytes"));
    }
    if path.starts_with('/') || path.contains("://") {
        return refuse("must be relative to the data root; other places need a --mount");
    }
    if path.contains(char::is_control) {
        return refuse("holds a control character");
    }
    let names: Vec<&str> = path.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
    if names.contains(&"..") {
        return refuse("holds `..`, which could lead out of the data root");
    }
    if names.iter().any(|name| name.len() > MAX_NAME_BYTES) {
        return refuse(&format!("holds a name of more than {MAX_NAME_BYTES} bytes"));
    }
    Ok(names.join("/"))
}

pub(crate) fn join(folder: &str, name: &str) -> String {
    let slash = if folder.is_empty() || name.is_empty() { "" } else { "/" };
    format!("{folder}{slash}{name}")
}

/// Splits a path into its folder and its last name.
pub(crate) fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// The rest of `path`, if it is `folder` or lies in it.
pub(crate) fn strip_folder<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    match path.strip_prefix(folder)? {
        rest if folder.is_empty() || rest.is_empty() => Some(rest),
        rest => rest.strip_prefix('/'),
    }
}

/// Whether readers skip this name in a folder, as they skip `_SUCCESS`.
pub(crate) fn is_ignored_name(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !name.contains('='))
}

/// Whether `name` is safe as one segment of wisk's own paths.
pub(crate) fn is_plain_name(name: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    (1..=128).contains(&name.len()) && name.bytes().all(plain) && !name.starts_with('.')
}

/// The folders above `path`, outermost first, without the root.
pub(crate) fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end])
}
