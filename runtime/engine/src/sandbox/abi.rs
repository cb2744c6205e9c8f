//! The host's side of wisk's ABI. Every pointer, length and id from the guest is checked here.

use std::ops::Range;

use serde_json::Value;
use wasmtime::{Caller, Linker, WasmBacktrace};
use wasmtime_wasi::HostMonotonicClock;
use wisk_abi::{Fault, FaultCode, IMPORT_MODULE, Request, StreamId};
use wisk_data::Meter;

use super::failure::{self, Reported};
use super::replay::Answer;
use super::snapshot::bits_of;
use super::{Call, Guest, Image, Stream, span};
use crate::fault::{internal, over_limit, storable};
use crate::limits::mib;

/// A request may take this many times its size in the host, once it is parsed…
const REQUEST_GROWTH: u64 = 16;
/// …but this much of it is free, so that a guest with no memory left can still say so.
const FREE_REQUEST_BYTES: u32 = 64 << 10;

pub(super) fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    linker
        .func_wrap(IMPORT_MODULE, "call", call)?
        .func_wrap(IMPORT_MODULE, "reply", reply)?
        .func_wrap(IMPORT_MODULE, "read", read)?
        .func_wrap(IMPORT_MODULE, "write", write)?;
    Ok(())
}

fn call(
    mut caller: Caller<Guest>,
    request: u32,
    request_len: u32,
    body: u32,
    body_len: u32,
) -> wasmtime::Result<i64> {
    let (memory, guest) = Guest::split(&mut caller)?;
    let request = &memory[guest.span(memory, request, request_len)?];
    let body = guest.span(memory, body, body_len)?;
    guest.check_size(request)?;
    let parsed_bytes = u64::from(request_len.saturating_sub(FREE_REQUEST_BYTES)) * REQUEST_GROWTH;
    guest.sandbox.allowance.reserve(parsed_bytes)?;
    let request = guest.parse(request)?;
    let globals = match request {
        Request::Fail(failure) => return Err(Reported(failure).into()),
        Request::Backtrace => {
            let lines = failure::describe_backtrace(&WasmBacktrace::capture(&caller));
            return caller.data_mut().reply_with(Ok(lines.into()), parsed_bytes);
        }
        Request::RunAction(_) => guest.globals.clone(),
        _ => Vec::new(),
    };
    let globals = globals.iter().map(|global| bits_of(global.get(&mut caller))).collect();

    let (memory, guest) = Guest::split(&mut caller)?;
    let (clock_nanos, descriptors_in_use) =
        (guest.wasi.clock.now(), guest.wasi.descriptors_in_use());
    let image = Image { memory, globals, clock_nanos, descriptors_in_use };
    guest.sampler.iter_mut().for_each(|sampler| sampler.note_request(&request));
    let reply = guest.perform(request, &memory[body], image);
    if let (Some(sampler), Ok(reply)) = (&mut guest.sampler, &reply) {
        sampler.note_reply(reply, &mut guest.streams);
    }
    guest.reply_with(reply, parsed_bytes)
}

fn reply(mut caller: Caller<Guest>, buffer: u32, len: u32) -> wasmtime::Result<()> {
    let (memory, guest) = Guest::split(&mut caller)?;
    let buffer = guest.span(memory, buffer, len)?;
    if buffer.len() != guest.reply.len() {
        return Err(guest.misuse("a reply was asked for with the wrong length").into());
    }
    memory[buffer].copy_from_slice(&std::mem::take(&mut guest.reply));
    Ok(())
}

fn read(mut caller: Caller<Guest>, stream: u32, buffer: u32, len: u32) -> wasmtime::Result<i64> {
    let (memory, guest) = Guest::split(&mut caller)?;
    let buffer = guest.span(memory, buffer, len)?;
    let buffer = &mut memory[buffer];
    guest.note_use_of(StreamId(stream));
    let stop = &guest.sandbox.allowance.stop;
    let result = match (guest.streams.get(StreamId(stream)), &guest.replay) {
        (Some(file @ (Stream::Input(_) | Stream::Replayed(_))), Some(replay)) => {
            replay.read(&mut guest.sandbox.access, (StreamId(stream), file), buffer)
        }
        (Some(Stream::Input(file)), None) => file.read(buffer).inspect(|&read| {
            guest.input_bytes += if read <= buffer.len() { read as u64 } else { 0 };
        }),
        (Some(Stream::Reading(blocks)), _) => {
            blocks.read(buffer).map_err(|fault| stop.raise(fault))
        }
        _ => Err(stop.misuse(format!("stream {stream} is not open for reading"))),
    };
    guest.answer(result)
}

