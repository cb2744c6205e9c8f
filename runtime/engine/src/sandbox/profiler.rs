//! The profiler of one attempt, and its clock, which a guest can read without calling the host.
//!
//! The clock's reading is the size of a shared memory whose pages are one byte long. Growing that
//! memory is the safe way for another thread to change what running code sees. No guest can address
//! its contents.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use parking_lot::Mutex;
use wasmtime::{Engine, MemoryTypeBuilder, SharedMemory};
use wisk_abi::Fault;

use crate::fault::io;
use crate::profile::JobProfile;

pub(super) const TICK: Duration = Duration::from_millis(10);
/// Enough for more than a year.
pub(crate) const MAX_TICKS: u64 = u32::MAX as u64 - 1;

/// The clock ticks until it is dropped.
pub(crate) struct SampleClock {
    pub(super) memory: SharedMemory,
    _keeps_ticking: Sender<()>,
}

impl SampleClock {
    pub(super) fn start(engine: &Engine) -> Result<Self, Fault> {
        const OPERATION: &str = "start the profiler's clock";
        let mut kind = MemoryTypeBuilder::new();
        kind.shared(true).page_size_log2(0).min(0).max(Some(MAX_TICKS));
        let memory = kind.build().and_then(|kind| SharedMemory::new(engine, kind));
        let memory = memory.map_err(io(OPERATION))?;
        let (grown, (sender, dropped)) = (memory.clone(), crossbeam_channel::bounded(0));
        let ticker = thread::Builder::new().name("profiler".into());
        ticker.spawn(move || tick(&grown, &dropped)).map_err(io(OPERATION))?;
        Ok(Self { memory, _keeps_ticking: sender })
    }

    pub(super) fn ticks(&self) -> u32 {
        self.memory.data_size() as u32
    }
}

/// What the tasks of one attempt share on one worker.
pub(crate) struct Profiler {
    pub(super) clock: SampleClock,
    /// On the driver's worker, this is the job's profile. On another, it is the samples not yet sent there.
    pub profile: Arc<Mutex<JobProfile>>,
}

impl Profiler {
    pub fn start(engine: &Engine, profile: Arc<Mutex<JobProfile>>) -> Result<Arc<Self>, Fault> {
        Ok(Arc::new(Self { clock: SampleClock::start(engine)?, profile }))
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
