//! The commit protocol for saves to files. Commits are ordered by files in the data root, so the
//! protocol holds for every process that writes there, with or without a database.
//!
//! 1. A writer creates an [intent](intent) for its path, and waits until no other intent covers
//!    that path, a folder above it or a path below it. Of two writers, at least one sees the other.
//!    This is `LockRequest::acquire`.
//! 2. The writer lists the folder and makes a [`PublishPlan`].
//! 3. The writer stores the plan as the intent's *decision*, which can be written only once. That
//!    write is the commit: `CommitHandle::commit_unless_aborted`. Any other process may abort the
//!    intent first, by writing an empty decision.
//! 4. Any process may [publish](publish) a committed plan. The last step deletes the intent.
//!
//! So a plan commits only if no overlapping commit began after its writer listed the folder.
//! Timeouts decide only when a waiting process aborts or finishes another's commit, and both are
//! safe at any moment.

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

pub(crate) use intent::{CommitOutcome, staging_folder};
pub(crate) use listing::list_consistently;
pub(crate) use lock::{LockRequest, PathLock};
pub(crate) use plan::{PublishPlan, ReplacedPaths};
pub(crate) use recovery::CommitReference;
pub use recovery::UnfinishedCommit;
pub(crate) use wait::finish_commits_at;
