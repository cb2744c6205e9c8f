//! Why a record cannot be encoded or decoded.

use std::cell::RefCell;
use std::fmt;

use wisk_abi::FaultCode;

use crate::Error;

thread_local! {
    static COLLECTED_ERRORS: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

/// Returns the message of every [`CodecError`] that is created during `work`, including those that
/// serde discards.
pub(super) fn collect_errors(work: impl FnOnce()) -> Vec<String> {
    COLLECTED_ERRORS.set(Some(Vec::new()));
    work();
    COLLECTED_ERRORS.take().unwrap_or_default()
}

/// Boxed twice, so that a `Result<(), CodecError>` fits in a register.
#[derive(Debug)]
pub(crate) struct CodecError(Box<Box<str>>);

impl CodecError {
    #[cold]
    pub(super) fn new(message: impl fmt::Display) -> Self {
        let message = message.to_string();
        COLLECTED_ERRORS
            .with_borrow_mut(|all| all.iter_mut().for_each(|all| all.push(message.clone())));
        Self(Box::new(message.into()))
    }

    #[cold]
    pub(super) fn for_type(self, type_name: &str) -> Error {
        let message =
            format!("a `{type_name}` does not survive serializing and deserializing: {self}");
        Error::new(FaultCode::Codec, message)
    }
}

impl fmt::Display for CodecError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for CodecError {}

impl serde::ser::Error for CodecError {
    fn custom<M: fmt::Display>(message: M) -> Self {
        Self::new(message)
    }
}

impl serde::de::Error for CodecError {
    fn custom<M: fmt::Display>(message: M) -> Self {
        Self::new(message)
    }
}
