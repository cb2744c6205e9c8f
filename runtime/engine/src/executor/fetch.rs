//! Reads one channel of many blocks, in order, wherever they are.
//!
//! Each other worker is asked for batches that span its blocks, one batch ahead of the reader.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use wisk_abi::{Fault, FaultCode};
use wisk_data::{FrameSource, ResourceMeter};

use crate::WorkerInfo;
use crate::attempt::Attempt;
use crate::blocks::{BlockId, BlockKind, BlockReader};
use crate::peer::wire::{FetchBlocks, FrameBatch};
use crate::peer::{PeerClient, PendingReply};
use crate::sandbox::MemoryLimiter;
use crate::scheduler::{BlockRef, ExecutorId};
use crate::worker_env::WorkerEnv;

/// The size of one stream's batches together, shared among the workers that it reads from.
const BATCH_BYTES: usize = 2 << 20;
const MIN_BATCH_BYTES: usize = 32 << 10;
const MAX_BLOCKS_PER_FETCH: usize = 4096;

/// Reads local and remote blocks for one sandbox.
pub(crate) struct BlockFetcher {
    worker: Arc<WorkerEnv>,
    attempt: Arc<Attempt>,
    executors: Arc<Vec<WorkerInfo>>,
    own_executor: ExecutorId,
    limiter: Arc<MemoryLimiter>,
    unreachable: OnceLock<ExecutorId>,
    shuffle_bytes: AtomicU64,
}

impl BlockFetcher {
    pub fn new(
        worker: &Arc<WorkerEnv>,
        attempt: &Arc<Attempt>,
        executors: &Arc<Vec<WorkerInfo>>,
        own_executor: ExecutorId,
        limiter: &Arc<MemoryLimiter>,
    ) -> Arc<Self> {
        Arc::new(Self {
            worker: Arc::clone(worker),
            attempt: Arc::clone(attempt),
            executors: Arc::clone(executors),
            own_executor,
            limiter: Arc::clone(limiter),
            unreachable: OnceLock::new(),
            shuffle_bytes: AtomicU64::new(0),
        })
    }

    pub fn open(
        self: &Arc<Self>,
        blocks: Vec<BlockRef>,
        channel: u32,
        kind: BlockKind,
    ) -> Result<Box<dyn FrameSource>, Fault> {
        let mut remote: HashMap<ExecutorId, VecDeque<BlockId>> = HashMap::new();
        for at in blocks.iter().filter(|at| at.executor != self.own_executor) {
            remote.entry(at.executor).or_default().push_back(at.block);
        }
        let max_bytes = (BATCH_BYTES / remote.len().max(1)).max(MIN_BATCH_BYTES);
        let reserved = (2 * max_bytes * remote.len() + 2 * size_of_val(blocks.as_slice())) as u64;
        self.limiter.reserve(reserved)?;
        let mut reader = FetchStream {
            fetcher: Arc::clone(self),
            blocks: blocks.into(),
            channel,
            kind,
            local: None,
            remote: HashMap::new(),
            reserved,
        };
        for (executor, blocks) in remote {
            let member = self.executors.get(executor.0 as usize);
            let peer =
                member.and_then(|member| PeerClient::new(&self.worker, member, self.attempt.id()));
            let peer = peer.ok_or_else(|| self.fetch_failed(executor, "it is unknown here"))?;
            let (lens, bytes) = Default::default();
            let mut cursor = RemoteCursor {
                peer,
                blocks,
                skip_frames: 0,
                max_bytes,
                next: None,
                lens,
                bytes,
                at: 0,
            };
            cursor.request_next_batch(channel);
            reader.remote.insert(executor, cursor);
        }
        Ok(Box::new(reader))
    }

    /// The executor from which a fetch failed, if that is why the sandbox ended.
    pub fn unreachable(&self) -> Option<ExecutorId> {
        self.unreachable.get().copied()
    }

    pub fn shuffle_bytes(&self) -> u64 {
        self.shuffle_bytes.load(Relaxed)
    }

    fn fetch_failed(&self, holder: ExecutorId, why: impl std::fmt::Display) -> Fault {
        // If the sandbox was cancelled, the failed fetch is not the other worker's fault.
        if let Err(reason) = self.limiter.check() {
            return reason;
        }
        self.unreachable.get_or_init(|| holder);
        let worker = self.executors.get(holder.0 as usize).map_or("", |member| &member.id);
        tracing::warn!(job = self.attempt.id().job, worker, %why, "cannot fetch a block");
        Fault::new(
            FaultCode::WorkerLost,
            format!("cannot fetch a block from worker {worker}: {why}"),
        )
    }
}

