//! Reads one channel of many blocks, in order, wherever they are.
//!
//! Each other worker is asked for batches that span its blocks, one batch ahead of the reader.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use wisk_abi::{Fault, FaultCode};
use wisk_data::{Meter, Source};

use super::LocalExecutor;
use crate::Member;
use crate::blocks::{BlockId, Blocks, Frames, Kind};
use crate::peer::{Fetch, Payload, Peer, Pending};
use crate::sandbox::Allowance;
use crate::scheduler::{BlockRef, ExecutorId};

/// The size of one stream's batches together, shared among the workers that it reads from.
const BATCH_BYTES: usize = 2 << 20;
const LEAST_BATCH_BYTES: usize = 32 << 10;
const MOST_BLOCKS_ASKED: usize = 4096;

/// One sandbox's means of reading blocks.
pub(crate) struct Fetcher {
    local: LocalExecutor,
    executors: Arc<Vec<Member>>,
    here: ExecutorId,
    allowance: Arc<Allowance>,
    unreachable: OnceLock<ExecutorId>,
    shuffle_bytes: AtomicU64,
}

/// Frames of successive blocks.
#[derive(Serialize, Deserialize)]
pub(crate) struct Batch {
    /// A 0 ends each block.
    lens: VecDeque<u32>,
    bytes: Payload,
}

impl Batch {
    /// `None` if a block is gone.
    pub fn gather(blocks: &Blocks, fetch: &Fetch) -> Result<Option<Self>, Fault> {
        let (mut lens, mut bytes) = (VecDeque::new(), Vec::new());
        'blocks: for (index, id) in fetch.blocks.iter().enumerate() {
            let Some(block) = blocks.get(*id) else { return Ok(None) };
            let skip = if index == 0 { fetch.skip_frames } else { 0 };
            let mut frames = block.channel(fetch.channel).skip(skip);
            while let len @ 1.. = frames.read(&mut [])? {
                let start = bytes.len();
                if start > 0 && start + len + lens.len() * size_of::<u32>() > fetch.max_bytes {
                    break 'blocks;
                }
                bytes.resize(start + len, 0);
                frames.read(&mut bytes[start..])?;
                lens.push_back(len as u32);
            }
            lens.push_back(0);
        }
        Ok(Some(Self { lens, bytes: Payload::pack(bytes, fetch.compress) }))
    }
}

impl Fetcher {
    pub fn new(
        local: &LocalExecutor,
        executors: &Arc<Vec<Member>>,
        here: ExecutorId,
        allowance: &Arc<Allowance>,
    ) -> Arc<Self> {
        Arc::new(Self {
            local: local.clone(),
            executors: Arc::clone(executors),
            here,
            allowance: Arc::clone(allowance),
            unreachable: OnceLock::new(),
            shuffle_bytes: AtomicU64::new(0),
        })
    }

    pub fn open(
        self: &Arc<Self>,
        blocks: Vec<BlockRef>,
        channel: u32,
        kind: Kind,
    ) -> Result<Box<dyn Source>, Fault> {
        let mut remote: HashMap<ExecutorId, VecDeque<BlockId>> = HashMap::new();
        for at in blocks.iter().filter(|at| at.executor != self.here) {
            remote.entry(at.executor).or_default().push_back(at.block);
        }
        let max_bytes = (BATCH_BYTES / remote.len().max(1)).max(LEAST_BATCH_BYTES);
        let reserved = (2 * max_bytes * remote.len() + 2 * size_of_val(blocks.as_slice())) as u64;
        self.allowance.reserve(reserved)?;
        let mut reader = Reader {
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
            let peer = member.and_then(|member| Peer::new(&self.local.worker, member, self.id()));
            let peer = peer.ok_or_else(|| self.lost(executor, "it is unknown here"))?;
            let (lens, bytes) = Default::default();
            let mut cursor =
                Cursor { peer, blocks, skip_frames: 0, max_bytes, next: None, lens, bytes, at: 0 };
            cursor.ask(channel);
            reader.remote.insert(executor, cursor);
        }
        Ok(Box::new(reader))
    }

