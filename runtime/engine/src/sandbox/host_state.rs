//! The host's side of a running instance: the data in its wasmtime `Store`.

use std::any::Any;

use serde_json::Value;
use wasmtime::{Global, Memory, ResourceLimiter};
use wisk_abi::{Fault, FaultCode, Request, StreamId};
use wisk_data::ResourceMeter;

use super::replay::DriverReplay;
use super::sampler::TaskSampler;
use super::wasi::WasiState;
use super::{InstanceImage, Sandbox, StreamTable};
use crate::fault::{internal, over_limit};

/// What differs between a driver's sandbox and a task's.
pub(crate) trait SandboxRole: Any + Send {
    /// A fault is returned to the guest, unless the sandbox has been cancelled.
    fn request(&mut self, request: Request, call: RequestContext) -> Result<Value, Fault>;

    /// Handles a frame for a predefined stream: a task's output, or the job's result rows.
    fn write(&mut self, stream: StreamId, channel: u32, frame: &[u8]) -> Result<(), Fault>;
}

/// What a role needs, besides the request itself, to handle a request.
pub(crate) struct RequestContext<'a> {
    pub body: &'a [u8],
    pub streams: &'a mut StreamTable,
    /// The image's globals are filled in only for [`Request::RunAction`].
    pub image: InstanceImage<'a>,
}

pub(crate) struct HostState {
    pub(super) sandbox: Sandbox,
    pub(super) role: Box<dyn SandboxRole>,
    pub(super) memory: Option<Memory>,
    pub(super) globals: Vec<Global>,
    pub(super) streams: StreamTable,
    pub(super) wasi: WasiState,
    /// Only a task of a job that is profiled has one.
    pub(super) sampler: Option<TaskSampler>,
    /// Only a driver that has a journal has one.
    pub(super) replay: Option<DriverReplay>,
    /// The pending reply, which the guest fetches with the ABI's `reply`.
    pub(super) reply: Vec<u8>,
    /// The last fault that was returned to the guest. The guest may then fail with it.
    pub(super) last_fault_returned: Option<Fault>,
    pub(super) was_refused_memory: bool,
    pub(super) input_bytes: u64,
}

impl HostState {
    /// Borrows the guest's memory and the host's state together.
    pub(super) fn memory_and_state<'a>(
        caller: &'a mut wasmtime::Caller<Self>,
    ) -> Result<(&'a mut [u8], &'a mut Self), Fault> {
        let memory = caller.data().memory.ok_or_else(|| internal("a guest ran with no memory"))?;
        Ok(memory.data_and_store_mut(caller))
    }
}

impl ResourceLimiter for HostState {
    /// A refusal is not a trap, so that the guest can say what it was doing, or do without.
    fn memory_growing(
        &mut self,
        _: usize,
        wanted: usize,
        max: Option<usize>,
    ) -> wasmtime::Result<bool> {
        let fits = max.is_none_or(|max| wanted <= max)
            && self.sandbox.limiter.try_grow_guest(wanted as u64);
        self.was_refused_memory = !fits;
        Ok(fits)
    }

    fn table_growing(
        &mut self,
        current: usize,
        wanted: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        let limit = self.sandbox.job.limits.table_elements;
        if wanted as u64 > limit {
            let what = format!("the module has a table of {wanted} elements");
            return Err(over_limit(FaultCode::TableLimit, what, "table_elements", limit).into());
        }
        self.sandbox.limiter.reserve(((wanted - current) * size_of::<usize>()) as u64)?;
        Ok(true)
    }
}

/// The bytes at a guest's pointer, if they all lie within its memory.
pub(super) fn guest_range(memory: &[u8], pointer: u32, len: u32) -> Option<std::ops::Range<usize>> {
    let end = (pointer as usize).checked_add(len as usize)?;
    (end <= memory.len()).then_some(pointer as usize..end)
}
