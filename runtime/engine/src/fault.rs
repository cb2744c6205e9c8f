//! Helpers that build the faults common to many parts of the engine.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use wisk_abi::{Fault, FaultCode};

/// For `map_err`, where the host's own disk or memory failed during `operation`.
pub(crate) fn io<E: Display>(operation: &str) -> impl FnOnce(E) -> Fault {
    move |error| Fault::new(FaultCode::Io, format!("cannot {operation}: {error}"))
}

pub(crate) fn internal(error: impl Display) -> Fault {
    Fault::new(FaultCode::Internal, format!("a fault in wisk itself: {error:#}"))
}

/// Says what went past which of the operator's limits.
pub(crate) fn over_limit(code: FaultCode, what: impl Display, limit: &str, value: u64) -> Fault {
    Fault::new(code, format!("{what}; the limit is {limit}={value}"))
}

/// Turns a panic into a fault, so that a bug in the host fails the job rather than hangs it.
pub(crate) fn catch_panic<T>(work: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(internal("the host panicked; the worker's log says where")))
}

/// Makes a guest's text fit to store: bounded, and without the NUL that Postgres refuses.
pub(crate) fn sanitize_for_storage(text: &str, max_bytes: usize) -> String {
    let end = text.floor_char_boundary(max_bytes);
    let mut kept = text[..end].replace('\0', "\u{fffd}");
    if end < text.len() {
        kept.push('…');
    }
    kept
}
