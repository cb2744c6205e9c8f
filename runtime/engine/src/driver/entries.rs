//! The journal's entries for actions.

use serde::{Deserialize, Serialize};
use wisk_abi::Fault;

use super::results::TaskResult;
use crate::blocks::StoredBlock;
use crate::journal::{JournalEntry, JournalEntryKind};
use crate::scheduler::OutputPartition;

/// An action is a `Start`, any number of `Task`, `Moved` and `Rerun`, and an `End`.
#[derive(Serialize, Deserialize)]
pub(super) enum ActionEntry {
    /// The hash identifies the action, since the driver's memory holds the request and all that its
    /// closures captured.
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
    /// The action ended. A successful checkpoint has the name of its file.
    End(Result<Option<String>, Fault>),
    /// Between actions: the driver has freed some RDDs or shuffles.
    Release,
}

/// A block's location by worker id, which stays valid across attempts, unlike an executor id.
#[derive(Serialize, Deserialize)]
pub(super) struct BlockLocation {
    pub part: OutputPartition,
    pub worker: String,
    pub block: StoredBlock,
}

impl JournalEntry for ActionEntry {
    const KIND: JournalEntryKind = JournalEntryKind::Action;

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
