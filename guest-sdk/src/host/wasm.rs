//! The guest's side of the ABI.
#![allow(unsafe_code)]

use std::cell::Cell;

use wisk_abi::{Action, Failure, Fault, FaultCode, Request, StreamId};

use super::TaskRunner;
use crate::{Error, Result, task};

mod import {
    #[link(wasm_import_module = "wisk_v1")]
    unsafe extern "C" {
        pub fn call(request: *const u8, len: usize, body: *const u8, body_len: usize) -> i64;
        pub fn reply(buffer: *mut u8, len: usize);
        pub fn read(stream: u32, buffer: *mut u8, capacity: usize) -> i64;
        pub fn write(stream: u32, channel: u32, frame: *const u8, len: usize) -> i64;
    }
}

thread_local! {
    /// Points at a [`TaskRunner`] in the frame of the `run_action` that is blocked in the host.
    static RUNNING: Cell<*const ()> = const { Cell::new(std::ptr::null()) };
}

#[unsafe(no_mangle)]
extern "C" fn wisk_task(shuffle: u32, partition: u32) {
    // SAFETY: the pointer is set only while `run_action` is blocked. A task starts from the memory
    // and stack pointer of that moment, so that frame and all that it borrows are intact.
    let tasks = unsafe { RUNNING.get().cast::<TaskRunner>().as_ref() };
    tasks.expect("the host starts tasks only during an action")(shuffle, partition);
}

pub(super) fn run_action(action: Action, tasks: TaskRunner) -> Result<Vec<u8>> {
    let request = serde_json::to_vec(&Request::RunAction(action))?;
    RUNNING.set((&raw const tasks).cast());
    let reply = send(&request, &[]);
    RUNNING.set(std::ptr::null());
    reply
}

pub(super) fn call(request: &Request, body: &[u8]) -> Result<Vec<u8>> {
    send(&serde_json::to_vec(request)?, body)
}

fn send(request: &[u8], body: &[u8]) -> Result<Vec<u8>> {
    // SAFETY: the host only reads the two slices.
    let status =
        unsafe { import::call(request.as_ptr(), request.len(), body.as_ptr(), body.len()) };
    length(status).map(reply)
}

fn reply(len: usize) -> Vec<u8> {
    let mut buffer = vec![0; len];
    // SAFETY: the host writes at most `len` bytes.
    unsafe { import::reply(buffer.as_mut_ptr(), len) };
    buffer
}

/// The length that an import returned, or the fault that it announced.
fn length(status: i64) -> Result<usize> {
    if status >= 0 {
        return Ok(status as usize);
    }
    let fault: Fault = super::parse(&reply(status.unsigned_abs() as usize))?;
    Err(Error::from(fault))
}

pub(super) fn read(stream: StreamId, frame: &mut Vec<u8>) -> Result<()> {
    frame.clear();
    loop {
        // SAFETY: the host writes at most `capacity` bytes.
        let len = length(unsafe { import::read(stream.0, frame.as_mut_ptr(), frame.capacity()) })?;
        if len <= frame.capacity() {
            // SAFETY: the host has just written that many bytes.
            unsafe { frame.set_len(len) };
            return Ok(());
        }
        frame.reserve(len);
    }
}

/// Appends a frame, which must not be empty.
pub(crate) fn write(stream: StreamId, channel: u32, frame: &[u8]) -> Result<()> {
    // SAFETY: the host only reads the slice.
    length(unsafe { import::write(stream.0, channel, frame.as_ptr(), frame.len()) }).map(drop)
}

/// Ends the task with this failure.
pub(crate) fn fail(failure: Failure) -> ! {
    task::flush_stdout();
    call(&Request::Fail(failure), &[]).ok();
    std::process::abort()
}

/// The job's own calls on the stack, as lines to append to a message.
pub(crate) fn backtrace() -> String {
    super::call(&Request::Backtrace, &[]).unwrap_or_default()
}

/// Without this hook, a panic would reach the host as a bare `unreachable` trap.
pub(crate) fn install_panic_hook() {
    std::panic::set_hook(Box::new(|panic| {
        let mut message = task::panic_message(panic.payload());
        if let Some(location) = panic.location() {
            message += &format!("\n  panicked at {location}");
        }
        fail(Failure {
            fault: task::add_task_context(Fault::new(FaultCode::Panic, message)),
            backtrace: true,
        })
    }));
}

/// The size of the sandbox's memory, which only ever grows.
pub(crate) fn memory_size() -> u64 {
    (core::arch::wasm32::memory_size::<0>() as u64) << 16
}
