//! One run of guest code, a driver's or a task's, in a fresh wasmtime instance.

mod abi;
mod backtrace;
mod console;
mod failure;
mod guest_stderr;
mod host_state;
pub(crate) mod imports;
mod instance;
mod interrupt;
mod job_context;
#[allow(unsafe_code)]
mod mapping;
mod memory;
mod memory_limiter;
mod memory_pool;
mod page_map;
mod profiler;
mod replay;
mod runtime;
mod sample_import;
mod sampler;
mod snapshot;
mod streams;
mod wasi;

use std::sync::Arc;

use wisk_data::DataAccess;

pub use backtrace::is_library_function;
use host_state::{HostState, guest_range};
pub(crate) use host_state::{RequestContext, SandboxRole};
pub(crate) use instance::{EntryPoint, MAIN_EXPORT};
pub(crate) use interrupt::InterruptHandle;
pub(crate) use job_context::JobContext;
pub use mapping::check_address_space;
pub(crate) use memory_limiter::MemoryLimiter;
pub(crate) use memory_pool::MemoryPool;
pub(crate) use profiler::{MAX_TICKS, Profiler};
pub(crate) use runtime::{CompiledModule, FEATURES, WasmRuntime, thread_stack_bytes, wasm_engine};
pub(crate) use sampler::{CLOCK_IMPORT, PROFILER_MODULE, SAMPLE_IMPORT, SamplePoint};
pub(crate) use snapshot::{InstanceImage, Snapshot, SnapshotFile, SnapshotManifest};
pub(crate) use streams::{OpenStream, StreamTable};

pub(crate) struct Sandbox {
    pub job: Arc<JobContext>,
    pub limiter: Arc<MemoryLimiter>,
    pub interrupt: Arc<InterruptHandle>,
    pub access: DataAccess,
    /// Together with the job's seed, this decides the guest's random bytes.
    pub random_stream: [u32; 3],
}
