//! Accumulators: counts each piece of work's updates once, however often it is redone.

use std::collections::{BTreeMap, HashMap, HashSet};

use wisk_abi::{Fault, FaultCode, RddId, ShuffleId};

use crate::Limits;
use crate::blocks::Kind;
use crate::executor::Update;
use crate::fault::{over_limit, storable};

const LONGEST_NAME: usize = 200;

/// What was being made when an update happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Work {
    Cache(RddId),
    Shuffle(ShuffleId),
    /// Of the action with this number.
    Result(u32),
}

#[derive(Default)]
pub(super) struct Tally {
    pub totals: BTreeMap<String, i64>,
    counted: HashMap<Work, HashSet<u32>>,
    /// What the driver has yet to see, by work and partition so that timing cannot change the order.
    bodies: BTreeMap<(Work, u32), Vec<Vec<u8>>>,
    body_bytes: u64,
}

impl Tally {
    /// Takes the updates of a task that succeeded.
    pub fn count(
        &mut self,
        task: (Work, u32),
        updates: Vec<Update>,
        limits: &Limits,
    ) -> Result<(), Fault> {
        let mut is_first = HashMap::new();
        for update in updates {
            let scope = update.within.map_or(task, |key| (Work::Cache(key.rdd), key.partition));
            let claim = || self.counted.entry(scope.0).or_default().insert(scope.1);
            if !*is_first.entry(scope).or_insert_with(claim) {
                continue;
            }
            self.add(update.counters, limits)?;
            // Even an update with no body leaves a mark in `counted`.
            self.body_bytes += (update.body.len() + size_of::<Update>()) as u64;
            Kind::Collected.check(self.body_bytes, limits)?;
            if !update.body.is_empty() {
                self.bodies.entry(scope).or_default().push(update.body);
            }
        }
        Ok(())
    }

    pub fn add(&mut self, counters: Vec<(String, i64)>, limits: &Limits) -> Result<(), Fault> {
        for (name, amount) in counters {
            let name = storable(&name, LONGEST_NAME);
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
        // Marks outlast the action, so they go on counting.
        let marks: usize = self.counted.values().map(HashSet::len).sum();
        self.body_bytes = (marks * size_of::<Update>()) as u64;
        std::mem::take(&mut self.bodies).into_values().flatten()
    }

    /// Keeps the marks only of work whose blocks may be lost and made again.
    pub fn retain(&mut self, mut may_be_redone: impl FnMut(Work) -> bool) {
        self.counted.retain(|work, _| may_be_redone(*work));
    }
}
