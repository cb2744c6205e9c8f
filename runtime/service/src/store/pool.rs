//! The pool of connections, and the ways to run one statement on it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use deadpool_postgres::{Manager, Object, Pool};
use tokio::time::{Instant, timeout_at};
use tokio_postgres::Row;

use super::connect::ConnectTarget;
use super::error::{StoreError, StoreResult};
use super::sql::Params;

/// The limit on an ordinary statement, including the wait for a connection.
pub(super) const STATEMENT_TIMEOUT: Duration = Duration::from_secs(10);
/// The limit on a statement that moves many rows or megabytes.
pub(super) const BULK_STATEMENT_TIMEOUT: Duration = Duration::from_mins(5);

/// A pool of connections. Cheap to clone.
#[derive(Clone)]
pub struct Store {
    pub(super) pool: Pool,
    pub(super) target: Arc<ConnectTarget>,
    pub(super) is_preparing_enabled: Arc<AtomicBool>,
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
        Ok(Self::with_pool_size(Arc::new(ConnectTarget::parse(url)?), 2))
    }

    /// Returns a store for the same database, with a pool of its own.
    pub(crate) fn with_connections(&self, count: usize) -> Self {
        Self::with_pool_size(self.target.clone(), count)
    }

    fn with_pool_size(target: Arc<ConnectTarget>, size: usize) -> Self {
        let manager = Manager::new(target.config.clone(), target.tls.clone());
        let pool = Pool::builder(manager).max_size(size).build();
        Self {
            pool: pool.expect("only timeouts can fail the build, and none is set"),
            target,
            is_preparing_enabled: Arc::default(),
        }
    }

    pub(super) async fn query_with_timeout(
        &self,
        time: Duration,
        sql: &str,
        params: Params<'_>,
    ) -> StoreResult<Vec<Row>> {
        let params: Vec<_> = params.iter().map(|param| param.typed()).collect();
        self.with_connection(time, async |client| client.query_typed(sql, &params).await).await
    }

    pub(super) async fn with_connection(
        &self,
        time: Duration,
        query: impl AsyncFnOnce(&Object) -> Result<Vec<Row>, tokio_postgres::Error>,
    ) -> StoreResult<Vec<Row>> {
        let start = Instant::now();
        let client = timeout_at(start + time.min(STATEMENT_TIMEOUT), self.pool.get()).await;
        let client = client.map_err(|_| StoreError::TimedOut)??;
        let rows = match timeout_at(start + time, query(&client)).await {
            Ok(rows) => rows.map_err(StoreError::from),
            Err(_) => Err(StoreError::TimedOut),
        };
        if matches!(rows, Err(StoreError::Unavailable(_) | StoreError::TimedOut)) {
            // The connection is closed, since it may be hung or lead to a server that is no longer
            // the primary.
            drop(Object::take(client));
        }
        rows
    }

    pub(super) async fn query(&self, sql: &str, params: Params<'_>) -> StoreResult<Vec<Row>> {
        self.query_with_timeout(STATEMENT_TIMEOUT, sql, params).await
    }

    pub(super) async fn query_opt(
        &self,
        sql: &str,
        params: Params<'_>,
    ) -> StoreResult<Option<Row>> {
        Ok(self.query(sql, params).await?.pop())
    }

    pub(super) async fn query_one(&self, sql: &str, params: Params<'_>) -> StoreResult<Row> {
        self.query_opt(sql, params).await?.ok_or_else(|| StoreError::Failed("no row".to_owned()))
    }
}
