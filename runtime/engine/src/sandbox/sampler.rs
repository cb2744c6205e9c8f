//! Samples one task of a job that is profiled.
//!
//! The guest calls the host at the first [`SamplePoint`] after each tick of the clock. The ticks since
//! the last sample then go to the call stack in which they passed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use wasmtime::{FrameInfo, WasmBacktrace};
use wisk_abi::{IMPORT_MODULE, RESULT_STAGE, Request, StreamId};

use super::backtrace::{MAX_FRAME_NAME_BYTES, demangle};
use super::profiler::{Profiler, TICK};
use super::{InterruptHandle, OpenStream, StreamTable};
use crate::fault::sanitize_for_storage;

/// The imports that the profiler's rewrite adds. An uploaded module may not use them.
pub(crate) const PROFILER_MODULE: &str = "wisk_profiler";
pub(crate) const SAMPLE_IMPORT: &str = "sample";
pub(crate) const CLOCK_IMPORT: &str = "clock";

/// Only this many of a task's latest streams keep a label of their own in the profile.
const MAX_STREAMS: usize = 4096;

/// A place where a guest reads the clock. It tells what the guest was doing since the previous reading.
#[derive(Clone, Copy)]
pub(crate) enum SamplePoint {
    /// At a function's start, so the time was its caller's.
    Entry,
    /// Before a function returns or calls the host.
    Exit,
    AfterWiskCall,
    AfterSleep,
    AfterWasiCall,
}

impl SamplePoint {
    pub const ALL: [Self; 5] =
        [Self::Entry, Self::Exit, Self::AfterWiskCall, Self::AfterSleep, Self::AfterWasiCall];

    pub fn after_import(module: &str, name: &str) -> Self {
        match (module, name) {
            (IMPORT_MODULE, _) => Self::AfterWiskCall,
            (_, "poll_oneoff") => Self::AfterSleep,
            _ => Self::AfterWasiCall,
        }
    }
}

pub(super) struct TaskSampler {
    pub profiler: Arc<Profiler>,
    interrupt: Arc<InterruptHandle>,
    stage: u32,
    /// The clock's reading at the last sample.
    pub ticks: u32,
    /// How much of the task's time without a slot is in the profile.
    paused: Duration,
    /// The label for the guest's latest call of wisk's ABI.
    pub host_work: &'static str,
    /// The labels for writing the task's own output, and for using each stream of blocks.
    output_work: &'static str,
    stream_work: BTreeMap<u32, &'static str>,
}

impl TaskSampler {
    pub fn new(
        profiler: &Arc<Profiler>,
        interrupt: &Arc<InterruptHandle>,
        stage: u32,
        shuffle: u32,
    ) -> Self {
        Self {
            profiler: Arc::clone(profiler),
            interrupt: Arc::clone(interrupt),
            stage,
            ticks: profiler.clock.ticks(),
            paused: interrupt.time_paused(),
            host_work: "",
            output_work: if shuffle == RESULT_STAGE { "[write result]" } else { "[write shuffle]" },
            stream_work: BTreeMap::new(),
        }
    }

    pub fn label_request(&mut self, request: &Request) {
        self.host_work = match request {
            Request::Data(_) => "[open files]",
            Request::ReadShuffle { .. } => "[read shuffle]",
            Request::ReadCache(_) => "[read cache]",
            Request::WriteCache(_) => "[write cache]",
            Request::ReadSpill(_) => "[read spill]",
            Request::CreateSpill => "[write spill]",
            Request::Finish(id) => self.stream_work.get(&id.0).unwrap_or(&"[write output]"),
            _ => "[other requests]",
        };
    }

    /// A stream of blocks keeps the label of the request that opened it.
    pub fn label_opened_stream(&mut self, reply: &Value, streams: &mut StreamTable) {
        let id = reply.as_u64().and_then(|id| u32::try_from(id).ok());
        if let Some(id) = id
            && let Some(OpenStream::Reading(_) | OpenStream::Writing(..)) =
                streams.get(StreamId(id))
        {
            self.stream_work.entry(id).or_insert(self.host_work);
        }
        if self.stream_work.len() > MAX_STREAMS {
            self.stream_work.pop_first();
        }
    }

    /// Labels a read or a write. `stream` is `None` only for the task's own output.
    pub fn label_stream_use(&mut self, id: StreamId, stream: Option<&OpenStream>) {
        self.host_work = match stream {
            None => self.output_work,
            Some(OpenStream::Input(_)) => "[read input]",
            Some(OpenStream::Output(_)) => "[write output]",
            Some(_) => self.stream_work.get(&id.0).unwrap_or(&"[read or write blocks]"),
        };
    }

    /// Takes a last sample when a guest is cancelled or traps, since it passed no sample point on
    /// the way out.
    pub fn sample_at_trap(&mut self, error: &wasmtime::Error) {
        if let Some(backtrace) = error.downcast_ref::<WasmBacktrace>() {
            self.record(backtrace.frames(), None);
        }
    }

    pub fn finish(mut self) {
        self.record(&[], Some("[end the sandbox]"));
    }

    /// `calls` go from the innermost outwards. Returns the clock's reading.
    pub fn record(&mut self, calls: &[FrameInfo], host_work: Option<&str>) -> u32 {
        let last = std::mem::replace(&mut self.ticks, self.profiler.clock.ticks());
        let elapsed = TICK * self.ticks.saturating_sub(last);
        let paused = self.interrupt.time_paused().saturating_sub(self.paused).min(elapsed);
        self.paused += paused;
        for (time, leaf) in [(elapsed - paused, host_work), (paused, Some("[wait for a slot]"))] {
            if !time.is_zero() {
                let frames = calls.iter().rev().map(name).chain(leaf.map(str::to_owned)).collect();
                self.profiler.profile.lock().add(self.stage, frames, time.as_micros() as u64);
            }
        }
        self.ticks
    }
}

fn name(call: &FrameInfo) -> String {
    match call.func_name() {
        Some(name) => sanitize_for_storage(&demangle(name), MAX_FRAME_NAME_BYTES),
        // The rewrite's import comes before the module's own functions.
        None => format!("function {}", call.func_index().saturating_sub(1)),
    }
}
