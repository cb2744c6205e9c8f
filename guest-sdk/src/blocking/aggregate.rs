//! Combining the values of each key.
//!
//! When the table is full, it and the rest of the input go into buckets by key, and each bucket is
//! then done alone. A key's values are therefore still merged one by one, in order, into one
//! combiner, and spilling changes only the order of the keys.

use std::mem::needs_drop;
use std::sync::Arc;

use wisk_abi::FaultCode;

use super::memory::{Allowance, group_limit, weigh};
use super::table::{AHEAD, Lead, SLOT_BYTES, Table, scatter};
use crate::frames::Spill;
use crate::{Data, Error, Key, Records, Result};

/// How values of type `V` become one value for their key.
pub(crate) trait Combine<V>: Send + Sync + 'static {
    type Combined: Data;
    fn create(&self, value: V) -> Self::Combined;
    fn merge(&self, combined: Self::Combined, value: V) -> Self::Combined;
}

impl<V, C: Data, Create, Merge> Combine<V> for (Create, Merge)
where
    Create: Fn(V) -> C + Send + Sync + 'static,
    Merge: Fn(C, V) -> C + Send + Sync + 'static,
{
    type Combined = C;

    #[inline(always)]
    fn create(&self, value: V) -> C {
        self.0(value)
    }

    #[inline(always)]
    fn merge(&self, combined: C, value: V) -> C {
        self.1(combined, value)
    }
}

/// What to do with a full table.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WhenFull {
    Spill,
    /// Give its pairs and start again, for a later aggregation will merge a key's several pairs.
    Emit,
}

/// Only keys with equal hashes are still together after this many splits.
const DEEPEST: u32 = 8;

struct Bucket<K, V, C> {
    combined: Spill<(K, C)>,
    values: Spill<(K, V)>,
    depth: u32,
}

pub(crate) fn aggregate<K: Key, V: Data, F: Combine<V>>(
    mut input: Records<(K, V)>,
    combine: Arc<F>,
    when_full: WhenFull,
) -> Records<(K, F::Combined)> {
    let mut buckets: Vec<Bucket<K, V, F::Combined>> = Vec::new();
    Records::rounds(move || {
        let (mut combined, mut depth) = (Records::default(), 0);
        if input.peek().is_none() {
            let Some(bucket) = buckets.pop() else { return Ok(None) };
            (combined, depth) = (bucket.combined.into_records()?, bucket.depth);
            input = bucket.values.into_records()?;
        }
        let mut round = Round::new(combined, depth < DEEPEST);
        let full = round.fill(&mut input, &*combine)?;
        let Round { table: Table { entries, .. }, mut allowance, weight, .. } = round;
        let pairs = entries.into_iter();
        if !full || when_full == WhenFull::Emit {
            allowance.hold(weight);
            return Ok(Some(Records::streaming(pairs).keeping(allowance)));
        }
        let halves = scatter(depth, pairs)?.into_iter().zip(scatter(depth, &mut input)?);
        buckets.extend(halves.map(|(combined, values)| Bucket {
            combined,
            values,
            depth: depth + 1,
        }));
        Ok(Some(Records::default()))
    })
}

/// One filling of the table.
struct Round<K, C> {
    table: Table<K, C>,
    allowance: Allowance,
    may_overflow: bool,
    /// An estimate, which takes every merged value to be kept.
    weight: u64,
    /// The estimate at which to weigh the table properly.
    check_at: u64,
}

impl<K: Key, C: Data> Round<K, C> {
    fn new(combined: Records<(K, C)>, may_overflow: bool) -> Self {
        let allowance = Allowance::new();
        let check_at = allowance.limit.min(group_limit());
        let mut round = Self { table: Table::new(), allowance, may_overflow, weight: 0, check_at };
        for (key, combined) in combined {
            if let Err(vacancy) = round.table.find(&key) {
                round.weight += Self::entry_weight(&key, &combined);
                round.table.insert(vacancy, key, combined);
            }
        }
        round
    }

    #[inline]
    fn entry_weight(key: &K, combined: &C) -> u64 {
        weigh(key) + weigh(combined) + SLOT_BYTES
    }

    /// Takes pairs until the input ends or, which gives true, the table is full.
    fn fill<V: Data>(
        &mut self,
        input: &mut Records<(K, V)>,
        combine: &impl Combine<V, Combined = C>,
    ) -> Result<bool> {
        let mut leads = [Lead::default(); AHEAD];
        while input.peek().is_some() {
            input.with_batch(|batch| {
                self.table.look_ahead(batch.as_slice(), &mut leads, |_| false);
                self.absorb(batch, &leads, combine);
            });
            if self.weight > self.check_at && self.is_full()? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Takes the next few pairs. On its own, so that its loop has the registers to itself.
    #[inline(never)]
    fn absorb<V: Data>(
        &mut self,
        batch: &mut std::vec::IntoIter<(K, V)>,
        leads: &[Lead],
        combine: &impl Combine<V, Combined = C>,
    ) {
        for &lead in leads {
            // The key is compared where it lies: reading back a fresh copy stalls the CPU.
            let Some((key, _)) = batch.as_slice().first() else { return };
            match self.table.follow(key, lead) {
                Ok(entry) => {
                    let Some((_, value)) = batch.next() else { return };
                    let added = if needs_drop::<C>() { weigh(&value).max(1) } else { 0 };
                    self.table.update(entry, |combined| combine.merge(combined, value));
                    if added == 0 {
                        continue;
                    }
                    self.weight += added;
                }
                Err(vacancy) => {
                    let Some((key, value)) = batch.next() else { return };
                    let combined = combine.create(value);
                    self.weight += Self::entry_weight(&key, &combined);
                    self.table.insert(vacancy, key, combined);
                }
            }
            if self.weight > self.check_at {
                return;
            }
        }
    }

    #[cold]
    fn is_full(&mut self) -> Result<bool> {
        let mut largest = self.weight / self.table.entries.len() as u64;
        if needs_drop::<C>() {
            (self.weight, largest) = (0, 0);
            for (key, combined) in &self.table.entries {
                let weight = Self::entry_weight(key, combined);
                if weight > group_limit() {
                    return Err(too_large(serde_json::to_string(key).unwrap_or_default()));
                }
                self.weight += weight;
                largest = largest.max(weight);
            }
        }
        // Splitting the keys cannot make the largest one smaller, so it is left out.
        let (limit, others) = (self.allowance.limit, self.weight - largest);
        let room = limit.saturating_sub(others).min(group_limit().saturating_sub(largest));
        self.check_at = self.weight + room.max(self.weight / 8);
        Ok(self.may_overflow && others > limit / 4 * 3)
    }
}

fn too_large(key: String) -> Error {
    let message = format!(
        "the values of the key {key:.200} take more than {} MB, which is too much for one group in \
         this sandbox: combine them with `reduce_by_key` or `aggregate_by_key`, stream them with \
         `map_sorted_groups`, or give the job more memory",
        group_limit() >> 20
    );
    Error::new(FaultCode::GroupTooLarge, message)
}