    /// The executor from which a block could not be had, if that is why the sandbox ended.
    pub fn unreachable(&self) -> Option<ExecutorId> {
        self.unreachable.get().copied()
    }

    pub fn shuffle_bytes(&self) -> u64 {
        self.shuffle_bytes.load(Relaxed)
    }

    fn id(&self) -> crate::AttemptId {
        self.local.attempt.spec.id
    }

    fn lost(&self, holder: ExecutorId, why: impl std::fmt::Display) -> Fault {
        // A sandbox that was stopped has no complaint against anyone.
        if let Err(reason) = self.allowance.check() {
            return reason;
        }
        self.unreachable.get_or_init(|| holder);
        let worker = self.executors.get(holder.0 as usize).map_or("", |member| &member.id);
        tracing::warn!(job = self.id().job, worker, %why, "cannot fetch a block");
        Fault::new(
            FaultCode::WorkerLost,
            format!("cannot fetch a block from worker {worker}: {why}"),
        )
    }
}

struct Reader {
    fetcher: Arc<Fetcher>,
    /// Those left, beginning with the one being read.
    blocks: VecDeque<BlockRef>,
    channel: u32,
    kind: Kind,
    local: Option<Frames>,
    remote: HashMap<ExecutorId, Cursor>,
    reserved: u64,
}

impl Source for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Fault> {
        let fetcher = &self.fetcher;
        while let Some(&BlockRef { executor, block }) = self.blocks.front() {
            let len = match (self.remote.get_mut(&executor), &mut self.local) {
                (Some(cursor), _) => {
                    if cursor.lens.is_empty() {
                        let received = cursor.receive(self.channel, &fetcher.allowance);
                        received.map_err(|fault| fetcher.lost(executor, fault))?;
                        // One frame may be larger than a batch is meant to be.
                        let excess = (2 * cursor.bytes.len() as u64).saturating_sub(self.reserved);
                        fetcher.allowance.reserve(excess)?;
                        self.reserved += excess;
                    }
                    cursor.read(buffer)
                }
                (None, Some(frames)) => frames.read(buffer)?,
                (None, unopened) => {
                    let block = fetcher.local.attempt.blocks.get(block);
                    let block = block.ok_or_else(|| fetcher.lost(executor, "it is gone"))?;
                    unopened.insert(block.channel(self.channel)).read(buffer)?
                }
            };
            if len > 0 {
                if self.kind == Kind::Shuffle && len <= buffer.len() {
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

impl Drop for Reader {
    fn drop(&mut self) {
        self.fetcher.allowance.release(self.reserved);
    }
}

/// A reader's place in the blocks of one other worker.
struct Cursor {
    peer: Peer,
    /// Those not yet received whole, and how many frames of the first have been.
    blocks: VecDeque<BlockId>,
    skip_frames: usize,
    max_bytes: usize,
    next: Option<Pending<Option<Batch>>>,
    lens: VecDeque<u32>,
    bytes: Vec<u8>,
    at: usize,
}

impl Cursor {
    fn ask(&mut self, channel: u32) {
        self.next = (!self.blocks.is_empty()).then(|| {
            self.peer.start(Fetch {
                blocks: self.blocks.iter().take(MOST_BLOCKS_ASKED).copied().collect(),
                channel,
                skip_frames: self.skip_frames,
                max_bytes: self.max_bytes,
                compress: self.peer.is_far(),
            })
        });
    }

    fn receive(&mut self, channel: u32, allowance: &Allowance) -> Result<(), Fault> {
        let gone = || Fault::new(FaultCode::WorkerLost, "it no longer has the block");
        let batch = self.next.take().ok_or_else(gone)?.wait(&allowance.stop)?.ok_or_else(gone)?;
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
        self.ask(channel);
        Ok(())
    }

    /// As [`Source::read`], for the block at hand.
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
