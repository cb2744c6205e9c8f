//! Short runs of bytes, handled without the loops and branches that a CPU would guess wrongly.

use wide::i8x16;

/// Up to 15 bytes as two little-endian numbers, padded with zeros.
#[inline(always)]
pub(crate) fn load_padded(bytes: &[u8]) -> (u64, u64) {
    let Some(last) = bytes.len().checked_sub(4) else { return (load_short(bytes), 0) };
    // A load that would pass the end starts earlier instead, and the shift drops the overlap.
    let quarter = |wanted: usize| {
        let start = wanted.min(last);
        let found = bytes[start..].first_chunk().map_or(0, |&four| u32::from_le_bytes(four));
        u64::from(found) >> (8 * (wanted - start).min(4))
    };
    (quarter(0) | quarter(4) << 32, quarter(8) | quarter(12) << 32)
}

/// Up to eight bytes as a little-endian number.
#[inline(always)]
pub(crate) fn load_short(bytes: &[u8]) -> u64 {
    let len = bytes.len();
    if let (Some(&low), Some(&high)) = (bytes.first_chunk(), bytes.last_chunk()) {
        let [low, high] = [low, high].map(|half| u64::from(u32::from_le_bytes(half)));
        low | high << (8 * (len - 4))
    } else if len > 0 {
        let byte = |index: usize| u64::from(bytes[index]) << (8 * index);
        byte(0) | byte(len / 2) | byte(len - 1)
    } else {
        0
    }
}

/// The first index, at `from` or later, of a byte that `mark` picks out, or else the length.
#[inline(always)]
pub(crate) fn find(bytes: &[u8], from: usize, mark: impl Fn(i8x16) -> i8x16) -> usize {
    let last_window = bytes.len().saturating_sub(16);
    let look = |from: usize| {
        let start = from.min(last_window);
        let window = bytes[start..].first_chunk().copied().unwrap_or_else(|| {
            let (low, high) = load_padded(bytes);
            (u128::from(low) | u128::from(high) << 64).to_le_bytes()
        });
        let end = 1 << (bytes.len() - start).min(16);
        let marks = mark(bytemuck::cast(window)).to_bitmask() | end;
        (marks >> (from - start)).trailing_zeros() as usize
    };
    let mut found = look(from);
    let mut from = from;
    while found == 16 {
        from += 16;
        found = look(from);
    }
    from + found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_keeps_every_byte_in_place() {
        for len in 0..16 {
            let mut bytes = [0; 16];
            bytes.iter_mut().zip(0xf1..).take(len).for_each(|(byte, value)| *byte = value);
            let (low, high) = load_padded(&bytes[..len]);
            assert_eq!([low.to_le_bytes(), high.to_le_bytes()].concat(), bytes);
        }
    }

    #[test]
    fn a_byte_is_found_wherever_it_and_the_search_start() {
        for len in 0..50 {
            for (place, from) in (0..=len).flat_map(|place| (0..=len).map(move |it| (place, it))) {
                let bytes: Vec<u8> = (0..len).map(|index| u8::from(index != place)).collect();
                let found = find(&bytes, from, |window| window.simd_eq(i8x16::splat(0)));
                assert_eq!(found, if place < from { len } else { place });
            }
        }
    }
}
