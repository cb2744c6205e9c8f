//! The in-process host's blocks and streams.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use serde_json::{Value, json};
use wisk_abi::{
    ActionResult, CacheKey, Fault, FaultCode, JOB_ROWS, JobInfo, PlanNode, RESULT_STAGE, Request,
    ShuffleId, StreamId, TASK_OUTPUT,
};
use wisk_data::{DataResponse, FrameSink, FrameSource};

use super::files::FileAccess;

type StoredFrames = Vec<Rc<[u8]>>;

enum NativeStream {
    Reading(std::vec::IntoIter<Rc<[u8]>>),
    Caching(CacheKey, StoredFrames),
    Spill(StoredFrames),
    Source(Box<dyn FrameSource>),
    Sink(Box<dyn FrameSink>),
}

/// What the running action has produced. None of it is kept if the action fails.
#[derive(Default)]
struct PendingAction {
    shuffles: Vec<ShuffleId>,
    cached: Vec<CacheKey>,
    results: StoredFrames,
    updates: StoredFrames,
    counters: Vec<(String, i64)>,
}

#[derive(Default)]
pub(crate) struct NativeHost {
    pub files: FileAccess,
    /// The emitted rows, once a test has asked to keep them.
    pub rows: Option<Vec<Value>>,
    shuffles: HashMap<ShuffleId, HashMap<u32, StoredFrames>>,
    cache: HashMap<CacheKey, StoredFrames>,
    counters: BTreeMap<String, i64>,
    streams: HashMap<StreamId, NativeStream>,
    opened: u32,
    /// The shuffle that the running task writes, or [`RESULT_STAGE`].
    task: Option<u32>,
    pending: PendingAction,
}

/// As in a sandbox with default settings, so that a test sees the same partitions and spills.
const JOB: JobInfo =
    JobInfo { seed: 0, memory_bytes: 1 << 30, default_parallelism: 8, max_partitions: 1_000_000 };

fn misuse(what: impl std::fmt::Debug) -> Fault {
    Fault::new(FaultCode::AbiMisuse, format!("{what:?} cannot be used here"))
}

impl NativeHost {
    pub(super) fn handle(&mut self, request: &Request, body: &[u8]) -> Result<Value, Fault> {
        let opened = match request {
            Request::JobInfo => return Ok(json!(JOB)),
            Request::Release { rdds, shuffles } => {
                if self.task.is_none() {
                    self.cache.retain(|key, _| !rdds.contains(&key.rdd));
                    self.shuffles.retain(|shuffle, _| !shuffles.contains(shuffle));
                }
                None
            }
            Request::ReadShuffle { shuffle, reducer } => {
                let output = self.shuffles.get(shuffle).ok_or_else(|| misuse(shuffle))?;
                Some(NativeStream::Reading(
                    output.get(reducer).cloned().unwrap_or_default().into_iter(),
                ))
            }
            Request::ReadCache(key) => {
                self.cache.get(key).map(|frames| NativeStream::Reading(frames.clone().into_iter()))
            }
            Request::WriteCache(key) => Some(NativeStream::Caching(*key, StoredFrames::new())),
            Request::CreateSpill => Some(NativeStream::Spill(StoredFrames::new())),
            Request::ReadSpill(id) => match self.streams.get(id) {
                Some(NativeStream::Spill(frames)) => {
                    Some(NativeStream::Reading(frames.clone().into_iter()))
                }
                _ => return Err(misuse(id)),
            },
            Request::Finish(id) => return self.finish(*id),
            Request::Close(id) => {
                self.streams.remove(id);
                None
            }
            Request::Accumulate { counters, .. } => {
                self.accumulate(counters, body);
                None
            }
            Request::Measure(_) | Request::Backtrace => None,
            Request::Data(request) => match self.files.handle(request.clone(), body)? {
                DataResponse::Reply(reply) => return Ok(reply),
                DataResponse::Source(source) => Some(NativeStream::Source(source)),
                DataResponse::Sink(sink) => Some(NativeStream::Sink(sink)),
            },
            Request::RunAction(_) | Request::Fail(_) => return Err(misuse(request)),
        };
        Ok(json!(opened.map(|open| self.open(open))))
    }

    fn open(&mut self, open: NativeStream) -> StreamId {
        self.opened += 1;
        let id = StreamId(JOB_ROWS.0 + self.opened);
        self.streams.insert(id, open);
        id
    }

