//! What the journal holds of actions.

use serde::{Deserialize, Serialize};
use wisk_abi::Fault;

use super::results::TaskResult;
use crate::blocks::Made;
use crate::journal::{Entry, EntryKind};
use crate::scheduler::Part;

/// An action is a `Start`, any number of `Task`, `Moved` and `Rerun`, and an `End`.
#[derive(Serialize, Deserialize)]
pub(super) enum ActionEntry {
    /// The driver's memory holds the request and all that its closures have captured.
    Start {
        memory_hash: u64,
    },
    Task {
        result: TaskResult,
        blocks: Vec<BlockLocation>,
        is_new_work: bool,
    },
    Moved(Vec<BlockLocation>),
    /// A checkpoint lost a partition before it was complete, so its tasks run again.
    Rerun,
    /// For a checkpoint, with the name of its file.
    End(Result<Option<String>, Fault>),
    /// Between actions: the driver has freed some RDDs or shuffles.
    Release,
}

/// Where a block is, in terms that hold for any attempt.
#[derive(Serialize, Deserialize)]
pub(super) struct BlockLocation {
    pub part: Part,
    pub worker: String,
    pub block: Made,
}

impl Entry for ActionEntry {
    const KIND: EntryKind = EntryKind::Action;

    fn fault(&self) -> Option<&Fault> {
        match self {
            Self::End(Err(fault)) => Some(fault),
            _ => None,
        }
    }

    fn is_new_work(&self) -> bool {
        matches!(self, Self::Task { is_new_work: true, .. })
    }
}
