//! The WASI that a sandbox gets, from `wasmtime-wasi`: arguments, variables, clocks, random bytes,
//! stdout, stderr and the job's attached files.
//!
//! Its functions are linked one by one, so that none which writes to a file or uses a socket is
//! reachable, and so that each call first checks whether the sandbox must stop.

mod context;
mod sleep;

use futures::executor::block_on;
use wasmtime::{Caller, Linker};
use wasmtime_wasi::ResourceTableError;
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::p1::types::Errno;
use wasmtime_wasi::p1::wasi_snapshot_preview1::{self as p1, WasiSnapshotPreview1};
use wiggle::{GuestError, GuestMemory};

pub(super) use context::{Clock, Wasi};

use super::failure::Exited;
use super::imports::WASI_MODULE;
use super::replay::wasi_call as recorded;
use super::{Guest, span};

const SUCCESS: i32 = Errno::Success as i32;
const FIRST_FILE: i32 = 3;
/// These bound the time that one call takes. WASI lets a read or a write do less than was asked.
const MOST_VECTORS: u32 = 1024;
const RANDOM_BYTES_AT_ONCE: usize = 64 << 10;
/// The host copies a path, so its length needs a limit.
const LONGEST_PATH: usize = 4096;
/// The sizes of WASI's `filestat` and `event`.
const STATUS_BYTES: u32 = 64;
const EVENT_BYTES: u32 = 32;

type Host<'a> = Caller<'a, Guest>;

/// Links functions whose arguments go to the library as they are.
macro_rules! forward {
    ($linker:ident, $via:ident, $finish:expr, $($name:ident($first:ident $(, $rest:ident)*);)+) => {$(
        $linker.func_wrap(WASI_MODULE, stringify!($name), |mut host: Host, $first: i32 $(, $rest)*| {
            $via(&mut host, $first, |wasi, memory| {
                $finish(p1::$name(wasi, memory, $first $(, $rest)*))
            })
        })?;
    )+};
}

pub(super) fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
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
        .func_wrap(WASI_MODULE, "clock_res_get", |mut host: Host, clock, nanos| {
            call(&mut host, |wasi, memory| p1::clock_res_get(wasi, memory, known(clock), nanos))
        })?
        .func_wrap(WASI_MODULE, "fd_read", |mut host: Host, from, vectors, count, read| {
            call(&mut host, |wasi, memory| {
                block_on(p1::fd_read(wasi, memory, from, vectors, bounded(count), read))
            })
        })?
        .func_wrap(WASI_MODULE, "fd_pread", |mut host: Host, from, vectors, count, at, read| {
            call_on_file(&mut host, from, |wasi, memory| {
                wasi.set_hostcall_fuel(usize::MAX);
                block_on(p1::fd_pread(wasi, memory, from, vectors, bounded(count), at, read))
            })
        })?
        .func_wrap(WASI_MODULE, "fd_write", fd_write)?
        .func_wrap(WASI_MODULE, "path_open", path_open)?
        .func_wrap(WASI_MODULE, "fd_close", fd_close)?
        .func_wrap(WASI_MODULE, "random_get", random_get)?
        .func_wrap(WASI_MODULE, "sched_yield", || SUCCESS)?
        // The library's own refuses a status above 125.
        .func_wrap(WASI_MODULE, "proc_exit", |status: u32| -> wasmtime::Result<()> {
            Err(Exited(status).into())
        })?;
    link_recorded(linker)
}

