//! Repeats a statement through an outage, but only a few times if the database is there and it fails.

use std::time::Duration;

use super::{Store, StoreError, StoreResult};

const PAUSE: Duration = Duration::from_millis(250);
const MOST_FAILURES: u32 = 20;
/// Each takes two seconds. A user's open transaction may hold a job's row for a while.
const MOST_LOCK_WAITS: u32 = 150;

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
                _ if self.takes_writes().await => failures += 1,
                _ => {}
            }
            if failures == MOST_FAILURES || lock_waits == MOST_LOCK_WAITS {
                let cause = match error {
                    StoreError::Unavailable(cause) | StoreError::Locked(cause) => cause,
                    _ => "the statement takes too long".to_owned(),
                };
                return Err(StoreError::Failed(cause));
            }
            if !std::mem::replace(&mut is_logged, true) {
                tracing::warn!(%error, "waiting for the database");
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    async fn takes_writes(&self) -> bool {
        let sql = "select where current_setting('transaction_read_only') = 'off'";
        self.optional(sql, &[]).await.is_ok_and(|row| row.is_some())
    }
}
