//! Repeats a statement for as long as the database is down. If the database is up and the statement
//! still fails, it gives up after a few tries.

use std::time::Duration;

use super::error::{StoreError, StoreResult};
use super::pool::Store;

const RETRY_INTERVAL: Duration = Duration::from_millis(250);
const MAX_FAILURES: u32 = 20;
/// Each wait for a lock takes two seconds. A user's open transaction may hold a job's row for a
/// while.
const MAX_LOCK_WAITS: u32 = 150;

impl Store {
    /// `operation` must be harmless to repeat. A transient error is never returned.
    pub(crate) async fn retry<T, F>(&self, operation: impl Fn() -> F) -> StoreResult<T>
    where
        F: Future<Output = StoreResult<T>>,
    {
        let (mut failures, mut lock_waits, mut is_logged) = (0, 0, false);
        loop {
            let error = match operation().await {
                Err(error) if error.is_transient() => error,
                outcome => return outcome,
            };
            match error {
                StoreError::Locked(_) => lock_waits += 1,
                _ if self.accepts_writes().await => failures += 1,
                _ => {}
            }
            if failures == MAX_FAILURES || lock_waits == MAX_LOCK_WAITS {
                let cause = match error {
                    StoreError::Unavailable(cause) | StoreError::Locked(cause) => cause,
                    _ => "the statement takes too long".to_owned(),
                };
                return Err(StoreError::Failed(cause));
            }
            if !std::mem::replace(&mut is_logged, true) {
                tracing::warn!(%error, "waiting for the database");
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    async fn accepts_writes(&self) -> bool {
        let sql = "select where current_setting('transaction_read_only') = 'off'";
        self.query_opt(sql, &[]).await.is_ok_and(|row| row.is_some())
    }
}
