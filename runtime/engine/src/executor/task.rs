//! One task's sandbox, and the requests that only a task may make.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use serde_json::Value;
use wisk_abi::{
    CacheKey, Fault, FaultCode, RESULT_STAGE, Request, ShuffleId, StreamId, TASK_OUTPUT,
};
use wisk_data::Meter;

use super::{Fetcher, FrameList, LocalExecutor, Report, Task, Update};
use crate::Figures;
use crate::attempt::Attempt;
use crate::blocks::{Block, BlockWriter, Kind};
use crate::progress::now_ms;
use crate::resources::Grant;
use crate::sandbox::{Allowance, Call, Entry, Role, Snapshot, Stream, Streams};
use crate::scheduler::{Ending, Inputs};
use crate::stop::Stop;

/// About what an update or a counter takes in the host, besides its own bytes.
const ENTRY_OVERHEAD: usize = 64;

struct TaskRole {
    attempt: Arc<Attempt>,
    allowance: Arc<Allowance>,
    inputs: Inputs,
    fetcher: Arc<Fetcher>,
    /// With the number of reducers.
    shuffle: Option<(BlockWriter, u32)>,
    result: FrameList,
    cached: BTreeMap<CacheKey, Arc<Block>>,
    updates: Vec<Update>,
    bytes_for_driver: u64,
    figures: Figures,
}

pub(super) fn run(
    executor: &LocalExecutor,
    task: &Task,
    snapshot: &Snapshot,
    stop: Stop,
    grant: Grant,
) -> Result<Report, Fault> {
    stop.check()?;
    let (started, started_ms) = (Instant::now(), now_ms());
    let attempt = &executor.attempt;
    let allowance = Allowance::new(attempt, grant.memory_bytes, stop);
    let fetcher = Fetcher::new(executor, &task.executors, task.executor, &allowance);
    let role = TaskRole {
        attempt: Arc::clone(attempt),
        allowance: Arc::clone(&allowance),
        inputs: task.inputs.clone(),
        fetcher: Arc::clone(&fetcher),
        shuffle: task.shuffle.map(|to| (attempt.blocks.create(Kind::Shuffle), to.reducers)),
        result: FrameList::default(),
        cached: BTreeMap::new(),
        updates: Vec::new(),
        bytes_for_driver: 0,
        figures: Figures::default(),
    };
    let partition = task.partition;
    let shuffle = task.shuffle.map_or(RESULT_STAGE, |shuffle| shuffle.id.0);
    let random_stream = [1, task.rdd.0, partition];
    let sandbox =
        attempt.sandbox(task.run.0, Arc::clone(&allowance), grant.interrupt, random_stream, None);
    let exit =
        sandbox.run(role, Entry::Task { snapshot, stage: task.stage, shuffle, partition })?;

    let TaskRole { shuffle, result, cached, updates, mut figures, .. } = exit.role;
    let took = started.elapsed();
    figures.run_micros = took.as_micros() as u64;
    figures.input_bytes = exit.input_bytes;
    figures.output_bytes = allowance.output_bytes();
    figures.shuffle_read_bytes = fetcher.shuffle_bytes();
    let written = exit.result.and_then(|()| allowance.check());
    let written = written.and_then(|()| shuffle.map(|(writer, _)| writer.finish()).transpose());
    let ending = match (written, fetcher.unreachable()) {
        (Ok(shuffle), _) => {
            figures.shuffle_write_bytes = shuffle.as_ref().map_or(0, |block| block.len());
            let keep = |block| attempt.blocks.keep(block);
            let cached = cached.into_iter().map(|(key, block)| (key, keep(block))).collect();
            let ending = Ending::Succeeded { shuffle: shuffle.map(keep), cached, took };
            return Ok(Report { ending, result, updates, figures, started_ms });
        }
        (Err(_), Some(holder)) => Ending::FetchFailed(holder),
        (Err(fault), None) => Ending::Failed(fault),
    };
    Ok(Report { figures, started_ms, ..Report::of(ending) })
}

impl Role for TaskRole {
    fn request(&mut self, request: Request, call: Call) -> Result<Value, Fault> {
        self.perform(request, call).map_err(|fault| self.allowance.stop.raise(fault))
    }

