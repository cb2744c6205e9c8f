//! Constructors of faults, and the conversion of I/O errors to faults.

use std::fmt::Display;
use std::io::{self, ErrorKind};

use wisk_abi::{Fault, FaultCode};

pub(crate) type Result<T, E = Fault> = std::result::Result<T, E>;

/// The fault for a request that no SDK would send.
pub(crate) fn abi_misuse(what: impl Display) -> Fault {
    Fault::new(FaultCode::AbiMisuse, what.to_string())
}

pub(crate) fn bad_file(path: &str, reason: impl Display) -> Fault {
    Fault::new(FaultCode::BadFile, format!("`{path}` cannot be read: {reason}"))
}

#[cfg(not(all(feature = "parquet", feature = "s3")))]
pub(crate) fn needs_feature(feature: &str) -> Fault {
    let message = format!("outside a sandbox this needs the cargo feature `{feature}` of wisk-sdk");
    Fault::new(FaultCode::InvalidOption, message)
}

/// Returns the fault that `error` wraps, or makes one from its kind. Only errors that a retry could
/// fix get [`FaultCode::Io`].
pub(crate) fn io_fault(path: &str, error: io::Error) -> Fault {
    let error = match error.downcast::<Fault>() {
        Ok(fault) => return fault,
        Err(error) => error,
    };
    let (code, what) = match error.kind() {
        ErrorKind::NotFound => {
            return Fault::new(
                FaultCode::NotFound,
                format!("`{path}` does not exist in the data root"),
            );
        }
        ErrorKind::StaleNetworkFileHandle => {
            let message = format!("`{path}` changed or vanished after it was listed");
            return Fault::new(FaultCode::InputChanged, message);
        }
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
            (FaultCode::DiskFull, "cannot be written, because the disk is full")
        }
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
            (FaultCode::Forbidden, "is out of reach")
        }
        ErrorKind::CrossesDevices => (
            FaultCode::Forbidden,
            "lies on another file system than its root, so it needs a --mount",
        ),
        ErrorKind::NotADirectory
        | ErrorKind::IsADirectory
        | ErrorKind::AlreadyExists
        | ErrorKind::DirectoryNotEmpty => (FaultCode::PathConflict, "mixes up a file and a folder"),
        ErrorKind::InvalidFilename | ErrorKind::InvalidInput => {
            (FaultCode::InvalidPath, "is not a usable path")
        }
        _ => (FaultCode::Io, "could not be reached"),
    };
    Fault::new(code, format!("`{path}` {what}: {error}"))
}

/// The error of a store for a file that no longer has the requested version.
pub(crate) fn file_changed() -> io::Error {
    ErrorKind::StaleNetworkFileHandle.into()
}

pub(crate) trait AtPath<T> {
    /// Turns an I/O error into a fault that names `path`, the path as the user wrote it.
    fn at(self, path: &str) -> Result<T>;
}

impl<T> AtPath<T> for io::Result<T> {
    fn at(self, path: &str) -> Result<T> {
        self.map_err(|error| io_fault(path, error))
    }
}
