//! Records a driver's WASI calls in the journal, and answers them from it in a later attempt.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wasmtime::Caller;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::journal::{JournalEntry, JournalEntryKind};
use crate::sandbox::{HostState, guest_range};

/// An upper bound on what a recorded WASI call writes, however large a buffer the guest passes.
const MAX_WASI_OUTPUT_BYTES: u32 = 64 << 10;

#[derive(Serialize, Deserialize)]
struct WasiEntry {
    request_hash: u64,
    error_number: i32,
    outputs: Vec<Vec<u8>>,
}

impl JournalEntry for WasiEntry {
    const KIND: JournalEntryKind = JournalEntryKind::WasiCall;
}

/// Makes a call of WASI, or replays it. It may write only to `outputs`: each a pointer and a length.
pub(super) fn call_or_replay(
    caller: &mut Caller<HostState>,
    name: &str,
    outputs: &[(u32, u32)],
    call: impl FnOnce(&mut Caller<HostState>) -> wasmtime::Result<i32>,
) -> wasmtime::Result<i32> {
    let Some(journal) = caller.data().replay.as_ref().map(|replay| Arc::clone(&replay.journal))
    else {
        return call(caller);
    };
    let request_hash = outputs.iter().fold(xxh3_64(name.as_bytes()), |hash, (pointer, len)| {
        xxh3_64_with_seed([*pointer, *len].map(u32::to_le_bytes).as_flattened(), hash)
    });
    let ranges: Vec<_> = {
        let memory = HostState::memory_and_state(caller)?.0;
        let range = |&(pointer, len): &(u32, u32)| {
            guest_range(memory, pointer, len.min(MAX_WASI_OUTPUT_BYTES))
        };
        outputs.iter().filter_map(range).collect()
    };
    let Some(entry) = journal.replay::<WasiEntry>()? else {
        let error_number = call(caller)?;
        let memory = HostState::memory_and_state(caller)?.0;
        let outputs = ranges.into_iter().map(|range| memory[range].to_vec()).collect();
        journal.record(&WasiEntry { request_hash, error_number, outputs });
        return Ok(error_number);
    };
    let fits = ranges.iter().map(ExactSizeIterator::len).eq(entry.outputs.iter().map(Vec::len));
    if entry.request_hash != request_hash || !fits {
        return Err(journal.abandon_for_mismatch().into());
    }
    let memory = HostState::memory_and_state(caller)?.0;
    for (range, output) in ranges.into_iter().zip(&entry.outputs) {
        memory[range].copy_from_slice(output);
    }
    Ok(entry.error_number)
}
