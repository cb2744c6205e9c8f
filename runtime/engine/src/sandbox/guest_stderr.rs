//! Recognises why a guest died from the end of its stderr.
//!
//! Rust's standard library, and modules built with earlier SDKs, give no other signal. All the
//! engine's knowledge of their wording is here.

use wisk_abi::ERROR_CODE_MARKER;

/// When `main` returns an error, Rust prints it after `Error: ` and exits with status 1.
pub(super) fn main_error(stderr: &str, status: u32) -> Option<&str> {
    let error = stderr.rsplit_once("\nError: ").map(|(_, error)| error);
    error.or_else(|| stderr.strip_prefix("Error: ")).filter(|_| status == 1)
}

/// Splits an error that the SDK printed into its message and the name of its code.
pub(super) fn message_and_code(error: &str) -> Option<(&str, &str)> {
    error.rsplit_once(ERROR_CODE_MARKER).filter(|(_, code)| !code.contains('\n'))
}

/// What Rust's default panic hook printed, without its advice about backtraces.
pub(super) fn panic_message(stderr: &str) -> Option<&str> {
    let panic = &stderr[stderr.rfind(" panicked at ")? + 1..];
    let advice = panic.rfind("\nnote: run with `RUST_BACKTRACE").unwrap_or(panic.len());
    Some(&panic[..advice])
}

pub(super) fn ends_with_allocation_failure(stderr: &str) -> bool {
    let last_line = stderr.lines().rev().find(|line| !line.starts_with("note: "));
    last_line.is_some_and(|line| line.contains("memory allocation of"))
}
