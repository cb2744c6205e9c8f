//! HDFS's exceptions, as the kinds of error that a local file system gives.
//!
//! The library has variants for only a few exceptions. The others arrive as a Java class name and a
//! message, which only this file matches.

use std::io::{self, ErrorKind};

use hdfs_native::HdfsError;

use crate::hadoop::error_message;

/// The end of an exception's class name, and its kind.
const EXCEPTION_KINDS: [(&str, ErrorKind); 8] = [
    ("ParentNotDirectoryException", ErrorKind::NotADirectory),
    ("PathIsNotEmptyDirectoryException", ErrorKind::DirectoryNotEmpty),
    ("InvalidPathException", ErrorKind::InvalidFilename),
    ("PathComponentTooLongException", ErrorKind::InvalidFilename),
    ("QuotaExceededException", ErrorKind::QuotaExceeded),
    ("QuotaByStorageTypeExceededException", ErrorKind::QuotaExceeded),
    ("MaxDirectoryItemsExceededException", ErrorKind::QuotaExceeded),
    ("AccessControlException", ErrorKind::PermissionDenied),
];

pub(super) fn io_error(error: HdfsError) -> io::Error {
    let message = error_message(&error);
    let kind = match &error {
        HdfsError::FileNotFound(_) => ErrorKind::NotFound,
        HdfsError::AlreadyExists(_) => ErrorKind::AlreadyExists,
        // The NameNode reports a path below a file as a lack of permission.
        HdfsError::PermissionDenied(_) if message.ends_with("(is not a directory)") => {
            ErrorKind::NotADirectory
        }
        HdfsError::PermissionDenied(_) => ErrorKind::PermissionDenied,
        HdfsError::RPCError(class, text) if class == "java.io.IOException" => {
            kind_from_message(text)
        }
        HdfsError::RPCError(class, _) | HdfsError::FatalRPCError(class, _) => {
            let known = EXCEPTION_KINDS.iter().find(|(name, _)| class.ends_with(name));
            known.map_or(ErrorKind::Other, |&(_, kind)| kind)
        }
        // A network error's own kind is dropped, since it could be mistaken for a fact about the
        // file.
        _ => ErrorKind::Other,
    };
    io::Error::new(kind, message)
}

/// The NameNode refuses renames with a plain `IOException`, so only the text tells them apart. Only
/// its start and end are matched, since the rest holds users' file names.
fn kind_from_message(text: &str) -> ErrorKind {
    let text = text.lines().next().unwrap_or_default();
    if text.starts_with("rename destination directory is not empty") {
        ErrorKind::DirectoryNotEmpty
    } else if text.ends_with("must both be directories") {
        ErrorKind::IsADirectory
    } else if text.starts_with("Invalid name: ") {
        ErrorKind::InvalidFilename
    } else {
        ErrorKind::Other
    }
}

/// HDFS cannot flush an erasure-coded file at all. The library says so only in an error's text.
pub(super) fn is_hsync_unsupported(error: &HdfsError) -> bool {
    matches!(error, HdfsError::OperationFailed(reason) if reason.contains("erasure-coded"))
}