    fn write(&mut self, stream: StreamId, channel: u32, frame: &[u8]) -> Result<(), Fault> {
        match &mut self.shuffle {
            Some((writer, reducers)) if stream == TASK_OUTPUT && channel < *reducers => {
                writer.write(channel, frame)
            }
            None if stream == TASK_OUTPUT => {
                self.hold_for_driver(frame.len() + size_of::<u32>())?;
                self.result.push(frame);
                Ok(())
            }
            _ => Err(self.misuse(format!("stream {} has no channel {channel} to write", stream.0))),
        }
    }
}

impl TaskRole {
    fn perform(&mut self, request: Request, call: Call) -> Result<Value, Fault> {
        let Call { body, streams, .. } = call;
        let create = |kind, key| Stream::Writing(self.attempt.blocks.create(kind), key);
        match request {
            Request::ReadShuffle { shuffle, reducer } => {
                return streams.reply_with(self.read_shuffle(shuffle, reducer)?);
            }
            Request::ReadCache(key) => {
                if let Some(stream) = self.read_cache(key)? {
                    return streams.reply_with(stream);
                }
            }
            Request::WriteCache(key) => return streams.reply_with(create(Kind::Cache, Some(key))),
            Request::CreateSpill => return streams.reply_with(create(Kind::Spill, None)),
            Request::ReadSpill(id) => {
                let Some(Stream::Spilled(block)) = streams.get(id) else {
                    return Err(self.misuse(format!("stream {} is not a finished spill", id.0)));
                };
                let frames = Arc::clone(block).frames();
                return streams.reply_with(Stream::Reading(Box::new(frames)));
            }
            Request::Finish(id) => self.finish(id, streams)?,
            Request::Accumulate { within, counters } => {
                let names: usize =
                    counters.iter().map(|(name, _)| name.len() + ENTRY_OVERHEAD).sum();
                self.hold_for_driver(ENTRY_OVERHEAD + names + body.len())?;
                self.updates.push(Update { within, counters, body: body.to_vec() });
            }
            Request::Measure(metrics) => self.figures.add(&Figures {
                records_in: metrics.records_in,
                records_out: metrics.records_out,
                ..Figures::default()
            }),
            Request::RunAction(_) => {
                let message = "a task started an action; only `main` may, outside any closure that \
                    is given to an operator. Collect the other RDD first, or join with it";
                return Err(Fault::new(FaultCode::NestedAction, message));
            }
            // What a task drops is only its own copy of the driver's handle.
            _ => {}
        }
        Ok(Value::Null)
    }

    fn read_shuffle(&self, shuffle: ShuffleId, reducer: u32) -> Result<Stream, Fault> {
        let Some((_, blocks)) = self.inputs.shuffles.iter().find(|(id, _)| *id == shuffle) else {
            return Err(
                self.misuse(format!("shuffle {} is not among the task's inputs", shuffle.0))
            );
        };
        Ok(Stream::Reading(self.fetcher.open(blocks.clone(), reducer, Kind::Shuffle)?))
    }

    fn read_cache(&self, key: CacheKey) -> Result<Option<Stream>, Fault> {
        if let Some(block) = self.cached.get(&key) {
            return Ok(Some(Stream::Reading(Box::new(Arc::clone(block).frames()))));
        }
        let found = self.inputs.cached.binary_search_by_key(&key, |(key, _)| *key).ok();
        let open = |at: usize| self.fetcher.open(vec![self.inputs.cached[at].1], 0, Kind::Cache);
        found.map(|at| open(at).map(Stream::Reading)).transpose()
    }

    fn finish(&mut self, id: StreamId, streams: &mut Streams) -> Result<(), Fault> {
        let Some(Stream::Writing(writer, key)) = streams.take(id) else {
            return Err(self.misuse(format!("stream {} is not open for writing", id.0)));
        };
        let block = writer.finish()?;
        if let Some(key) = key {
            self.cached.insert(key, block);
        } else {
            self.figures.spill_bytes += block.len();
            streams.put_back(id, Stream::Spilled(block));
        }
        Ok(())
    }

    fn hold_for_driver(&mut self, bytes: usize) -> Result<(), Fault> {
        self.bytes_for_driver += bytes as u64;
        Kind::Collected.check(self.bytes_for_driver, &self.attempt.limits)?;
        self.allowance.reserve(bytes as u64)
    }

    fn misuse(&self, what: String) -> Fault {
        self.allowance.stop.misuse(what)
    }
}
