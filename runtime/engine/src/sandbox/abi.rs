//! The host's side of wisk's ABI. Every pointer, length and id from the guest is checked here.

use std::ops::Range;

use serde_json::Value;
use wasmtime::{Caller, Linker, WasmBacktrace};
use wasmtime_wasi::HostMonotonicClock;
use wisk_abi::{Fault, FaultCode, IMPORT_MODULE, Request, StreamId};
use wisk_data::ResourceMeter;

use super::backtrace::describe_backtrace;
use super::failure::ReportedFailure;
use super::replay::GuestReply;
use super::snapshot::global_bits;
use super::{HostState, InstanceImage, OpenStream, RequestContext, guest_range};
use crate::fault::{internal, over_limit, sanitize_for_storage};
use crate::limits::mib_to_bytes;

/// A parsed request may take this many times its size in the host's memory.
const REQUEST_GROWTH: u64 = 16;
/// This much of a request is not charged, so that a guest with no memory left can still report that.
const FREE_REQUEST_BYTES: u32 = 64 << 10;

pub(super) fn link(linker: &mut Linker<HostState>) -> wasmtime::Result<()> {
    linker
        .func_wrap(IMPORT_MODULE, "call", call)?
        .func_wrap(IMPORT_MODULE, "reply", reply)?
        .func_wrap(IMPORT_MODULE, "read", read)?
        .func_wrap(IMPORT_MODULE, "write", write)?;
    Ok(())
}

fn call(
    mut caller: Caller<HostState>,
    request: u32,
    request_len: u32,
    body: u32,
    body_len: u32,
) -> wasmtime::Result<i64> {
    let (memory, host) = HostState::memory_and_state(&mut caller)?;
    let request = &memory[host.guest_range(memory, request, request_len)?];
    let body = host.guest_range(memory, body, body_len)?;
    host.check_size(request)?;
    let parsed_bytes = u64::from(request_len.saturating_sub(FREE_REQUEST_BYTES)) * REQUEST_GROWTH;
    host.sandbox.limiter.reserve(parsed_bytes)?;
    let request = host.parse(request)?;
    let globals = match request {
        Request::Fail(failure) => return Err(ReportedFailure(failure).into()),
        Request::Backtrace => {
            let lines = describe_backtrace(&WasmBacktrace::capture(&caller));
            return caller.data_mut().reply_with(Ok(lines.into()), parsed_bytes);
        }
        Request::RunAction(_) => host.globals.clone(),
        _ => Vec::new(),
    };
    let globals = globals.iter().map(|global| global_bits(global.get(&mut caller))).collect();

    let (memory, host) = HostState::memory_and_state(&mut caller)?;
    let (clock_nanos, descriptors_in_use) = (host.wasi.clock.now(), host.wasi.descriptors_in_use());
    let image = InstanceImage { memory, globals, clock_nanos, descriptors_in_use };
    host.sampler.iter_mut().for_each(|sampler| sampler.label_request(&request));
    let reply = host.handle_request(request, &memory[body], image);
    if let (Some(sampler), Ok(reply)) = (&mut host.sampler, &reply) {
        sampler.label_opened_stream(reply, &mut host.streams);
    }
    host.reply_with(reply, parsed_bytes)
}

fn reply(mut caller: Caller<HostState>, buffer: u32, len: u32) -> wasmtime::Result<()> {
    let (memory, host) = HostState::memory_and_state(&mut caller)?;
    let buffer = host.guest_range(memory, buffer, len)?;
    if buffer.len() != host.reply.len() {
        return Err(host
            .cancel_for_abi_misuse("a reply was asked for with the wrong length")
            .into());
    }
    memory[buffer].copy_from_slice(&std::mem::take(&mut host.reply));
    Ok(())
}

fn read(
    mut caller: Caller<HostState>,
    stream: u32,
    buffer: u32,
    len: u32,
) -> wasmtime::Result<i64> {
    let (memory, host) = HostState::memory_and_state(&mut caller)?;
    let buffer = host.guest_range(memory, buffer, len)?;
    let buffer = &mut memory[buffer];
    host.label_stream_use(StreamId(stream));
    let cancel_token = &host.sandbox.limiter.cancel_token;
    let result =
        match (host.streams.get(StreamId(stream)), &host.replay) {
            (Some(file @ (OpenStream::Input(_) | OpenStream::Replayed(_))), Some(replay)) => {
                replay.read(&mut host.sandbox.access, (StreamId(stream), file), buffer)
            }
            (Some(OpenStream::Input(file)), None) => file.read(buffer).inspect(|&read| {
                host.input_bytes += if read <= buffer.len() { read as u64 } else { 0 };
            }),
            (Some(OpenStream::Reading(blocks)), _) => {
                blocks.read(buffer).map_err(|fault| cancel_token.cancel_with(fault))
            }
            _ => Err(cancel_token
                .cancel_for_abi_misuse(format!("stream {stream} is not open for reading"))),
        };
    host.return_to_guest(result)
}

