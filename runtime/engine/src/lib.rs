//! Runs wisk jobs: plans their actions, schedules their tasks and keeps them in sandboxes.

mod api;
mod limits;
mod progress;

pub use api::*;
pub use limits::Limits;
pub use progress::{
    ActionReport, Figures, OperatorReport, Progress, RunState, StageReport, TaskReport,
};
pub use wisk_abi::{Fault, code};
