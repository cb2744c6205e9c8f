//! Keeps the wanted number of workers behind HAProxy. It removes dead workers from HAProxy's list,
//! and has a cluster manager start or drain workers.

mod autoscaler;
mod backoff;
mod daemon;
mod health;
mod manager;
mod nomad;
mod processes;
mod yarn;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::join_all;

pub use autoscaler::AutoscaleConfig;
use autoscaler::Autoscaler;
pub use daemon::Daemon;
use health::{HealthChecker, ProbeOutcome, SILENCE_TIMEOUT};
pub(crate) use manager::CONTAINER_VARIABLE;
pub use manager::{ClusterManager, ScaleTarget, ServingWorkers, WorkerCommand};
pub use nomad::{Nomad, NomadJob, NomadTls};
pub use processes::LocalProcessManager;
pub use yarn::{Yarn, YarnService};

use crate::proxy::{Proxy, server_name};
use crate::repeated_error_log::RepeatedErrorLog;
use crate::store::Store;

/// The pause between two rounds.
pub const ROUND_INTERVAL: Duration = Duration::from_millis(500);
/// How many workers there are if nobody has said.
pub const DEFAULT_WORKERS: u32 = 2;
/// The lease of the leading launcher. It outlasts a round in which health checks time out.
const LEADER_LEASE: Duration = Duration::from_secs(8);

/// What a launcher needs to start and drain workers.
pub struct ScalingConfig {
    pub store: Store,
    pub manager: Box<dyn ClusterManager>,
    pub autoscale: Option<AutoscaleConfig>,
    /// Whether other launchers may share the manager, so that one of them must be chosen to lead.
    pub elect: bool,
}

/// What one round found.
pub struct RoundOutcome {
    pub serving: u32,
    pub failures: Vec<String>,
}

pub struct Launcher {
    proxy: Proxy,
    health_checker: HealthChecker,
    silent_since: HashMap<String, Instant>,
    errors: RepeatedErrorLog,
    scaler: Option<Scaler>,
}

struct Scaler {
    config: ScalingConfig,
    id: String,
    autoscaler: Autoscaler,
    /// `None` unless this launcher leads.
    wanted: Option<u32>,
    errors: RepeatedErrorLog,
}

impl Launcher {
    /// Without `scaling` it only prunes, and leaves the count to Kubernetes, systemd or the like.
    pub fn new(proxy: Proxy, scaling: Option<ScalingConfig>) -> Result<Self> {
        Ok(Self {
            proxy,
            health_checker: HealthChecker::new()?,
            silent_since: HashMap::new(),
            errors: RepeatedErrorLog::new("pruning HAProxy's list"),
            scaler: scaling.map(|config| Scaler {
                config,
                id: format!("{:016x}", rand::random::<u64>()),
                autoscaler: Autoscaler::default(),
                wanted: None,
                errors: RepeatedErrorLog::new("scaling the workers"),
            }),
        })
    }

    /// Runs rounds for ever.
    pub async fn run(&mut self) {
        loop {
            for failure in self.run_round().await.failures {
                tracing::error!("{failure}");
            }
            tokio::time::sleep(ROUND_INTERVAL).await;
        }
    }

    /// Runs one round: prunes HAProxy's list, and then scales. An error is logged, and the next
    /// round tries again.
    pub async fn run_round(&mut self) -> RoundOutcome {
        let found = self.prune().await;
        let found = self.errors.record(found).unwrap_or_default();
        let serving = found.workers;
        let Some(scaler) = &mut self.scaler else {
            return RoundOutcome { serving, failures: Vec::new() };
        };
        let failures = scaler.scale(found).await;
        RoundOutcome { serving, failures: scaler.errors.record(failures).unwrap_or_default() }
    }

    /// Lets another launcher lead at once. The workers keep running.
    pub async fn resign(self) {
        if let Some(Scaler { config, id, .. }) = self.scaler
            && let Err(error) = config.store.resign_launcher(&id).await
        {
            tracing::warn!("the next launcher will have to wait for this one's lease: {error}");
        }
    }

    /// Removes dead workers from HAProxy, and counts those that serve. Every launcher does this,
    /// leader or not, so that pruning goes on without the database.
    async fn prune(&mut self) -> Result<ServingWorkers> {
        let servers = self.proxy.servers().await?;
        let tls = self.proxy.reaches_workers_by_tls();
        let healths =
            join_all(servers.iter().map(|it| self.health_checker.probe(it.address, tls))).await;
        let were_silent = std::mem::take(&mut self.silent_since);
        let mut serving = ServingWorkers::default();
        let mut dead = Vec::new();
        for (server, health) in servers.into_iter().zip(healths) {
            match health {
                ProbeOutcome::Answers { id, draining, container }
                    if server_name(&id) == server.name =>
                {
                    if !draining && !server.in_maintenance {
                        serving.workers += 1;
                        serving.containers.extend(container);
                    }
                }
                // Another worker has the address now, or nothing has.
                ProbeOutcome::Answers { .. } | ProbeOutcome::Gone => dead.push(server),
                ProbeOutcome::Silent => {
                    let since = were_silent.get(&server.name).copied().unwrap_or_else(Instant::now);
                    self.silent_since.insert(server.name.clone(), since);
                    if since.elapsed() > SILENCE_TIMEOUT {
                        dead.push(server);
                    }
                }
            }
        }
        for server in dead {
            self.proxy.remove(&server).await?;
            if !server.in_maintenance && !server.is_draining {
                tracing::info!(server = server.name, address = %server.address, "removed a dead worker from HAProxy");
            }
        }
        Ok(serving)
    }
}

impl Scaler {
    /// While the database is away nothing is started or stopped: a new worker would need it.
    async fn scale(&mut self, serving: ServingWorkers) -> Result<Vec<String>> {
        let wanted = self.desired_workers(serving.workers).await?;
        if wanted != std::mem::replace(&mut self.wanted, wanted) {
            match wanted {
                Some(wanted) => tracing::info!("keeping {wanted} workers"),
                None => tracing::info!("another launcher leads now"),
            }
        }
        let Some(wanted) = wanted else { return Ok(Vec::new()) };
        self.config.manager.scale(ScaleTarget { wanted, serving }).await
    }

    /// The number of workers to have, or `None` if another launcher leads.
    async fn desired_workers(&mut self, serving: u32) -> Result<Option<u32>> {
        let ScalingConfig { store, autoscale, elect, .. } = &self.config;
        if *elect && !store.try_lead_launchers(&self.id, LEADER_LEASE).await? {
            self.autoscaler = Autoscaler::default();
            return Ok(None);
        }
        let min_workers = store.wanted_workers().await?.unwrap_or(DEFAULT_WORKERS);
        let Some(autoscale) = autoscale else { return Ok(Some(min_workers)) };
        let depth = store.queue_depth().await?;
        let jobs = (depth.queued + depth.running).max(depth.has_due_work.into());
        Ok(Some(
            self.autoscaler
                .desired_workers(autoscale, jobs, serving, Instant::now())
                .max(min_workers),
        ))
    }
}
