//! The host function that a profiled module calls when the profiler's clock has moved.

use wasmtime::{Caller, Linker, WasmBacktrace};

use super::{HostState, PROFILER_MODULE, SAMPLE_IMPORT, SamplePoint};

pub(super) fn link(linker: &mut Linker<HostState>) -> wasmtime::Result<()> {
    linker.func_wrap(PROFILER_MODULE, SAMPLE_IMPORT, sample).map(drop)
}

/// Returns the clock's reading, for the guest to compare with.
fn sample(mut caller: Caller<HostState>, point: u32) -> u32 {
    let HostState { sampler, sandbox, .. } = caller.data();
    let Some(sampler) = sampler else {
        // Drivers are not sampled.
        return sandbox.job.profiler.as_ref().map_or(0, |profiler| profiler.clock.ticks());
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
