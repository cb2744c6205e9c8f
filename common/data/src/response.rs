//! What a data request returns: a JSON reply, or a stream of frames to read or to write.

use serde::Serialize;
use serde_json::Value;
use wisk_abi::{Fault, FaultCode};

/// The response to a data request. For a source or a sink, the host sends the guest a new stream's
/// id.
pub enum DataResponse {
    Reply(Value),
    Source(Box<dyn FrameSource>),
    Sink(Box<dyn FrameSink>),
}

pub trait FrameSource: Send {
    /// Reads the next frame and returns its length, or 0 at the end. A length above the buffer's
    /// means that the frame did not fit and was not consumed.
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Fault>;
}

/// Dropping a sink that was not finished leaves nothing behind.
pub trait FrameSink: Send {
    fn write(&mut self, frame: &[u8]) -> Result<(), Fault>;
    fn finish(self: Box<Self>) -> Result<Value, Fault>;
}

pub(crate) fn to_json(value: impl Serialize) -> Result<Value, Fault> {
    serde_json::to_value(value).map_err(|error| Fault::new(FaultCode::Internal, error.to_string()))
}
