//! Runs wisk jobs: plans their actions, schedules their tasks and keeps them in sandboxes.
//!
//! It knows nothing of Postgres, HTTP or HAProxy, so `wisk run` and a cluster's workers share it.

mod admission;
mod attachments;
mod attempt;
mod attempt_registry;
mod blocks;
mod cancellation;
mod cluster;
mod digest;
mod driver;
mod engine;
mod executor;
mod fault;
mod inputs;
mod job;
mod journal;
mod limits;
mod log;
mod module;
mod parallelism;
mod peer;
mod peer_server;
mod plan;
mod profile;
mod progress;
mod resources;
mod sandbox;
mod scheduler;
mod secrets;
mod task;
mod worker_env;

pub use admission::ClaimCapacity;
pub use cluster::{Network, WorkerInfo};
pub use digest::Digest;
pub use driver::{AttemptResult, JobHandle, JobHost, ResultPiece, ResultRows};
pub use engine::{Engine, EngineConfig, EngineLoad};
pub(crate) use inputs::check_file_name;
pub use inputs::{MAX_ATTACHED_BYTES, check_env, check_files};
pub use job::{AttemptId, JobSpec, TenantCeilings};
pub use journal::{JournalStore, JournalWriter};
pub use limits::Limits;
pub use module::{COMPILER_ARGUMENT, check_module, compiler_main};
pub use parallelism::Parallelism;
pub use profile::StackTime;
pub use progress::{
    ActionReport, OperatorReport, ProgressUpdate, RunMetrics, RunState, StageReport, TaskReport,
};
pub use sandbox::check_address_space;
pub use sandbox::is_library_function;
pub use secrets::{JobSecrets, MAX_SECRET_BYTES, check_secret_name, check_secret_value};
pub use wisk_abi::{Fault, FaultCode};
