//! Runs wisk jobs: plans their actions, schedules their tasks and keeps them in sandboxes.
//!
//! It knows nothing of Postgres, HTTP or HAProxy, so `wisk run` and a cluster's workers share it.

mod attempt;
mod blocks;
mod driver;
mod engine;
mod executor;
mod fault;
mod job;
mod limits;
mod log;
mod module;
mod parallelism;
mod peer;
mod plan;
mod progress;
mod sandbox;
mod scheduler;
mod stop;

pub use driver::JobHandle;
pub use engine::{Engine, EngineConfig, Load};
pub use job::{AttemptId, JobHost, JobSpec, Outcome};
pub use limits::Limits;
pub use module::{COMPILER_ARGUMENT, Digest, check_module, compiler_main};
pub use parallelism::Parallelism;
pub use peer::{Member, Network};
pub use progress::{
    ActionReport, Figures, OperatorReport, Progress, RunState, StageReport, TaskReport,
};
pub use wisk_abi::{Fault, code};
