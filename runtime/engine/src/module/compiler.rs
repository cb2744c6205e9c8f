//! Checks and compiles in a child process, since a crafted module can make the validator and
//! Cranelift take any time or memory.

use std::fs::File;
use std::io::{Read, Write};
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
use crate::fault::{internal, io, over_limit, storable};
use crate::limits::mib;
use crate::resources::JobResources;
use crate::stop::{POLL, Stop};
use crate::{Limits, sandbox};

/// The first argument with which the engine starts its own program to check or compile a module.
pub const COMPILER_ARGUMENT: &str = "compile-module";

/// Checking a real module takes under a second, and a few copies of it.
const CHECK_SECS: u64 = 30;
const CHECK_BYTES: u64 = 64 << 20;
const CHECK_COPIES: u64 = 16;
/// A compile first gets this much, and more for each core and for each copy of the module. Nearly all
/// modules need less, and reserving `compile_mb` for each would hold up the worker's other jobs.
const USUAL_BYTES: u64 = 256 << 20;
const USUAL_BYTES_PER_CORE: u64 = 8 << 20;
const USUAL_COPIES: u64 = 64;
/// A child that has had too little processor time to judge it by is given up after this many times
/// its limit, and no sooner than a minute.
const STARVED_FACTOR: u64 = 5;
/// Holds a message for each check that runs, so that a fifth waits.
static CHECKS: LazyLock<(Sender<()>, Receiver<()>)> = LazyLock::new(|| bounded(4));

