//! What the API's handlers share.

use std::sync::Arc;

use wisk_data::Roots;
use wisk_engine::{Engine, Limits};

use super::rate_limiter::RateLimiter;
use crate::metrics::Metrics;
use crate::store::Store;
use crate::worker::{ShutdownSignals, WorkerConfig, WorkerHandle, WorkerResources};

pub(super) type AppState = Arc<ApiState>;

pub(super) struct ApiState {
    pub config: Arc<WorkerConfig>,
    pub store: Store,
    pub engine: Engine,
    pub roots: Roots,
    pub limits: Limits,
    pub worker_id: String,
    pub metrics: Arc<Metrics>,
    pub shutdown: ShutdownSignals,
    pub worker: WorkerHandle,
    pub rate_limiter: RateLimiter,
}

impl ApiState {
    pub fn new(resources: WorkerResources, worker: WorkerHandle) -> Self {
        let WorkerResources {
            config, store, engine, roots, limits, member, metrics, shutdown, ..
        } = resources;
        Self {
            config,
            store,
            engine,
            roots,
            limits,
            worker_id: member.id,
            metrics,
            shutdown,
            worker,
            rate_limiter: RateLimiter::default(),
        }
    }
}
