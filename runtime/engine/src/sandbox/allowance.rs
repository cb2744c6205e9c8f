//! One sandbox's memory: its own, and what the host spends on its behalf.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use wasmtime::ResourceLimiter;
use wisk_abi::{Fault, FaultCode};
use wisk_data::Meter;

use super::Guest;
use crate::attempt::Attempt;
use crate::fault::over_limit;
use crate::limits::mib;
use crate::stop::Stop;

pub(crate) struct Allowance {
    pub stop: Stop,
    attempt: Arc<Attempt>,
    /// Below the job's own limit only on a worker that is too small for it.
    limit_bytes: u64,
    guest_bytes: AtomicU64,
    host_bytes: AtomicU64,
    output_bytes: AtomicU64,
}

impl Allowance {
    pub fn new(attempt: &Arc<Attempt>, limit_bytes: u64, stop: Stop) -> Arc<Self> {
        let [guest_bytes, host_bytes, output_bytes] = Default::default();
        Arc::new(Self {
            stop,
            attempt: Arc::clone(attempt),
            limit_bytes,
            guest_bytes,
            host_bytes,
            output_bytes,
        })
    }

    /// Whether the linear memory may have this size.
    pub fn grow_guest(&self, bytes: u64) -> bool {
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

    pub fn exhausted(&self) -> Fault {
        let limit_mb = self.limit_bytes >> 20;
        let asked_mb = self.attempt.limits.sandbox_mb(self.attempt.spec.memory_mb);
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

impl Meter for Allowance {
    fn check(&self) -> Result<(), Fault> {
        self.stop.check()
    }

    fn reserve(&self, bytes: u64) -> Result<(), Fault> {
        let room = self.limit_bytes.saturating_sub(self.guest_bytes.load(Relaxed));
        let within = |used: u64| used.checked_add(bytes).filter(|used| *used <= room);
        match self.host_bytes.fetch_update(Relaxed, Relaxed, within) {
            Ok(_) => Ok(()),
            Err(_) => Err(self.stop.raise(self.exhausted())),
        }
    }

    fn release(&self, bytes: u64) {
        let less = |used: u64| Some(used.saturating_sub(bytes));
        let _ = self.host_bytes.fetch_update(Relaxed, Relaxed, less);
    }

    fn wrote(&self, bytes: u64) -> Result<(), Fault> {
        self.output_bytes.fetch_add(bytes, Relaxed);
        let limit = self.attempt.limits.output_mb;
        if self.attempt.output_bytes.fetch_add(bytes, Relaxed) + bytes > mib(limit) {
            let what = "the job wrote too much to files";
            return Err(self.stop.raise(over_limit(
                FaultCode::OutputLimit,
                what,
                "output_mb",
                limit,
            )));
        }
        Ok(())
    }

    fn file_ceiling_mb(&self) -> Option<u64> {
        self.attempt.spec.ceilings.files_mb
    }
}

impl ResourceLimiter for Guest {
    /// A refusal is not a trap, so that the guest can say what it was doing, or do without.
    fn memory_growing(
        &mut self,
        _: usize,
        wanted: usize,
        most: Option<usize>,
    ) -> wasmtime::Result<bool> {
        let fits = most.is_none_or(|most| wanted <= most)
            && self.sandbox.allowance.grow_guest(wanted as u64);
        self.was_refused_memory = !fits;
        Ok(fits)
    }

    fn table_growing(
        &mut self,
        current: usize,
        wanted: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        let limit = self.sandbox.attempt.limits.table_elements;
        if wanted as u64 > limit {
            let what = format!("the module has a table of {wanted} elements");
            return Err(over_limit(FaultCode::TableLimit, what, "table_elements", limit).into());
        }
        self.sandbox.allowance.reserve(((wanted - current) * size_of::<usize>()) as u64)?;
        Ok(true)
    }
}
