//! The hash table of aggregations and joins, and the buckets that it overflows into.

use std::any::{Any, TypeId};
use std::mem::needs_drop;
use std::ops::ControlFlow;

use wide::u32x4;

use crate::frames::Spill;
use crate::hash::{key_hash, mix, table_hash};
use crate::simd::bytes_equal;
use crate::walk::{ValuePart, walk};
use crate::{Data, Key, Result, Text};

/// Slots that one SIMD instruction compares, which leaves the CPU few branches to predict.
type SlotGroup = [u32; LANES];
const LANES: usize = 4;

/// Entries stay in the order of their insertion, which also puts frequent keys near each other.
pub(crate) struct HashTable<K, V> {
    /// Probed linearly, and at most three quarters full. An empty slot is 0. In any other, the low
    /// bits are the entry's number (its index + 1), and the high bits are those of its hash.
    groups: Vec<SlotGroup>,
    /// Each entry's hash, kept for when the table grows.
    hashes: Vec<u32>,
    pub entries: Vec<(K, V)>,
}

/// Where a key that was not found would go.
pub(crate) struct Vacancy {
    slot: usize,
    hash: u32,
}

/// What [`HashTable::prefetch`] learnt about a key.
#[derive(Clone, Copy, Default)]
pub(crate) struct LookupHint {
    hash: u32,
    /// The number of its entry, or 0 if that is not known.
    number: u32,
}

/// The bytes of an entry's slots and hash, when the table is a quarter full.
pub(crate) const SLOT_BYTES: u64 = 20;

/// How many lookups are prepared at once.
pub(crate) const PREFETCH_BATCH: usize = 128;

/// Up to this many entries, lookups seldom miss the CPU's cache.
const MAX_CACHED_ENTRIES: usize = 4096;

/// A smaller table grows fourfold, since its spare slots cost less than rehashing more often.
const MAX_GROUPS_TO_QUADRUPLE: usize = 1 << 16;

impl<K: Key, V> HashTable<K, V> {
    pub fn new() -> Self {
        Self { groups: vec![SlotGroup::default(); 4], hashes: Vec::new(), entries: Vec::new() }
    }

    /// Prepares the lookups of the first few keys. A single lookup waits for one cache miss after
    /// another, whereas in these short, branch-free loops the misses overlap. `touch` reads any
    /// part of a value that should be prefetched too.
    #[inline(never)]
    pub fn prefetch<U>(
        &self,
        pairs: &[(K, U)],
        hints: &mut [LookupHint; PREFETCH_BATCH],
        touch: impl Fn(&V) -> bool,
    ) {
        for (hint, (key, _)) in hints.iter_mut().zip(pairs) {
            *hint = LookupHint { hash: table_hash(key) as u32, number: 0 };
        }
        if self.entries.len() <= MAX_CACHED_ENTRIES {
            return;
        }
        let (groups, entries) = (&self.groups[..], &self.entries[..]);
        prefetch_groups(groups, hints.iter().map(|hint| hint.hash));
        for hint in &mut hints[..pairs.len().min(PREFETCH_BATCH)] {
            let group = &groups[first_group(groups, hint.hash)];
            let lanes = matching_lanes(groups, group, hint.hash);
            let slot = group[lanes.trailing_zeros() as usize % LANES];
            hint.number = slot & entry_number_mask(groups) & u32::from(lanes != 0).wrapping_neg();
        }
        let mut touched = false;
        // Comparing strings has branches, so their misses need a loop of their own.
        if needs_drop::<K>() && TypeId::of::<K>() != TypeId::of::<Text>() {
            for hint in &hints[..pairs.len().min(PREFETCH_BATCH)] {
                touched ^= prefetch_strings(&entries[hint.number.saturating_sub(1) as usize].0);
            }
        }
        for (hint, (key, _)) in hints.iter_mut().zip(pairs) {
            let (found, value) = &entries[hint.number.saturating_sub(1) as usize];
            touched ^= touch(value);
            hint.number &= u32::from(same_key(found, key)).wrapping_neg();
        }
        std::hint::black_box(touched);
    }

    /// The key's index in `entries`.
    #[inline(always)]
    pub fn find(&self, key: &K) -> Result<usize, Vacancy> {
        self.find_with_hint(key, LookupHint { hash: table_hash(key) as u32, number: 0 })
    }

    /// As `find`, with what `prefetch` gave for the key.
    #[inline(always)]
    pub fn find_with_hint(
        &self,
        key: &K,
        LookupHint { hash, number }: LookupHint,
    ) -> Result<usize, Vacancy> {
        if number != 0 {
            return Ok(number as usize - 1);
        }
        let groups = &self.groups[..];
        let mut at = first_group(groups, hash);
        loop {
            let group = &groups[at];
            let free = free_lanes(group);
            let mut lanes = matching_lanes(groups, group, hash) & !free;
            while lanes != 0 {
                let slot = group[lanes.trailing_zeros() as usize % LANES];
                let entry = (slot & entry_number_mask(groups)) as usize - 1;
                if same_key(&self.entries[entry].0, key) {
                    return Ok(entry);
                }
                lanes &= lanes - 1;
            }
            if free != 0 {
                return Err(Vacancy { slot: at * LANES + free.trailing_zeros() as usize, hash });
            }
            at = (at + 1) & (groups.len() - 1);
        }
    }

