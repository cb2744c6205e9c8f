//! Checks and compiles in a child process, since a crafted module can make the validator and
//! Cranelift take any time or memory.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use rustix::process::{Resource, Rlimit, Signal, setrlimit};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use wisk_abi::{Fault, FaultCode};

use super::{check, invalid, rewrite, sample_points};
use crate::cancellation::{CancelToken, POLL_INTERVAL};
use crate::fault::{internal, io, over_limit, sanitize_for_storage};
use crate::limits::mib_to_bytes;
use crate::resources::JobResources;
use crate::{Limits, sandbox};

/// The first argument with which the engine starts its own program to check or compile a module.
pub const COMPILER_ARGUMENT: &str = "compile-module";

/// Checking a real module takes under a second, and a few times its size in memory.
const CHECK_SECS: u64 = 30;
const CHECK_BYTES: u64 = 64 << 20;
const CHECK_COPIES: u64 = 16;
/// A compile is first tried with this much memory, plus an amount for each core and a multiple of
/// the module's size. Nearly all modules need less, and reserving `compile_mb` for each would hold
/// up the worker's other jobs.
const FIRST_TRY_BYTES: u64 = 256 << 20;
const FIRST_TRY_BYTES_PER_CORE: u64 = 8 << 20;
const FIRST_TRY_COPIES: u64 = 64;
/// A child that is starved of processor time never reaches its own limit. It is killed after this
/// many times that limit, and no sooner than a minute.
const WALL_CLOCK_FACTOR: u64 = 5;
/// A semaphore that lets four checks run at once. The channel holds one message for each.
static CHECK_PERMITS: LazyLock<(Sender<()>, Receiver<()>)> = LazyLock::new(|| bounded(4));

/// What the child is to do with the module on its stdin.
#[derive(Serialize, Deserialize)]
struct CompileRequest {
    limits: Limits,
    memory_bytes: u64,
    secs: u64,
    /// Whether to go on after the check, and write machine code to stdout.
    compiles: bool,
    is_profiled: bool,
}

/// Says why a module cannot run, without compiling it. Blocks, usually for milliseconds.
pub fn check_module(wasm: &[u8], limits: &Limits) -> Result<(), Fault> {
    let memory_bytes = CHECK_BYTES + CHECK_COPIES * wasm.len() as u64;
    let request = CompileRequest {
        limits: limits.clone(),
        memory_bytes,
        secs: CHECK_SECS,
        compiles: false,
        is_profiled: false,
    };
    CHECK_PERMITS.0.send(()).map_err(internal)?;
    let checked = request.run(wasm, Stdio::null(), &CancelToken::default());
    CHECK_PERMITS.1.recv().map_err(internal)?;
    checked.map_err(|fault| match fault.code {
        FaultCode::CompileMemory => {
            invalid("checking it took far more memory than its size warrants")
        }
        FaultCode::CompileTimeout => invalid(format!("checking it took over {CHECK_SECS} seconds")),
        _ => fault,
    })
}

/// Checks a module, and writes its machine code to `output`.
pub(super) fn compile(
    wasm: &[u8],
    is_profiled: bool,
    output: &File,
    limits: &Limits,
    resources: &JobResources,
    cancel_token: &CancelToken,
) -> Result<(), Fault> {
    let compile_with = |wanted: u64| {
        resources.with_compile_memory(wanted, cancel_token, |granted| {
            // Without this minimum, a very small worker could compile nothing.
            let memory_bytes = granted.max(wanted.min(FIRST_TRY_BYTES));
            let secs = limits.compile_secs;
            let request = CompileRequest {
                limits: limits.clone(),
                memory_bytes,
                secs,
                compiles: true,
                is_profiled,
            };
            let output = output.try_clone().map_err(io("start the compiler"))?;
            Ok((request.run(wasm, output.into(), cancel_token), memory_bytes))
        })
    };
    let lacks_memory = |result: &Result<(), Fault>| {
        result.as_ref().is_err_and(|fault| fault.code == FaultCode::CompileMemory)
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
    let first_try =
        FIRST_TRY_BYTES + FIRST_TRY_BYTES_PER_CORE * cores + FIRST_TRY_COPIES * wasm.len() as u64;
    let max = mib_to_bytes(limits.compile_mb);
    let (mut result, mut memory_bytes) = compile_with(first_try.min(max))?;
    if lacks_memory(&result) && memory_bytes < max {
        (result, memory_bytes) = compile_with(max)?;
    }
    if lacks_memory(&result) && memory_bytes < max {
        // The module is not at fault, and a worker with more memory may compile it.
        let message = format!(
            "compiling the module takes more than the {} MiB that this worker has free of its \
             `--total-memory`",
            memory_bytes >> 20
        );
        return Err(Fault::new(FaultCode::Io, message));
    }
    result.map_err(|fault| if is_profiled { into_profile_fault(fault) } else { fault })
}

/// The usual codes would mark the module as one that no job can run.
fn into_profile_fault(fault: Fault) -> Fault {
    match fault.code {
        FaultCode::CompileMemory | FaultCode::CompileTimeout | FaultCode::InvalidModule => {
            Fault::new(FaultCode::ProfileFailed, format!("the module cannot be profiled: {fault}"))
        }
        _ => fault,
    }
}

/// The child process. `main` calls this first of all if its first argument is [`COMPILER_ARGUMENT`].
pub fn compiler_main() -> ExitCode {
    // The parent reads stderr only after the child exits, so the message must fit in the pipe.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{}", sanitize_for_storage(&panic.to_string(), 500))
    }));
    let request =
        serde_json::from_str::<CompileRequest>(&std::env::args().nth(2).unwrap_or_default());
    match request.map_err(internal).and_then(|request| request.run_in_child()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(fault) => exit_with(&fault),
    }
}

