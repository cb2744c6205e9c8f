//! Everything that wisk keeps in Postgres.
//!
//! Each operation is one statement outside any transaction, so it works behind a pooler in
//! transaction mode.

mod cluster;
mod connect;
mod error;
mod jobs;
mod journals;
mod migrate;
mod modules;
mod notifications;
mod outputs;
mod pool;
mod prepared;
mod profiles;
mod queue;
mod records;
mod reports;
mod retention;
mod retry;
mod schedules;
mod secrets;
mod sql;
mod tenants;
mod ticks;

pub use cluster::QueueDepth;
pub(crate) use cluster::WorkerHeartbeat;
pub use connect::ConnectionSettings;
pub use error::{StoreError, StoreResult};
pub(crate) use jobs::TenantScope;
pub use migrate::SCHEMA_VERSION;
pub(crate) use notifications::Notification;
pub(crate) use outputs::PendingCleanup;
pub use pool::Store;
pub(crate) use queue::{ClaimOutcome, ClaimedJob, RunStatuses, Submission, WorkerCapacity};
pub(crate) use reports::{RunOutcome, RunReport};
pub use retention::{RemovedCounts, Retention, RetentionPeriod};
pub(crate) use tenants::TokenAccess;
pub use tenants::{CeilingChanges, DEFAULT_TENANT, Tenant, TokenHolder};
pub(crate) use ticks::{BackfillOrigin, PendingBackfill, ScheduleState, Tick};
