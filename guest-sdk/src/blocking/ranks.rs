//! Finding the order of keys while seldom comparing them: they lie all over memory, whereas their
//! digits, eight bytes at a time, sort as a plain array.

use crate::SortKey;
use crate::order::{Direction, digit};

/// A digit of a key, and the key's position.
pub(super) type Rank = (u64, u32);

/// So few keys are compared directly, as are keys that are alike for more bytes than this.
const FEW: usize = 8;
const MOST_ALIKE: usize = 128;

/// A stable sort of `ranks`, which start in the order of their positions and with their first digits.
pub(super) fn sort<'a, K: SortKey>(
    ranks: &mut [Rank],
    key: impl Fn(u32) -> &'a K,
    direction: Direction,
) {
    let keys = Keys { key, direction };
    keys.sort_by_digits(ranks, 0);
    // This takes linear time, unless the keys have an order of their own.
    keys.sort_by_comparing(ranks);
}

struct Keys<F> {
    key: F,
    direction: Direction,
}

impl<'a, K: SortKey, F: Fn(u32) -> &'a K> Keys<F> {
    #[inline]
    fn compare(&self, &(_, a): &Rank, &(_, b): &Rank) -> std::cmp::Ordering {
        self.direction.compare((self.key)(a), (self.key)(b)).then(a.cmp(&b))
    }

    #[inline(never)]
    fn sort_by_comparing(&self, ranks: &mut [Rank]) {
        ranks.sort_by(|a, b| self.compare(a, b));
    }

    /// For keys that are alike in their first `skip` bytes. The ranks have the digits after those.
    fn sort_by_digits(&self, ranks: &mut [Rank], skip: usize) {
        // One pair shows whether these digits rise or, as in a `Reverse`, fall.
        if let [first, rest @ ..] = &*ranks
            && let Some(other) = rest.iter().find(|other| other.0 != first.0)
        {
            let is_falling = self.compare(first, other) != first.0.cmp(&other.0);
            sort_by_digit(ranks, is_falling);
        }
        let skip = skip + size_of::<u64>();
        for alike in ranks.chunk_by_mut(|a, b| a.0 == b.0).filter(|alike| alike.len() > 1) {
            if alike.len() <= FEW || skip > MOST_ALIKE {
                self.sort_by_comparing(alike);
            } else if !alike.is_sorted_by(|a, b| self.compare(a, b).is_le()) {
                alike.iter_mut().for_each(|rank| rank.0 = digit((self.key)(rank.1), skip));
                self.sort_by_digits(alike, skip);
            }
        }
    }
}

#[inline(never)]
fn sort_by_digit(ranks: &mut [Rank], is_falling: bool) {
    if is_falling {
        ranks.iter_mut().for_each(|(digit, _)| *digit = !*digit);
    }
    ranks.sort_by_key(|&(digit, _)| digit);
}
