//! The streams that one sandbox has open.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;
use wisk_abi::{CacheKey, Fault, FaultCode, JOB_ROWS, StreamId};
use wisk_data::{Sink, Source};

use super::Allowance;
use super::replay::ReplayedInput;
use crate::blocks::{Block, BlockWriter};
use crate::fault::over_limit;
use crate::stop::Stop;

pub(crate) enum Stream {
    /// One of the user's files. Its faults are the guest's to handle.
    Input(Box<dyn Source>),
    /// The same, while its frames come from the journal.
    Replayed(Box<ReplayedInput>),
    Output(Box<dyn Sink>),
    /// Blocks. Their faults end the sandbox.
    Reading(Box<dyn Source>),
    /// A cached partition, or without a key a spill.
    Writing(BlockWriter, Option<CacheKey>),
    Spilled(Arc<Block>),
}

pub(crate) struct Streams {
    open: HashMap<StreamId, Stream>,
    last: StreamId,
    limit: u64,
    stop: Stop,
}

impl Streams {
    pub(super) fn new(allowance: &Allowance, limit: u64) -> Self {
        Self { open: HashMap::new(), last: JOB_ROWS, limit, stop: allowance.stop.clone() }
    }

    pub fn open(&mut self, stream: Stream) -> Result<StreamId, Fault> {
        let next = self.last.0.checked_add(1).filter(|_| (self.open.len() as u64) < self.limit);
        let Some(next) = next else {
            let what = "a sandbox has too many files and blocks open";
            return Err(self.stop.raise(over_limit(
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
    pub fn reply_with(&mut self, stream: Stream) -> Result<Value, Fault> {
        self.open(stream).map(|id| id.0.into())
    }

    pub fn get(&mut self, id: StreamId) -> Option<&mut Stream> {
        self.open.get_mut(&id)
    }

    /// Whether one that an earlier attempt opened is still open.
    pub fn has_replayed(&self) -> bool {
        self.open.values().any(|stream| matches!(stream, Stream::Replayed(_)))
    }

    pub fn take(&mut self, id: StreamId) -> Option<Stream> {
        self.open.remove(&id)
    }

    /// Puts a stream in the place of one that was taken.
    pub fn put_back(&mut self, id: StreamId, stream: Stream) {
        self.open.insert(id, stream);
    }
}