fn exit_with(fault: &Fault) -> ! {
    let _ = serde_json::to_writer(std::io::stderr(), fault);
    std::process::exit(1)
}

/// Ends the child once it has both run and computed for `secs`. So neither many cores nor a busy
/// machine make a module look slower than it is.
fn enforce_time_limit(secs: u64) {
    std::thread::sleep(Duration::from_secs(secs));
    while clock_gettime(ClockId::ProcessCPUTime).tv_sec.cast_unsigned() < secs {
        std::thread::sleep(POLL_INTERVAL);
    }
    let what = "compiling the module took too long";
    exit_with(&over_limit(FaultCode::CompileTimeout, what, "compile_secs", secs));
}

impl CompileRequest {
    fn run_in_child(&self) -> Result<(), Fault> {
        let (secs, timer) = (self.secs, std::thread::Builder::new().stack_size(64 << 10));
        timer.spawn(move || enforce_time_limit(secs)).map_err(io("start a thread"))?;
        for (resource, limit) in [(Resource::Data, self.memory_bytes), (Resource::Core, 0)] {
            // This fails only where a lower limit already holds.
            let _ = setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) });
        }
        #[cfg(target_os = "linux")]
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
            .map_err(io("tie the compiler to its worker"))?;

        let mut wasm = Vec::new();
        std::io::stdin().read_to_end(&mut wasm).map_err(|error| match error.kind() {
            ErrorKind::OutOfMemory => self.out_of_memory(),
            _ => io("read the module")(error),
        })?;
        check::check_contents(&wasm, &self.limits)?;
        let rewritten = rewrite::rewrite_module(&wasm)?;
        if !self.compiles {
            return Ok(());
        }
        let rewritten =
            if self.is_profiled { sample_points::instrument(rewritten)? } else { rewritten };
        let engine = sandbox::wasm_engine(&self.limits)?;
        let compiled = engine.precompile_module(&rewritten).map_err(|error| {
            if error.is::<wasmtime::OutOfMemory>() { self.out_of_memory() } else { invalid(error) }
        })?;
        let mut stdout = std::io::stdout();
        let written = stdout.write_all(&compiled).and_then(|()| stdout.flush());
        written.map_err(io("write the compiled module"))
    }

    fn run(&self, wasm: &[u8], output: Stdio, cancel_token: &CancelToken) -> Result<(), Fault> {
        const OPERATION: &str = "start the compiler";
        check::check_size(wasm, &self.limits)?;
        let mut child = Command::new(current_executable().map_err(io(OPERATION))?)
            .args([COMPILER_ARGUMENT, &serde_json::to_string(self).map_err(internal)?])
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(output)
            .stderr(Stdio::piped())
            .spawn()
            .map_err(io(OPERATION))?;
        // This fails only if the child has died, and then its status says why.
        let _ = child.stdin.take().map(|mut stdin| stdin.write_all(wasm));
        self.wait(&mut child, cancel_token).inspect_err(|_| {
            let _ = child.kill();
            let _ = child.wait();
        })?;
        let ended = child.wait_with_output().map_err(io("read the compiler's message"))?;
        if ended.status.success() {
            return Ok(());
        }
        Err(self.failure(ended.status, String::from_utf8_lossy(&ended.stderr).trim()))
    }

    fn out_of_memory(&self) -> Fault {
        let what = "compiling the module took too much memory";
        over_limit(FaultCode::CompileMemory, what, "compile_mb", self.limits.compile_mb)
    }

    /// The child writes its fault to stderr as JSON, unless it aborted, panicked or was killed.
    fn failure(&self, status: ExitStatus, stderr_text: &str) -> Fault {
        if status.signal() == Some(Signal::ABORT.as_raw()) {
            return self.out_of_memory();
        }
        serde_json::from_str(stderr_text).unwrap_or_else(|_| match status.code() {
            _ if is_out_of_memory_panic(stderr_text) => self.out_of_memory(),
            Some(_) => invalid(stderr_text),
            // Something else killed the child, so the module is not at fault.
            None => Fault::new(
                FaultCode::Io,
                format!("the compiler ended with {status}: {stderr_text}"),
            ),
        })
    }

    fn wait(&self, child: &mut Child, cancel_token: &CancelToken) -> Result<(), Fault> {
        let started = Instant::now();
        while child.try_wait().map_err(io("wait for the compiler"))?.is_none() {
            cancel_token.check()?;
            if started.elapsed() > Duration::from_secs((self.secs * WALL_CLOCK_FACTOR).max(60)) {
                return Err(Fault::new(
                    FaultCode::Io,
                    "the worker was too busy to compile the module",
                ));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }
}

/// On Linux, the very program that runs, even after an upgrade has replaced its file.
fn current_executable() -> std::io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// std, wasmtime and rayon can panic for lack of memory, and a panic carries only its text.
fn is_out_of_memory_panic(stderr: &str) -> bool {
    ["memory allocation of", "out of memory", "ThreadPoolBuildError"]
        .iter()
        .any(|text| stderr.contains(text))
}
