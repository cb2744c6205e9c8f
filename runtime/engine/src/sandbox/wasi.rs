//! The part of WASI that a sandbox gets: arguments, clocks, random bytes, stdout and stderr.
//!
//! wisk implements it itself because each of these must behave specially: the monotonic clock goes
//! on from the driver's, random bytes repeat when a task is retried, and sleep can be cancelled.

use std::time::{Duration, SystemTime};

use wasmtime::{Caller, Linker};
use wisk_abi::Fault;

use super::console::LONGEST_LINE;
use super::failure::Exited;
use super::imports::WASI_MODULE;
use super::{Guest, span};
use crate::stop::POLL;

pub(super) const BAD_DESCRIPTOR: u32 = 8;
const BAD_ADDRESS: u32 = 21;
const INVALID: u32 = 28;

const REALTIME_CLOCK: u32 = 0;
const PROGRAM_NAME: &str = "job";
const MOST_VECTORS: u32 = 1024;

enum Refusal {
    Errno(u32),
    End(Fault),
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        Self::End(fault)
    }
}

type Done = Result<(), Refusal>;

fn serve(
    mut caller: Caller<Guest>,
    function: impl FnOnce(&mut [u8], &mut Guest) -> Done,
) -> wasmtime::Result<u32> {
    let (memory, guest) = Guest::split(&mut caller)?;
    // Code with no loop could otherwise make a million slow calls before it can be stopped.
    guest.sandbox.allowance.stop.check()?;
    match function(memory, guest) {
        Ok(()) => Ok(0),
        Err(Refusal::Errno(errno)) => Ok(errno),
        Err(Refusal::End(fault)) => Err(guest.sandbox.allowance.stop.raise(fault).into()),
    }
}

pub(super) fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    type C<'a> = Caller<'a, Guest>;
    linker
        .func_wrap(WASI_MODULE, "args_sizes_get", |caller: C, count: u32, size: u32| {
            serve(caller, |memory, guest| {
                let bytes: usize = arguments(guest).map(|argument| argument.len() + 1).sum();
                store(memory, count, &(arguments(guest).count() as u32).to_le_bytes())?;
                store(memory, size, &(bytes as u32).to_le_bytes())
            })
        })?
        .func_wrap(WASI_MODULE, "args_get", |caller: C, pointers: u32, text: u32| {
            serve(caller, |memory, guest| args_get(memory, guest, pointers, text))
        })?
        .func_wrap(WASI_MODULE, "environ_sizes_get", |caller: C, count: u32, size: u32| {
            serve(caller, |memory, _| {
                store(memory, count, &[0; 4]).and(store(memory, size, &[0; 4]))
            })
        })?
        .func_wrap(WASI_MODULE, "environ_get", |_: u32, _: u32| 0u32)?
        .func_wrap(WASI_MODULE, "clock_res_get", |caller: C, _: u32, nanos: u32| {
            serve(caller, |memory, _| store(memory, nanos, &1u64.to_le_bytes()))
        })?
        .func_wrap(WASI_MODULE, "clock_time_get", |caller: C, clock: u32, _: u64, nanos: u32| {
            serve(caller, |memory, guest| store(memory, nanos, &now(guest, clock).to_le_bytes()))
        })?
        .func_wrap(WASI_MODULE, "fd_fdstat_get", |caller: C, descriptor: u32, status: u32| {
            // No type and no rights, so that the guest does not take the log for a terminal.
            serve(caller, |memory, _| match descriptor {
                0..=2 => store(memory, status, &[0; 24]),
                _ => Err(Refusal::Errno(BAD_DESCRIPTOR)),
            })
        })?
        .func_wrap(
            WASI_MODULE,
            "fd_read",
            |caller: C, descriptor: u32, _: u32, _: u32, read: u32| {
                serve(caller, |memory, _| match descriptor {
                    0 => store(memory, read, &[0; 4]),
                    _ => Err(Refusal::Errno(BAD_DESCRIPTOR)),
                })
            },
        )?
        .func_wrap(
            WASI_MODULE,
            "fd_write",
            |caller: C, to: u32, list: u32, count: u32, done: u32| {
                serve(caller, |memory, guest| {
                    let written = fd_write(memory, guest, to, list, count)?;
                    store(memory, done, &written.to_le_bytes())
                })
            },
        )?
        .func_wrap(
            WASI_MODULE,
            "poll_oneoff",
            |caller: C, of: u32, to: u32, count: u32, done: u32| {
                serve(caller, |memory, guest| {
                    poll_oneoff(memory, guest, of, to, count)?;
                    store(memory, done, &1u32.to_le_bytes())
                })
            },
        )?
        .func_wrap(WASI_MODULE, "random_get", |caller: C, pointer: u32, len: u32| {
            serve(caller, |memory, guest| random_get(bytes(memory, pointer, len)?, guest))
        })?
        .func_wrap(WASI_MODULE, "sched_yield", || 0u32)?
        .func_wrap(WASI_MODULE, "proc_exit", |status: u32| -> wasmtime::Result<()> {
            Err(Exited(status).into())
        })?;
    Ok(())
}