struct FetchStream {
    fetcher: Arc<BlockFetcher>,
    /// The remaining blocks, beginning with the one being read.
    blocks: VecDeque<BlockRef>,
    channel: u32,
    kind: BlockKind,
    local: Option<BlockReader>,
    remote: HashMap<ExecutorId, RemoteCursor>,
    reserved: u64,
}

impl FrameSource for FetchStream {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Fault> {
        let fetcher = &self.fetcher;
        while let Some(&BlockRef { executor, block }) = self.blocks.front() {
            let len = match (self.remote.get_mut(&executor), &mut self.local) {
                (Some(cursor), _) => {
                    if cursor.lens.is_empty() {
                        let received = cursor.receive(self.channel, &fetcher.limiter);
                        received.map_err(|fault| fetcher.fetch_failed(executor, fault))?;
                        // One frame may be larger than a batch is meant to be.
                        let excess = (2 * cursor.bytes.len() as u64).saturating_sub(self.reserved);
                        fetcher.limiter.reserve(excess)?;
                        self.reserved += excess;
                    }
                    cursor.read(buffer)
                }
                (None, Some(frames)) => frames.read(buffer)?,
                (None, unopened) => {
                    let block = fetcher.attempt.blocks.get(block);
                    let block =
                        block.ok_or_else(|| fetcher.fetch_failed(executor, "it is gone"))?;
                    unopened.insert(block.channel(self.channel)).read(buffer)?
                }
            };
            if len > 0 {
                if self.kind == BlockKind::Shuffle && len <= buffer.len() {
                    fetcher.shuffle_bytes.fetch_add(len as u64, Relaxed);
                }
                return Ok(len);
            }
            self.local = None;
            self.blocks.pop_front();
        }
        Ok(0)
    }
}

impl Drop for FetchStream {
    fn drop(&mut self) {
        self.fetcher.limiter.release(self.reserved);
    }
}

/// A reader's place in the blocks of one other worker.
struct RemoteCursor {
    peer: PeerClient,
    /// The blocks not yet received whole. `skip_frames` counts the frames received of the first.
    blocks: VecDeque<BlockId>,
    skip_frames: usize,
    max_bytes: usize,
    next: Option<PendingReply<Option<FrameBatch>>>,
    lens: VecDeque<u32>,
    bytes: Vec<u8>,
    at: usize,
}

impl RemoteCursor {
    fn request_next_batch(&mut self, channel: u32) {
        self.next = (!self.blocks.is_empty()).then(|| {
            self.peer.start(FetchBlocks {
                blocks: self.blocks.iter().take(MAX_BLOCKS_PER_FETCH).copied().collect(),
                channel,
                skip_frames: self.skip_frames,
                max_bytes: self.max_bytes,
                compress: self.peer.is_other_machine(),
            })
        });
    }

    fn receive(&mut self, channel: u32, limiter: &MemoryLimiter) -> Result<(), Fault> {
        let gone = || Fault::new(FaultCode::WorkerLost, "it no longer has the block");
        let batch =
            self.next.take().ok_or_else(gone)?.wait(&limiter.cancel_token)?.ok_or_else(gone)?;
        (self.lens, self.bytes, self.at) = (batch.lens, batch.bytes.unpack()?, 0);
        let promised: usize = self.lens.iter().map(|len| *len as usize).sum();
        if self.lens.is_empty() || promised != self.bytes.len() {
            return Err(Fault::new(FaultCode::WorkerLost, "its answer is damaged"));
        }
        for len in &self.lens {
            self.skip_frames += 1;
            if *len == 0 {
                self.blocks.pop_front();
                self.skip_frames = 0;
            }
        }
        self.request_next_batch(channel);
        Ok(())
    }

    /// Like [`FrameSource::read`], for the current block.
    fn read(&mut self, buffer: &mut [u8]) -> usize {
        let len = self.lens.front().map_or(0, |len| *len as usize);
        if let Some(buffer) = buffer.get_mut(..len) {
            buffer.copy_from_slice(&self.bytes[self.at..self.at + len]);
            self.at += len;
            self.lens.pop_front();
        }
        len
    }
}
