//! One total order for all sort keys, floats included.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};

use crate::Data;
use crate::simd::load_short;
use crate::walk::{ValuePart, float_sort_bits, walk};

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
        float_sort_bits(self.0).cmp(&float_sort_bits(other.0))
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
        float_sort_bits(self.0).hash(state);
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
}

/// Eight of the key's bytes, from `skip` on. Most keys order as their bytes do, but a custom
/// `PartialOrd` may not, so a sort must verify the order that prefixes give.
#[inline(always)]
pub(crate) fn key_prefix<K: SortKey>(key: &K, mut skip: usize) -> u64 {
    let (mut key_prefix, mut filled) = (0, 0);
    walk(key, |part| {
        let (bits, width) = match part {
            ValuePart::Number { sort_bits, width } if skip < width as usize => {
                (sort_bits << (64 - 8 * (width as usize - skip)), width as usize)
            }
            ValuePart::Number { width, .. } => (0, width as usize),
            // A zero byte ends the string, so that it sorts before any longer string that starts
            // with it.
            ValuePart::Bytes(bytes) => {
                let rest = bytes.get(skip..).unwrap_or_default();
                (load_short(&rest[..rest.len().min(8)]).swap_bytes(), bytes.len() + 1)
            }
            ValuePart::Allocation => (0, 0),
        };
        key_prefix |= bits >> (8 * filled);
        filled += width.saturating_sub(skip);
        skip = skip.saturating_sub(width);
        if filled < 8 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    key_prefix
}

/// Decides between keys that a NaN makes incomparable.
#[cold]
fn parts<K: SortKey>(key: &K) -> Vec<(u64, Vec<u8>)> {
    let mut parts = Vec::new();
    walk(key, |part| {
        match part {
            ValuePart::Number { sort_bits, .. } => parts.push((sort_bits, Vec::new())),
            ValuePart::Bytes(bytes) => parts.push((0, bytes.to_vec())),
            ValuePart::Allocation => {}
        }
        ControlFlow::Continue(())
    });
    parts
}

#[cfg(test)]
mod tests {
    #[test]
    fn prefixes_run_on_from_one_part_of_a_key_to_the_next() {
        let key = (0x0102u16, String::from("abcdefg"), -1i8, 0x0304_0506_0708_090au64);
        let prefixes = [0, 8, 16, 24].map(|skip| super::key_prefix(&key, skip).to_be_bytes());
        let expected = b"\x01\x02abcdefg\0\x7f\x03\x04\x05\x06\x07\x08\x09\x0a";
        assert_eq!(prefixes.as_flattened(), [&expected[..], &[0; 13]].concat());
    }
}
