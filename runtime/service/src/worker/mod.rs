//! A worker's duties: claiming jobs, seeing each run through, and keeping its place in the cluster.

mod batch;
mod claims;
mod commits;
mod journal;
mod lease;
mod ledger;
mod news;
pub(crate) mod peers;
mod run;
mod schedule_loop;
mod upkeep;
mod waiters;
mod watch;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use wisk_data::Roots;
use wisk_engine::{AttemptId, Engine, EngineConfig, Limits, Member};

use crate::api::RequestRates;
use crate::metrics::Metrics;
use crate::proxy::Proxy;
use crate::store::{News, Report, Store, StoreResult, Submission};
use crate::trouble::Trouble;
use crate::wire::Job;
use batch::Batch;
use claims::Submitted;
use news::Outbox;
pub use upkeep::{Collected, collect_garbage};
pub(crate) use waiters::Ended;
use waiters::Waiters;

/// How often Postgres is asked about anything that NOTIFY would have told, and progress written.
pub(crate) const POLL: Duration = Duration::from_millis(250);

pub struct WorkerConfig {
    pub listen: SocketAddr,
    pub internal_listen: SocketAddr,
    /// Where others reach those of the two ports that are not on loopback.
    pub advertise_host: Option<String>,
    /// The cluster's own, kept in Postgres, if absent.
    pub internal_secret: Option<String>,
    pub secret_keys: Arc<crate::SecretKeys>,
    /// For both ports, and for calls to other workers.
    pub tls: Option<crate::WorkerTls>,
    pub proxy: Option<Proxy>,
    pub drivers: u32,
    pub lease: Duration,
    pub grace: Duration,
    /// How long a client may stall.
    pub client_timeout: Duration,
    /// Besides one for the lease and one for LISTEN.
    pub database_connections: usize,
    /// Uses no LISTEN, NOTIFY or prepared statement, as behind a pooler.
    pub poll_only: bool,
}

/// What a worker's loops and its HTTP handlers share.
pub struct Worker {
    pub(crate) config: WorkerConfig,
    pub(crate) store: Store,
    pub(crate) roots: Roots,
    pub(crate) limits: Limits,
    pub(crate) member: Member,
    pub(crate) metrics: Metrics,
    pub(crate) engine: Engine,
    pub(crate) waiters: Waiters,
    pub(crate) request_rates: RequestRates,
    /// Set when the worker stops taking work.
    pub(crate) draining: CancellationToken,
    /// Set when the work is done or handed back, so that waiting requests should be answered.
    pub(crate) closing: CancellationToken,
    /// Stops every run.
    halt: CancellationToken,
    public_address: SocketAddr,
    cluster_id: String,
    /// A permit is taken before a job is claimed, and held until the run's end is stored.
    drivers: Arc<Semaphore>,
    /// What stops each run.
    runs: Mutex<HashMap<AttemptId, CancellationToken>>,
    outbox: Outbox,
    submissions: Batch<Submission, Submitted>,
    /// Each with its job's id.
    endings: Batch<(i64, Arc<Report>), Option<Job>>,
    run_ended: Notify,
    wake_claims: Notify,
    wake_watch: Notify,
    wake_lease: Notify,
    wake_upkeep: Notify,
    database_answers: AtomicBool,
    database_hangs: AtomicBool,
}

