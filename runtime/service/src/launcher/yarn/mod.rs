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
mod service;
mod spec;
mod versions;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

use self::reconciler::YarnReconciler;
pub use self::service::YarnService;
use super::backoff::Backoff;
use super::manager::{ClusterManager, ScaleTarget, WorkerCommand};

/// The least time from the start of one round to the next. Each costs the ResourceManager some work.
const ROUND_INTERVAL: Duration = Duration::from_secs(1);

/// Runs its rounds in the background, since YARN can take a minute over one request, and meanwhile
/// the launcher must go on pruning and renew its lease.
pub struct Yarn {
    reconciler: Arc<Mutex<YarnReconciler>>,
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
            reconciler: Arc::new(Mutex::new(YarnReconciler::new(service, command)?)),
            round: None,
            next_round: Instant::now(),
            backoff: Backoff::default(),
            error: None,
        })
    }

    async fn poll_round(&mut self, target: ScaleTarget) -> Result<Vec<String>> {
        let (mut failures, now) = (Vec::new(), Instant::now());
        if let Some(round) = self.round.take_if(|round| round.is_finished()) {
            match round.await? {
                Ok(found) => (failures, self.error) = (found, None),
                Err(error) => {
                    self.error = Some(format!("{error:#}"));
                    self.next_round = now + self.backoff.record_failure(now);
                }
            }
        }
        if self.round.is_none() && now >= self.next_round {
            let reconciler = Arc::clone(&self.reconciler);
            self.round =
                Some(tokio::spawn(async move { reconciler.lock().await.round(target).await }));
            self.next_round = now + ROUND_INTERVAL;
        }
        self.error.as_ref().map_or(Ok(failures), |error| Err(anyhow!("{error}")))
    }
}

impl ClusterManager for Yarn {
    fn scale(&mut self, target: ScaleTarget) -> BoxFuture<'_, Result<Vec<String>>> {
        self.poll_round(target).boxed()
    }
}
