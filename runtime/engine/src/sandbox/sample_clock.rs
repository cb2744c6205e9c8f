//! The profiler's clock, which a guest can read without calling the host.
//!
//! Its reading is the size of a shared memory whose pages are one byte long. Growing one is the safe
//! way for another thread to change what running code sees. No guest can address its contents.

use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use wasmtime::{Engine, MemoryTypeBuilder, SharedMemory};
use wisk_abi::Fault;

use crate::fault::io;

pub(super) const TICK: Duration = Duration::from_millis(10);
/// Over a year.
pub(crate) const MOST_TICKS: u64 = u32::MAX as u64 - 1;

/// Runs until it is dropped.
pub(crate) struct SampleClock {
    pub(super) memory: SharedMemory,
    _keeps_ticking: Sender<()>,
}

impl SampleClock {
    pub(super) fn start(engine: &Engine) -> Result<Self, Fault> {
        const DOING: &str = "start the profiler's clock";
        let mut kind = MemoryTypeBuilder::new();
        kind.shared(true).page_size_log2(0).min(0).max(Some(MOST_TICKS));
        let memory = kind.build().and_then(|kind| SharedMemory::new(engine, kind));
        let memory = memory.map_err(io(DOING))?;
        let (grown, (sender, dropped)) = (memory.clone(), crossbeam_channel::bounded(0));
        let ticker = thread::Builder::new().name("profiler".into());
        ticker.spawn(move || tick(&grown, &dropped)).map_err(io(DOING))?;
        Ok(Self { memory, _keeps_ticking: sender })
    }

    pub(super) fn ticks(&self) -> u32 {
        self.memory.data_size() as u32
    }
}

fn tick(memory: &SharedMemory, dropped: &Receiver<()>) {
    let mut last = Instant::now();
    while dropped.recv_deadline(last + TICK) == Err(RecvTimeoutError::Timeout) {
        // On a busy machine this thread is late, and makes up for it.
        let ticks = last.elapsed().div_duration_f64(TICK) as u32;
        last += TICK * ticks;
        // If this fails, the profile only lacks samples.
        let _ = memory.grow(ticks.into());
    }
}
