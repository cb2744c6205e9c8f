//! A host in the job's own process, for `cargo test` and debuggers.
//!
//! Each thread is one job. Tasks run one after another on that thread, and blocks stay in memory.

#[path = "native/files.rs"]
mod files;
#[path = "native/state.rs"]
mod state;

use std::cell::RefCell;
use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use wisk_abi::{Action, Dependency, Failure, Fault, FaultCode, RESULT_STAGE, Request, StreamId};

use super::TaskRunner;
use crate::{Error, Result, task};
pub(crate) use state::NativeHost;

thread_local! {
    static HOST: RefCell<NativeHost> = RefCell::default();
}

pub(crate) fn with_host<R>(work: impl FnOnce(&mut NativeHost) -> R) -> R {
    HOST.with_borrow_mut(work)
}

pub(super) fn call(request: &Request, body: &[u8]) -> Result<Vec<u8>> {
    // An RDD in a thread-local may outlive the host.
    let reply = HOST.try_with(|host| host.borrow_mut().handle(request, body))??;
    Ok(serde_json::to_vec(&reply)?)
}

pub(super) fn read(stream: StreamId, frame: &mut Vec<u8>) -> Result<()> {
    Ok(with_host(|host| host.read(stream, frame))?)
}

/// Appends a frame, which must not be empty.
pub(crate) fn write(stream: StreamId, channel: u32, frame: &[u8]) -> Result<()> {
    Ok(with_host(|host| host.write(stream, channel, frame))?)
}

pub(super) fn run_action(action: Action, tasks: TaskRunner) -> Result<Vec<u8>> {
    let outcome = run_stages(&action, tasks);
    let done = with_host(|host| host.end_action(outcome))?;
    Ok(serde_json::to_vec(&done)?)
}

fn run_stages(action: &Action, tasks: TaskRunner) -> Result<()> {
    let missing = with_host(|host| missing_stages(action, host));
    for (stage, (shuffle, partitions)) in missing.into_iter().enumerate() {
        for partition in partitions {
            with_host(|host| host.start_task(shuffle));
            let outcome = catch_unwind(AssertUnwindSafe(|| tasks(shuffle, partition)));
            let outcome = outcome.map_err(|payload| match payload.downcast::<Failure>() {
                Ok(failure) => failure.fault,
                Err(panic) => task::add_task_context(Fault::new(
                    FaultCode::Panic,
                    task::panic_message(&*panic),
                )),
            });
            task::reset();
            with_host(NativeHost::end_task);
            outcome.map_err(|Fault { code, message }| {
                Error::new(code, format!("stage {stage}, partition {partition}: {message}"))
            })?;
        }
    }
    Ok(())
}

/// The stages to run, parents first, each as its shuffle and its partitions.
fn missing_stages(action: &Action, host: &mut NativeHost) -> Vec<(u32, Vec<u32>)> {
    let Some(last) = action.nodes.last() else { return Vec::new() };
    let results = action.partitions.clone().unwrap_or_else(|| (0..last.partitions).collect());
    let mut stages = vec![(RESULT_STAGE, results)];
    let mut needed = HashSet::from([last.id]);
    let mut shuffles = Vec::new();
    for node in action.nodes.iter().rev() {
        for (_, shuffle) in shuffles.extract_if(.., |(parent, _)| *parent == node.id) {
            stages.push((shuffle, (0..node.partitions).collect()));
        }
        if !needed.contains(&node.id) || host.has_cached(node) {
            continue;
        }
        for dependency in node.dependencies.iter().rev() {
            match *dependency {
                Dependency::Narrow { parent, .. } => {
                    needed.insert(parent);
                }
                Dependency::Shuffle { parent, shuffle } if host.begin_shuffle(shuffle) => {
                    needed.insert(parent);
                    shuffles.push((parent, shuffle.0));
                }
                Dependency::Shuffle { .. } => {}
            }
        }
    }
    stages.reverse();
    stages
}

/// Ends the task with this failure.
pub(crate) fn fail(failure: Failure) -> ! {
    resume_unwind(Box::new(failure))
}

/// Natively, a debugger shows the stack.
pub(crate) fn backtrace() -> String {
    String::new()
}

/// Natively a panic unwinds to `run_stages`, and the standard hook prints where it began.
pub(crate) fn install_panic_hook() {}

/// Always 0, since a native job has no memory limit.
pub(crate) fn memory_size() -> u64 {
    0
}
