//! LISTEN and NOTIFY. Workers also poll, so a lost notification only costs time.

use std::convert::Infallible;
use std::fmt;
use std::future::poll_fn;

use tokio::time::timeout;
use tokio_postgres::AsyncMessage;

use super::error::{StoreError, StoreResult};
use super::pool::{STATEMENT_TIMEOUT, Store};
use super::sql::params;

/// A reason to look at the database now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Notification {
    JobQueued,
    CancelRequested,
    WorkersChanged,
    JobEnded(i64),
}

impl fmt::Display for Notification {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::JobQueued => formatter.write_str("queue"),
            Self::CancelRequested => formatter.write_str("cancel"),
            Self::WorkersChanged => formatter.write_str("workers"),
            Self::JobEnded(job) => write!(formatter, "ended {job}"),
        }
    }
}

impl Notification {
    fn parse(payload: &str) -> Option<Self> {
        match payload {
            "queue" => Some(Self::JobQueued),
            "cancel" => Some(Self::CancelRequested),
            "workers" => Some(Self::WorkersChanged),
            _ => payload.strip_prefix("ended ")?.parse().ok().map(Self::JobEnded),
        }
    }
}

impl Store {
    /// Runs as a statement of its own, because Postgres serialises the commits that include a
    /// NOTIFY.
    pub(crate) async fn notify(
        &self,
        notifications: impl IntoIterator<Item = Notification>,
    ) -> StoreResult<()> {
        let payloads: Vec<String> = notifications.into_iter().map(|it| it.to_string()).collect();
        let sql = "select count(pg_notify('wisk', payload)) from unnest($1) payload";
        self.query(sql, params![payloads]).await.map(drop)
    }

    /// Passes each notification to `on_notification`, until the connection fails.
    pub(crate) async fn listen(
        &self,
        on_notification: impl Fn(Notification),
    ) -> StoreResult<Infallible> {
        let connecting =
            timeout(STATEMENT_TIMEOUT, self.target.config.connect(self.target.tls.clone()));
        let (client, mut connection) = connecting.await.map_err(|_| StoreError::TimedOut)??;
        let subscribe = async { Ok(client.batch_execute("listen wisk").await?) };
        let receive = async {
            while let Some(message) = poll_fn(|context| connection.poll_message(context)).await {
                if let AsyncMessage::Notification(notification) = message? {
                    Notification::parse(notification.payload()).map(&on_notification);
                }
            }
            Err(StoreError::Unavailable("the connection closed".to_owned()))
        };
        tokio::try_join!(subscribe, receive).map(|((), never)| never)
    }
}