/// What the child is to do with the module on its stdin.
#[derive(Serialize, Deserialize)]
struct Order {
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
    let order = Order {
        limits: limits.clone(),
        memory_bytes,
        secs: CHECK_SECS,
        compiles: false,
        is_profiled: false,
    };
    CHECKS.0.send(()).map_err(internal)?;
    let checked = order.run(wasm, Stdio::null(), &Stop::default());
    CHECKS.1.recv().map_err(internal)?;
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
    stop: &Stop,
) -> Result<(), Fault> {
    let compile_with = |wanted: u64| {
        resources.compile(wanted, stop, |granted| {
            // Or a very small worker could compile nothing.
            let memory_bytes = granted.max(wanted.min(USUAL_BYTES));
            let secs = limits.compile_secs;
            let order =
                Order { limits: limits.clone(), memory_bytes, secs, compiles: true, is_profiled };
            let output = output.try_clone().map_err(io("start the compiler"))?;
            Ok((order.run(wasm, output.into(), stop), memory_bytes))
        })
    };
    let lacks_memory = |result: &Result<(), Fault>| {
        result.as_ref().is_err_and(|fault| fault.code == FaultCode::CompileMemory)
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
    let usual = USUAL_BYTES + USUAL_BYTES_PER_CORE * cores + USUAL_COPIES * wasm.len() as u64;
    let most = mib(limits.compile_mb);
    let (mut result, mut memory_bytes) = compile_with(usual.min(most))?;
    if lacks_memory(&result) && memory_bytes < most {
        (result, memory_bytes) = compile_with(most)?;
    }
    if lacks_memory(&result) && memory_bytes < most {
        // It says nothing against the module, which another worker may compile.
        let message = format!(
            "compiling the module takes more than the {} MiB that this worker has free of its \
             `--total-memory`",
            memory_bytes >> 20
        );
        return Err(Fault::new(FaultCode::Io, message));
    }
    result.map_err(|fault| if is_profiled { of_profiled_variant(fault) } else { fault })
}

/// The usual codes would mark the module as one that no job can run.
fn of_profiled_variant(fault: Fault) -> Fault {
    match fault.code {
        FaultCode::CompileMemory | FaultCode::CompileTimeout | FaultCode::InvalidModule => {
            Fault::new(FaultCode::ProfileFailed, format!("the module cannot be profiled: {fault}"))
        }
        _ => fault,
    }
}

/// The child process. `main` calls this first of all if its first argument is [`COMPILER_ARGUMENT`].
pub fn compiler_main() -> ExitCode {
    // Nobody reads stderr before the end, so what is said must fit the pipe.
    std::panic::set_hook(Box::new(|panic| eprintln!("{}", storable(&panic.to_string(), 500))));
    let order = serde_json::from_str::<Order>(&std::env::args().nth(2).unwrap_or_default());
    match order.map_err(internal).and_then(|order| order.obey()) {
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
        std::thread::sleep(POLL);
    }
    let what = "compiling the module took too long";
    exit_with(&over_limit(FaultCode::CompileTimeout, what, "compile_secs", secs));
}

impl Order {
    fn obey(&self) -> Result<(), Fault> {
        let (secs, timer) = (self.secs, std::thread::Builder::new().stack_size(64 << 10));
        timer.spawn(move || enforce_time_limit(secs)).map_err(io("start a thread"))?;
        for (resource, limit) in [(Resource::Data, self.memory_bytes), (Resource::Core, 0)] {
            // It fails only where a lower limit already holds.
            let _ = setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) });
        }
        #[cfg(target_os = "linux")]
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
            .map_err(io("tie the compiler to its worker"))?;

        let mut wasm = Vec::new();
        std::io::stdin().read_to_end(&mut wasm).map_err(io("read the module"))?;
        check::check_contents(&wasm, &self.limits)?;
        let rewritten = rewrite::for_sandboxes(&wasm)?;
        if !self.compiles {
            return Ok(());
        }
        let rewritten =
            if self.is_profiled { sample_points::add_to(rewritten)? } else { rewritten };
        let engine = sandbox::wasm_engine(&self.limits)?;
        let compiled = engine.precompile_module(&rewritten).map_err(invalid)?;
        let mut stdout = std::io::stdout();
        let written = stdout.write_all(&compiled).and_then(|()| stdout.flush());
        written.map_err(io("write the compiled module"))
    }

    fn run(&self, wasm: &[u8], output: Stdio, stop: &Stop) -> Result<(), Fault> {
        const DOING: &str = "start the compiler";
        check::check_size(wasm, &self.limits)?;
        let mut child = Command::new(own_program().map_err(io(DOING))?)
            .args([COMPILER_ARGUMENT, &serde_json::to_string(self).map_err(internal)?])
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(output)
            .stderr(Stdio::piped())
            .spawn()
            .map_err(io(DOING))?;
        // This fails only if the child has died, and then its status says why.
        let _ = child.stdin.take().map(|mut stdin| stdin.write_all(wasm));
        self.wait(&mut child, stop).inspect_err(|_| {
            let _ = child.kill();
            let _ = child.wait();
        })?;
        let ended = child.wait_with_output().map_err(io("read the compiler's message"))?;
        if ended.status.success() {
            return Ok(());
        }
        Err(self.explain(ended.status, String::from_utf8_lossy(&ended.stderr).trim()))
    }

    fn wait(&self, child: &mut Child, stop: &Stop) -> Result<(), Fault> {
        let started = Instant::now();
        while child.try_wait().map_err(io("wait for the compiler"))?.is_none() {
            stop.check()?;
            if started.elapsed() > Duration::from_secs((self.secs * STARVED_FACTOR).max(60)) {
                return Err(Fault::new(
                    FaultCode::Io,
                    "the worker was too busy to compile the module",
                ));
            }
            std::thread::sleep(POLL);
        }
        Ok(())
    }

    fn explain(&self, status: ExitStatus, said: &str) -> Fault {
        let signs_of_no_memory = ["memory allocation of", "out of memory", "ThreadPoolBuildError"];
        if status.signal() == Some(Signal::ABORT.as_raw())
            || signs_of_no_memory.iter().any(|sign| said.contains(sign))
        {
            let what = "compiling the module took too much memory";
            return over_limit(
                FaultCode::CompileMemory,
                what,
                "compile_mb",
                self.limits.compile_mb,
            );
        }
        serde_json::from_str(said).unwrap_or_else(|_| match status.code() {
            Some(_) => invalid(said),
            // Someone else killed it, which says nothing against the module.
            None => Fault::new(FaultCode::Io, format!("the compiler ended with {status}: {said}")),
        })
    }
}

/// On Linux, the very program that runs, even after an upgrade has replaced its file.
fn own_program() -> std::io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}
