//! The WASI that a sandbox gets, from `wasmtime-wasi`: arguments, variables, clocks, random bytes,
//! stdout, stderr and the job's attached files.
//!
//! Its functions are linked one by one, so that none which writes to a file or uses a socket is
//! reachable, and so that each call first checks whether the sandbox must stop.

mod context;
mod replay;
mod sleep;

use futures::executor::block_on;
use wasmtime::{Caller, Linker};
use wasmtime_wasi::ResourceTableError;
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::p1::types::Errno;
use wasmtime_wasi::p1::wasi_snapshot_preview1::{self as p1, WasiSnapshotPreview1};
use wiggle::{GuestError, GuestMemory};

pub(super) use context::WasiState;
use context::{FIRST_FILE, MonotonicClock};
use replay::call_or_replay;

use super::failure::GuestExit;
use super::{HostState, guest_range};

pub(super) const WASI_MODULE: &str = "wasi_snapshot_preview1";

const SUCCESS: i32 = Errno::Success as i32;
/// These bound the time that one call takes. WASI lets a read or a write do less than was asked.
const MAX_VECTORS: u32 = 1024;
const MAX_RANDOM_BYTES_PER_CALL: usize = 64 << 10;
/// The host copies a path, so its length needs a limit.
const MAX_PATH_BYTES: usize = 4096;
/// The sizes of WASI's `filestat` and `event`.
const STATUS_BYTES: u32 = 64;
const EVENT_BYTES: u32 = 32;

type WasiCaller<'a> = Caller<'a, HostState>;

/// Links functions whose arguments go to `wasmtime-wasi` unchanged.
macro_rules! forward {
    ($linker:ident, $via:ident, $finish:expr, $($name:ident($first:ident $(, $rest:ident)*);)+) => {$(
        $linker.func_wrap(WASI_MODULE, stringify!($name), |mut caller: WasiCaller, $first: i32 $(, $rest)*| {
            $via(&mut caller, $first, |wasi, memory| {
                $finish(p1::$name(wasi, memory, $first $(, $rest)*))
            })
        })?;
    )+};
}

pub(super) fn link(linker: &mut Linker<HostState>) -> wasmtime::Result<()> {
    use std::convert::identity;
    forward! { linker, call_any, identity,
        args_get(pointers, text);
        args_sizes_get(count, size);
        environ_get(pointers, text);
        environ_sizes_get(count, size);
    }
    forward! { linker, call_any, block_on,
        fd_fdstat_get(descriptor, status);
    }
    forward! { linker, call_on_file, identity,
        fd_prestat_dir_name(descriptor, path, len);
        fd_prestat_get(descriptor, status);
        fd_tell(descriptor, position);
    }
    forward! { linker, call_on_file, block_on,
        fd_seek(descriptor, offset, whence, position);
        path_readlink(descriptor, path, len, buffer, size, used);
    }
    linker
        .func_wrap(WASI_MODULE, "clock_res_get", |mut caller: WasiCaller, clock, nanos| {
            call(&mut caller, |wasi, memory| {
                p1::clock_res_get(wasi, memory, supported_clock(clock), nanos)
            })
        })?
        .func_wrap(WASI_MODULE, "fd_read", |mut caller: WasiCaller, from, vectors, count, read| {
            call(&mut caller, |wasi, memory| {
                block_on(p1::fd_read(wasi, memory, from, vectors, cap_vectors(count), read))
            })
        })?
        .func_wrap(
            WASI_MODULE,
            "fd_pread",
            |mut caller: WasiCaller, from, vectors, count, at, read| {
                call_on_file(&mut caller, from, |wasi, memory| {
                    wasi.set_hostcall_fuel(usize::MAX);
                    block_on(p1::fd_pread(
                        wasi,
                        memory,
                        from,
                        vectors,
                        cap_vectors(count),
                        at,
                        read,
                    ))
                })
            },
        )?
        .func_wrap(WASI_MODULE, "fd_write", fd_write)?
        .func_wrap(WASI_MODULE, "path_open", path_open)?
        .func_wrap(WASI_MODULE, "fd_close", fd_close)?
        .func_wrap(WASI_MODULE, "random_get", random_get)?
        .func_wrap(WASI_MODULE, "sched_yield", || SUCCESS)?
        // `wasmtime-wasi`'s own `proc_exit` refuses a status above 125.
        .func_wrap(WASI_MODULE, "proc_exit", |status: u32| -> wasmtime::Result<()> {
            Err(GuestExit(status).into())
        })?;
    link_recorded(linker)
}

