//! Faults, and their passage through `std::io`.

use std::fmt::Display;
use std::io::{self, ErrorKind};

use wisk_abi::{Fault, FaultCode};

pub(crate) type Result<T, E = Fault> = std::result::Result<T, E>;

/// Something that no SDK sends.
pub(crate) fn misuse(what: impl Display) -> Fault {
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

/// The fault that `error` carries, or else one for its kind. Only what a retry could mend is `io`.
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

/// What a store gives for a file that is no longer the version asked for.
pub(crate) fn changed() -> io::Error {
    ErrorKind::StaleNetworkFileHandle.into()
}

pub(crate) trait AtPath<T> {
    /// Names the path, as the user knows it, in an error.
    fn at(self, path: &str) -> Result<T>;
}

impl<T> AtPath<T> for io::Result<T> {
    fn at(self, path: &str) -> Result<T> {
        self.map_err(|error| io_fault(path, error))
    }
}
