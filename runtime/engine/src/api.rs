#![allow(unused)]
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use wisk_abi::Fault;
use wisk_data::{Ledger, Roots};

use crate::{Limits, Progress};

/// A module's SHA-256. Displays and parses as 64 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Digest(pub [u8; 32]);
impl Digest {
    pub fn of(wasm: &[u8]) -> Self {
        unimplemented!()
    }
}
impl std::fmt::Display for Digest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        unimplemented!()
    }
}
impl std::str::FromStr for Digest {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        unimplemented!()
    }
}

/// Says why a module cannot run, without compiling it. Blocks for milliseconds.
pub fn check_module(wasm: &[u8], limits: &Limits) -> Result<(), Fault> {
    unimplemented!()
}

/// The first argument with which the engine starts its own program to compile a module.
pub const COMPILER_ARGUMENT: &str = "compile-module";

/// The compiler process. `main` calls this first of all if its first argument is [`COMPILER_ARGUMENT`].
pub fn compiler_main() -> std::process::ExitCode {
    unimplemented!()
}

pub struct EngineConfig {
    /// This worker. `wisk run` is `local`, with no address.
    pub member: Member,
    /// The memory that sandboxes are admitted against. Three quarters of the machine's if absent.
    pub memory_mb: Option<u64>,
    /// The block store's memory, beyond which it uses the disk.
    pub block_memory_mb: u64,
    /// For blocks that overflow. They are unnamed files, so even a crash leaves none behind.
    pub scratch_dir: PathBuf,
    /// For compiled modules. Engines on one machine may share it.
    pub cache_dir: PathBuf,
    pub roots: Roots,
    pub limits: Limits,
    /// How to reach other workers, if there can be any.
    pub network: Option<Arc<dyn Network>>,
}

/// A worker that runs tasks and serves blocks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// New for each process.
    pub id: String,
    /// Whatever the [`Network`] needs to reach it.
    pub address: String,
    pub slots: u32,
    /// It still serves blocks, but takes no new tasks.
    pub draining: bool,
}

/// Carries the engines' messages between workers.
pub trait Network: Send + Sync {
    /// Passes `request` to [`Engine::serve_peer`] at `address`. It may take as long as a task does,
    /// so only connecting may time out. Dropping the future must drop the peer's too.
    fn call(&self, address: &str, request: Bytes) -> BoxFuture<'static, Result<Bytes, String>>;
    /// Where the futures run.
    fn runtime(&self) -> &tokio::runtime::Handle;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AttemptId {
    pub job: i64,
    pub attempt: i32,
}

/// One attempt of a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobSpec {
    pub id: AttemptId,
    /// Whose data root the job sees and whose share of the slots it takes. With none it sees the
    /// whole root.
    pub tenant: Option<String>,
    /// The most slots that the tenant may hold on each worker.
    pub tenant_slots: Option<u32>,
    /// Names the attempt's staged output; see [`wisk_data::Caller::staging`].
    pub staging: String,
    pub module: Digest,
    /// Without the program's name.
    pub args: Vec<String>,
    pub seed: u64,
    /// For each sandbox. Cut down to the operator's ceiling.
    pub memory_mb: Option<u64>,
    /// Cut down to the operator's ceiling.
    pub timeout: Option<Duration>,
}

/// What an attempt needs from whoever started it. Called on the driver's own thread, so it may block.
pub trait JobHost: Ledger {
    /// Asked only if the module is not in the cache.
    fn load_module(&self) -> Result<Vec<u8>, Fault>;
}

/// How an attempt ended.
#[derive(Debug)]
pub enum Outcome {
    /// Each row is one line of valid JSON.
    Succeeded { rows: Vec<String> },
    /// Another attempt would fail too.
    Failed(Fault),
    /// The cluster's fault, so another attempt may succeed.
    Retry(Fault),
    /// By [`JobHandle::stop`].
    Stopped,
}

/// A running attempt. Dropping it stops the attempt.
pub struct JobHandle {}
impl JobHandle {
    /// Resolves once the driver and its tasks here have stopped and the other workers have been told.
    /// Safe to drop and call again, as in `select!`, until it has resolved. Needs no runtime.
    pub async fn finished(&self) -> Outcome {
        unimplemented!()
    }
    /// Stops the compiler, the driver and every task on every worker.
    pub fn stop(&self) {
        unimplemented!()
    }
    /// Takes what changed. Call it now and then, and once more after the end.
    pub fn take_progress(&self) -> Progress {
        unimplemented!()
    }
}

/// What an engine is doing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub drivers: u32,
    pub running_tasks: u32,
    pub waiting_tasks: u32,
    pub block_memory_bytes: u64,
    pub block_disk_bytes: u64,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Engine {}
impl Engine {
    pub fn new(config: EngineConfig) -> Result<Self, Fault> {
        unimplemented!()
    }
    /// Starts the driver on a thread of its own, and returns at once.
    pub fn start_job(&self, spec: JobSpec, host: Arc<dyn JobHost>) -> JobHandle {
        unimplemented!()
    }
    /// The largest `memory_mb` that another driver could have now.
    pub fn driver_room_mb(&self) -> u64 {
        unimplemented!()
    }
    /// Gives the live workers, with or without this one. What ran or lay on any other counts as lost.
    pub fn set_members(&self, members: Vec<Member>) {
        unimplemented!()
    }
    /// Answers another engine's [`Network::call`].
    pub async fn serve_peer(&self, request: Bytes) -> Bytes {
        unimplemented!()
    }
    /// The attempts of other workers' drivers that have tasks or blocks here.
    pub fn guest_attempts(&self) -> Vec<AttemptId> {
        unimplemented!()
    }
    /// Stops such an attempt's tasks and frees its blocks. Drivers ask for this themselves, unless they die.
    pub fn drop_attempt(&self, id: AttemptId) {
        unimplemented!()
    }
    pub fn load(&self) -> Load {
        unimplemented!()
    }
}
