//! Turns the ways in which a guest can die into errors that name the cause.

use wasmtime::{Store, Trap, WasmBacktrace};
use wisk_abi::{CODE_MARK, Failure, Fault, FaultCode, TASK_EXPORT};

use super::Guest;
use crate::fault::{internal, storable};

const LONGEST_MESSAGE: usize = 16 << 10;
const MOST_FRAMES: usize = 16;
pub(super) const LONGEST_FRAME: usize = 240;

/// Codes that only the host may give, since the service acts on them.
const RESERVED: &[FaultCode] = &[
    FaultCode::Cancelled,
    FaultCode::CompileMemory,
    FaultCode::CompileTimeout,
    FaultCode::Internal,
    FaultCode::InvalidModule,
    FaultCode::Io,
    FaultCode::ModuleTooLarge,
    FaultCode::Nondeterministic,
    FaultCode::Timeout,
    FaultCode::WorkerLost,
];

/// Frames of the machinery that raises a panic. They and all that they call are left out.
const PANICKING: &[&str] = &[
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

/// Frames of what calls `main`. They and all that calls them are left out.
const STARTING: &[&str] = &["__rust_begin_short_backtrace", "std::rt::lang_start", "__main_void"];

/// The empty name stands for the rest of a path, after a `<…>` or a `{{closure}}`.
const PLUMBING: &[&str] = &["", "alloc", "core", "std", "wisk_sdk"];

/// What the standard library and the SDK bring with them.
const BUNDLED: &[&str] =
    &["__rustc", "compiler_builtins", "dlmalloc", "hashbrown", "memchr", "serde", "serde_core"];

#[derive(Debug, thiserror::Error)]
#[error("exit with status {0}")]
pub(super) struct Exited(pub u32);

#[derive(Debug, thiserror::Error)]
#[error("{}", .0.fault)]
pub(super) struct Reported(pub Failure);

/// The fault, if it is the module's own doing that it could not be instantiated.
pub(super) fn of_instantiation(error: &wasmtime::Error) -> Option<Fault> {
    let trap = error.downcast_ref::<Trap>();
    let trap =
        trap.map(|trap| Fault::new(FaultCode::Trap, format!("the module cannot start: {trap}")));
    error.downcast_ref::<Fault>().cloned().or(trap)
}

pub(super) fn explain(
    store: &mut Store<Guest>,
    ran: wasmtime::Result<()>,
    stopped_by: Option<Fault>,
    is_driver: bool,
) -> Result<(), Fault> {
    let Err(error) = ran else { return Ok(()) };
    let (mut fault, is_traced) = if let Some(Exited(status)) = error.downcast_ref() {
        if is_driver && *status == 0 {
            return Ok(());
        }
        (of_exit(store.data_mut(), *status), false)
    } else if let Some(Reported(failure)) = error.downcast_ref() {
        let Fault { code, message } = &failure.fault;
        (of_report(store.data(), code.clone(), message), failure.backtrace)
    } else if let Some(trap) = error.downcast_ref().filter(|_| stopped_by.is_none()) {
        (of_trap(store, *trap), true)
    } else {
        let fault = stopped_by.or_else(|| error.downcast_ref().cloned());
        let fault = fault.unwrap_or_else(|| internal(&error));
        let is_traced = fault.code == FaultCode::Timeout;
        (fault, is_traced)
    };
    // First, since abridging could cut a secret in two.
    store.data().sandbox.attempt.spec.secrets.mask(&mut fault.message);
    fault.message = abridge(&fault.message);
    if let Some(backtrace) = error.downcast_ref::<WasmBacktrace>().filter(|_| is_traced) {
        fault.message.push_str(&describe_backtrace(backtrace));
    }
    Err(fault)
}

/// Keeps both ends, since the SDK says where a panic was after its message.
fn abridge(message: &str) -> String {
    const END: usize = 2 << 10;
    let (start, end) =
        message.split_at(message.ceil_char_boundary(message.len().saturating_sub(END)));
    storable(start, LONGEST_MESSAGE - END) + &storable(end, END)
}

fn of_report(guest: &Guest, code: FaultCode, message: &str) -> Fault {
    let name = code.as_str();
    let is_name = (1..=40).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    let is_passed_on = guest.last_answered.as_ref().is_some_and(|last| last.code == code);
    let is_allowed = is_passed_on || (is_name && !RESERVED.contains(&code));
    Fault::new(if is_allowed { code } else { FaultCode::JobError }, message)
}

/// When `main` returns an error, Rust prints it after `Error: ` and exits with 1.
fn of_exit(guest: &mut Guest, status: u32) -> Fault {
    let said = guest.wasi.console.lock().stderr_tail(&guest.sandbox.attempt.spec.secrets);
    let lines = format!("\n{said}");
    let Some((_, error)) = lines.rsplit_once("\nError: ").filter(|_| status == 1) else {
        let what = format!("exited with status {status}");
        return Fault::new(FaultCode::Exit, with_last_words(what, &said));
    };
    if let Some((message, code)) = error.rsplit_once(CODE_MARK).filter(|end| !end.1.contains('\n'))
    {
        return of_report(guest, code.into(), message);
    }
    // An error type of the job's own may have wrapped the host's fault.
    let is_cause =
        |last: &&Fault| last.message.lines().next().is_some_and(|line| error.contains(line));
    let cause = guest.last_answered.as_ref().filter(is_cause);
    Fault::new(cause.map_or(FaultCode::JobError, |cause| cause.code.clone()), error)
}

fn of_trap(store: &mut Store<Guest>, trap: Trap) -> Fault {
    let is_overflow = trap == Trap::StackOverflow
        || (trap == Trap::MemoryOutOfBounds && has_stack_run_out(store));
    let guest = store.data_mut();
    let said = guest.wasi.console.lock().stderr_tail(&guest.sandbox.attempt.spec.secrets);
    if is_overflow {
        let message = "stack overflow: recursion went too deep, or a local variable is too large";
        return Fault::new(FaultCode::StackOverflow, message);
    }
    let has_aborted = trap == Trap::UnreachableCodeReached;
    // A failed allocation bypasses the panic hook, and a module without the SDK has none.
    let panic = said.rfind(" panicked at ").filter(|_| has_aborted);
    let last_line = said.lines().rev().find(|line| !line.starts_with("note: "));
    let has_failed_to_allocate =
        last_line.is_some_and(|line| line.contains("memory allocation of"));
    let lacks_memory = has_failed_to_allocate || (guest.was_refused_memory && panic.is_none());
    match panic {
        _ if has_aborted && lacks_memory => guest.sandbox.allowance.exhausted(),
        Some(start) => {
            let panic = &said[start + 1..];
            let hint = panic.rfind("\nnote: run with `RUST_BACKTRACE").unwrap_or(panic.len());
            Fault::new(FaultCode::Panic, &panic[..hint])
        }
        None => Fault::new(FaultCode::Trap, with_last_words(trap.to_string(), &said)),
    }
}

/// Rust keeps a second stack at the start of linear memory, which runs out by going below address 0.
fn has_stack_run_out(store: &mut Store<Guest>) -> bool {
    const NEARLY_OUT: usize = 16 << 10;
    let guest = store.data();
    let (Some(memory), Some(pointer)) = (guest.memory, guest.globals.first().copied()) else {
        return false;
    };
    let pointer = pointer.get(&mut *store).i32().map(|pointer| pointer.cast_unsigned() as usize);
    pointer.is_some_and(|pointer| pointer < NEARLY_OUT || pointer > memory.data_size(&*store))
}

fn with_last_words(what: String, stderr: &str) -> String {
    let start = stderr.rmatch_indices('\n').nth(4).map_or(0, |(newline, _)| newline + 1);
    if stderr.is_empty() { what } else { format!("{what}, after printing:\n{}", &stderr[start..]) }
}

pub(super) fn describe_backtrace(backtrace: &WasmBacktrace) -> String {
    describe(backtrace.frames().iter().filter_map(|frame| frame.func_name()))
}

/// `names` go from the innermost call outwards.
fn describe<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut names: Vec<String> = names.map(demangle).collect();
    let is_in = |markers: &[&str], name: &str| markers.iter().any(|marker| name.contains(marker));
    let start = names.iter().rposition(|name| is_in(PANICKING, name)).map_or(0, |last| last + 1);
    names.drain(..start);
    names.truncate(names.iter().position(|name| is_in(STARTING, name)).unwrap_or(names.len()));
    names.retain(|name| !is_plumbing(name));
    names.dedup();
    let line = |name: &String| format!("\n  {}", storable(name, LONGEST_FRAME));
    let lines: String = names.iter().take(MOST_FRAMES).map(line).collect();
    if lines.is_empty() { lines } else { format!("\nbacktrace:{lines}") }
}

pub(super) fn demangle(name: &str) -> String {
    // A short name can demangle to a megabyte.
    let cut = |name: &str| storable(name, 4096);
    cut(&format!("{:#}", rustc_demangle::demangle(&cut(name))))
}

/// Whether a demangled name is that of a function of the SDK, or of Rust's or C's standard library.
pub fn is_library_function(name: &str) -> bool {
    crates_in(name).all(|first| PLUMBING.contains(&first) || BUNDLED.contains(&first))
}

/// Whether every path in a function's name begins in a crate that jobs only use.
fn is_plumbing(name: &str) -> bool {
    name == TASK_EXPORT
        || (name.contains("::") && crates_in(name).all(|first| PLUMBING.contains(&first)))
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
