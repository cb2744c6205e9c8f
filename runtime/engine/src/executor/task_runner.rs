//! One task's sandbox, and the requests that only a task may make.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use serde_json::Value;
use wisk_abi::{
    CacheKey, Fault, FaultCode, RESULT_STAGE, Request, ShuffleId, StreamId, TASK_OUTPUT,
};
use wisk_data::ResourceMeter;

use super::BlockFetcher;
use crate::RunMetrics;
use crate::attempt::Attempt;
use crate::blocks::{Block, BlockKind, BlockWriter};
use crate::cancellation::CancelToken;
use crate::progress::now_ms;
use crate::resources::TaskGrant;
use crate::sandbox::{
    EntryPoint, MemoryLimiter, OpenStream, RequestContext, SandboxRole, Snapshot, StreamTable,
};
use crate::scheduler::{TaskEndReason, TaskInputs};
use crate::task::{AccumulatorUpdate, FrameList, TaskCompletion, TaskDescription};
use crate::worker_env::WorkerEnv;

/// About what an update or a counter takes in the host, besides its own bytes.
const ENTRY_OVERHEAD: usize = 64;

struct TaskRole {
    attempt: Arc<Attempt>,
    limiter: Arc<MemoryLimiter>,
    inputs: TaskInputs,
    fetcher: Arc<BlockFetcher>,
    /// The shuffle output, with the number of reducers.
    shuffle: Option<(BlockWriter, u32)>,
    result: FrameList,
    cached: BTreeMap<CacheKey, Arc<Block>>,
    updates: Vec<AccumulatorUpdate>,
    bytes_for_driver: u64,
    figures: RunMetrics,
}

pub(super) fn run(
    worker: &Arc<WorkerEnv>,
    attempt: &Arc<Attempt>,
    task: &TaskDescription,
    snapshot: &Snapshot,
    cancel_token: CancelToken,
    grant: TaskGrant,
) -> Result<TaskCompletion, Fault> {
    cancel_token.check()?;
    let (started, started_ms) = (Instant::now(), now_ms());

    let limiter = MemoryLimiter::new(&attempt.job, grant.memory_bytes, cancel_token);
    let fetcher = BlockFetcher::new(worker, attempt, &task.executors, task.executor, &limiter);
    let role = TaskRole {
        attempt: Arc::clone(attempt),
        limiter: Arc::clone(&limiter),
        inputs: task.inputs.clone(),
        fetcher: Arc::clone(&fetcher),
        shuffle: task.shuffle.map(|to| (attempt.blocks.create(BlockKind::Shuffle), to.reducers)),
        result: FrameList::default(),
        cached: BTreeMap::new(),
        updates: Vec::new(),
        bytes_for_driver: 0,
        figures: RunMetrics::default(),
    };
    let partition = task.partition;
    let shuffle = task.shuffle.map_or(RESULT_STAGE, |shuffle| shuffle.id.0);
    let random_stream = [1, task.rdd.0, partition];
    let sandbox =
        attempt.sandbox(task.run.0, Arc::clone(&limiter), grant.interrupt, random_stream, None);
    let exit = sandbox.run(
        &attempt.module,
        role,
        EntryPoint::Task { snapshot, stage: task.stage, shuffle, partition },
    )?;

    let TaskRole { shuffle, result, cached, updates, mut figures, .. } = exit.role;
    let took = started.elapsed();
    figures.run_micros = took.as_micros() as u64;
    figures.input_bytes = exit.input_bytes;
    figures.output_bytes = limiter.output_bytes();
    figures.shuffle_read_bytes = fetcher.shuffle_bytes();
    let written = exit.result.and_then(|()| limiter.check());
    let written = written.and_then(|()| shuffle.map(|(writer, _)| writer.finish()).transpose());
    let end_reason = match (written, fetcher.unreachable()) {
        (Ok(shuffle), _) => {
            figures.shuffle_write_bytes = shuffle.as_ref().map_or(0, |block| block.len());
            let keep = |block| attempt.blocks.put(block);
            let cached = cached.into_iter().map(|(key, block)| (key, keep(block))).collect();
            let end_reason = TaskEndReason::Succeeded { shuffle: shuffle.map(keep), cached, took };
            return Ok(TaskCompletion { end_reason, result, updates, figures, started_ms });
        }
        (Err(_), Some(holder)) => TaskEndReason::FetchFailed(holder),
        (Err(fault), None) => TaskEndReason::Failed(fault),
    };
    Ok(TaskCompletion { figures, started_ms, ..TaskCompletion::from_end_reason(end_reason) })
}

impl SandboxRole for TaskRole {
    fn request(&mut self, request: Request, call: RequestContext) -> Result<Value, Fault> {
        self.handle_request(request, call)
            .map_err(|fault| self.limiter.cancel_token.cancel_with(fault))
    }

