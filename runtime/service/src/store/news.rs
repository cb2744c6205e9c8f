//! LISTEN and NOTIFY. They only save waiting for the next poll.

use std::convert::Infallible;
use std::fmt;
use std::future::poll_fn;

use tokio::time::timeout;
use tokio_postgres::AsyncMessage;

use super::sql::params;
use super::{PROMPT, Store, StoreError, StoreResult};

/// A reason to look at the database now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum News {
    Queue,
    Cancel,
    Workers,
    Ended(i64),
}

impl fmt::Display for News {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Queue => formatter.write_str("queue"),
            Self::Cancel => formatter.write_str("cancel"),
            Self::Workers => formatter.write_str("workers"),
            Self::Ended(job) => write!(formatter, "ended {job}"),
        }
    }
}

impl News {
    fn parse(payload: &str) -> Option<Self> {
        match payload {
            "queue" => Some(Self::Queue),
            "cancel" => Some(Self::Cancel),
            "workers" => Some(Self::Workers),
            _ => payload.strip_prefix("ended ")?.parse().ok().map(Self::Ended),
        }
    }
}

impl Store {
    /// A statement of its own, because NOTIFY would make the commits that it joined take turns.
    pub(crate) async fn announce(&self, news: impl IntoIterator<Item = News>) -> StoreResult<()> {
        let payloads: Vec<String> = news.into_iter().map(|news| news.to_string()).collect();
        let sql = "select count(pg_notify('wisk', payload)) from unnest($1) payload";
        self.rows(sql, params![payloads]).await.map(drop)
    }

    /// Passes news to `hear` until its connection fails.
    pub(crate) async fn listen(&self, hear: impl Fn(News)) -> StoreResult<Infallible> {
        let connecting = timeout(PROMPT, self.target.config.connect(self.target.tls.clone()));
        let (client, mut connection) = connecting.await.map_err(|_| StoreError::TimedOut)??;
        let subscribe = async { Ok(client.batch_execute("listen wisk").await?) };
        let receive = async {
            while let Some(message) = poll_fn(|context| connection.poll_message(context)).await {
                if let AsyncMessage::Notification(notification) = message? {
                    News::parse(notification.payload()).map(&hear);
                }
            }
            Err(StoreError::Unavailable("the connection closed".to_owned()))
        };
        tokio::try_join!(subscribe, receive).map(|((), never)| never)
    }
}
