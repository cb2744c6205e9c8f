//! YARN as the cluster manager: the workers are the containers of a YARN service.
//!
//! Each *version* of the workers' program, flags and environment is a service of its own, `NAME-1`,
//! `NAME-2`…, and a new one takes over a worker at a time. YARN's own upgrades are off by default,
//! and give a container no time to drain.

mod api;
mod failures;
mod http;
mod plan;
mod reconciler;
mod spec;
mod versions;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use url::Url;
use wisk_data::hadoop::Keytab;

use self::reconciler::Reconciler;
use super::backoff::Backoff;
use super::{Count, Manager, WorkerCommand};

/// The least time from the start of one round to the next. Each costs the ResourceManager some work.
const ROUND_INTERVAL: Duration = Duration::from_secs(1);

pub struct YarnService {
    /// The web address of each ResourceManager.
    pub urls: Vec<Url>,
    pub name: String,
    pub queue: Option<String>,
    /// Whose service it is. The default is the principal's first part, or the process's user.
    pub user: Option<String>,
    pub keytab: Option<Keytab>,
    /// For each worker.
    pub vcores: u32,
    pub memory_mb: u32,
    /// Local files for each worker's folder.
    pub files: Vec<PathBuf>,
    /// The service's `yarn.service.*` settings.
    pub properties: Vec<(String, String)>,
}

/// Works in rounds beside the launcher's turns, since YARN can take a minute over one request, and
/// meanwhile the launcher must go on pruning and renew its lease.
pub struct Yarn {
    reconciler: Arc<Mutex<Reconciler>>,
    round: Option<JoinHandle<Result<Vec<String>>>>,
    next_round: Instant,
    backoff: Backoff,
    /// Why the last round failed.
    error: Option<String>,
}

impl Yarn {
    /// Reads the program and the other files, so later changes to them have no effect.
    pub fn new(service: YarnService, command: &WorkerCommand) -> Result<Self> {
        Ok(Self {
            reconciler: Arc::new(Mutex::new(Reconciler::new(service, command)?)),
            round: None,
            next_round: Instant::now(),
            backoff: Backoff::default(),
            error: None,
        })
    }

    async fn take_turn(&mut self, count: Count) -> Result<Vec<String>> {
        let (mut failures, now) = (Vec::new(), Instant::now());
        if let Some(round) = self.round.take_if(|round| round.is_finished()) {
            match round.await? {
                Ok(found) => (failures, self.error) = (found, None),
                Err(error) => {
                    self.error = Some(format!("{error:#}"));
                    self.next_round = now + self.backoff.fail(now);
                }
            }
        }
        if self.round.is_none() && now >= self.next_round {
            let reconciler = Arc::clone(&self.reconciler);
            self.round =
                Some(tokio::spawn(async move { reconciler.lock().await.round(count).await }));
            self.next_round = now + ROUND_INTERVAL;
        }
        self.error.as_ref().map_or(Ok(failures), |error| Err(anyhow!("{error}")))
    }
}

impl Manager for Yarn {
    fn scale(&mut self, count: Count) -> BoxFuture<'_, Result<Vec<String>>> {
        self.take_turn(count).boxed()
    }
}
