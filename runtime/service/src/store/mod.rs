//! Everything that wisk keeps in Postgres.
//!
//! Each operation is one statement outside any transaction, so it works behind a pooler in
//! transaction mode.

mod cluster;
mod connect;
mod jobs;
mod journals;
mod migrate;
mod modules;
mod news;
mod outputs;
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

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use deadpool_postgres::{Manager, Object, Pool, PoolError};
use tokio::time::{Instant, timeout_at};
use tokio_postgres::Row;
use wisk_engine::Fault;

pub(crate) use cluster::Heartbeat;
pub use cluster::QueueDepth;
pub use connect::ConnectionSettings;
use connect::Target;
pub(crate) use jobs::Scope;
pub use migrate::SCHEMA_VERSION;
pub(crate) use news::News;
pub(crate) use outputs::Cleanup;
pub(crate) use queue::{Capacity, Claim, Claimed, Submission};
pub(crate) use reports::{Ending, Report};
pub use retention::{Keep, Removed, Retention};
use sql::Params;
pub(crate) use tenants::Access;
pub use tenants::{Ceilings, DEFAULT_TENANT, Holder, Tenant};
pub(crate) use ticks::{BackfillOrigin, PendingBackfill, ScheduleState, Tick};

/// For an ordinary statement, the wait for a connection included.
const PROMPT: Duration = Duration::from_secs(10);
/// For a statement that moves many rows or megabytes.
const PATIENT: Duration = Duration::from_secs(300);

/// Sorted by what the caller should do next.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// Try again. The statement may or may not have taken effect.
    #[error("cannot reach the database: {0}")]
    Unavailable(String),
    /// Likewise.
    #[error("the database does not answer")]
    TimedOut,
    /// Try again. The statement took no effect.
    #[error("the database is busy: {0}")]
    Locked(String),
    /// Tell the user. The status is HTTP's.
    #[error("{fault}")]
    Refused { status: u16, fault: Fault },
    /// Trying again would not help.
    #[error("the database answered: {0}")]
    Failed(String),
}

pub type StoreResult<T> = Result<T, StoreError>;

impl StoreError {
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::TimedOut | Self::Locked(_))
    }

    pub(crate) fn refused(status: u16, code: &str, message: impl Into<String>) -> Self {
        Self::Refused { status, fault: Fault::new(code.into(), message) }
    }
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(answer) = error.as_db_error() else {
            let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
            return Self::Unavailable(format!("{error}{cause}"));
        };
        let message = answer.message().to_owned();
        match answer.code().code().split_at_checked(2).unwrap_or_default() {
            ("WK", status) => {
                Self::refused(status.parse().unwrap_or(400), answer.detail().unwrap_or(""), message)
            }
            // A value that Postgres cannot hold, such as text with a NUL.
            ("22", _) => Self::refused(422, "invalid_request", message),
            // A held lock, or a deadlock.
            ("55", "P03") | ("40", "P01") => Self::Locked(message),
            // Connections, rollbacks, resources, shutdowns and timeouts, the disk, a standby.
            ("08" | "40" | "53" | "57" | "58", _) | ("25", "006") => Self::Unavailable(message),
            _ => Self::Failed(message),
        }
    }
}

impl From<PoolError> for StoreError {
    fn from(error: PoolError) -> Self {
        match error {
            PoolError::Backend(error) => error.into(),
            other => Self::Unavailable(other.to_string()),
        }
    }
}

/// A pool of connections. Cheap to clone.
#[derive(Clone)]
pub struct Store {
    pool: Pool,
    target: Arc<Target>,
    prepares: Arc<AtomicBool>,
}

impl Store {
    /// Connects, and brings the schema up to date. Refuses a schema newer than this program.
    pub async fn connect(url: &str) -> anyhow::Result<Self> {
        let store = Self::new(url)?;
        store.migrate().await?;
        Ok(store)
    }

    /// Only reads the URL; connections are made when they are needed.
    pub fn new(url: &str) -> anyhow::Result<Self> {
        Ok(Self::pooled(Arc::new(Target::parse(url)?), 2))
    }

    /// The same database, through connections of its own.
    pub(crate) fn with_connections(&self, count: usize) -> Self {
        Self::pooled(self.target.clone(), count)
    }

    fn pooled(target: Arc<Target>, size: usize) -> Self {
        let manager = Manager::new(target.config.clone(), target.tls.clone());
        let pool = Pool::builder(manager).max_size(size).build();
        Self {
            pool: pool.expect("only timeouts can fail the build, and none is set"),
            target,
            prepares: Arc::default(),
        }
    }

    async fn rows_within(
        &self,
        time: Duration,
        sql: &str,
        with: Params<'_>,
    ) -> StoreResult<Vec<Row>> {
        let with: Vec<_> = with.iter().map(|param| param.typed()).collect();
        self.on_connection(time, async |client| client.query_typed(sql, &with).await).await
    }

    async fn on_connection(
        &self,
        time: Duration,
        query: impl AsyncFnOnce(&Object) -> Result<Vec<Row>, tokio_postgres::Error>,
    ) -> StoreResult<Vec<Row>> {
        let start = Instant::now();
        let client = timeout_at(start + time.min(PROMPT), self.pool.get()).await;
        let client = client.map_err(|_| StoreError::TimedOut)??;
        let rows = match timeout_at(start + time, query(&client)).await {
            Ok(rows) => rows.map_err(StoreError::from),
            Err(_) => Err(StoreError::TimedOut),
        };
        if matches!(rows, Err(StoreError::Unavailable(_) | StoreError::TimedOut)) {
            // It may be hung, or lead to a server that is no longer the primary.
            drop(Object::take(client));
        }
        rows
    }

    async fn rows(&self, sql: &str, with: Params<'_>) -> StoreResult<Vec<Row>> {
        self.rows_within(PROMPT, sql, with).await
    }

    async fn optional(&self, sql: &str, with: Params<'_>) -> StoreResult<Option<Row>> {
        Ok(self.rows(sql, with).await?.pop())
    }

    async fn one(&self, sql: &str, with: Params<'_>) -> StoreResult<Row> {
        self.optional(sql, with).await?.ok_or_else(|| StoreError::Failed("no row".to_owned()))
    }
}
