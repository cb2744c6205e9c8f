//! How an attempt ended, and what another attempt could do about it.

use wisk_abi::{Fault, FaultCode};

use super::ResultRows;
use crate::JobSecrets;

/// How an attempt ended.
#[derive(Debug)]
pub enum AttemptResult {
    Succeeded {
        rows: ResultRows,
    },
    /// Another attempt would fail too.
    Failed(Fault),
    /// The cluster caused the failure, so another attempt may succeed.
    Retry(Fault),
    /// The attempt was stopped by [`JobHandle::stop`](crate::JobHandle::stop), or because the
    /// worker had no room after all, or because the journal could not be used.
    Stopped,
}

/// What a later attempt of the job can do after this one has failed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Recovery {
    /// It can replay the journal and reuse the blocks.
    Resume,
    /// It must start from the top, because the journal cannot be trusted.
    Restart,
    /// It would fail in the same way.
    Impossible,
}

impl Recovery {
    pub fn from_fault(fault: &Fault) -> Self {
        match fault.code {
            FaultCode::Cancelled | FaultCode::Io | FaultCode::WorkerLost => Self::Resume,
            FaultCode::JournalUnusable | FaultCode::Nondeterministic => Self::Restart,
            _ => Self::Impossible,
        }
    }
}

impl AttemptResult {
    pub(super) fn from_result(result: Result<ResultRows, Fault>) -> Self {
        match result {
            Ok(rows) => Self::Succeeded { rows },
            Err(Fault { code: FaultCode::Cancelled | FaultCode::JournalUnusable, .. }) => {
                Self::Stopped
            }
            Err(fault) if Recovery::from_fault(&fault) == Recovery::Impossible => {
                Self::Failed(fault)
            }
            Err(fault) => Self::Retry(fault),
        }
    }

    pub(super) fn masked(mut self, secrets: &JobSecrets) -> Self {
        if let Self::Failed(fault) | Self::Retry(fault) = &mut self {
            secrets.mask(&mut fault.message);
        }
        self
    }
}