    /// Replaces the value at `entry` with what `update` makes of it.
    #[inline(always)]
    pub fn update(&mut self, entry: usize, update: impl FnOnce(V) -> V) {
        if cfg!(panic = "abort") {
            return replace_with::replace_with_or_abort(&mut self.entries[entry].1, update);
        }
        // In a job's native tests a panic unwinds, so the table must stay valid while `update`
        // runs.
        let (key, value) = self.entries.swap_remove(entry);
        let last = self.entries.len();
        self.entries.push((key, update(value)));
        self.entries.swap(entry, last);
    }

    #[inline(always)]
    pub fn insert(&mut self, Vacancy { slot, hash }: Vacancy, key: K, value: V) {
        self.entries.push((key, value));
        self.hashes.push(hash);
        let filled = slot_for(&self.groups, hash, self.hashes.len() as u32);
        self.groups.as_flattened_mut()[slot] = filled;
        if self.hashes.len() * 4 > self.groups.len() * LANES * 3 {
            grow(&mut self.groups, &self.hashes);
        }
    }
}

/// Reads the start of the key's first few strings.
#[inline(always)]
fn prefetch_strings<K: Key>(key: &K) -> bool {
    let (mut bits, mut parts) = (0, 0_u8);
    walk(key, |part| {
        if let ValuePart::Bytes([first, ..]) = part {
            bits ^= first;
        }
        parts += 1;
        if parts < 4 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    bits == 0
}

#[inline(always)]
fn same_key<K: Key>(a: &K, b: &K) -> bool {
    match [a, b].map(|key| (key as &dyn Any).downcast_ref::<String>()) {
        [Some(a), Some(b)] => bytes_equal(a.as_bytes(), b.as_bytes()),
        _ => a == b,
    }
}

#[inline(always)]
fn slot_for(groups: &[SlotGroup], hash: u32, number: u32) -> u32 {
    hash & !entry_number_mask(groups) | number
}

#[inline(always)]
fn entry_number_mask(groups: &[SlotGroup]) -> u32 {
    (groups.len() * LANES - 1) as u32
}

#[inline(always)]
fn first_group(groups: &[SlotGroup], hash: u32) -> usize {
    (hash & entry_number_mask(groups)) as usize / LANES
}

/// A bit for each slot whose hash bits match this hash.
#[inline(always)]
fn matching_lanes(groups: &[SlotGroup], group: &SlotGroup, hash: u32) -> u32 {
    let differences =
        (u32x4::from_array(*group) ^ u32x4::splat(hash)) & u32x4::splat(!entry_number_mask(groups));
    differences.simd_eq(u32x4::splat(0)).to_bitmask()
}

#[inline(always)]
fn free_lanes(group: &SlotGroup) -> u32 {
    u32x4::from_array(*group).simd_eq(u32x4::splat(0)).to_bitmask()
}

/// Brings the hashes' groups into the CPU's cache.
#[inline(always)]
fn prefetch_groups(groups: &[SlotGroup], hashes: impl Iterator<Item = u32>) {
    std::hint::black_box(hashes.fold(0, |sum, hash| sum ^ groups[first_group(groups, hash)][0]));
}

#[inline(never)]
fn grow(groups: &mut Vec<SlotGroup>, hashes: &[u32]) {
    let len = groups.len() * if groups.len() < MAX_GROUPS_TO_QUADRUPLE { 4 } else { 2 };
    // Free the old groups first, so that both are never in memory at once.
    *groups = Vec::new();
    *groups = vec![SlotGroup::default(); len];
    let (groups, mut number) = (&mut groups[..], 0);
    for hashes in hashes.chunks(PREFETCH_BATCH) {
        prefetch_groups(groups, hashes.iter().copied());
        for &hash in hashes {
            let mut at = first_group(groups, hash);
            while groups[at][LANES - 1] != 0 {
                at = (at + 1) & (len - 1);
            }
            number += 1;
            let lane = free_lanes(&groups[at]).trailing_zeros() as usize % LANES;
            groups[at][lane] = slot_for(groups, hash, number);
        }
    }
}

/// Spills pairs into buckets by key, keeping their order. Each `depth` hashes the keys differently.
pub(crate) fn spill_to_buckets<K: Key, V: Data>(
    depth: u32,
    mut pairs: impl Iterator<Item = (K, V)>,
) -> Result<Vec<Spill<(K, V)>>> {
    const BUCKETS: usize = 32;
    let mut buckets: Vec<Spill<_>> = std::iter::repeat_with(Spill::default).take(BUCKETS).collect();
    pairs.try_for_each(|pair| {
        buckets[mix(key_hash(&pair.0) ^ u64::from(depth)) as usize % BUCKETS].push(&pair)
    })?;
    buckets.iter_mut().try_for_each(Spill::finish)?;
    Ok(buckets)
}
