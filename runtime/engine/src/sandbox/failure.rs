//! Turns the ways in which a guest can die into errors that name the cause.

use wasmtime::{Store, Trap, WasmBacktrace};
use wisk_abi::{Failure, Fault, FaultCode};

use super::backtrace::describe_backtrace;
use super::{HostState, guest_stderr};
use crate::fault::{internal, sanitize_for_storage};

const MAX_MESSAGE_BYTES: usize = 16 << 10;

/// Codes that only the host may give, since the service acts on them.
const HOST_ONLY_CODES: &[FaultCode] = &[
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

#[derive(Debug, thiserror::Error)]
#[error("exit with status {0}")]
pub(super) struct GuestExit(pub u32);

#[derive(Debug, thiserror::Error)]
#[error("{}", .0.fault)]
pub(super) struct ReportedFailure(pub Failure);

/// Returns a fault if the module itself is the reason that it could not be instantiated.
pub(super) fn from_instantiation_error(error: &wasmtime::Error) -> Option<Fault> {
    let trap = error.downcast_ref::<Trap>();
    let trap =
        trap.map(|trap| Fault::new(FaultCode::Trap, format!("the module cannot start: {trap}")));
    error.downcast_ref::<Fault>().cloned().or(trap)
}

pub(super) fn classify_exit(
    store: &mut Store<HostState>,
    ran: wasmtime::Result<()>,
    cancel_reason: Option<Fault>,
    is_driver: bool,
) -> Result<(), Fault> {
    let Err(error) = ran else { return Ok(()) };
    let (mut fault, shows_backtrace) = if let Some(GuestExit(status)) = error.downcast_ref() {
        if is_driver && *status == 0 {
            return Ok(());
        }
        (from_exit_status(store.data_mut(), *status), false)
    } else if let Some(ReportedFailure(failure)) = error.downcast_ref() {
        let Fault { code, message } = &failure.fault;
        (from_reported_failure(store.data(), code.clone(), message), failure.backtrace)
    } else if let Some(trap) = error.downcast_ref().filter(|_| cancel_reason.is_none()) {
        (from_trap(store, *trap), true)
    } else {
        let fault = cancel_reason.or_else(|| error.downcast_ref().cloned());
        let fault = fault.unwrap_or_else(|| internal(&error));
        let shows_backtrace = fault.code == FaultCode::Timeout;
        (fault, shows_backtrace)
    };
    // Secrets are masked first, since truncating could cut one in two.
    store.data().sandbox.job.spec.secrets.mask(&mut fault.message);
    fault.message = truncate_middle(&fault.message);
    if let Some(backtrace) = error.downcast_ref::<WasmBacktrace>().filter(|_| shows_backtrace) {
        fault.message.push_str(&describe_backtrace(backtrace));
    }
    Err(fault)
}

/// Keeps both ends, since the SDK says where a panic was after its message.
fn truncate_middle(message: &str) -> String {
    const END: usize = 2 << 10;
    let (start, end) =
        message.split_at(message.ceil_char_boundary(message.len().saturating_sub(END)));
    sanitize_for_storage(start, MAX_MESSAGE_BYTES - END) + &sanitize_for_storage(end, END)
}

fn from_reported_failure(host: &HostState, code: FaultCode, message: &str) -> Fault {
    let name = code.as_str();
    let is_name = (1..=40).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    let is_passed_on = host.last_fault_returned.as_ref().is_some_and(|last| last.code == code);
    let is_allowed = is_passed_on || (is_name && !HOST_ONLY_CODES.contains(&code));
    Fault::new(if is_allowed { code } else { FaultCode::JobError }, message)
}

fn from_exit_status(host: &mut HostState, status: u32) -> Fault {
    let stderr_tail = host.wasi.console.lock().stderr_tail(&host.sandbox.job.spec.secrets);
    let Some(error) = guest_stderr::main_error(&stderr_tail, status) else {
        let what = format!("exited with status {status}");
        return Fault::new(FaultCode::Exit, with_stderr_tail(what, &stderr_tail));
    };
    if let Some((message, code)) = guest_stderr::message_and_code(error) {
        return from_reported_failure(host, code.into(), message);
    }
    // An error type of the job's own may have wrapped the host's fault.
    let is_cause =
        |last: &&Fault| last.message.lines().next().is_some_and(|line| error.contains(line));
    let cause = host.last_fault_returned.as_ref().filter(is_cause);
    Fault::new(cause.map_or(FaultCode::JobError, |cause| cause.code.clone()), error)
}

fn from_trap(store: &mut Store<HostState>, trap: Trap) -> Fault {
    let is_overflow = trap == Trap::StackOverflow
        || (trap == Trap::MemoryOutOfBounds && has_stack_run_out(store));
    let host = store.data_mut();
    let stderr_tail = host.wasi.console.lock().stderr_tail(&host.sandbox.job.spec.secrets);
    if is_overflow {
        let message = "stack overflow: recursion went too deep, or a local variable is too large";
        return Fault::new(FaultCode::StackOverflow, message);
    }
    let has_aborted = trap == Trap::UnreachableCodeReached;
    // A failed allocation bypasses the panic hook, and a module without the SDK has none.
    let panic = guest_stderr::panic_message(&stderr_tail).filter(|_| has_aborted);
    let has_failed_to_allocate = guest_stderr::ends_with_allocation_failure(&stderr_tail);
    let lacks_memory = has_failed_to_allocate || (host.was_refused_memory && panic.is_none());
    match panic {
        _ if has_aborted && lacks_memory => host.sandbox.limiter.out_of_memory(),
        Some(message) => Fault::new(FaultCode::Panic, message),
        None => Fault::new(FaultCode::Trap, with_stderr_tail(trap.to_string(), &stderr_tail)),
    }
}

/// Rust keeps a second stack at the start of linear memory, which runs out by going below address 0.
fn has_stack_run_out(store: &mut Store<HostState>) -> bool {
    const NEARLY_OUT: usize = 16 << 10;
    let host = store.data();
    let (Some(memory), Some(pointer)) = (host.memory, host.globals.first().copied()) else {
        return false;
    };
    let pointer = pointer.get(&mut *store).i32().map(|pointer| pointer.cast_unsigned() as usize);
    pointer.is_some_and(|pointer| pointer < NEARLY_OUT || pointer > memory.data_size(&*store))
}

fn with_stderr_tail(what: String, stderr: &str) -> String {
    let start = stderr.rmatch_indices('\n').nth(4).map_or(0, |(newline, _)| newline + 1);
    if stderr.is_empty() { what } else { format!("{what}, after printing:\n{}", &stderr[start..]) }
}
