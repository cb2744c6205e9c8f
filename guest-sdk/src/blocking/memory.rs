//! When to spill. It depends on the records and the job's memory limit, never on the allocator or
//! on timing, so a retry spills at the same record.

use std::cell::Cell;
use std::ops::ControlFlow;

use serde::Serialize;

use crate::walk::{ValuePart, walk};
use crate::{Context, job};

thread_local! {
    static SPILL_THRESHOLD: Cell<Option<u64>> = const { Cell::new(None) };
    /// The bytes that this task's operators hold together.
    static RESERVED_BYTES: Cell<u64> = const { Cell::new(0) };
}

impl Context {
    /// Makes aggregations, joins and sorts spill once they hold about this many bytes, instead of
    /// at a sixth of the sandbox's memory. Lower it if closures or captured data need the room.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let sc = Context::new();
    /// sc.set_spill_threshold(4096);
    /// assert_eq!(sc.range(0, 5000, 1, 2).map(|n| n / 2).distinct().count()?, 2500);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn set_spill_threshold(&self, bytes: u64) {
        SPILL_THRESHOLD.set(Some(bytes));
    }
}

/// The size limit of one key's combined value. A `Vec` needs up to four times its length to grow.
pub(crate) fn max_group_bytes() -> u64 {
    job::info().memory_bytes / 5
}

/// One operator's share of the task's memory. Create it after the first record has arrived, since
/// the operators before this one have reached their full size by then.
pub(crate) struct MemoryReservation {
    pub limit: u64,
    used: u64,
}

impl MemoryReservation {
    /// Operators share a third of the sandbox's memory. Each gets half of what is left of that,
    /// because tables and vectors grow by doubling.
    pub fn new() -> Self {
        let memory = job::info().memory_bytes;
        let share = ((memory / 3).saturating_sub(RESERVED_BYTES.get()) / 2).max(memory / 512);
        Self { limit: SPILL_THRESHOLD.get().unwrap_or(share), used: 0 }
    }

    /// Records how much this operator holds, which reduces the share of later ones.
    pub fn set_used(&mut self, bytes: u64) {
        RESERVED_BYTES.set(RESERVED_BYTES.get() - self.used + bytes);
        self.used = bytes;
    }
}

impl Drop for MemoryReservation {
    fn drop(&mut self) {
        self.set_used(0);
    }
}

/// Roughly the bytes that `value` takes, with all that it owns.
#[inline]
pub(crate) fn estimate_size<T: Serialize>(value: &T) -> u64 {
    /// A pointer, a length, a capacity and the allocator's own share.
    const PER_ALLOCATION: u64 = 32;
    let mut bytes = size_of::<T>() as u64;
    if std::mem::needs_drop::<T>() {
        walk(value, |part| {
            bytes += match part {
                ValuePart::Number { width, .. } => width.into(),
                ValuePart::Bytes(bytes) => PER_ALLOCATION + bytes.len() as u64,
                ValuePart::Allocation => PER_ALLOCATION,
            };
            ControlFlow::Continue(())
        });
    }
    bytes
}
