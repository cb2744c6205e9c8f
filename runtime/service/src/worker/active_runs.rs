//! The runs whose drivers are on this worker: how many there may be, and how to stop each.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use wisk_engine::AttemptId;

pub(super) struct ActiveRuns {
    max_drivers: u32,
    driver_permits: Arc<Semaphore>,
    stop_tokens: Mutex<HashMap<AttemptId, CancellationToken>>,
    /// The parent of every run's stop token.
    stop_all: CancellationToken,
}

impl ActiveRuns {
    pub fn new(max_drivers: u32) -> Self {
        Self {
            max_drivers,
            driver_permits: Arc::new(Semaphore::new(max_drivers as usize)),
            stop_tokens: Mutex::default(),
            stop_all: CancellationToken::new(),
        }
    }

    /// A permit is taken before a job is claimed, and held until the run's outcome is stored.
    pub fn try_take_permit(&self) -> Option<OwnedSemaphorePermit> {
        self.driver_permits.clone().try_acquire_owned().ok()
    }

    pub fn is_any_permit_taken(&self) -> bool {
        self.driver_permits.available_permits() < self.max_drivers as usize
    }

    pub async fn wait_for_all_permits(&self) {
        drop(self.driver_permits.acquire_many(self.max_drivers).await);
    }

    /// Returns the run's stop token. Cancelling that stops the run's driver and its tasks.
    pub fn register(&self, run: AttemptId) -> CancellationToken {
        let stop_token = self.stop_all.child_token();
        self.stop_tokens.lock().insert(run, stop_token.clone());
        stop_token
    }

    pub fn unregister(&self, run: AttemptId) {
        self.stop_tokens.lock().remove(&run);
    }

    pub fn stop_tokens(&self) -> HashMap<AttemptId, CancellationToken> {
        self.stop_tokens.lock().clone()
    }

    /// Also stops each run that is registered later.
    pub fn stop_all(&self) {
        self.stop_all.cancel();
    }
}