impl Worker {
    pub(crate) fn new(
        config: WorkerConfig,
        engine: EngineConfig,
        store: Store,
        public_address: SocketAddr,
        cluster_id: String,
    ) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            drivers: Arc::new(Semaphore::new(config.drivers as usize)),
            config,
            store,
            roots: engine.roots.clone(),
            limits: engine.limits.clone(),
            member: engine.member.clone(),
            metrics: Metrics::new(),
            engine: Engine::new(engine)?,
            waiters: Waiters::default(),
            draining: CancellationToken::new(),
            closing: CancellationToken::new(),
            halt: CancellationToken::new(),
            public_address,
            cluster_id,
            runs: Mutex::default(),
            outbox: Outbox::default(),
            request_rates: RequestRates::default(),
            submissions: Batch::new(),
            endings: Batch::new(),
            run_ended: Notify::new(),
            wake_claims: Notify::new(),
            wake_watch: Notify::new(),
            wake_lease: Notify::new(),
            wake_upkeep: Notify::new(),
            database_answers: AtomicBool::new(true),
            database_hangs: AtomicBool::new(false),
        }))
    }

    /// Joins the cluster and starts every loop. The first to end is the lease's, once `closing` is set.
    pub(crate) async fn start(self: &Arc<Self>) -> StoreResult<JoinSet<()>> {
        let mut duties = JoinSet::new();
        duties.spawn(self.clone().join().await?.keep());
        commits::publish_legacy_outputs(&self.store, &self.roots).await?;
        duties.spawn(self.clone().claim_jobs());
        duties.spawn(self.clone().store_endings());
        duties.spawn(commits::finish_stalled_commits(self.roots.clone(), self.config.lease));
        duties.spawn(self.clone().watch());
        duties.spawn(self.clone().reap());
        duties.spawn(self.clone().keep_up());
        duties.spawn(schedule_loop::run(self.store.clone()));
        if !self.config.poll_only {
            self.store.prepare_statements();
            duties.spawn(self.clone().listen());
            duties.spawn(self.clone().send_news());
        }
        Ok(duties)
    }

    pub(crate) fn stop_taking_work(&self) {
        self.draining.cancel();
        self.wake_lease.notify_one();
    }

    /// Resolves when the worker has had no driver, task or block for a moment, which is time for a
    /// task that was already on its way to arrive. Blocks count, since a job would redo their work.
    pub(crate) async fn idle(&self) {
        let mut quiet = 0;
        while quiet < 4 {
            sleep(Duration::from_millis(25)).await;
            let load = self.engine.load();
            let busy = self.drivers.available_permits() < self.config.drivers as usize
                || load.running_tasks + load.waiting_tasks > 0
                || load.block_memory_bytes + load.block_disk_bytes > 0;
            quiet = if busy { 0 } else { quiet + 1 };
        }
    }

    /// After `delay`, hands its jobs back as soon as another worker could take them. This one then stays
    /// to serve their blocks. It never resolves.
    pub(crate) async fn hand_over_after(&self, delay: Duration) {
        sleep(delay).await;
        while !self.store.has_worker_taking_jobs().await.unwrap_or(false) {
            sleep(POLL).await;
        }
        self.halt.cancel();
        std::future::pending().await
    }

    /// Stops every run, and resolves when each job is back in the queue.
    pub(crate) async fn hand_back(&self) {
        self.halt.cancel();
        drop(self.drivers.acquire_many(self.config.drivers).await);
    }

    pub(crate) fn database_answers(&self) -> bool {
        self.database_answers.load(Ordering::Relaxed)
    }

    /// A refused connection fails at once by itself; this spares requests the wait for a silent one.
    pub(crate) fn database_hangs(&self) -> bool {
        self.database_hangs.load(Ordering::Relaxed)
    }

    fn tell(&self, news: News) {
        if !self.config.poll_only {
            self.outbox.add(news);
        }
    }
}

/// Names a run's staged output.
fn staging(cluster_id: &str, run: AttemptId) -> String {
    format!("{cluster_id}-{}-{}", run.job, run.attempt)
}

/// Names the folder of a job's journal, which is staged like the output of a run 0.
fn journal_folder(cluster_id: &str, job: i64) -> String {
    staging(cluster_id, AttemptId { job, attempt: 0 })
}

/// The reverse, for a name of this cluster's.
fn staged_run(cluster_id: &str, staging: &str) -> Option<AttemptId> {
    let (job, run) = staging.strip_prefix(cluster_id)?.strip_prefix('-')?.split_once('-')?;
    Some(AttemptId { job: job.parse().ok()?, attempt: run.parse().ok()? })
}

/// Logs a loop's failures, except an outage, which the lease's loop reports for all.
fn check<T>(trouble: &mut Trouble, outcome: StoreResult<T>) -> Option<T> {
    match outcome {
        Err(error) if error.is_transient() => None,
        outcome => trouble.check(outcome),
    }
}

/// Sleeps for `time`, or until woken.
async fn doze(wake: &Notify, time: Duration) {
    let _ = tokio::time::timeout(time, wake.notified()).await;
}