    fn write(&mut self, stream: StreamId, channel: u32, frame: &[u8]) -> Result<(), Fault> {
        match &mut self.shuffle {
            Some((writer, reducers)) if stream == TASK_OUTPUT && channel < *reducers => {
                writer.write(channel, frame)
            }
            None if stream == TASK_OUTPUT => {
                self.reserve_for_driver(frame.len() + size_of::<u32>())?;
                self.result.push(frame);
                Ok(())
            }
            _ => Err(self.cancel_for_abi_misuse(format!(
                "stream {} has no channel {channel} to write",
                stream.0
            ))),
        }
    }
}

impl TaskRole {
    fn handle_request(&mut self, request: Request, call: RequestContext) -> Result<Value, Fault> {
        let RequestContext { body, streams, .. } = call;
        let create = |kind, key| OpenStream::Writing(self.attempt.blocks.create(kind), key);
        match request {
            Request::ReadShuffle { shuffle, reducer } => {
                return streams.reply_with(self.read_shuffle(shuffle, reducer)?);
            }
            Request::ReadCache(key) => {
                if let Some(stream) = self.read_cache(key)? {
                    return streams.reply_with(stream);
                }
            }
            Request::WriteCache(key) => {
                return streams.reply_with(create(BlockKind::Cache, Some(key)));
            }
            Request::CreateSpill => return streams.reply_with(create(BlockKind::Spill, None)),
            Request::ReadSpill(id) => {
                let Some(OpenStream::Spilled(block)) = streams.get(id) else {
                    return Err(self.cancel_for_abi_misuse(format!(
                        "stream {} is not a finished spill",
                        id.0
                    )));
                };
                let frames = Arc::clone(block).frames();
                return streams.reply_with(OpenStream::Reading(Box::new(frames)));
            }
            Request::Finish(id) => self.finish(id, streams)?,
            Request::Accumulate { within, counters } => {
                let names: usize =
                    counters.iter().map(|(name, _)| name.len() + ENTRY_OVERHEAD).sum();
                self.reserve_for_driver(ENTRY_OVERHEAD + names + body.len())?;
                self.updates.push(AccumulatorUpdate { within, counters, body: body.to_vec() });
            }
            Request::Measure(metrics) => self.figures.add(&RunMetrics {
                records_in: metrics.records_in,
                records_out: metrics.records_out,
                ..RunMetrics::default()
            }),
            Request::RunAction(_) => {
                let message = "a task started an action; only `main` may, outside any closure that \
                    is given to an operator. Collect the other RDD first, or join with it";
                return Err(Fault::new(FaultCode::NestedAction, message));
            }
            // A task that releases an RDD drops only its own copy of the driver's handle.
            _ => {}
        }
        Ok(Value::Null)
    }

    fn read_shuffle(&self, shuffle: ShuffleId, reducer: u32) -> Result<OpenStream, Fault> {
        let Some((_, blocks)) = self.inputs.shuffles.iter().find(|(id, _)| *id == shuffle) else {
            return Err(self.cancel_for_abi_misuse(format!(
                "shuffle {} is not among the task's inputs",
                shuffle.0
            )));
        };
        Ok(OpenStream::Reading(self.fetcher.open(blocks.clone(), reducer, BlockKind::Shuffle)?))
    }

    fn read_cache(&self, key: CacheKey) -> Result<Option<OpenStream>, Fault> {
        if let Some(block) = self.cached.get(&key) {
            return Ok(Some(OpenStream::Reading(Box::new(Arc::clone(block).frames()))));
        }
        let found = self.inputs.cached.binary_search_by_key(&key, |(key, _)| *key).ok();
        let open =
            |at: usize| self.fetcher.open(vec![self.inputs.cached[at].1], 0, BlockKind::Cache);
        found.map(|at| open(at).map(OpenStream::Reading)).transpose()
    }

    fn finish(&mut self, id: StreamId, streams: &mut StreamTable) -> Result<(), Fault> {
        let Some(OpenStream::Writing(writer, key)) = streams.take(id) else {
            return Err(
                self.cancel_for_abi_misuse(format!("stream {} is not open for writing", id.0))
            );
        };
        let block = writer.finish()?;
        if let Some(key) = key {
            self.cached.insert(key, block);
        } else {
            self.figures.spill_bytes += block.len();
            streams.put_back(id, OpenStream::Spilled(block));
        }
        Ok(())
    }

    fn reserve_for_driver(&mut self, bytes: usize) -> Result<(), Fault> {
        self.bytes_for_driver += bytes as u64;
        BlockKind::Collected.check(self.bytes_for_driver, &self.attempt.job.limits)?;
        self.limiter.reserve(bytes as u64)
    }

    fn cancel_for_abi_misuse(&self, what: String) -> Fault {
        self.limiter.cancel_token.cancel_for_abi_misuse(what)
    }
}
