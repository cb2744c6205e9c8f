//! The commit protocol. The data root alone orders commits, so it binds every process that writes
//! there, with or without a database.
//!
//! 1. A writer announces an [intent](intent) for its path, and waits until it sees no other for
//!    that path or one inside or around it. Of two writers, at least one sees the other.
//! 2. It looks at the folder and makes a [`Plan`].
//! 3. It writes the plan as the intent's *decision*, which can be written only once. That is the
//!    commit. Anyone else may abort the intent first, by writing an empty decision.
//! 4. Anyone may [publish](publish) a committed plan. The last step removes the intent.
//!
//! So a plan commits only if no overlapping commit began after its writer looked. Time decides only
//! when a waiter aborts or finishes another's work, and both are safe at any moment.

mod heartbeat;
mod intent;
mod job_files;
mod legacy;
mod listing;
mod lock;
mod plan;
mod publish;
mod recovery;
mod wait;

pub(crate) use intent::{Outcome, staging_folder};
pub(crate) use listing::{Observations, list_consistently};
pub(crate) use lock::{LockRequest, PathLock};
pub(crate) use plan::{Plan, Replaced};
pub(crate) use recovery::CommitReference;
pub use recovery::UnfinishedCommit;
pub(crate) use wait::finish_commits_at;
