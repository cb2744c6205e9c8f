//! The streams that one sandbox has open.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;
use wisk_abi::{CacheKey, Fault, FaultCode, JOB_ROWS, StreamId};
use wisk_data::{FrameSink, FrameSource};

use super::MemoryLimiter;
use super::replay::ReplayedInput;
use crate::blocks::{Block, BlockWriter};
use crate::cancellation::CancelToken;
use crate::fault::over_limit;

pub(crate) enum OpenStream {
    /// One of the user's files. Its faults are the guest's to handle.
    Input(Box<dyn FrameSource>),
    /// One of the user's files, while its frames come from the journal.
    Replayed(Box<ReplayedInput>),
    Output(Box<dyn FrameSink>),
    /// Blocks that are being read. A fault in reading them ends the sandbox.
    Reading(Box<dyn FrameSource>),
    /// A cached partition that is being written or, without a key, a spill.
    Writing(BlockWriter, Option<CacheKey>),
    Spilled(Arc<Block>),
}

pub(crate) struct StreamTable {
    open: HashMap<StreamId, OpenStream>,
    last: StreamId,
    limit: u64,
    cancel_token: CancelToken,
}

impl StreamTable {
    pub(super) fn new(limiter: &MemoryLimiter, limit: u64) -> Self {
        Self {
            open: HashMap::new(),
            last: JOB_ROWS,
            limit,
            cancel_token: limiter.cancel_token.clone(),
        }
    }

    pub fn open(&mut self, stream: OpenStream) -> Result<StreamId, Fault> {
        let next = self.last.0.checked_add(1).filter(|_| (self.open.len() as u64) < self.limit);
        let Some(next) = next else {
            let what = "a sandbox has too many files and blocks open";
            return Err(self.cancel_token.cancel_with(over_limit(
                FaultCode::StreamLimit,
                what,
                "streams",
                self.limit,
            )));
        };
        self.last = StreamId(next);
        self.open.insert(self.last, stream);
        Ok(self.last)
    }

    /// Opens a stream, and gives its id as a request's reply.
    pub fn reply_with(&mut self, stream: OpenStream) -> Result<Value, Fault> {
        self.open(stream).map(|id| id.0.into())
    }

    pub fn get(&mut self, id: StreamId) -> Option<&mut OpenStream> {
        self.open.get_mut(&id)
    }

    /// Whether a stream that an earlier attempt opened is still open.
    pub fn has_replayed(&self) -> bool {
        self.open.values().any(|stream| matches!(stream, OpenStream::Replayed(_)))
    }

    pub fn take(&mut self, id: StreamId) -> Option<OpenStream> {
        self.open.remove(&id)
    }

    /// Puts a stream in the place of one that was taken.
    pub fn put_back(&mut self, id: StreamId, stream: OpenStream) {
        self.open.insert(id, stream);
    }
}
