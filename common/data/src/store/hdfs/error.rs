//! HDFS's exceptions, as the kinds of error that a local file system gives.

use std::io::{self, ErrorKind};

use hdfs_native::HdfsError;

use crate::hadoop::describe;

/// The end of an exception's class name, and its kind.
const CLASSES: [(&str, ErrorKind); 8] = [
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
    let message = describe(&error);
    let kind = match &error {
        HdfsError::FileNotFound(_) => ErrorKind::NotFound,
        HdfsError::AlreadyExists(_) => ErrorKind::AlreadyExists,
        // The NameNode reports a path below a file as a lack of permission.
        HdfsError::PermissionDenied(_) if message.ends_with("(is not a directory)") => {
            ErrorKind::NotADirectory
        }
        HdfsError::PermissionDenied(_) => ErrorKind::PermissionDenied,
        HdfsError::RPCError(class, text) if class == "java.io.IOException" => kind_of_text(text),
        HdfsError::RPCError(class, _) | HdfsError::FatalRPCError(class, _) => {
            let known = CLASSES.iter().find(|(name, _)| class.ends_with(name));
            known.map_or(ErrorKind::Other, |&(_, kind)| kind)
        }
        // Not the kind of a network error, which would pass for a fact about the file.
        _ => ErrorKind::Other,
    };
    io::Error::new(kind, message)
}

/// Refused renames have no class of their own. Only the ends of a message are free of users' names.
fn kind_of_text(text: &str) -> ErrorKind {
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