fn write(
    mut caller: Caller<HostState>,
    stream: u32,
    channel: u32,
    frame: u32,
    len: u32,
) -> wasmtime::Result<i64> {
    let (memory, host) = HostState::memory_and_state(&mut caller)?;
    let frame = &memory[host.guest_range(memory, frame, len)?];
    host.label_stream_use(StreamId(stream));
    let cancel_token = &host.sandbox.limiter.cancel_token;
    let result = match host.streams.get(StreamId(stream)) {
        _ if frame.is_empty() => Err(cancel_token.cancel_for_abi_misuse("a frame is empty")),
        Some(OpenStream::Output(file)) => file.write(frame),
        Some(OpenStream::Writing(block, _)) => {
            block.write(0, frame).map_err(|fault| cancel_token.cancel_with(fault))
        }
        _ => host
            .role
            .write(StreamId(stream), channel, frame)
            .map_err(|fault| cancel_token.cancel_with(fault)),
    };
    host.return_to_guest(result.map(|()| 0))
}

impl HostState {
    fn guest_range(&self, memory: &[u8], pointer: u32, len: u32) -> Result<Range<usize>, Fault> {
        guest_range(memory, pointer, len)
            .ok_or_else(|| self.cancel_for_abi_misuse("a pointer lies outside its memory"))
    }

    fn label_stream_use(&mut self, stream: StreamId) {
        if let Some(sampler) = &mut self.sampler {
            sampler.label_stream_use(stream, self.streams.get(stream).as_deref());
        }
    }

    fn cancel_for_abi_misuse(&self, what: impl std::fmt::Display) -> Fault {
        self.sandbox.limiter.cancel_token.cancel_for_abi_misuse(what)
    }

    fn check_size(&self, json: &[u8]) -> Result<(), Fault> {
        let limit = self.sandbox.job.limits.plan_mb;
        if json.len() as u64 > mib_to_bytes(limit) {
            let what = format!("an action's lineage or another request has {} bytes", json.len());
            return Err(over_limit(FaultCode::PlanTooLarge, what, "plan_mb", limit));
        }
        Ok(())
    }

    fn parse(&self, json: &[u8]) -> Result<Request, Fault> {
        serde_json::from_slice(json).map_err(|error| {
            let error = sanitize_for_storage(&error.to_string(), 500);
            self.cancel_for_abi_misuse(format!(
                "a request cannot be read, so the SDK may be too new: {error}"
            ))
        })
    }

    fn handle_request(
        &mut self,
        request: Request,
        body: &[u8],
        image: InstanceImage,
    ) -> Result<Value, Fault> {
        match request {
            Request::JobInfo => serde_json::to_value(&self.sandbox.job.info).map_err(internal),
            Request::Data(request) => {
                let access = &mut self.sandbox.access;
                let answer = match &mut self.replay {
                    Some(replay) => replay.data_request(access, request, body)?,
                    None => access.handle(request, body)?.into(),
                };
                match answer {
                    GuestReply::Reply(reply) => Ok(reply),
                    GuestReply::Stream(stream) => self.streams.reply_with(stream),
                }
            }
            Request::Finish(id) if matches!(self.streams.get(id), Some(OpenStream::Output(_))) => {
                match self.streams.take(id) {
                    Some(OpenStream::Output(sink)) => sink.finish(),
                    _ => Ok(Value::Null),
                }
            }
            // An id that is not open is no misuse: a task may drop a handle that the driver made.
            Request::Close(id) => {
                self.streams.take(id);
                Ok(Value::Null)
            }
            request => self
                .role
                .request(request, RequestContext { body, streams: &mut self.streams, image }),
        }
    }

    /// Ends a request, for which `reserved_bytes` were set aside.
    fn reply_with(
        &mut self,
        reply: Result<Value, Fault>,
        reserved_bytes: u64,
    ) -> wasmtime::Result<i64> {
        let result = reply.and_then(|reply| {
            self.reply = serde_json::to_vec(&reply).map_err(internal)?;
            Ok(self.reply.len())
        });
        self.sandbox.limiter.release(reserved_bytes);
        self.return_to_guest(result)
    }

    /// Returns a length or a fault to the guest, unless the sandbox is cancelled.
    fn return_to_guest(&mut self, result: Result<usize, Fault>) -> wasmtime::Result<i64> {
        self.sandbox.limiter.check()?;
        match result {
            Ok(len) => Ok(len as i64),
            Err(fault) => {
                self.reply = serde_json::to_vec(&fault)?;
                self.last_fault_returned = Some(fault);
                Ok(-(self.reply.len() as i64))
            }
        }
    }
}
