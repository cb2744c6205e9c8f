//! Turns a guest's call stack into the few lines that concern the job's author.

use wasmtime::WasmBacktrace;
use wisk_abi::TASK_EXPORT;

use crate::fault::sanitize_for_storage;

const MAX_FRAMES: usize = 16;

pub(super) const MAX_FRAME_NAME_BYTES: usize = 240;

/// The functions that raise a panic. They and all that they call are left out.
const PANIC_FRAMES: &[&str] = &[
    "core::panicking::",
    "std::panicking::panic",
    "std::panicking::begin_panic",
    "std::panicking::rust_panic",
    "core::result::unwrap_failed",
    "core::option::unwrap_failed",
    "core::option::expect_failed",
    "alloc::alloc::handle_alloc_error",
    "alloc::raw_vec::handle_error",
    "std::process::abort",
];

/// The functions that call `main`. They and all their callers are left out.
const STARTUP_FRAMES: &[&str] =
    &["__rust_begin_short_backtrace", "std::rt::lang_start", "__main_void"];

/// Crates whose frames are left out. The empty name matches the rest of a path, after a `<…>` or a
/// `{{closure}}`.
const HIDDEN_CRATES: &[&str] = &["", "alloc", "core", "std", "wisk_sdk"];

/// Crates that the standard library and the SDK depend on.
const BUNDLED_CRATES: &[&str] =
    &["__rustc", "compiler_builtins", "dlmalloc", "hashbrown", "memchr", "serde", "serde_core"];

pub(super) fn describe_backtrace(backtrace: &WasmBacktrace) -> String {
    describe(backtrace.frames().iter().filter_map(|frame| frame.func_name()))
}

/// `names` go from the innermost call outwards.
fn describe<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut names: Vec<String> = names.map(demangle).collect();
    let is_in = |markers: &[&str], name: &str| markers.iter().any(|marker| name.contains(marker));
    let start = names.iter().rposition(|name| is_in(PANIC_FRAMES, name)).map_or(0, |last| last + 1);
    names.drain(..start);
    names
        .truncate(names.iter().position(|name| is_in(STARTUP_FRAMES, name)).unwrap_or(names.len()));
    names.retain(|name| !is_hidden_frame(name));
    names.dedup();
    let line = |name: &String| format!("\n  {}", sanitize_for_storage(name, MAX_FRAME_NAME_BYTES));
    let lines: String = names.iter().take(MAX_FRAMES).map(line).collect();
    if lines.is_empty() { lines } else { format!("\nbacktrace:{lines}") }
}

pub(super) fn demangle(name: &str) -> String {
    // A short name can demangle to a megabyte.
    let cut = |name: &str| sanitize_for_storage(name, 4096);
    cut(&format!("{:#}", rustc_demangle::demangle(&cut(name))))
}

/// Whether a demangled name is that of a function of the SDK, or of Rust's or C's standard library.
pub fn is_library_function(name: &str) -> bool {
    crates_in(name).all(|first| HIDDEN_CRATES.contains(&first) || BUNDLED_CRATES.contains(&first))
}

/// Whether every path in a function's name begins in one of the hidden crates.
fn is_hidden_frame(name: &str) -> bool {
    name == TASK_EXPORT
        || (name.contains("::") && crates_in(name).all(|first| HIDDEN_CRATES.contains(&first)))
}

/// The start of each path in a function's name.
fn crates_in(name: &str) -> impl Iterator<Item = &str> {
    let paths = name.split(|letter: char| !(letter.is_alphanumeric() || "_:".contains(letter)));
    paths.filter_map(|path| path.split_once("::")).map(|(first, _)| first)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_backtrace_is_demangled_and_keeps_only_the_jobs_own_calls() {
        let names = [
            "_ZN8wisk_sdk4host4fail17h0123456789abcdefE",
            "_ZN4core9panicking9panic_fmt17h0123456789abcdefE",
            "_ZN3job5parse17h0123456789abcdefE",
            "_ZN3job5parse17h0123456789abcdefE",
            "<alloc::vec::Vec<T> as core::iter::FromIterator<T>>::from_iter",
            "wisk_sdk::rdd::Rdd<T>::map::{{closure}}::{{closure}}",
            "<job::Row as core::fmt::Display>::fmt",
            "_ZN3job4main17h0123456789abcdefE",
            "_ZN3std2rt10lang_start17h0123456789abcdefE",
            "_start",
        ];
        assert_eq!(
            super::describe(names.into_iter()),
            "\nbacktrace:\n  job::parse\n  <job::Row as core::fmt::Display>::fmt\n  job::main"
        );
    }
}
