//! Combining the values of each key.
//!
//! When the hash table is full, its entries and the rest of the input are spilled into buckets by
//! key, and each bucket is then aggregated on its own. A key's values are therefore still merged
//! one by one, in order, into one combiner, and spilling changes only the order of the keys.

use std::mem::needs_drop;
use std::sync::Arc;

use wisk_abi::FaultCode;

use super::hash_table::{HashTable, LookupHint, PREFETCH_BATCH, SLOT_BYTES, spill_to_buckets};
use super::memory::{MemoryReservation, estimate_size, max_group_bytes};
use crate::frames::Spill;
use crate::{Data, Error, Key, Records, Result};

/// How values of type `V` become one value for their key.
pub(crate) trait Aggregator<V>: Send + Sync + 'static {
    type Combined: Data;
    fn create(&self, value: V) -> Self::Combined;
    fn merge(&self, combined: Self::Combined, value: V) -> Self::Combined;
}

impl<V, C: Data, Create, Merge> Aggregator<V> for (Create, Merge)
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
    /// Emit the table's pairs and start again. A later aggregation merges the pairs of one key.
    Emit,
}

/// After this many levels of buckets, only keys with equal hashes still share one.
const MAX_SPILL_DEPTH: u32 = 8;

struct SpilledBucket<K, V, C> {
    combined: Spill<(K, C)>,
    values: Spill<(K, V)>,
    depth: u32,
}

pub(crate) fn aggregate<K: Key, V: Data, F: Aggregator<V>>(
    mut input: Records<(K, V)>,
    combine: Arc<F>,
    when_full: WhenFull,
) -> Records<(K, F::Combined)> {
    let mut buckets: Vec<SpilledBucket<K, V, F::Combined>> = Vec::new();
    Records::concat_lazily(move || {
        let (mut combined, mut depth) = (Records::default(), 0);
        if input.peek().is_none() {
            let Some(bucket) = buckets.pop() else { return Ok(None) };
            (combined, depth) = (bucket.combined.into_records()?, bucket.depth);
            input = bucket.values.into_records()?;
        }
        let mut pass = AggregationPass::new(combined, depth < MAX_SPILL_DEPTH);
        let full = pass.fill(&mut input, &*combine)?;
        let AggregationPass {
            table: HashTable { entries, .. },
            mut reservation,
            size_estimate,
            ..
        } = pass;
        let pairs = entries.into_iter();
        if !full || when_full == WhenFull::Emit {
            reservation.set_used(size_estimate);
            return Ok(Some(Records::from_iterator(pairs).keep_alive(reservation)));
        }
        let halves =
            spill_to_buckets(depth, pairs)?.into_iter().zip(spill_to_buckets(depth, &mut input)?);
        buckets.extend(halves.map(|(combined, values)| SpilledBucket {
            combined,
            values,
            depth: depth + 1,
        }));
        Ok(Some(Records::default()))
    })
}

/// Fills the hash table once, until the input ends or the table is full.
struct AggregationPass<K, C> {
    table: HashTable<K, C>,
    reservation: MemoryReservation,
    may_spill: bool,
    /// The table's size in bytes. It may be too high, since it assumes that a combiner keeps every
    /// merged value.
    size_estimate: u64,
    /// When the estimate passes this, the entries are measured again.
    check_at: u64,
}

impl<K: Key, C: Data> AggregationPass<K, C> {
    fn new(combined: Records<(K, C)>, may_spill: bool) -> Self {
        let reservation = MemoryReservation::new();
        let check_at = reservation.limit.min(max_group_bytes());
        let mut pass =
            Self { table: HashTable::new(), reservation, may_spill, size_estimate: 0, check_at };
        for (key, combined) in combined {
            if let Err(vacancy) = pass.table.find(&key) {
                pass.size_estimate += Self::entry_size(&key, &combined);
                pass.table.insert(vacancy, key, combined);
            }
        }
        pass
    }

    #[inline]
    fn entry_size(key: &K, combined: &C) -> u64 {
        estimate_size(key) + estimate_size(combined) + SLOT_BYTES
    }

    /// Inserts pairs until the input ends or the table is full. Returns true if it is full.
    fn fill<V: Data>(
        &mut self,
        input: &mut Records<(K, V)>,
        combine: &impl Aggregator<V, Combined = C>,
    ) -> Result<bool> {
        let mut hints = [LookupHint::default(); PREFETCH_BATCH];
        while input.peek().is_some() {
            input.with_batch(|batch| {
                self.table.prefetch(batch.as_slice(), &mut hints, |_| false);
                self.insert_batch(batch, &hints, combine);
            });
            if self.size_estimate > self.check_at && self.is_full()? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Inserts the next few pairs. It is a function of its own so that its loop has the registers
    /// to itself.
    #[inline(never)]
    fn insert_batch<V: Data>(
        &mut self,
        batch: &mut std::vec::IntoIter<(K, V)>,
        hints: &[LookupHint],
        combine: &impl Aggregator<V, Combined = C>,
    ) {
        for &hint in hints {
            // The key is compared where it lies: reading back a fresh copy stalls the CPU.
            let Some((key, _)) = batch.as_slice().first() else { return };
            match self.table.find_with_hint(key, hint) {
                Ok(entry) => {
                    let Some((_, value)) = batch.next() else { return };
                    let added = if needs_drop::<C>() { estimate_size(&value).max(1) } else { 0 };
                    self.table.update(entry, |combined| combine.merge(combined, value));
                    if added == 0 {
                        continue;
                    }
                    self.size_estimate += added;
                }
                Err(vacancy) => {
                    let Some((key, value)) = batch.next() else { return };
                    let combined = combine.create(value);
                    self.size_estimate += Self::entry_size(&key, &combined);
                    self.table.insert(vacancy, key, combined);
                }
            }
            if self.size_estimate > self.check_at {
                return;
            }
        }
    }

    #[cold]
    fn is_full(&mut self) -> Result<bool> {
        let mut largest = self.size_estimate / self.table.entries.len() as u64;
        if needs_drop::<C>() {
            (self.size_estimate, largest) = (0, 0);
            for (key, combined) in &self.table.entries {
                let size_estimate = Self::entry_size(key, combined);
                if size_estimate > max_group_bytes() {
                    return Err(group_too_large(serde_json::to_string(key).unwrap_or_default()));
                }
                self.size_estimate += size_estimate;
                largest = largest.max(size_estimate);
            }
        }
        // Splitting the keys cannot make the largest one smaller, so it is left out.
        let (limit, others) = (self.reservation.limit, self.size_estimate - largest);
        let room = limit.saturating_sub(others).min(max_group_bytes().saturating_sub(largest));
        self.check_at = self.size_estimate + room.max(self.size_estimate / 8);
        Ok(self.may_spill && others > limit / 4 * 3)
    }
}

fn group_too_large(key: String) -> Error {
    let message = format!(
        "the values of the key {key:.200} take more than {} MB, which is too much for one group in \
         this sandbox: combine them with `reduce_by_key` or `aggregate_by_key`, stream them with \
         `map_sorted_groups`, or give the job more memory",
        max_group_bytes() >> 20
    );
    Error::new(FaultCode::GroupTooLarge, message)
}
