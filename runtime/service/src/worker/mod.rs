//! A worker's background loops, and how they are wired together.
//!
//! A *run* is one claim of a job, from the claim to its stored outcome. It is the same as an attempt,
//! except that a run which is handed back to the queue does not count as one. Its id is an
//! `AttemptId` whose number is the job's `run` column, which never repeats.
//!
//! A job passes through `submitter`, `claim_loop`, `runner` and `completer`, in that order.
//! `canceller` lists the steps of a cancel.

mod active_runs;
mod canceller;
mod claim_loop;
mod cleaner;
mod completer;
mod config;
mod garbage_collector;
pub(crate) mod internal_port;
mod job_host;
mod journal;
mod lease;
mod listener;
mod notifier;
mod polling;
mod reaper;
mod reconciler;
mod request_batcher;
mod runner;
mod schedule_loop;
mod shutdown;
mod staging;
mod stalled_commits;
mod submitter;
mod waiters;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::Notify;
use tokio::task::JoinSet;
use wisk_data::Roots;
use wisk_engine::{Engine, Limits, WorkerInfo};

use crate::metrics::Metrics;
use crate::store::{Store, StoreResult};
use active_runs::ActiveRuns;
use canceller::JobCanceller;
use claim_loop::ClaimLoop;
use cleaner::RunCleaner;
use completer::JobCompleter;
pub use config::WorkerConfig;
use garbage_collector::GarbageCollector;
pub use garbage_collector::{GarbageCollectionCounts, collect_garbage};
use lease::{DatabaseHealth, LeaseKeeper};
use listener::NotificationListener;
use notifier::Notifier;
pub(crate) use polling::POLL_INTERVAL;
use reaper::DeadWorkerReaper;
use reconciler::RunReconciler;
use runner::JobRunner;
pub(crate) use shutdown::{Drainer, ShutdownSignals};
use submitter::{JobSubmitter, SubmissionBatcher};
pub(crate) use waiters::JobEndReceiver;
use waiters::JobWaiters;

/// What exists before the loops start. Each loop gets only the parts that it uses.
pub(crate) struct WorkerResources {
    pub config: Arc<WorkerConfig>,
    pub store: Store,
    pub engine: Engine,
    pub roots: Roots,
    pub limits: Limits,
    pub member: WorkerInfo,
    pub public_address: SocketAddr,
    pub cluster_id: String,
    pub metrics: Arc<Metrics>,
    pub shutdown: ShutdownSignals,
}

/// How the API's handlers reach the loops.
pub(crate) struct WorkerHandle {
    pub submitter: JobSubmitter,
    pub canceller: JobCanceller,
    pub waiters: Arc<JobWaiters>,
    pub database_health: Arc<DatabaseHealth>,
}

pub(crate) struct StartedWorker {
    pub handle: WorkerHandle,
    pub drainer: Drainer,
    /// Only the lease keeper ends by itself, once the worker is closing.
    pub loops: JoinSet<()>,
}

