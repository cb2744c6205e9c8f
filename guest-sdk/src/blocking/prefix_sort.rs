//! Sorts keys by their prefixes, eight bytes at a time. Prefixes sort as a plain array, whereas
//! comparing keys reads memory all over the heap.

use crate::SortKey;
use crate::order::{Direction, key_prefix};

/// The current prefix of a key, and the key's position in the input.
pub(super) type SortEntry = (u64, u32);

/// A run of ties is sorted by comparing whole keys if it is this short, or if its keys share more
/// bytes than the next constant.
const MAX_KEYS_TO_COMPARE: usize = 8;
const MAX_COMMON_PREFIX_BYTES: usize = 128;

/// A stable sort. `entries` must start in input order, each with its key's first prefix.
pub(super) fn sort<'a, K: SortKey>(
    entries: &mut [SortEntry],
    key: impl Fn(u32) -> &'a K,
    direction: Direction,
) {
    let keys = KeySorter { key, direction };
    keys.sort_by_prefixes(entries, 0);
    // A key's own `PartialOrd` may disagree with its bytes. If it does not, this takes linear time.
    keys.sort_by_comparing(entries);
}

struct KeySorter<F> {
    key: F,
    direction: Direction,
}

impl<'a, K: SortKey, F: Fn(u32) -> &'a K> KeySorter<F> {
    #[inline]
    fn compare(&self, &(_, a): &SortEntry, &(_, b): &SortEntry) -> std::cmp::Ordering {
        self.direction.compare((self.key)(a), (self.key)(b)).then(a.cmp(&b))
    }

    #[inline(never)]
    fn sort_by_comparing(&self, entries: &mut [SortEntry]) {
        entries.sort_by(|a, b| self.compare(a, b));
    }

    /// Sorts keys that share their first `skip` bytes. The entries hold the next eight bytes.
    fn sort_by_prefixes(&self, entries: &mut [SortEntry], skip: usize) {
        // One pair shows whether these prefixes sort ascending or, as in a `Reverse`, descending.
        if let [first, rest @ ..] = &*entries
            && let Some(other) = rest.iter().find(|other| other.0 != first.0)
        {
            let is_descending = self.compare(first, other) != first.0.cmp(&other.0);
            sort_by_current_prefix(entries, is_descending);
        }
        let skip = skip + size_of::<u64>();
        for ties in entries.chunk_by_mut(|a, b| a.0 == b.0).filter(|ties| ties.len() > 1) {
            if ties.len() <= MAX_KEYS_TO_COMPARE || skip > MAX_COMMON_PREFIX_BYTES {
                self.sort_by_comparing(ties);
            } else if !ties.is_sorted_by(|a, b| self.compare(a, b).is_le()) {
                ties.iter_mut().for_each(|entry| entry.0 = key_prefix((self.key)(entry.1), skip));
                self.sort_by_prefixes(ties, skip);
            }
        }
    }
}

#[inline(never)]
fn sort_by_current_prefix(entries: &mut [SortEntry], is_descending: bool) {
    if is_descending {
        entries.iter_mut().for_each(|(key_prefix, _)| *key_prefix = !*key_prefix);
    }
    entries.sort_by_key(|&(key_prefix, _)| key_prefix);
}
