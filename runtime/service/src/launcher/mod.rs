//! Keeps the wanted number of workers behind HAProxy: prunes the dead from its list, and has a
//! cluster manager start or drain the difference.

mod backoff;
mod daemon;
mod demand;
mod health;
mod nomad;
mod processes;
mod yarn;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::{BoxFuture, join_all};

pub use daemon::Daemon;
pub use demand::Autoscale;
use demand::Demand;
use health::{Health, Prober};
pub use nomad::{Nomad, NomadJob, NomadTls};
pub use processes::Processes;
pub use yarn::{Yarn, YarnService};

use crate::proxy::{Proxy, server_name};
use crate::store::Store;
use crate::trouble::Trouble;

/// The pause between turns.
pub const PAUSE: Duration = Duration::from_millis(500);
/// How many workers there are if nobody has said.
pub const DEFAULT_WORKERS: u32 = 2;
/// Tells a worker which YARN container it runs in. It names that in `/healthz`.
pub(crate) const CONTAINER_VARIABLE: &str = "WISK_CONTAINER";
/// The leader's. It outlasts a turn in which health checks time out.
const LEASE: Duration = Duration::from_secs(8);
/// A worker that says nothing for this long is treated as dead. If it wakes, it registers again.
const SILENCE: Duration = Duration::from_secs(15);

/// Something that runs workers: this machine, Nomad, YARN, or whatever can be told a count.
pub trait Manager: Send {
    /// Moves toward `count.wanted` workers, without waiting for them. It is called every turn, and
    /// must recognise what an earlier launcher left running. Returns a report, with the last output,
    /// for each worker that has failed since the last call.
    fn scale(&mut self, count: Count) -> BoxFuture<'_, Result<Vec<String>>>;
}

#[derive(Clone, Debug)]
pub struct Count {
    pub wanted: u32,
    pub serving: Serving,
}

/// The workers that answer behind HAProxy, whoever started them.
#[derive(Clone, Debug, Default)]
pub struct Serving {
    pub workers: u32,
    /// Of those that run on YARN.
    pub containers: HashSet<String>,
}

/// How a manager starts a worker.
pub struct WorkerCommand {
    /// The `wisk` program, on the machine that will run it.
    pub program: String,
    /// What follows `wisk worker`.
    pub args: Vec<String>,
    /// Environment variables that anyone may see.
    pub env: Vec<(String, String)>,
    /// Environment variables that must stay off command lines and out of the manager's listings.
    pub secrets: Vec<(String, String)>,
}

/// The settings that share out the memory that a manager reserves for one worker.
fn memory_settings(memory_mb: u32) -> [(&'static str, String); 2] {
    // The rest is for the worker itself.
    [
        ("WISK_TOTAL_MEMORY", (memory_mb / 4 * 3).to_string()),
        ("WISK_BLOCK_MEMORY", (memory_mb / 8).to_string()),
    ]
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// What a launcher needs to keep a count.
pub struct Scaling {
    pub store: Store,
    pub manager: Box<dyn Manager>,
    pub autoscale: Option<Autoscale>,
    /// Whether other launchers may share the manager, so that one of them must be chosen to lead.
    pub elect: bool,
}

/// What one turn saw.
pub struct Turn {
    pub serving: u32,
    pub failures: Vec<String>,
}

pub struct Launcher {
    proxy: Proxy,
    prober: Prober,
    silent_since: HashMap<String, Instant>,
    trouble: Trouble,
    scaler: Option<Scaler>,
}

struct Scaler {
    config: Scaling,
    id: String,
    demand: Demand,
    /// `None` unless this launcher leads.
    wanted: Option<u32>,
    trouble: Trouble,
}

impl Launcher {
    /// Without `scaling` it only prunes, and leaves the count to Kubernetes, systemd or the like.
    pub fn new(proxy: Proxy, scaling: Option<Scaling>) -> Result<Self> {
        Ok(Self {
            proxy,
            prober: Prober::new()?,
            silent_since: HashMap::new(),
            trouble: Trouble::new("pruning HAProxy's list"),
            scaler: scaling.map(|config| Scaler {
                config,
                id: format!("{:016x}", rand::random::<u64>()),
                demand: Demand::default(),
                wanted: None,
                trouble: Trouble::new("scaling the workers"),
            }),
        })
    }

    /// Takes turns for ever.
    pub async fn run(&mut self) {
        loop {
            for failure in self.turn().await.failures {
                tracing::error!("{failure}");
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// One round of looking and acting. Trouble is logged, and left for the next.
    pub async fn turn(&mut self) -> Turn {
        let found = self.prune().await;
        let found = self.trouble.check(found).unwrap_or_default();
        let serving = found.workers;
        let Some(scaler) = &mut self.scaler else { return Turn { serving, failures: Vec::new() } };
        let failures = scaler.scale(found).await;
        Turn { serving, failures: scaler.trouble.check(failures).unwrap_or_default() }
    }

    /// Lets another launcher lead at once. The workers keep running.
    pub async fn resign(self) {
        if let Some(Scaler { config, id, .. }) = self.scaler
            && let Err(error) = config.store.resign_launcher(&id).await
        {
            tracing::warn!("the next launcher will have to wait for this one's lease: {error}");
        }
    }

    /// Removes the dead from HAProxy, and counts those that serve. Every launcher does this, leader
    /// or not, so that it goes on without the database.
    async fn prune(&mut self) -> Result<Serving> {
        let servers = self.proxy.servers().await?;
        let tls = self.proxy.reaches_workers_by_tls();
        let healths = join_all(servers.iter().map(|it| self.prober.probe(it.address, tls))).await;
        let were_silent = std::mem::take(&mut self.silent_since);
        let mut serving = Serving::default();
        let mut dead = Vec::new();
        for (server, health) in servers.into_iter().zip(healths) {
            match health {
                Health::Answers { id, draining, container } if server_name(&id) == server.name => {
                    if !draining && !server.in_maintenance {
                        serving.workers += 1;
                        serving.containers.extend(container);
                    }
                }
                // Another worker has the address now, or nothing has.
                Health::Answers { .. } | Health::Gone => dead.push(server),
                Health::Silent => {
                    let since = were_silent.get(&server.name).copied().unwrap_or_else(Instant::now);
                    self.silent_since.insert(server.name.clone(), since);
                    if since.elapsed() > SILENCE {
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
    async fn scale(&mut self, serving: Serving) -> Result<Vec<String>> {
        let wanted = self.decide(serving.workers).await?;
        if wanted != std::mem::replace(&mut self.wanted, wanted) {
            match wanted {
                Some(wanted) => tracing::info!("keeping {wanted} workers"),
                None => tracing::info!("another launcher leads now"),
            }
        }
        let Some(wanted) = wanted else { return Ok(Vec::new()) };
        self.config.manager.scale(Count { wanted, serving }).await
    }

    /// The number of workers to have, or `None` if that is another launcher's business.
    async fn decide(&mut self, serving: u32) -> Result<Option<u32>> {
        let Scaling { store, autoscale, elect, .. } = &self.config;
        if *elect && !store.lead_launchers(&self.id, LEASE).await? {
            self.demand = Demand::default();
            return Ok(None);
        }
        let least = store.wanted_workers().await?.unwrap_or(DEFAULT_WORKERS);
        let Some(autoscale) = autoscale else { return Ok(Some(least)) };
        let depth = store.queue_depth().await?;
        let jobs = (depth.queued + depth.running).max(depth.has_due_work.into());
        Ok(Some(self.demand.workers(autoscale, jobs, serving, Instant::now()).max(least)))
    }
}
