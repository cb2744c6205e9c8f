//! What all the attempts on one worker share, like Spark's `SparkEnv`.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use wisk_abi::JobInfo;
use wisk_data::Roots;

use crate::blocks::{BlockBudget, BlockManager};
use crate::cluster::{Membership, Network, WorkerInfo};
use crate::module::ModuleCache;
use crate::resources::ResourceManager;
use crate::{JobSpec, Limits};

const MIN_BOOKKEEPING_BYTES: u64 = 256 << 20;

pub(crate) struct WorkerEnv {
    pub member: WorkerInfo,
    pub limits: Limits,
    pub roots: Roots,
    pub module_cache: ModuleCache,
    pub resources: Arc<ResourceManager>,
    pub block_budget: Arc<BlockBudget>,
    pub network: Option<Arc<dyn Network>>,
    pub membership: Arc<Membership>,
    pub drivers: AtomicU32,
}

impl WorkerEnv {
    pub fn new_block_manager(&self, spec: &JobSpec, info: &JobInfo) -> BlockManager {
        let scratch = BlockBudget::scratch_for_tenant(
            &self.block_budget,
            spec.tenant.as_deref(),
            spec.ceilings.scratch_mb,
        );
        BlockManager::new(scratch, &self.limits, bookkeeping_bytes(info))
    }
}

/// The limit on the host's memory for the index of an attempt's blocks. The same limit applies
/// separately to tracking its running action.
pub(crate) fn bookkeeping_bytes(info: &JobInfo) -> u64 {
    info.memory_bytes.max(MIN_BOOKKEEPING_BYTES)
}
