//! When to spill. It depends on the records and the job's memory limit, never on the allocator or
//! on timing, so a retry spills at the same record.

use std::cell::Cell;
use std::ops::ControlFlow;

use serde::Serialize;

use crate::walk::{Part, walk};
use crate::{Context, context};

thread_local! {
    static THRESHOLD: Cell<Option<u64>> = const { Cell::new(None) };
    /// What this task's operators are holding.
    static HELD: Cell<u64> = const { Cell::new(0) };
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
        THRESHOLD.set(Some(bytes));
    }
}

/// The most that one key's value may weigh. A `Vec` needs up to four times its length to grow.
pub(crate) fn group_limit() -> u64 {
    context::job().memory_bytes / 5
}

/// One operator's share of the task's memory. Ask for it after the first record has arrived, when
/// the operators before this one hold all that they will.
pub(crate) struct Allowance {
    pub limit: u64,
    held: u64,
}

impl Allowance {
    /// Half of what is left of a third of the sandbox: tables and vectors grow by doubling.
    pub fn new() -> Self {
        let memory = context::job().memory_bytes;
        let share = ((memory / 3).saturating_sub(HELD.get()) / 2).max(memory / 512);
        Self { limit: THRESHOLD.get().unwrap_or(share), held: 0 }
    }

    /// Tells later operators what this one holds.
    pub fn hold(&mut self, bytes: u64) {
        HELD.set(HELD.get() - self.held + bytes);
        self.held = bytes;
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        self.hold(0);
    }
}

/// Roughly the bytes that `value` takes, with all that it owns.
#[inline]
pub(crate) fn weigh<T: Serialize>(value: &T) -> u64 {
    /// A pointer, a length, a capacity and the allocator's own share.
    const PER_ALLOCATION: u64 = 32;
    let mut bytes = size_of::<T>() as u64;
    if std::mem::needs_drop::<T>() {
        walk(value, |part| {
            bytes += match part {
                Part::Number { width, .. } => width.into(),
                Part::Bytes(bytes) => PER_ALLOCATION + bytes.len() as u64,
                Part::Allocation => PER_ALLOCATION,
            };
            ControlFlow::Continue(())
        });
    }
    bytes
}