fn bytes(memory: &mut [u8], pointer: u32, len: u32) -> Result<&mut [u8], Refusal> {
    let span = span(memory, pointer, len).ok_or(Refusal::Errno(BAD_ADDRESS))?;
    Ok(&mut memory[span])
}

fn store(memory: &mut [u8], pointer: u32, value: &[u8]) -> Done {
    bytes(memory, pointer, value.len() as u32).map(|place| place.copy_from_slice(value))
}

/// A little-endian field of a record.
fn field(record: &[u8], at: std::ops::Range<usize>) -> u64 {
    record[at].iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte))
}

fn arguments(guest: &Guest) -> impl Iterator<Item = &str> {
    std::iter::once(PROGRAM_NAME).chain(guest.sandbox.attempt.spec.args.iter().map(String::as_str))
}

fn args_get(memory: &mut [u8], guest: &Guest, mut pointers: u32, mut text: u32) -> Done {
    for argument in arguments(guest) {
        store(memory, pointers, &text.to_le_bytes())?;
        store(memory, text, &[argument.as_bytes(), b"\0"].concat())?;
        pointers = pointers.saturating_add(4);
        text = text.saturating_add(argument.len() as u32 + 1);
    }
    Ok(())
}

fn now(guest: &Guest, clock: u32) -> u64 {
    match clock {
        REALTIME_CLOCK => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64,
        _ => guest.monotonic_nanos(),
    }
}

/// Returns how much it took. WASI lets that be less than all, which bounds the time in one call.
fn fd_write(
    memory: &mut [u8],
    guest: &mut Guest,
    descriptor: u32,
    vectors: u32,
    count: u32,
) -> Result<u32, Refusal> {
    if !matches!(descriptor, 1 | 2) {
        return Err(Refusal::Errno(BAD_DESCRIPTOR));
    }
    let mut written = 0;
    for index in 0..count.min(MOST_VECTORS) {
        let vector = bytes(memory, vectors.saturating_add(index * 8), 8)?;
        let (pointer, len) = (field(vector, 0..4) as u32, field(vector, 4..8) as u32);
        let len = len.min(LONGEST_LINE as u32 - written);
        guest.console.write(
            bytes(memory, pointer, len)?,
            descriptor == 2,
            &guest.sandbox.attempt,
        )?;
        written += len;
    }
    Ok(written)
}

/// Waits for the earliest subscription, and reports only it. A descriptor is always ready.
fn poll_oneoff(memory: &mut [u8], guest: &mut Guest, list: u32, event: u32, count: u32) -> Done {
    const SIZE: u32 = 48;
    const CLOCK: u8 = 0;
    if count > MOST_VECTORS {
        return Err(Refusal::Errno(INVALID));
    }
    let subscriptions = bytes(memory, list, count * SIZE)?.chunks(SIZE as usize).map(|record| {
        let (kind, is_absolute) = (record[8], record[40] & 1 == 1);
        let start = if is_absolute { now(guest, field(record, 16..20) as u32) } else { 0 };
        let wait = if kind == CLOCK { field(record, 24..32).saturating_sub(start) } else { 0 };
        (wait, field(record, 0..8), kind)
    });
    let (wait, user_data, kind) = subscriptions.min().ok_or(Refusal::Errno(INVALID))?;

    let until = guest.monotonic_nanos().saturating_add(wait);
    while let Some(left @ 1..) = until.checked_sub(guest.monotonic_nanos()) {
        std::thread::sleep(Duration::from_nanos(left).min(POLL));
        guest.pause()?;
    }
    let mut record = [0; 32];
    record[..8].copy_from_slice(&user_data.to_le_bytes());
    record[10] = kind;
    store(memory, event, &record)
}

fn random_get(buffer: &mut [u8], guest: &mut Guest) -> Done {
    let sandbox = &guest.sandbox;
    let random = guest.random.get_or_insert_with(|| {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&sandbox.attempt.spec.seed.to_le_bytes());
        hasher.update(sandbox.random_stream.map(u32::to_le_bytes).as_flattened());
        Box::new(hasher.finalize_xof())
    });
    for piece in buffer.chunks_mut(1 << 20) {
        sandbox.allowance.stop.check()?;
        random.fill(piece);
    }
    Ok(())
}
