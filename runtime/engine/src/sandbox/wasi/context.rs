//! What `wasmtime-wasi` is given for one sandbox.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures::executor::block_on;
use parking_lot::Mutex;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::p1::types::{Fdflags, Lookupflags, Oflags, Rights};
use wasmtime_wasi::p1::wasi_snapshot_preview1::WasiSnapshotPreview1;
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamError, StreamResult};
use wasmtime_wasi::{FsPerms, HostMonotonicClock, WasiCtxBuilder, WasiView, async_trait};
use wiggle::{GuestMemory, GuestPtr};
use wisk_abi::Fault;

use crate::cancellation::CancelToken;
use crate::fault::io;
use crate::sandbox::console::{Console, MAX_LINE_BYTES};
use crate::sandbox::{JobContext, Sandbox};

pub(super) const FIRST_FILE: i32 = 3;
const PROGRAM_NAME: &str = "job";
/// Each open file takes one of the worker's own descriptors.
const MAX_OPEN_FILES: u32 = 128;
/// Stdin, stdout, stderr and the folder of attached files.
const ALWAYS_OPEN: u32 = 4;

pub(in crate::sandbox) struct WasiState {
    pub clock: MonotonicClock,
    pub console: Arc<Mutex<Console>>,
    /// Made at the first call, since many tasks make none.
    context: Option<Box<WasiP1Ctx>>,
    open_files: u32,
    peak_open_files: u32,
    drivers_descriptors: u32,
}

/// A task's clock continues from its driver's, so that an `Instant` which a closure captured stays
/// in the past.
#[derive(Clone, Copy)]
pub(in crate::sandbox) struct MonotonicClock {
    started: Instant,
    nanos_at_start: u64,
}

impl WasiState {
    /// `drivers_descriptors` is what [`Self::descriptors_in_use`] said when the snapshot was taken.
    pub fn new(clock_nanos: u64, drivers_descriptors: u32) -> Self {
        Self {
            clock: MonotonicClock { started: Instant::now(), nanos_at_start: clock_nanos },
            console: Arc::default(),
            context: None,
            open_files: 0,
            peak_open_files: 0,
            drivers_descriptors,
        }
    }

    /// How many of the lowest descriptors may stand for a file that is open.
    pub fn descriptors_in_use(&self) -> u32 {
        if self.open_files == 0 { 0 } else { self.peak_open_files }
    }

    pub(super) fn file_opened(&mut self) {
        self.open_files += 1;
        self.peak_open_files = self.peak_open_files.max(self.open_files);
    }

    pub(super) fn file_closed(&mut self) {
        self.open_files = self.open_files.saturating_sub(1);
    }

    pub(super) fn context(&mut self, sandbox: &Sandbox) -> Result<&mut WasiP1Ctx, Fault> {
        let context = match self.context.take() {
            Some(context) => context,
            None => Box::new(self.build(sandbox).map_err(io("open the attached files"))?),
        };
        Ok(self.context.insert(context))
    }

    fn build(&self, sandbox: &Sandbox) -> wasmtime::Result<WasiP1Ctx> {
        let job = &sandbox.job;
        let output = |is_stderr| ConsoleStream {
            console: Arc::clone(&self.console),
            job: Arc::clone(job),
            cancel_token: sandbox.limiter.cancel_token.clone(),
            is_stderr,
        };
        let mut builder = WasiCtxBuilder::new();
        builder
            .allow_blocking_current_thread(true)
            .arg(PROGRAM_NAME)
            .args(&job.spec.args)
            .envs(&job.spec.env.iter().chain(job.spec.secrets.variables()).collect::<Vec<_>>())
            .stdout(output(false))
            .stderr(output(true))
            .monotonic_clock(self.clock)
            .secure_random(SeededBytes::new(job.spec.seed, sandbox.random_stream));
        if let Some(attachments) = &job.attachments {
            builder.preopened_dir(attachments.folder(), "/", FsPerms::ReadOnly)?;
        }
        let mut context = builder.build_p1();
        let capacity = ALWAYS_OPEN + self.drivers_descriptors + MAX_OPEN_FILES;
        context.ctx().table.set_max_capacity(capacity as usize);
        (0..self.drivers_descriptors).try_for_each(|_| occupy_descriptor(&mut context))?;
        Ok(context)
    }
}

/// A `File` that a closure captured is only a number. If a task's own file got that number, reading
/// one would silently read the other. So the number is given to a folder, which cannot be read.
fn occupy_descriptor(context: &mut WasiP1Ctx) -> wasmtime::Result<()> {
    let mut path = *b".";
    context.set_hostcall_fuel(path.len());
    block_on(context.path_open(
        &mut GuestMemory::Unshared(&mut path),
        FIRST_FILE.into(),
        Lookupflags::empty(),
        GuestPtr::new((0, 1)),
        Oflags::DIRECTORY,
        Rights::empty(),
        Rights::empty(),
        Fdflags::empty(),
    ))?;
    Ok(())
}

impl HostMonotonicClock for MonotonicClock {
    fn resolution(&self) -> u64 {
        1
    }

    fn now(&self) -> u64 {
        self.nanos_at_start.saturating_add(self.started.elapsed().as_nanos() as u64)
    }
}

/// Random bytes that follow from the job's seed, so that a task which runs again gets the same ones.
struct SeededBytes {
    stream: blake3::OutputReader,
    block: [u8; 64],
    used: usize,
}

impl SeededBytes {
    fn new(seed: u64, stream: [u32; 3]) -> Self {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&seed.to_le_bytes());
        hasher.update(stream.map(u32::to_le_bytes).as_flattened());
        Self { stream: hasher.finalize_xof(), block: [0; 64], used: 64 }
    }

    fn next_byte(&mut self) -> u8 {
        if self.used == self.block.len() {
            self.stream.fill(&mut self.block);
            self.used = 0;
        }
        self.used += 1;
        self.block[self.used - 1]
    }
}

/// `wasmtime-wasi` draws a whole number for each random byte and keeps the lowest byte. So each
/// number here is one byte of the stream, which keeps a seed's bytes the same as in earlier
/// releases.
impl rand::TryRng for SeededBytes {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(self.next_byte().into())
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(self.next_byte().into())
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        bytes.fill_with(|| self.next_byte());
        Ok(())
    }
}

/// Stdout or stderr.
#[derive(Clone)]
struct ConsoleStream {
    console: Arc<Mutex<Console>>,
    job: Arc<JobContext>,
    cancel_token: CancelToken,
    is_stderr: bool,
}

impl IsTerminal for ConsoleStream {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for ConsoleStream {
    /// Only WASI 0.3 asks for this.
    fn async_stream(&self) -> Box<dyn tokio::io::AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }

    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }
}

impl OutputStream for ConsoleStream {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        let write = |()| self.console.lock().write(&bytes, self.is_stderr, &self.job);
        let written = self.cancel_token.check().and_then(write);
        written.map_err(|fault| StreamError::Trap(self.cancel_token.cancel_with(fault).into()))
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(MAX_LINE_BYTES)
    }
}

#[async_trait]
impl Pollable for ConsoleStream {
    async fn ready(&mut self) {}
}
