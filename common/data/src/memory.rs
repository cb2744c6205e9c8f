//! Host memory that counts against a sandbox.

use std::sync::Arc;

use crate::Meter;
use crate::error::Result;

/// Gives its bytes back when dropped.
pub struct Reservation {
    meter: Arc<dyn Meter>,
    bytes: u64,
}

impl Reservation {
    pub fn new(meter: &Arc<dyn Meter>, bytes: u64) -> Result<Self> {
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

/// For work that is done for no sandbox.
struct Unmetered;

pub(crate) fn unmetered() -> Arc<dyn Meter> {
    Arc::new(Unmetered)
}

impl Meter for Unmetered {
    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn reserve(&self, _bytes: u64) -> Result<()> {
        Ok(())
    }

    fn release(&self, _bytes: u64) {}

    fn wrote(&self, _bytes: u64) -> Result<()> {
        Ok(())
    }
}
