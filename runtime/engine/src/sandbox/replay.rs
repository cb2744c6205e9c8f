//! Records and replays a driver's requests to the data root, and its printing. `wasi::replay` does
//! the same for clocks and file metadata. Random bytes need no entry, since they follow from the
//! job's seed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use wisk_abi::data::DataRequest;
use wisk_abi::data::table::TableRequest;
use wisk_abi::{Fault, FaultCode, StreamId};
use wisk_data::{DataAccess, DataResponse, FrameSource};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::OpenStream;
use crate::fault::internal;
use crate::journal::{Journal, JournalEntry, JournalEntryKind};

/// A driver's place in its journal.
pub(super) struct DriverReplay {
    pub journal: Arc<Journal>,
    /// Whether an earlier attempt began the save that is under way.
    is_resuming_save: bool,
}

/// A stream that was opened during replay. Its file is really opened only if it is read after replay ends.
pub(crate) struct ReplayedInput {
    request: DataRequest,
    body: Vec<u8>,
    /// The buffer size of each read so far.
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
struct PrintEntry;

impl JournalEntry for DataEntry {
    const KIND: JournalEntryKind = JournalEntryKind::DataRequest;

    fn fault(&self) -> Option<&Fault> {
        self.answer.as_ref().err()
    }
}

impl JournalEntry for ReadEntry {
    const KIND: JournalEntryKind = JournalEntryKind::Read;

    fn fault(&self) -> Option<&Fault> {
        self.len.as_ref().err()
    }
}

impl JournalEntry for PrintEntry {
    const KIND: JournalEntryKind = JournalEntryKind::Print;
}

/// What a request about files gives the guest.
pub(super) enum GuestReply {
    Reply(Value),
    Stream(OpenStream),
}

impl From<DataResponse> for GuestReply {
    fn from(outcome: DataResponse) -> Self {
        match outcome {
            DataResponse::Reply(reply) => Self::Reply(reply),
            DataResponse::Source(source) => Self::Stream(OpenStream::Input(source)),
            DataResponse::Sink(sink) => Self::Stream(OpenStream::Output(sink)),
        }
    }
}

impl DriverReplay {
    pub fn new(journal: Arc<Journal>) -> Self {
        Self { journal, is_resuming_save: false }
    }

    pub fn data_request(
        &mut self,
        access: &mut DataAccess,
        request: DataRequest,
        body: &[u8],
    ) -> Result<GuestReply, Fault> {
        let json = serde_json::to_vec(&request).map_err(internal)?;
        let request_hash = xxh3_64_with_seed(body, xxh3_64(&json));
        match self.journal.replay::<DataEntry>()? {
            Some(entry) if entry.request_hash != request_hash => {
                Err(self.journal.abandon_for_mismatch())
            }
            Some(entry) => self.recorded_answer(access, request, body, entry.answer?),
            None => {
                let outcome = self.handle_request(access, request, body);
                let answer = match &outcome {
                    Ok(DataResponse::Reply(reply)) => Ok(Some(reply.to_string())),
                    Ok(DataResponse::Source(_)) => Ok(None),
                    Ok(DataResponse::Sink(_)) => {
                        self.journal.stop_recording("`main` writes a part of an output itself");
                        Ok(None)
                    }
                    Err(fault) => Err(fault.clone()),
                };
                self.journal.record(&DataEntry { request_hash, answer });
                outcome.map(GuestReply::from)
            }
        }
    }

    fn recorded_answer(
        &mut self,
        access: &mut DataAccess,
        request: DataRequest,
        body: &[u8],
        reply: Option<String>,
    ) -> Result<GuestReply, Fault> {
        let Some(reply) = reply else {
            let input =
                ReplayedInput { request, body: body.to_vec(), capacities: Vec::new(), checksum: 0 };
            return Ok(GuestReply::Stream(OpenStream::Replayed(Box::new(input))));
        };
        let reply: Value = serde_json::from_str(&reply).map_err(|why| self.journal.abandon(why))?;
        self.is_resuming_save =
            begins_save(&request) || (self.is_resuming_save && !commits_save(&request));
        // A reply of `null` lets the save go ahead. Any other says that it is committed.
        if let DataRequest::BeginSave(save) | DataRequest::CommitSave(save) = &request
            && !reply.is_null()
        {
            access.skip_replayed_save(save).map_err(|fault| self.journal.end_attempt(fault))?;
        }
        Ok(GuestReply::Reply(reply))
    }

    fn handle_request(
        &mut self,
        access: &mut DataAccess,
        request: DataRequest,
        body: &[u8],
    ) -> Result<DataResponse, Fault> {
        let is_commit = commits_save(&request);
        let is_resumed =
            (is_commit || begins_save(&request)) && std::mem::take(&mut self.is_resuming_save);
        if is_commit {
            // A later attempt will see the committed output, so it must also find the entries that
            // led to it.
            self.journal.flush();
        }
        access.handle(request, body).map_err(|fault| match fault.code {
            FaultCode::NotFound if is_commit && is_resumed => self.journal.abandon(fault),
            _ => fault,
        })
    }

    /// As [`FrameSource::read`], for one of the user's files.
    pub fn read(
        &self,
        access: &mut DataAccess,
        (id, stream): (StreamId, &mut OpenStream),
        buffer: &mut [u8],
    ) -> Result<usize, Fault> {
        let capacity = buffer.len();
        if let OpenStream::Replayed(input) = stream {
            match self.journal.replay::<ReadEntry>()? {
                Some(entry) if (entry.stream, entry.capacity) == (id, capacity) => {
                    let room = buffer.get_mut(..entry.frame.len());
                    room.ok_or_else(|| self.journal.abandon_for_mismatch())?
                        .copy_from_slice(&entry.frame);
                    input.capacities.push(capacity);
                    input.checksum = xxh3_64_with_seed(&entry.frame, input.checksum);
                    return entry.len;
                }
                Some(_) => return Err(self.journal.abandon_for_mismatch()),
                None => {
                    let changed =
                        || self.journal.abandon("a file that `main` had open has changed");
                    *stream = OpenStream::Input(input.reopen(access).ok_or_else(changed)?);
                }
            }
        }
        let OpenStream::Input(file) = stream else { return Err(internal("a stream is no file")) };
        let len = file.read(buffer);
        let frame = bytes_read(buffer, &len).to_vec();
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
    /// Opens the file and repeats the reads. Returns `None` if they give other data than before.
    fn reopen(&self, access: &mut DataAccess) -> Option<Box<dyn FrameSource>> {
        let Ok(DataResponse::Source(mut file)) = access.handle(self.request.clone(), &self.body)
        else {
            return None;
        };
        let mut buffer = vec![0; self.capacities.iter().copied().max().unwrap_or(0)];
        let mut checksum = 0;
        for capacity in &self.capacities {
            let buffer = &mut buffer[..*capacity];
            let len = file.read(buffer);
            checksum = xxh3_64_with_seed(bytes_read(buffer, &len), checksum);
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
fn bytes_read<'a>(buffer: &'a [u8], len: &Result<usize, Fault>) -> &'a [u8] {
    len.as_ref().ok().and_then(|len| buffer.get(..*len)).unwrap_or_default()
}