fn write(
    mut caller: Caller<Guest>,
    stream: u32,
    channel: u32,
    frame: u32,
    len: u32,
) -> wasmtime::Result<i64> {
    let (memory, guest) = Guest::split(&mut caller)?;
    let frame = &memory[guest.span(memory, frame, len)?];
    guest.note_use_of(StreamId(stream));
    let stop = &guest.sandbox.allowance.stop;
    let result = match guest.streams.get(StreamId(stream)) {
        _ if frame.is_empty() => Err(stop.misuse("a frame is empty")),
        Some(Stream::Output(file)) => file.write(frame),
        Some(Stream::Writing(block, _)) => block.write(0, frame).map_err(|fault| stop.raise(fault)),
        _ => guest.role.write(StreamId(stream), channel, frame).map_err(|fault| stop.raise(fault)),
    };
    guest.answer(result.map(|()| 0))
}

impl Guest {
    fn span(&self, memory: &[u8], pointer: u32, len: u32) -> Result<Range<usize>, Fault> {
        span(memory, pointer, len).ok_or_else(|| self.misuse("a pointer lies outside its memory"))
    }

    fn note_use_of(&mut self, stream: StreamId) {
        if let Some(sampler) = &mut self.sampler {
            sampler.note_use_of(stream, self.streams.get(stream).as_deref());
        }
    }

    fn misuse(&self, what: impl std::fmt::Display) -> Fault {
        self.sandbox.allowance.stop.misuse(what)
    }

    fn check_size(&self, json: &[u8]) -> Result<(), Fault> {
        let limit = self.sandbox.attempt.limits.plan_mb;
        if json.len() as u64 > mib(limit) {
            let what = format!("an action's lineage or another request has {} bytes", json.len());
            return Err(over_limit(FaultCode::PlanTooLarge, what, "plan_mb", limit));
        }
        Ok(())
    }

    fn parse(&self, json: &[u8]) -> Result<Request, Fault> {
        serde_json::from_slice(json).map_err(|error| {
            let error = storable(&error.to_string(), 500);
            self.misuse(format!("a request cannot be read, so the SDK may be too new: {error}"))
        })
    }

    fn perform(&mut self, request: Request, body: &[u8], image: Image) -> Result<Value, Fault> {
        match request {
            Request::JobInfo => serde_json::to_value(&self.sandbox.attempt.info).map_err(internal),
            Request::Data(request) => {
                let access = &mut self.sandbox.access;
                let answer = match &mut self.replay {
                    Some(replay) => replay.data_request(access, request, body)?,
                    None => access.handle(request, body)?.into(),
                };
                match answer {
                    Answer::Reply(reply) => Ok(reply),
                    Answer::Stream(stream) => self.streams.reply_with(stream),
                }
            }
            Request::Finish(id) if matches!(self.streams.get(id), Some(Stream::Output(_))) => {
                match self.streams.take(id) {
                    Some(Stream::Output(sink)) => sink.finish(),
                    _ => Ok(Value::Null),
                }
            }
            // An id that is not open is no misuse: a task may drop a handle that the driver made.
            Request::Close(id) => {
                self.streams.take(id);
                Ok(Value::Null)
            }
            request => self.role.request(request, Call { body, streams: &mut self.streams, image }),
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
        self.sandbox.allowance.release(reserved_bytes);
        self.answer(result)
    }

    /// Gives the guest a length or a fault, unless it must stop.
    fn answer(&mut self, result: Result<usize, Fault>) -> wasmtime::Result<i64> {
        self.sandbox.allowance.check()?;
        match result {
            Ok(len) => Ok(len as i64),
            Err(fault) => {
                self.reply = serde_json::to_vec(&fault)?;
                self.last_answered = Some(fault);
                Ok(-(self.reply.len() as i64))
            }
        }
    }
}
