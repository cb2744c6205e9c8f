//! Puts the journal between a driver and all that may answer it differently another time: the data
//! root, the clocks, and what the file system says of attached files. Random bytes need no entry,
//! since they follow from the job's seed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use wasmtime::Caller;
use wisk_abi::data::DataRequest;
use wisk_abi::data::table::TableRequest;
use wisk_abi::{Fault, FaultCode, StreamId};
use wisk_data::{Access, Outcome, Source};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Guest, Stream, span};
use crate::fault::internal;
use crate::journal::{Entry, EntryKind, Journal};

/// More than any call of WASI that is recorded writes, whatever room the guest gives it.
const LONGEST_WASI_OUTPUT: u32 = 64 << 10;

/// A driver's place in its journal.
pub(super) struct Replay {
    journal: Arc<Journal>,
    /// Whether an earlier attempt began the save that is under way.
    is_resuming_save: bool,
}

/// A stream that was opened in replay. It is really opened only if it outlasts the journal.
pub(crate) struct ReplayedInput {
    request: DataRequest,
    body: Vec<u8>,
    /// Of each read so far.
    capacities: Vec<usize>,
    checksum: u64,
}

#[derive(Serialize, Deserialize)]
struct DataEntry {
    request_hash: u64,
    /// The JSON of the reply, or `None` for a stream.
    answer: Result<Option<String>, Fault>,
}

#[derive(Serialize, Deserialize)]
struct ReadEntry {
    stream: StreamId,
    capacity: usize,
    len: Result<usize, Fault>,
    /// Empty if the frame did not fit.
    #[serde(with = "serde_bytes")]
    frame: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct WasiEntry {
    request_hash: u64,
    error_number: i32,
    outputs: Vec<Vec<u8>>,
}

#[derive(Serialize, Deserialize)]
struct PrintEntry;

impl Entry for DataEntry {
    const KIND: EntryKind = EntryKind::DataRequest;

    fn fault(&self) -> Option<&Fault> {
        self.answer.as_ref().err()
    }
}

impl Entry for ReadEntry {
    const KIND: EntryKind = EntryKind::Read;

    fn fault(&self) -> Option<&Fault> {
        self.len.as_ref().err()
    }
}

impl Entry for WasiEntry {
    const KIND: EntryKind = EntryKind::WasiCall;
}

impl Entry for PrintEntry {
    const KIND: EntryKind = EntryKind::Print;
}

/// What a request about files gives the guest.
pub(super) enum Answer {
    Reply(Value),
    Stream(Stream),
}

impl From<Outcome> for Answer {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Reply(reply) => Self::Reply(reply),
            Outcome::Source(source) => Self::Stream(Stream::Input(source)),
            Outcome::Sink(sink) => Self::Stream(Stream::Output(sink)),
        }
    }
}

impl Replay {
    pub fn new(journal: Arc<Journal>) -> Self {
        Self { journal, is_resuming_save: false }
    }

    pub fn data_request(
        &mut self,
        access: &mut Access,
        request: DataRequest,
        body: &[u8],
    ) -> Result<Answer, Fault> {
        let json = serde_json::to_vec(&request).map_err(internal)?;
        let request_hash = xxh3_64_with_seed(body, xxh3_64(&json));
        match self.journal.replay::<DataEntry>()? {
            Some(entry) if entry.request_hash != request_hash => Err(self.journal.mismatch()),
            Some(entry) => self.recorded_answer(access, request, body, entry.answer?),
            None => {
                let outcome = self.perform(access, request, body);
                let answer = match &outcome {
                    Ok(Outcome::Reply(reply)) => Ok(Some(reply.to_string())),
                    Ok(Outcome::Source(_)) => Ok(None),
                    Ok(Outcome::Sink(_)) => {
                        self.journal.stop_recording("`main` writes a part of an output itself");
                        Ok(None)
                    }
                    Err(fault) => Err(fault.clone()),
                };
                self.journal.record(&DataEntry { request_hash, answer });
                outcome.map(Answer::from)
            }
        }
    }

    fn recorded_answer(
        &mut self,
        access: &mut Access,
        request: DataRequest,
        body: &[u8],
        reply: Option<String>,
    ) -> Result<Answer, Fault> {
        let Some(reply) = reply else {
            let input =
                ReplayedInput { request, body: body.to_vec(), capacities: Vec::new(), checksum: 0 };
            return Ok(Answer::Stream(Stream::Replayed(Box::new(input))));
        };
        let reply: Value = serde_json::from_str(&reply).map_err(|why| self.journal.give_up(why))?;
        self.is_resuming_save =
            begins_save(&request) || (self.is_resuming_save && !commits_save(&request));
        // A reply of `null` lets the save go ahead. Any other says that it is committed.
        if let DataRequest::BeginSave(save) | DataRequest::CommitSave(save) = &request
            && !reply.is_null()
        {
            access.note_replayed_save(save).map_err(|fault| self.journal.end_attempt(fault))?;
        }
        Ok(Answer::Reply(reply))
    }

