//! One total order for all sort keys, floats included.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};

use crate::Data;
use crate::scan::load_short;
use crate::walk::{Part, float_rank, walk};

/// What records can be sorted by: any `PartialOrd` serde type, so also floats and tuples with
/// floats in them. As in [`Float`], -0.0 equals 0.0, and all NaNs are equal and sort last.
pub trait SortKey: Data + PartialOrd {}

impl<T: Data + PartialOrd> SortKey for T {}

/// An `f64` that can be a [`Key`](crate::Key): -0.0 equals 0.0, and all NaNs equal each other and
/// are greater than any number.
///
/// ```
/// # use wisk_sdk::prelude::*;
/// let readings = Context::new().parallelize([0.0, -0.0, f64::NAN, -f64::NAN], 2);
/// assert_eq!(readings.map(Float).distinct().count()?, 2);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Float(pub f64);

impl Ord for Float {
    fn cmp(&self, other: &Self) -> Ordering {
        float_rank(self.0).cmp(&float_rank(other.0))
    }
}

impl PartialOrd for Float {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Float {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Float {}

impl Hash for Float {
    fn hash<H: Hasher>(&self, state: &mut H) {
        float_rank(self.0).hash(state);
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Direction {
    Ascending,
    Descending,
}

impl Direction {
    #[inline]
    pub fn compare<K: SortKey>(self, a: &K, b: &K) -> Ordering {
        let ascending = a.partial_cmp(b).unwrap_or_else(|| parts(a).cmp(&parts(b)));
        if self == Self::Ascending { ascending } else { ascending.reverse() }
    }

    /// The key's first eight bytes. Prefixes order as their keys do unless the key has an order of
    /// its own, so a sort may start from them but must not trust them.
    #[inline]
    pub fn prefix<K: SortKey>(self, key: &K) -> u64 {
        let (mut prefix, mut filled) = (0, 0);
        walk(key, |part| {
            let (bits, width) = match part {
                Part::Number { rank, width } => (rank << (64 - 8 * width), width),
                Part::Bytes(bytes) => (load_short(&bytes[..bytes.len().min(8)]).swap_bytes(), 8),
                Part::Allocation => (0, 0),
            };
            prefix |= bits >> (8 * filled);
            filled += width;
            if filled < 8 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        if self == Self::Ascending { prefix } else { !prefix }
    }
}

/// Decides between keys that a NaN makes incomparable.
#[cold]
fn parts<K: SortKey>(key: &K) -> Vec<(u64, Vec<u8>)> {
    let mut parts = Vec::new();
    walk(key, |part| {
        match part {
            Part::Number { rank, .. } => parts.push((rank, Vec::new())),
            Part::Bytes(bytes) => parts.push((0, bytes.to_vec())),
            Part::Allocation => {}
        }
        ControlFlow::Continue(())
    });
    parts
}
