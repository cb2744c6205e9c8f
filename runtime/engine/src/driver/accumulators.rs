//! Accumulators. Each partition's updates count once, however often the partition is recomputed.

use std::collections::{BTreeMap, HashMap, HashSet};

use wisk_abi::{Fault, FaultCode, RddId, ShuffleId};

use crate::Limits;
use crate::blocks::BlockKind;
use crate::fault::{over_limit, sanitize_for_storage};
use crate::task::AccumulatorUpdate;

const MAX_COUNTER_NAME_BYTES: usize = 200;

/// What a task was computing when it made an update.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum UpdateScope {
    Cache(RddId),
    Shuffle(ShuffleId),
    /// The result of the action with this number.
    Result(u32),
}

#[derive(Default)]
pub(super) struct Accumulators {
    pub totals: BTreeMap<String, i64>,
    counted: HashMap<UpdateScope, HashSet<u32>>,
    /// The updates that the driver has not yet read. They are sorted so that timing cannot change
    /// their order.
    bodies: BTreeMap<(UpdateScope, u32), Vec<Vec<u8>>>,
    body_bytes: u64,
}

impl Accumulators {
    /// Takes the updates of a task that succeeded.
    pub fn merge_task_updates(
        &mut self,
        task: (UpdateScope, u32),
        updates: Vec<AccumulatorUpdate>,
        limits: &Limits,
    ) -> Result<(), Fault> {
        let mut is_first = HashMap::new();
        for update in updates {
            let scope =
                update.within.map_or(task, |key| (UpdateScope::Cache(key.rdd), key.partition));
            let claim = || self.counted.entry(scope.0).or_default().insert(scope.1);
            if !*is_first.entry(scope).or_insert_with(claim) {
                continue;
            }
            self.add_counters(update.counters, limits)?;
            // Even an update with no body takes an entry in `counted`.
            self.body_bytes += (update.body.len() + size_of::<AccumulatorUpdate>()) as u64;
            BlockKind::Collected.check(self.body_bytes, limits)?;
            if !update.body.is_empty() {
                self.bodies.entry(scope).or_default().push(update.body);
            }
        }
        Ok(())
    }

    pub fn add_counters(
        &mut self,
        counters: Vec<(String, i64)>,
        limits: &Limits,
    ) -> Result<(), Fault> {
        for (name, amount) in counters {
            let name = sanitize_for_storage(&name, MAX_COUNTER_NAME_BYTES);
            if self.totals.len() as u64 >= limits.counters && !self.totals.contains_key(&name) {
                let what = "the job has too many named counters";
                return Err(over_limit(FaultCode::CounterLimit, what, "counters", limits.counters));
            }
            // Unlike saturating, wrapping gives the same total in any order.
            let total = self.totals.entry(name).or_default();
            *total = total.wrapping_add(amount);
        }
        Ok(())
    }

    pub fn take_bodies(&mut self) -> impl Iterator<Item = Vec<u8>> + use<> {
        // The entries of `counted` outlast the action, so they still count against the limit.
        let marks: usize = self.counted.values().map(HashSet::len).sum();
        self.body_bytes = (marks * size_of::<AccumulatorUpdate>()) as u64;
        std::mem::take(&mut self.bodies).into_values().flatten()
    }

    /// Keeps the entries of `counted` only for scopes whose blocks may be lost and recomputed.
    pub fn retain(&mut self, mut may_be_redone: impl FnMut(UpdateScope) -> bool) {
        self.counted.retain(|scope, _| may_be_redone(*scope));
    }
}