/// Links the functions whose answers differ between attempts, and so are recorded in the journal.
fn link_recorded(linker: &mut Linker<HostState>) -> wasmtime::Result<()> {
    let time = |mut caller: WasiCaller, clock, precision, nanos: u32| {
        call_or_replay(&mut caller, "clock_time_get", &[(nanos, 8)], |caller| {
            call(caller, |wasi, memory| {
                p1::clock_time_get(
                    wasi,
                    memory,
                    supported_clock(clock),
                    precision,
                    nanos.cast_signed(),
                )
            })
        })
    };
    let sleep = |mut caller: WasiCaller, subscriptions, events, count, event_count| {
        call_or_replay(
            &mut caller,
            "poll_oneoff",
            &[(events, EVENT_BYTES), (event_count, 4)],
            |caller| sleep::poll_oneoff(caller, subscriptions, events, count, event_count),
        )
    };
    let file_status = |mut caller: WasiCaller, file, status: u32| {
        call_or_replay(&mut caller, "fd_filestat_get", &[(status, STATUS_BYTES)], |caller| {
            call_on_file(caller, file, |wasi, memory| {
                block_on(p1::fd_filestat_get(wasi, memory, file, status.cast_signed()))
            })
        })
    };
    let path_status = |mut caller: WasiCaller, folder, flags, path, len, status: u32| {
        call_or_replay(&mut caller, "path_filestat_get", &[(status, STATUS_BYTES)], |caller| {
            call_on_file(caller, folder, |wasi, memory| {
                let status = status.cast_signed();
                block_on(p1::path_filestat_get(wasi, memory, folder, flags, path, len, status))
            })
        })
    };
    let list = |mut caller: WasiCaller, folder, buffer: u32, len: u32, cookie, used: u32| {
        call_or_replay(&mut caller, "fd_readdir", &[(buffer, len), (used, 4)], |caller| {
            call_on_file(caller, folder, |wasi, memory| {
                let [buffer, len, used] = [buffer, len, used].map(u32::cast_signed);
                block_on(p1::fd_readdir(wasi, memory, folder, buffer, len, cookie, used))
            })
        })
    };
    linker
        .func_wrap(WASI_MODULE, "clock_time_get", time)?
        .func_wrap(WASI_MODULE, "poll_oneoff", sleep)?
        .func_wrap(WASI_MODULE, "fd_filestat_get", file_status)?
        .func_wrap(WASI_MODULE, "path_filestat_get", path_status)?
        .func_wrap(WASI_MODULE, "fd_readdir", list)?;
    Ok(())
}

fn fd_write(
    mut caller: WasiCaller,
    to: i32,
    vectors: i32,
    count: u32,
    written: i32,
) -> wasmtime::Result<i32> {
    if to >= FIRST_FILE {
        return Ok(Errno::Badf as i32);
    }
    if let HostState { replay: Some(replay), wasi, .. } = caller.data() {
        wasi.console.lock().is_replaying = replay.was_printed()?;
    }
    call(&mut caller, |wasi, memory| {
        block_on(p1::fd_write(wasi, memory, to, vectors, cap_vectors(count), written))
    })
}

/// The error number for each WASI function that is not linked above.
pub(super) fn unsupported_errno(host: &HostState) -> i32 {
    let has_files = host.sandbox.job.attachments.is_some();
    (if has_files { Errno::Rofs } else { Errno::Badf }) as i32
}

