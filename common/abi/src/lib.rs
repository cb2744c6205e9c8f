//! What a sandbox and its host say to each other.
//!
//! Control messages are JSON, so that they can gain fields. Records never appear in them: they
//! cross as *frames*, non-empty runs of bytes that the host stores and hands back unread.
//!
//! # Imports, from the module [`IMPORT_MODULE`]
//!
//! | Function | Does |
//! |---|---|
//! | `call(request, request_len, body, body_len) -> i64` | Performs a [`Request`]. Returns the length of its JSON reply or, if negative, minus the length of a JSON [`Fault`] |
//! | `reply(buffer, len)` | Copies out the reply or fault of the last `call`, `read` or `write` |
//! | `read(stream, buffer, capacity) -> i64` | Copies out the stream's next frame and returns its length; 0 at the end. A length above `capacity` means that nothing was taken: ask again with more room. Negative as for `call` |
//! | `write(stream, channel, frame, len) -> i64` | Appends a frame. `channel` is the reducer in a map task's [`TASK_OUTPUT`], and 0 elsewhere. Returns 0; negative as for `call` |
//!
//! Every parameter is a 32-bit integer. A misuse of the ABI, a limit, a lost block and a cancel
//! never come back as faults: the host ends the sandbox.
//!
//! # Export
//!
//! `wisk_task(shuffle, partition)` runs one task in a sandbox restored from the snapshot that the
//! host took during [`Request::RunAction`]. `shuffle` is the [`ShuffleId`] whose map side to run, or
//! [`RESULT_STAGE`]. The stack pointer is the driver's at that call, so the driver's frames are intact.

pub mod data;
mod fault;
mod fault_code;
mod plan;
mod request;

pub use fault::Fault;
pub use fault_code::FaultCode;
pub use plan::{Action, Dependency, NarrowMapping, PlanNode, RddId, ShuffleId};
pub use request::{ActionResult, CacheKey, Failure, JobInfo, Request, StreamId, TaskMetrics};

/// The import module. Its name carries the ABI's version, which is checked at upload.
pub const IMPORT_MODULE: &str = "wisk_v1";

/// The export that runs a task.
pub const TASK_EXPORT: &str = "wisk_task";

/// The `shuffle` argument of [`TASK_EXPORT`] for a task of the action's last stage.
pub const RESULT_STAGE: u32 = u32::MAX;

/// A failing `main` prints its error. If that text ends with this marker and a name, the name is
/// the error's [`FaultCode`].
pub const ERROR_CODE_MARKER: &str = "\n  with the code ";

/// Open for writing in every task: a map task's shuffle output, or a result task's result.
pub const TASK_OUTPUT: StreamId = StreamId(0);

/// Open for writing in the driver: each frame is one JSON row of the job's result.
pub const JOB_ROWS: StreamId = StreamId(1);