/// Joins the cluster and starts every loop.
pub(crate) async fn start(resources: &WorkerResources) -> StoreResult<StartedWorker> {
    let WorkerResources {
        config,
        store,
        engine,
        roots,
        limits,
        member,
        public_address,
        cluster_id,
        metrics,
        shutdown,
    } = resources;
    let [claim_wakeup, capacity_freed, reconciler_wakeup, lease_wakeup, cleaner_wakeup] =
        std::array::from_fn(|_| Arc::new(Notify::new()));
    let database_health = Arc::new(DatabaseHealth::default());
    let active_runs = Arc::new(ActiveRuns::new(config.drivers));
    let submissions = Arc::new(SubmissionBatcher::new());
    let waiters = Arc::new(JobWaiters::default());
    let notifier = Arc::new(Notifier::new(!config.poll_only));
    let completer = Arc::new(JobCompleter::new(store.clone(), notifier.clone(), waiters.clone()));
    let mut loops = JoinSet::new();

    let mut lease_keeper = LeaseKeeper {
        config: config.clone(),
        store: store.with_connections(1),
        engine: engine.clone(),
        own_member: member.clone(),
        public_address: *public_address,
        default_memory_mb: limits.sandbox_mb(None),
        database_health: database_health.clone(),
        shutdown: shutdown.clone(),
        wakeup: lease_wakeup.clone(),
        members: Vec::new(),
    };
    lease_keeper.renew().await?;
    loops.spawn(lease_keeper.run());
    stalled_commits::publish_legacy_outputs(store, roots).await?;

    let runner = JobRunner {
        store: store.clone(),
        engine: engine.clone(),
        limits: limits.clone(),
        cluster_id: cluster_id.clone(),
        secret_keys: config.secret_keys.clone(),
        metrics: metrics.clone(),
        active_runs: active_runs.clone(),
        completer: completer.clone(),
        draining: shutdown.draining.clone(),
        capacity_freed: capacity_freed.clone(),
        cleaner_wakeup: cleaner_wakeup.clone(),
    };
    let claim_loop = ClaimLoop {
        worker_id: member.id.clone(),
        store: store.clone(),
        engine: engine.clone(),
        limits: limits.clone(),
        submissions: submissions.clone(),
        active_runs: active_runs.clone(),
        runner: Arc::new(runner),
        waiters: waiters.clone(),
        notifier: notifier.clone(),
        draining: shutdown.draining.clone(),
        wakeup: claim_wakeup.clone(),
        capacity_freed,
    };
    let reconciler = RunReconciler {
        worker_id: member.id.clone(),
        store: store.clone(),
        engine: engine.clone(),
        limits: limits.clone(),
        active_runs: active_runs.clone(),
        waiters: waiters.clone(),
        completer: completer.clone(),
        wakeup: reconciler_wakeup.clone(),
        unstarted_since: HashMap::new(),
    };
    let reaper = DeadWorkerReaper {
        worker_id: member.id.clone(),
        store: store.clone(),
        metrics: metrics.clone(),
        notifier: notifier.clone(),
        lease_wakeup: lease_wakeup.clone(),
    };
    let cleaner = RunCleaner {
        store: store.clone(),
        roots: roots.clone(),
        cluster_id: cluster_id.clone(),
        wakeup: cleaner_wakeup,
    };
    let garbage_collector = GarbageCollector {
        store: store.clone(),
        roots: roots.clone(),
        cluster_id: cluster_id.clone(),
    };
    loops.spawn(claim_loop.run());
    loops.spawn(completer.run());
    loops.spawn(stalled_commits::finish_stalled_commits(roots.clone(), config.lease));
    loops.spawn(reconciler.run());
    loops.spawn(reaper.run());
    loops.spawn(cleaner.run());
    loops.spawn(garbage_collector.run());
    loops.spawn(schedule_loop::run(store.clone()));
    if !config.poll_only {
        store.prepare_statements();
        let listener = NotificationListener {
            store: store.clone(),
            claim_wakeup: claim_wakeup.clone(),
            reconciler_wakeup: reconciler_wakeup.clone(),
            lease_wakeup: lease_wakeup.clone(),
            waiters: waiters.clone(),
        };
        loops.spawn(listener.run());
        loops.spawn(notifier.clone().run(store.clone()));
    }

    let submitter = JobSubmitter {
        store: store.clone(),
        submissions,
        waiters: waiters.clone(),
        notifier,
        claim_wakeup,
    };
    let canceller = JobCanceller { store: store.clone(), reconciler_wakeup };
    let drainer = Drainer {
        store: store.clone(),
        engine: engine.clone(),
        active_runs,
        draining: shutdown.draining.clone(),
        lease_wakeup,
    };
    let handle = WorkerHandle { submitter, canceller, waiters, database_health };
    Ok(StartedWorker { handle, drainer, loops })
}
