//! Enforces one sandbox's memory limit, on its linear memory plus what the host allocates for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use wisk_abi::{Fault, FaultCode};
use wisk_data::ResourceMeter;

use super::JobContext;
use crate::cancellation::CancelToken;
use crate::fault::over_limit;
use crate::limits::mib_to_bytes;

pub(crate) struct MemoryLimiter {
    pub cancel_token: CancelToken,
    job: Arc<JobContext>,
    /// This is below the job's own limit only on a worker that is too small for the job.
    limit_bytes: u64,
    guest_bytes: AtomicU64,
    host_bytes: AtomicU64,
    output_bytes: AtomicU64,
}

impl MemoryLimiter {
    pub fn new(job: &Arc<JobContext>, limit_bytes: u64, cancel_token: CancelToken) -> Arc<Self> {
        let [guest_bytes, host_bytes, output_bytes] = Default::default();
        Arc::new(Self {
            cancel_token,
            job: Arc::clone(job),
            limit_bytes,
            guest_bytes,
            host_bytes,
            output_bytes,
        })
    }

    /// Records that the linear memory grows to this size, or returns false if it would not fit.
    pub fn try_grow_guest(&self, bytes: u64) -> bool {
        let fits = bytes + self.host_bytes.load(Relaxed) <= self.limit_bytes;
        if fits {
            self.guest_bytes.fetch_max(bytes, Relaxed);
        }
        fits
    }

    pub fn used_bytes(&self) -> u64 {
        self.guest_bytes.load(Relaxed) + self.host_bytes.load(Relaxed)
    }

    pub fn output_bytes(&self) -> u64 {
        self.output_bytes.load(Relaxed)
    }

    pub fn out_of_memory(&self) -> Fault {
        let limit_mb = self.limit_bytes >> 20;
        let asked_mb = self.job.limits.sandbox_mb(self.job.spec.memory_mb);
        let message = if limit_mb < asked_mb {
            format!(
                "out of memory: the worker could give this sandbox only {limit_mb} of the job's \
                 {asked_mb} MiB; raise the worker's `--total-memory`, or hold less at once"
            )
        } else {
            format!(
                "out of memory: a sandbox of this job may have {limit_mb} MiB; \
                 give it more (`memory_mb`, `--memory`), or hold less at once"
            )
        };
        Fault::new(FaultCode::OutOfMemory, message)
    }
}

impl ResourceMeter for MemoryLimiter {
    fn check(&self) -> Result<(), Fault> {
        self.cancel_token.check()
    }

    fn reserve(&self, bytes: u64) -> Result<(), Fault> {
        let room = self.limit_bytes.saturating_sub(self.guest_bytes.load(Relaxed));
        let within = |used: u64| used.checked_add(bytes).filter(|used| *used <= room);
        match self.host_bytes.fetch_update(Relaxed, Relaxed, within) {
            Ok(_) => Ok(()),
            Err(_) => Err(self.cancel_token.cancel_with(self.out_of_memory())),
        }
    }

    fn release(&self, bytes: u64) {
        let less = |used: u64| Some(used.saturating_sub(bytes));
        let _ = self.host_bytes.fetch_update(Relaxed, Relaxed, less);
    }

    fn count_written(&self, bytes: u64) -> Result<(), Fault> {
        self.output_bytes.fetch_add(bytes, Relaxed);
        let limit = self.job.limits.output_mb;
        if self.job.output_bytes.fetch_add(bytes, Relaxed) + bytes > mib_to_bytes(limit) {
            let what = "the job wrote too much to files";
            return Err(self.cancel_token.cancel_with(over_limit(
                FaultCode::OutputLimit,
                what,
                "output_mb",
                limit,
            )));
        }
        Ok(())
    }

    fn file_ceiling_mb(&self) -> Option<u64> {
        self.job.spec.ceilings.files_mb
    }
}
