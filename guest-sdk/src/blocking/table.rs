//! The hash table of aggregations and joins, and the buckets that it overflows into.

use crate::frames::Spill;
use crate::hash::{key_hash, mix};
use crate::{Data, Key, Result};

/// Entries stay in the order of their insertion, which also puts frequent keys near each other.
pub(crate) struct Table<K, V> {
    /// Probed linearly and at most half full. A slot is 0, or an entry's number + 1 below those bits
    /// of its hash that do not choose the slot.
    slots: Vec<u32>,
    /// Each entry's, for when the slots grow.
    hashes: Vec<u32>,
    pub entries: Vec<(K, V)>,
}

/// Where a key that was not found would go.
pub(crate) struct Vacancy {
    slot: usize,
    hash: u32,
}

/// What an entry costs in slots, on average.
pub(crate) const SLOT_BYTES: u64 = 20;

/// How many lookups are prepared at once.
pub(crate) const AHEAD: usize = 128;

/// Up to this many entries, lookups seldom miss the CPU's cache.
const FITS_IN_CACHE: usize = 4096;

/// Below this many slots, spare ones cost less than placing the entries again.
const GROWS_FAST: usize = 1 << 18;

impl<K: Key, V> Table<K, V> {
    pub fn new() -> Self {
        Self { slots: vec![0; 16], hashes: Vec::new(), entries: Vec::new() }
    }

    /// Hashes the first few keys, and reads what looking them up will read. A lookup waits for one
    /// cache miss after another; in these loops, which have no branch to guess, the misses overlap.
    /// `touch` should read any part of a value.
    #[inline(never)]
    pub fn look_ahead<U>(&self, pairs: &[(K, U)], touch: impl Fn(&V) -> bool) -> [u32; AHEAD] {
        let mut hashes = [0; AHEAD];
        hashes.iter_mut().zip(pairs).for_each(|(hash, (key, _))| *hash = key_hash(key) as u32);
        if self.entries.len() > FITS_IN_CACHE {
            let mask = self.slots.len() - 1;
            let numbers = hashes.map(|hash| self.slots[hash as usize & mask] as usize & mask);
            // An entry may span two cache lines. Its key lies between its value and the one before.
            let read = |entry: usize| u32::from(touch(&self.entries[entry].1));
            let both =
                |number: &usize| read(number.saturating_sub(1)) + read(number.saturating_sub(2));
            std::hint::black_box(numbers.iter().map(both).sum::<u32>());
        }
        hashes
    }

    /// The key's place in `entries`.
    #[inline(always)]
    pub fn find(&self, key: &K) -> Result<usize, Vacancy> {
        self.find_hashed(key, key_hash(key) as u32)
    }

    /// As `find`, with the hash that `look_ahead` gave.
    #[inline(always)]
    pub fn find_hashed(&self, key: &K, hash: u32) -> Result<usize, Vacancy> {
        let mask = self.slots.len() - 1;
        let mut slot = hash as usize & mask;
        loop {
            let found = self.slots[slot];
            if found == 0 {
                return Err(Vacancy { slot, hash });
            }
            let entry = (found as usize & mask) - 1;
            if (found ^ hash) as usize <= mask && self.entries[entry].0 == *key {
                return Ok(entry);
            }
            slot = (slot + 1) & mask;
        }
    }

    #[inline]
    pub fn insert(&mut self, Vacancy { slot, hash }: Vacancy, key: K, value: V) {
        self.entries.push((key, value));
        self.hashes.push(hash);
        self.slots[slot] = filled(hash, self.hashes.len(), self.slots.len() - 1);
        if self.hashes.len() * 2 > self.slots.len() {
            grow(&mut self.slots, &self.hashes);
        }
    }
}

#[inline(always)]
fn filled(hash: u32, number: usize, mask: usize) -> u32 {
    (hash as usize & !mask | number) as u32
}

#[inline(never)]
fn grow(slots: &mut Vec<u32>, hashes: &[u32]) {
    let len = slots.len() * if slots.len() < GROWS_FAST { 4 } else { 2 };
    // The old ones are freed first.
    *slots = Vec::new();
    *slots = vec![0; len];
    let mask = len - 1;
    for (&hash, number) in hashes.iter().zip(1..) {
        let mut slot = hash as usize & mask;
        while slots[slot] != 0 {
            slot = (slot + 1) & mask;
        }
        slots[slot] = filled(hash, number, mask);
    }
}

/// Spills pairs into buckets by key, in order. Each `depth` shares the keys out differently.
pub(crate) fn scatter<K: Key, V: Data>(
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
