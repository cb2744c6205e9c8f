//! Counts an attempt's blocks against its limits.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use wisk_abi::{Fault, FaultCode};

use crate::Limits;
use crate::fault::over_limit;
use crate::limits::mib_to_bytes;

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) enum BlockKind {
    Shuffle,
    Cache,
    Spill,
    /// What an action returns to the driver.
    Collected,
    /// The job's result.
    Rows,
    /// Entries of the journal that wait to be stored.
    Journal,
}

impl BlockKind {
    /// The code of this kind's fault, its description, and the name and value of its limit.
    fn limit_info(self, limits: &Limits) -> (FaultCode, &'static str, &'static str, u64) {
        match self {
            Self::Shuffle => {
                (FaultCode::ShuffleLimit, "shuffle output", "shuffle_mb", limits.shuffle_mb)
            }
            Self::Cache => (FaultCode::CacheLimit, "cached data", "cache_mb", limits.cache_mb),
            Self::Spill => (FaultCode::SpillLimit, "spilled data", "spill_mb", limits.spill_mb),
            // `ResultRowsWriter` enforces the exact limit. This one is looser because each stored
            // row also has a line break.
            Self::Rows => {
                (FaultCode::ResultBytesLimit, "result", "result_mb", 2 * limits.result_mb)
            }
            Self::Journal => (FaultCode::Io, "journal", "journal_mb", limits.journal_mb),
            Self::Collected => (
                FaultCode::CollectLimit,
                "data collected to its driver",
                "collect_mb",
                limits.collect_mb,
            ),
        }
    }

    pub fn check(self, bytes: u64, limits: &Limits) -> Result<(), Fault> {
        let (code, what, name, limit) = self.limit_info(limits);
        if bytes > mib_to_bytes(limit) {
            return Err(over_limit(code, format!("the job has too much {what}"), name, limit));
        }
        Ok(())
    }
}

pub(super) struct BlockQuotas {
    limits: Limits,
    used: [AtomicU64; 6],
    index_limit: u64,
    index_used: AtomicU64,
}

/// One block's part of the quotas, given back when it is dropped.
pub(super) struct QuotaCharge {
    quotas: Arc<BlockQuotas>,
    kind: BlockKind,
    bytes: u64,
    index_bytes: u64,
}

impl BlockQuotas {
    pub fn new(limits: &Limits, index_limit: u64) -> Self {
        Self { limits: limits.clone(), used: Default::default(), index_limit, index_used: 0.into() }
    }

    pub fn new_charge(quotas: &Arc<Self>, kind: BlockKind) -> QuotaCharge {
        QuotaCharge { quotas: Arc::clone(quotas), kind, bytes: 0, index_bytes: 0 }
    }
}

impl QuotaCharge {
    pub fn add(&mut self, bytes: u64, index_bytes: u64) -> Result<(), Fault> {
        let quotas = &self.quotas;
        self.bytes += bytes;
        self.index_bytes += index_bytes;
        let used = quotas.used[self.kind as usize].fetch_add(bytes, Relaxed) + bytes;
        let index_used = quotas.index_used.fetch_add(index_bytes, Relaxed) + index_bytes;
        if index_used > quotas.index_limit {
            let (code, what, ..) = self.kind.limit_info(&quotas.limits);
            let message = format!(
                "the job's {what} is in too many small pieces; use fewer partitions or more memory"
            );
            return Err(Fault::new(code, message));
        }
        self.kind.check(used, &quotas.limits)
    }
}

impl Drop for QuotaCharge {
    fn drop(&mut self) {
        self.quotas.used[self.kind as usize].fetch_sub(self.bytes, Relaxed);
        self.quotas.index_used.fetch_sub(self.index_bytes, Relaxed);
    }
}
