//! Samples one task of a job that is profiled.
//!
//! The guest calls the host at the first [`SamplePoint`] after each tick of the clock. The ticks since
//! the last sample then go to the call stack in which they passed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use wasmtime::{Caller, FrameInfo, Linker, WasmBacktrace};
use wisk_abi::{Fault, IMPORT_MODULE, RESULT_STAGE, Request, StreamId};

use super::failure::{LONGEST_FRAME, demangle};
use super::sample_clock::{SampleClock, TICK};
use super::{Guest, Interrupt, Program, Stream, Streams};
use crate::fault::storable;
use crate::profile::Profile;

/// What a rewritten module imports. An uploaded one may not.
pub(crate) const PROFILER_MODULE: &str = "wisk_profiler";
pub(crate) const SAMPLE_IMPORT: &str = "sample";
pub(crate) const CLOCK_IMPORT: &str = "clock";

/// The work on only this many of a task's latest streams is named exactly.
const MOST_STREAMS: usize = 4096;

/// Where a guest looks at the clock, which says what it did since it last looked.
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
    const ALL: [Self; 5] =
        [Self::Entry, Self::Exit, Self::AfterWiskCall, Self::AfterSleep, Self::AfterWasiCall];

    pub fn after_import(module: &str, name: &str) -> Self {
        match (module, name) {
            (IMPORT_MODULE, _) => Self::AfterWiskCall,
            (_, "poll_oneoff") => Self::AfterSleep,
            _ => Self::AfterWasiCall,
        }
    }
}

/// What the tasks of one attempt share on one worker.
pub(crate) struct Profiler {
    pub(super) clock: SampleClock,
    /// Beside the driver, the job's profile. Elsewhere, what is yet to be sent to it.
    pub profile: Arc<Mutex<Profile>>,
}

impl Profiler {
    pub fn start(program: &Program, profile: Arc<Mutex<Profile>>) -> Result<Arc<Self>, Fault> {
        Ok(Arc::new(Self { clock: SampleClock::start(program.engine())?, profile }))
    }
}

pub(super) struct Sampler {
    profiler: Arc<Profiler>,
    interrupt: Arc<Interrupt>,
    stage: u32,
    /// The clock's reading at the last sample.
    ticks: u32,
    /// How much of the task's time without a slot is in the profile.
    paused: Duration,
    /// The frame for the guest's latest call of wisk's ABI.
    host_work: &'static str,
    /// The frames for writing the task's own output, and for using each stream of blocks.
    output_work: &'static str,
    stream_work: BTreeMap<u32, &'static str>,
}

pub(super) fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    linker.func_wrap(PROFILER_MODULE, SAMPLE_IMPORT, sample).map(drop)
}

/// Returns the clock's reading, for the guest to compare with.
fn sample(mut caller: Caller<Guest>, point: u32) -> u32 {
    let Guest { sampler, sandbox, .. } = caller.data();
    let Some(sampler) = sampler else {
        // Drivers are not sampled.
        return sandbox.attempt.profiler.as_ref().map_or(0, |profiler| profiler.clock.ticks());
    };
    let (skipped, host_work) = match SamplePoint::ALL.get(point as usize) {
        Some(SamplePoint::Entry) => (1, None),
        Some(SamplePoint::Exit) | None => (0, None),
        Some(SamplePoint::AfterWiskCall) => (0, Some(sampler.host_work)),
        Some(SamplePoint::AfterSleep) => (0, Some("[sleep]")),
        Some(SamplePoint::AfterWasiCall) => (0, Some("[print, or other WASI]")),
    };
    if sampler.profiler.clock.ticks() == sampler.ticks {
        return sampler.ticks;
    }
    let backtrace = WasmBacktrace::capture(&caller);
    let calls = backtrace.frames().get(skipped..).unwrap_or_default();
    let host_work = host_work.or(calls.is_empty().then_some("[start the sandbox]"));
    caller.data_mut().sampler.as_mut().map_or(0, |sampler| sampler.record(calls, host_work))
}

impl Sampler {
    pub fn new(
        profiler: &Arc<Profiler>,
        interrupt: &Arc<Interrupt>,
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

    pub fn note_request(&mut self, request: &Request) {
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

    /// A stream of blocks keeps the name of the request that opened it.
    pub fn note_reply(&mut self, reply: &Value, streams: &mut Streams) {
        let id = reply.as_u64().and_then(|id| u32::try_from(id).ok());
        if let Some(id) = id
            && let Some(Stream::Reading(_) | Stream::Writing(..)) = streams.get(StreamId(id))
        {
            self.stream_work.entry(id).or_insert(self.host_work);
        }
        if self.stream_work.len() > MOST_STREAMS {
            self.stream_work.pop_first();
        }
    }

    /// For a read or a write. Only the task's own output is no open stream.
    pub fn note_use_of(&mut self, id: StreamId, stream: Option<&Stream>) {
        self.host_work = match stream {
            None => self.output_work,
            Some(Stream::Input(_)) => "[read input]",
            Some(Stream::Output(_)) => "[write output]",
            Some(_) => self.stream_work.get(&id.0).unwrap_or(&"[read or write blocks]"),
        };
    }

    /// A guest that was stopped, or that trapped, has passed no point since it entered its last function.
    pub fn note_error(&mut self, error: &wasmtime::Error) {
        if let Some(backtrace) = error.downcast_ref::<WasmBacktrace>() {
            self.record(backtrace.frames(), None);
        }
    }

    pub fn finish(mut self) {
        self.record(&[], Some("[end the sandbox]"));
    }

    /// `calls` go from the innermost outwards. Returns the clock's reading.
    fn record(&mut self, calls: &[FrameInfo], host_work: Option<&str>) -> u32 {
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
        Some(name) => storable(&demangle(name), LONGEST_FRAME),
        // The rewrite's import comes before the module's own functions.
        None => format!("function {}", call.func_index().saturating_sub(1)),
    }
}
