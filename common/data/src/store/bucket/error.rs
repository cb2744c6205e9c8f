//! Classifies the errors of `object_store`.
//!
//! The library has variants for only a few HTTP statuses, and the type that holds a response's
//! status and body is private to it. So all else must be matched in the error's text, which only
//! this file does.

use std::io::{self, ErrorKind};

use object_store::Error;
use object_store::path::Error as PathError;

use crate::error::file_changed;

/// These come with the status 404, and must not be mistaken for a missing file.
const MISSING_BUCKET_CODES: [&str; 2] = ["NoSuchBucket", "ContainerNotFound"];
const STORAGE_FULL_CODES: [&str; 2] = ["StorageFull", "QuotaExceeded"];
/// Some requests report these as [`Error::Generic`].
const ACCESS_DENIED_STATUSES: [&str; 2] = ["401 Unauthorized", "403 Forbidden"];

fn mentions(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// Whether Azure refused a copy because another copy to the same target is in progress.
pub(super) fn is_copy_pending(error: &Error) -> bool {
    error.to_string().contains("PendingCopyOperation")
}

/// Jobs see these messages. A provider's error body quotes the key id and the signed headers, so
/// only its code is kept.
pub(super) fn io_error(provider: &str, error: Error) -> io::Error {
    let text = error.to_string();
    let code = text.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<'));
    let reason = code.map_or(text.clone(), |(code, _)| format!("{provider} answered {code}"));
    let kind = match error {
        _ if mentions(&text, &MISSING_BUCKET_CODES) => ErrorKind::PermissionDenied,
        _ if mentions(&text, &STORAGE_FULL_CODES) => ErrorKind::StorageFull,
        Error::PermissionDenied { .. } | Error::Unauthenticated { .. } => {
            ErrorKind::PermissionDenied
        }
        _ if mentions(&text, &ACCESS_DENIED_STATUSES) => ErrorKind::PermissionDenied,
        Error::NotFound { .. } => ErrorKind::NotFound,
        Error::Precondition { .. } => return file_changed(),
        Error::AlreadyExists { .. } => ErrorKind::AlreadyExists,
        Error::InvalidPath {
            source: PathError::EmptySegment { path } | PathError::BadSegment { path, .. },
        } => {
            let reason = format!(
                "the bucket has the key {path:?}, which no file can have; rename or remove that object"
            );
            return io::Error::new(ErrorKind::InvalidFilename, reason);
        }
        Error::InvalidPath { .. } => ErrorKind::InvalidFilename,
        _ => ErrorKind::Other,
    };
    io::Error::new(kind, reason)
}
