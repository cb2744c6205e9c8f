//! The only way to the host: the ABI in a sandbox, and an in-process stand-in anywhere else.

#[cfg_attr(target_family = "wasm", path = "wasm.rs")]
#[cfg_attr(not(target_family = "wasm"), path = "native.rs")]
pub(crate) mod backend;

use serde::de::DeserializeOwned;
use wisk_abi::data::DataRequest;
use wisk_abi::{Action, ActionResult, FaultCode, Request, StreamId};

pub(crate) use backend::{backtrace, fail, install_panic_hook, memory_size, write};

use crate::{Error, Result};

/// Runs one task, given the two arguments of [`wisk_abi::TASK_EXPORT`].
pub(crate) type TaskRunner<'a> = &'a dyn Fn(u32, u32);

/// Performs a request and gives its reply.
pub(crate) fn call<R: DeserializeOwned>(request: &Request, body: &[u8]) -> Result<R> {
    parse(&backend::call(request, body)?)
}

/// Performs a request about files that has no body.
pub(crate) fn call_data<R: DeserializeOwned>(request: DataRequest) -> Result<R> {
    call(&Request::Data(request), &[])
}

/// Blocks until the host has run all the action's tasks, each by calling `tasks`.
pub(crate) fn run_action(action: Action, tasks: TaskRunner) -> Result<ActionResult> {
    parse(&backend::run_action(action, tasks)?)
}

fn parse<R: DeserializeOwned>(reply: &[u8]) -> Result<R> {
    serde_json::from_slice(reply).map_err(|error| {
        Error::new(FaultCode::Internal, format!("the host's reply is wrong: {error}"))
    })
}

/// An open stream of frames. Dropping it closes it.
pub(crate) struct HostStream(StreamId);

impl HostStream {
    /// Performs a request whose reply is a stream.
    pub fn open(request: &Request) -> Result<Self> {
        call(request, &[]).map(Self)
    }

    pub fn from_id(id: StreamId) -> Self {
        Self(id)
    }

    pub fn id(&self) -> StreamId {
        self.0
    }

    /// Replaces `frame` with the next one. False, with `frame` empty, at the end.
    pub fn read(&self, frame: &mut Vec<u8>) -> Result<bool> {
        backend::read(self.0, frame)?;
        Ok(!frame.is_empty())
    }

    /// Completes a stream that was written, which also closes it. Not for a spill.
    pub fn finish<R: DeserializeOwned>(self) -> Result<R> {
        let id = std::mem::ManuallyDrop::new(self).0;
        call(&Request::Finish(id), &[])
    }
}

impl Drop for HostStream {
    fn drop(&mut self) {
        // If closing fails, the host still frees the stream when the sandbox ends.
        backend::call(&Request::Close(self.0), &[]).ok();
    }
}