    fn finish(&mut self, id: StreamId) -> Result<Value, Fault> {
        match self.streams.remove(&id) {
            Some(NativeStream::Sink(sink)) => return sink.finish(),
            Some(NativeStream::Caching(key, frames)) => {
                self.cache.insert(key, frames);
                self.pending.cached.push(key);
            }
            Some(spill @ NativeStream::Spill(_)) => drop(self.streams.insert(id, spill)),
            _ => return Err(misuse(id)),
        }
        Ok(Value::Null)
    }

    fn accumulate(&mut self, counters: &[(String, i64)], update: &[u8]) {
        if self.task.is_some() {
            self.pending.counters.extend_from_slice(counters);
            self.pending.updates.extend((!update.is_empty()).then(|| update.into()));
            return;
        }
        for (name, amount) in counters {
            let total = self.counters.entry(name.clone()).or_default();
            *total = total.saturating_add(*amount);
        }
    }

    pub(super) fn read(&mut self, id: StreamId, frame: &mut Vec<u8>) -> Result<(), Fault> {
        match self.streams.get_mut(&id) {
            Some(NativeStream::Reading(frames)) => {
                frame.clear();
                frame.extend_from_slice(frames.next().as_deref().unwrap_or_default());
                Ok(())
            }
            Some(NativeStream::Source(source)) => loop {
                let room = frame.capacity();
                frame.resize(room, 0);
                let len = source.read(frame)?;
                frame.resize(len, 0);
                if len <= room {
                    return Ok(());
                }
            },
            _ => Err(misuse(id)),
        }
    }

    pub(super) fn write(&mut self, id: StreamId, channel: u32, frame: &[u8]) -> Result<(), Fault> {
        let frames = match (id, self.task, self.streams.get_mut(&id)) {
            (JOB_ROWS, None, _) => return self.emit(frame),
            (TASK_OUTPUT, Some(RESULT_STAGE), _) => &mut self.pending.results,
            (TASK_OUTPUT, Some(shuffle), _) => {
                self.shuffles.entry(ShuffleId(shuffle)).or_default().entry(channel).or_default()
            }
            (_, _, Some(NativeStream::Caching(_, frames) | NativeStream::Spill(frames))) => frames,
            (_, _, Some(NativeStream::Sink(sink))) => return sink.write(frame),
            _ => return Err(misuse(id)),
        };
        frames.push(frame.into());
        Ok(())
    }

    fn emit(&mut self, row: &[u8]) -> Result<(), Fault> {
        match &mut self.rows {
            Some(rows) => rows.push(serde_json::from_slice(row).map_err(misuse)?),
            None => println!("{}", String::from_utf8_lossy(row)),
        }
        Ok(())
    }

    pub(super) fn has_cached(&self, node: &PlanNode) -> bool {
        (0..node.partitions)
            .all(|partition| self.cache.contains_key(&CacheKey { rdd: node.id, partition }))
    }

    /// False if the shuffle's output exists already.
    pub(super) fn begin_shuffle(&mut self, shuffle: ShuffleId) -> bool {
        let new = !self.shuffles.contains_key(&shuffle);
        if new {
            self.shuffles.insert(shuffle, HashMap::new());
            self.pending.shuffles.push(shuffle);
        }
        new
    }

    pub(super) fn start_task(&mut self, shuffle: u32) {
        self.task = Some(shuffle);
        self.files.start_task();
    }

    pub(super) fn end_task(&mut self) {
        self.task = None;
        self.files.end_task();
    }

    pub(super) fn end_action(&mut self, outcome: crate::Result<()>) -> crate::Result<ActionResult> {
        let PendingAction { shuffles, cached, results, updates, counters } =
            std::mem::take(&mut self.pending);
        outcome.inspect_err(|_| {
            self.shuffles.retain(|shuffle, _| !shuffles.contains(shuffle));
            self.cache.retain(|key, _| !cached.contains(key));
        })?;
        self.accumulate(&counters, &[]);
        Ok(ActionResult {
            results: self.open(NativeStream::Reading(results.into_iter())),
            updates: Some(self.open(NativeStream::Reading(updates.into_iter()))),
            counters: self.counters.clone(),
        })
    }
}
