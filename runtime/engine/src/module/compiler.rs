//! Compiles in a child process, since a crafted module can make Cranelift take any time or memory.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, Signal, setrlimit};
use wisk_abi::{Fault, code};

use super::{invalid, rewrite};
use crate::fault::{io, over_limit};
use crate::limits::mib;
use crate::stop::{POLL, Stop};
use crate::{Limits, sandbox};

/// The first argument with which the engine starts its own program to compile a module.
pub const COMPILER_ARGUMENT: &str = "compile-module";

/// The child's status when it could not read or write, which says nothing against the module.
const IO_FAILED: u8 = 74;

/// The compiler process: a module on stdin, machine code on stdout. `main` calls this first of all
/// if its first argument is [`COMPILER_ARGUMENT`].
pub fn compiler_main() -> ExitCode {
    match compile_stdin() {
        Ok(()) => ExitCode::SUCCESS,
        Err(fault) => {
            eprintln!("{fault}");
            if fault.code == code::IO { IO_FAILED.into() } else { ExitCode::FAILURE }
        }
    }
}

fn compile_stdin() -> Result<(), Fault> {
    let bytes = std::env::args().nth(2).and_then(|bytes| bytes.parse().ok());
    for (resource, limit) in [(Resource::Data, bytes), (Resource::Core, Some(0))] {
        // It fails only where a lower limit already holds.
        let _ = setrlimit(resource, Rlimit { current: limit, maximum: limit });
    }
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
        .map_err(io("tie the compiler to its worker"))?;

    let mut wasm = Vec::new();
    std::io::stdin().read_to_end(&mut wasm).map_err(io("read the module"))?;
    let engine = sandbox::wasm_engine(&Limits::default())?;
    let compiled = engine
        .precompile_module(&rewrite::for_snapshots(&wasm)?)
        .map_err(|error| Fault::new(code::INVALID_MODULE, format!("{error:#}")))?;
    let mut stdout = std::io::stdout();
    stdout
        .write_all(&compiled)
        .and_then(|()| stdout.flush())
        .map_err(io("write the compiled module"))
}

/// Compiles the module at `wasm` into `output`.
pub(super) fn compile(
    wasm: &Path,
    output: &File,
    limits: &Limits,
    stop: &Stop,
) -> Result<(), Fault> {
    let start = || {
        let complaints = tempfile::tempfile_in(wasm.parent().unwrap_or(wasm))?;
        let child = Command::new(own_program()?)
            .args([COMPILER_ARGUMENT, &mib(limits.compile_mb).to_string()])
            .env_clear()
            .stdin(File::open(wasm)?)
            .stdout(output.try_clone()?)
            .stderr(complaints.try_clone()?)
            .spawn()?;
        std::io::Result::Ok((child, complaints))
    };
    let (mut child, mut complaints) = start().map_err(io("start the compiler"))?;
    let status = wait(&mut child, limits, stop).inspect_err(|_| {
        let _ = child.kill();
        let _ = child.wait();
    })?;
    if status.success() {
        return Ok(());
    }

    let mut said = String::new();
    let read = complaints.rewind().and_then(|()| complaints.read_to_string(&mut said));
    read.map_err(io("read the compiler's message"))?;
    let signs_of_no_memory = ["memory allocation of", "out of memory", "ThreadPoolBuildError"];
    if status.signal() == Some(Signal::ABORT.as_raw())
        || signs_of_no_memory.iter().any(|sign| said.contains(sign))
    {
        let what = "compiling the module took too much memory";
        return Err(over_limit(code::COMPILE_MEMORY, what, "compile_mb", limits.compile_mb));
    }
    match status.code() {
        Some(status) if status != i32::from(IO_FAILED) => Err(invalid(said.trim())),
        _ => {
            Err(Fault::new(code::IO, format!("the compiler ended with {status}: {}", said.trim())))
        }
    }
}

fn wait(child: &mut Child, limits: &Limits, stop: &Stop) -> Result<ExitStatus, Fault> {
    let started = Instant::now();
    loop {
        stop.check()?;
        if let Some(status) = child.try_wait().map_err(io("wait for the compiler"))? {
            return Ok(status);
        }
        if started.elapsed() > Duration::from_secs(limits.compile_secs) {
            let what = "compiling the module took too long";
            return Err(over_limit(
                code::COMPILE_TIMEOUT,
                what,
                "compile_secs",
                limits.compile_secs,
            ));
        }
        std::thread::sleep(POLL);
    }
}

/// On Linux, the very program that runs, even after an upgrade has replaced its file.
fn own_program() -> std::io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}