/// The functions whose answers differ from one attempt to the next.
fn link_recorded(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    let time = |mut host: Host, clock, precision, nanos: u32| {
        recorded(&mut host, "clock_time_get", &[(nanos, 8)], |host| {
            call(host, |wasi, memory| {
                p1::clock_time_get(wasi, memory, known(clock), precision, nanos.cast_signed())
            })
        })
    };
    let sleep = |mut host: Host, subscriptions, events, count, event_count| {
        recorded(&mut host, "poll_oneoff", &[(events, EVENT_BYTES), (event_count, 4)], |host| {
            sleep::poll_oneoff(host, subscriptions, events, count, event_count)
        })
    };
    let file_status = |mut host: Host, file, status: u32| {
        recorded(&mut host, "fd_filestat_get", &[(status, STATUS_BYTES)], |host| {
            call_on_file(host, file, |wasi, memory| {
                block_on(p1::fd_filestat_get(wasi, memory, file, status.cast_signed()))
            })
        })
    };
    let path_status = |mut host: Host, folder, flags, path, len, status: u32| {
        recorded(&mut host, "path_filestat_get", &[(status, STATUS_BYTES)], |host| {
            call_on_file(host, folder, |wasi, memory| {
                let status = status.cast_signed();
                block_on(p1::path_filestat_get(wasi, memory, folder, flags, path, len, status))
            })
        })
    };
    let list = |mut host: Host, folder, buffer: u32, len: u32, cookie, used: u32| {
        recorded(&mut host, "fd_readdir", &[(buffer, len), (used, 4)], |host| {
            call_on_file(host, folder, |wasi, memory| {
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
    mut host: Host,
    to: i32,
    vectors: i32,
    count: u32,
    written: i32,
) -> wasmtime::Result<i32> {
    if to >= FIRST_FILE {
        return Ok(Errno::Badf as i32);
    }
    if let Guest { replay: Some(replay), wasi, .. } = host.data() {
        wasi.console.lock().is_replaying = replay.was_printed()?;
    }
    call(&mut host, |wasi, memory| {
        block_on(p1::fd_write(wasi, memory, to, vectors, bounded(count), written))
    })
}

/// The answer of each function that is not linked above.
pub(super) fn refusal(guest: &Guest) -> i32 {
    let has_files = guest.sandbox.attempt.attachments.is_some();
    (if has_files { Errno::Rofs } else { Errno::Badf }) as i32
}

/// Returns an error number. The library would trap where a guest's pointer or flag is bad.
fn call(
    host: &mut Host,
    function: impl FnOnce(&mut WasiP1Ctx, &mut GuestMemory) -> wasmtime::Result<i32>,
) -> wasmtime::Result<i32> {
    let (memory, Guest { wasi, sandbox, .. }) = Guest::split(host)?;
    let stop = &sandbox.allowance.stop;
    // Code with no loop could otherwise make a million slow calls before it can be stopped.
    stop.check()?;
    let context = wasi.context(sandbox).map_err(|fault| stop.raise(fault))?;
    context.set_hostcall_fuel(usize::MAX);
    function(context, &mut GuestMemory::Unshared(memory)).or_else(|error| {
        stop.check()?;
        match (error.downcast_ref(), error.downcast_ref()) {
            (Some(error), _) => Ok(error_number(error) as i32),
            (_, Some(ResourceTableError::Full)) => Ok(Errno::Mfile as i32),
            _ => Err(stop.misuse(format!("a call of WASI failed: {error}")).into()),
        }
    })
}

fn call_any(
    host: &mut Host,
    _first_argument: i32,
    function: impl FnOnce(&mut WasiP1Ctx, &mut GuestMemory) -> wasmtime::Result<i32>,
) -> wasmtime::Result<i32> {
    call(host, function)
}

/// Stdin, stdout and stderr are no files, and cannot be closed.
fn call_on_file(
    host: &mut Host,
    descriptor: i32,
    function: impl FnOnce(&mut WasiP1Ctx, &mut GuestMemory) -> wasmtime::Result<i32>,
) -> wasmtime::Result<i32> {
    if descriptor < FIRST_FILE || host.data().sandbox.attempt.attachments.is_none() {
        return Ok(Errno::Badf as i32);
    }
    call(host, |wasi, memory| {
        wasi.set_hostcall_fuel(LONGEST_PATH);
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

/// The clocks of processor time, which the library lacks, read as the monotonic one.
fn known(clock: u32) -> i32 {
    (clock != 0).into()
}

fn bounded(vectors: u32) -> i32 {
    vectors.min(MOST_VECTORS).cast_signed()
}

#[expect(clippy::too_many_arguments, reason = "WASI's signature")]
fn path_open(
    mut host: Host,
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
    let answer = call_on_file(&mut host, folder, |wasi, memory| {
        let open = p1::path_open;
        block_on(open(
            wasi, memory, folder, lookup, path, len, how, rights, inherited, flags, opened,
        ))
    })?;
    if answer == SUCCESS {
        host.data_mut().wasi.file_opened();
    }
    Ok(answer)
}

fn fd_close(mut host: Host, descriptor: i32) -> wasmtime::Result<i32> {
    let answer = call_on_file(&mut host, descriptor, |wasi, memory| {
        block_on(p1::fd_close(wasi, memory, descriptor))
    })?;
    if answer == SUCCESS {
        host.data_mut().wasi.file_closed();
    }
    Ok(answer)
}

fn random_get(mut host: Host, pointer: u32, len: u32) -> wasmtime::Result<i32> {
    let Some(buffer) = span(Guest::split(&mut host)?.0, pointer, len) else {
        return Ok(Errno::Fault as i32);
    };
    for start in buffer.clone().step_by(RANDOM_BYTES_AT_ONCE) {
        let len = RANDOM_BYTES_AT_ONCE.min(buffer.end - start);
        match call(&mut host, |wasi, memory| {
            p1::random_get(wasi, memory, start as i32, len as i32)
        })? {
            SUCCESS => {}
            error => return Ok(error),
        }
    }
    Ok(SUCCESS)
}