    fn perform(
        &mut self,
        access: &mut Access,
        request: DataRequest,
        body: &[u8],
    ) -> Result<Outcome, Fault> {
        let is_commit = commits_save(&request);
        let is_resumed =
            (is_commit || begins_save(&request)) && std::mem::take(&mut self.is_resuming_save);
        if is_commit {
            // A later attempt finds this output, so it must also find all that led to it.
            self.journal.flush();
        }
        access.handle(request, body).map_err(|fault| match fault.code {
            FaultCode::NotFound if is_commit && is_resumed => self.journal.give_up(fault),
            _ => fault,
        })
    }

    /// As [`Source::read`], for one of the user's files.
    pub fn read(
        &self,
        access: &mut Access,
        (id, stream): (StreamId, &mut Stream),
        buffer: &mut [u8],
    ) -> Result<usize, Fault> {
        let capacity = buffer.len();
        if let Stream::Replayed(input) = stream {
            match self.journal.replay::<ReadEntry>()? {
                Some(entry) if (entry.stream, entry.capacity) == (id, capacity) => {
                    let room = buffer.get_mut(..entry.frame.len());
                    room.ok_or_else(|| self.journal.mismatch())?.copy_from_slice(&entry.frame);
                    input.capacities.push(capacity);
                    input.checksum = xxh3_64_with_seed(&entry.frame, input.checksum);
                    return entry.len;
                }
                Some(_) => return Err(self.journal.mismatch()),
                None => {
                    let changed =
                        || self.journal.give_up("a file that `main` had open has changed");
                    *stream = Stream::Input(input.reopen(access).ok_or_else(changed)?);
                }
            }
        }
        let Stream::Input(file) = stream else { return Err(internal("a stream is no file")) };
        let len = file.read(buffer);
        let frame = frame_in(buffer, &len).to_vec();
        self.journal.record(&ReadEntry { stream: id, capacity, len: len.clone(), frame });
        len
    }

    /// Whether an earlier attempt has logged what the driver is about to print.
    pub fn was_printed(&self) -> Result<bool, Fault> {
        let was_printed = self.journal.replay::<PrintEntry>()?.is_some();
        if !was_printed {
            self.journal.record(&PrintEntry);
        }
        Ok(was_printed)
    }
}

impl ReplayedInput {
    /// Opens the file and repeats the reads. `None` unless they give what they gave before.
    fn reopen(&self, access: &mut Access) -> Option<Box<dyn Source>> {
        let Ok(Outcome::Source(mut file)) = access.handle(self.request.clone(), &self.body) else {
            return None;
        };
        let mut buffer = vec![0; self.capacities.iter().copied().max().unwrap_or(0)];
        let mut checksum = 0;
        for capacity in &self.capacities {
            let buffer = &mut buffer[..*capacity];
            let len = file.read(buffer);
            checksum = xxh3_64_with_seed(frame_in(buffer, &len), checksum);
        }
        (checksum == self.checksum).then_some(file)
    }
}

fn begins_save(request: &DataRequest) -> bool {
    matches!(request, DataRequest::BeginSave(_) | DataRequest::Table(TableRequest::BeginSave(_)))
}

fn commits_save(request: &DataRequest) -> bool {
    matches!(
        request,
        DataRequest::CommitSave(_) | DataRequest::Table(TableRequest::CommitSave { .. })
    )
}

/// What a read with this result has put in the buffer.
fn frame_in<'a>(buffer: &'a [u8], len: &Result<usize, Fault>) -> &'a [u8] {
    len.as_ref().ok().and_then(|len| buffer.get(..*len)).unwrap_or_default()
}

/// Makes a call of WASI, or replays it. It may write only to `outputs`: each a pointer and a length.
pub(super) fn wasi_call(
    host: &mut Caller<Guest>,
    name: &str,
    outputs: &[(u32, u32)],
    call: impl FnOnce(&mut Caller<Guest>) -> wasmtime::Result<i32>,
) -> wasmtime::Result<i32> {
    let Some(journal) = host.data().replay.as_ref().map(|replay| Arc::clone(&replay.journal))
    else {
        return call(host);
    };
    let request_hash = outputs.iter().fold(xxh3_64(name.as_bytes()), |hash, (pointer, len)| {
        xxh3_64_with_seed([*pointer, *len].map(u32::to_le_bytes).as_flattened(), hash)
    });
    let ranges: Vec<_> = {
        let memory = Guest::split(host)?.0;
        let range =
            |&(pointer, len): &(u32, u32)| span(memory, pointer, len.min(LONGEST_WASI_OUTPUT));
        outputs.iter().filter_map(range).collect()
    };
    let Some(entry) = journal.replay::<WasiEntry>()? else {
        let error_number = call(host)?;
        let memory = Guest::split(host)?.0;
        let outputs = ranges.into_iter().map(|range| memory[range].to_vec()).collect();
        journal.record(&WasiEntry { request_hash, error_number, outputs });
        return Ok(error_number);
    };
    let fits = ranges.iter().map(ExactSizeIterator::len).eq(entry.outputs.iter().map(Vec::len));
    if entry.request_hash != request_hash || !fits {
        return Err(journal.mismatch().into());
    }
    let memory = Guest::split(host)?.0;
    for (range, output) in ranges.into_iter().zip(&entry.outputs) {
        memory[range].copy_from_slice(output);
    }
    Ok(entry.error_number)
}