/// Calls into `wasmtime-wasi`. A bad pointer or flag gives an error number, where that library would trap.
fn call(
    caller: &mut WasiCaller,
    function: impl FnOnce(&mut WasiP1Ctx, &mut GuestMemory) -> wasmtime::Result<i32>,
) -> wasmtime::Result<i32> {
    let (memory, HostState { wasi, sandbox, .. }) = HostState::memory_and_state(caller)?;
    let cancel_token = &sandbox.limiter.cancel_token;
    // Code with no loop could otherwise make a million slow calls before it can be stopped.
    cancel_token.check()?;
    let context = wasi.context(sandbox).map_err(|fault| cancel_token.cancel_with(fault))?;
    context.set_hostcall_fuel(usize::MAX);
    function(context, &mut GuestMemory::Unshared(memory)).or_else(|error| {
        cancel_token.check()?;
        match (error.downcast_ref(), error.downcast_ref()) {
            (Some(error), _) => Ok(error_number(error) as i32),
            (_, Some(ResourceTableError::Full)) => Ok(Errno::Mfile as i32),
            _ => Err(cancel_token
                .cancel_for_abi_misuse(format!("a call of WASI failed: {error}"))
                .into()),
        }
    })
}

fn call_any(
    caller: &mut WasiCaller,
    _first_argument: i32,
    function: impl FnOnce(&mut WasiP1Ctx, &mut GuestMemory) -> wasmtime::Result<i32>,
) -> wasmtime::Result<i32> {
    call(caller, function)
}

/// Refuses stdin, stdout and stderr, which are not files and cannot be closed.
fn call_on_file(
    caller: &mut WasiCaller,
    descriptor: i32,
    function: impl FnOnce(&mut WasiP1Ctx, &mut GuestMemory) -> wasmtime::Result<i32>,
) -> wasmtime::Result<i32> {
    if descriptor < FIRST_FILE || caller.data().sandbox.job.attachments.is_none() {
        return Ok(Errno::Badf as i32);
    }
    call(caller, |wasi, memory| {
        wasi.set_hostcall_fuel(MAX_PATH_BYTES);
        function(wasi, memory)
    })
}

fn error_number(error: &GuestError) -> Errno {
    match error {
        GuestError::InFunc { err, .. } => error_number(err),
        GuestError::PtrOverflow | GuestError::PtrOutOfBounds(_) => Errno::Fault,
        _ => Errno::Inval,
    }
}

/// Maps the processor-time clocks, which `wasmtime-wasi` lacks, to the monotonic clock.
fn supported_clock(clock: u32) -> i32 {
    (clock != 0).into()
}

fn cap_vectors(vectors: u32) -> i32 {
    vectors.min(MAX_VECTORS).cast_signed()
}

#[expect(clippy::too_many_arguments, reason = "WASI's signature")]
fn path_open(
    mut caller: WasiCaller,
    folder: i32,
    lookup: i32,
    path: i32,
    len: i32,
    how: i32,
    rights: i64,
    inherited: i64,
    flags: i32,
    opened: i32,
) -> wasmtime::Result<i32> {
    let answer = call_on_file(&mut caller, folder, |wasi, memory| {
        let open = p1::path_open;
        block_on(open(
            wasi, memory, folder, lookup, path, len, how, rights, inherited, flags, opened,
        ))
    })?;
    if answer == SUCCESS {
        caller.data_mut().wasi.file_opened();
    }
    Ok(answer)
}

fn fd_close(mut caller: WasiCaller, descriptor: i32) -> wasmtime::Result<i32> {
    let answer = call_on_file(&mut caller, descriptor, |wasi, memory| {
        block_on(p1::fd_close(wasi, memory, descriptor))
    })?;
    if answer == SUCCESS {
        caller.data_mut().wasi.file_closed();
    }
    Ok(answer)
}

fn random_get(mut caller: WasiCaller, pointer: u32, len: u32) -> wasmtime::Result<i32> {
    let Some(buffer) = guest_range(HostState::memory_and_state(&mut caller)?.0, pointer, len)
    else {
        return Ok(Errno::Fault as i32);
    };
    for start in buffer.clone().step_by(MAX_RANDOM_BYTES_PER_CALL) {
        let len = MAX_RANDOM_BYTES_PER_CALL.min(buffer.end - start);
        match call(&mut caller, |wasi, memory| {
            p1::random_get(wasi, memory, start as i32, len as i32)
        })? {
            SUCCESS => {}
            error => return Ok(error),
        }
    }
    Ok(SUCCESS)
}
