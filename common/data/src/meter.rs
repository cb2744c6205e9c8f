//! Counts the host's memory and writes against a sandbox's limits, and says when it must stop.

use std::sync::Arc;

use crate::error::Result;

/// Counts the host's work for a sandbox against that sandbox's limits.
pub trait ResourceMeter: Send + Sync {
    /// Fails once the sandbox must stop. Call it between steps of long work.
    fn check(&self) -> Result<()>;
    /// Counts host memory against the sandbox's memory limit.
    fn reserve(&self, bytes: u64) -> Result<()>;
    fn release(&self, bytes: u64);
    /// Counts bytes written to files against the job's limit.
    fn count_written(&self, bytes: u64) -> Result<()>;
    /// The most that the job's tenant may store in the data root.
    fn file_ceiling_mb(&self) -> Option<u64> {
        None
    }
}

/// Host memory that is reserved from a [`ResourceMeter`], and released when dropped.
pub struct Reservation {
    meter: Arc<dyn ResourceMeter>,
    bytes: u64,
}

impl Reservation {
    pub fn new(meter: &Arc<dyn ResourceMeter>, bytes: u64) -> Result<Self> {
        meter.reserve(bytes)?;
        Ok(Self { meter: Arc::clone(meter), bytes })
    }

    pub fn resize(&mut self, bytes: u64) -> Result<()> {
        if bytes > self.bytes {
            self.meter.reserve(bytes - self.bytes)?;
        } else if bytes < self.bytes {
            self.meter.release(self.bytes - bytes);
        }
        self.bytes = bytes;
        Ok(())
    }

    pub fn grow(&mut self, bytes: u64) -> Result<()> {
        self.resize(self.bytes.saturating_add(bytes))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.meter.release(self.bytes);
    }
}

/// A meter with no limits, for work that belongs to no sandbox.
struct Unmetered;

pub(crate) fn unmetered() -> Arc<dyn ResourceMeter> {
    Arc::new(Unmetered)
}

impl ResourceMeter for Unmetered {
    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn reserve(&self, _bytes: u64) -> Result<()> {
        Ok(())
    }

    fn release(&self, _bytes: u64) {}

    fn count_written(&self, _bytes: u64) -> Result<()> {
        Ok(())
    }
}
