//! SIMD helpers for short runs of bytes, which avoid the loops and branches that a CPU would
//! mispredict.

use wide::{i8x16, u8x16};

/// For each length, where each byte is among the four quarters that [`load_padded`] reads.
const SHUFFLE_MASKS: [[u8; 16]; 16] = {
    let mut masks = [[u8::MAX; 16]; 16];
    let mut at = 4 * 16;
    while at < 16 * 16 {
        let (len, byte) = (at / 16, at % 16);
        if byte < len {
            masks[len][byte] = (if byte + 4 < len { byte } else { byte + 16 - len }) as u8;
        }
        at += 1;
    }
    masks
};

/// Up to 15 bytes, padded with zeros.
#[inline(always)]
pub(crate) fn load_padded(bytes: &[u8]) -> u8x16 {
    let Some(&end) = bytes.last_chunk::<4>() else { return bytemuck::cast([load_short(bytes), 0]) };
    // A load that would pass the end starts earlier instead, and its bytes are not used.
    let quarter = |start: usize| {
        let found = bytes.array_windows().nth(start.min(bytes.len() - 4));
        u32::from_le_bytes(*found.unwrap_or(&end))
    };
    let quarters = [quarter(0), quarter(4), quarter(8), u32::from_le_bytes(end)];
    let quarters: u8x16 = bytemuck::cast(wide::u32x4::from_array(quarters));
    quarters.shuffle_zeroing(u8x16::from_array(SHUFFLE_MASKS[bytes.len() % 16]))
}

/// As `a == b`, which in a sandbox is a call that compares one byte at a time.
#[inline(always)]
pub(crate) fn bytes_equal(a: &[u8], b: &[u8]) -> bool {
    let same = |a: &[u8; 16], b: &[u8; 16]| u8x16::from_array(*a) == u8x16::from_array(*b);
    match (a.last_chunk(), b.last_chunk()) {
        _ if a.len() != b.len() => false,
        (Some(end_a), Some(end_b)) => {
            same(end_a, end_b)
                && a.as_chunks().0.iter().zip(b.as_chunks().0).all(|(a, b)| same(a, b))
        }
        _ => load_padded(a) == load_padded(b),
    }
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

/// Finds, in order, the positions of the bytes in a text that match a test. It tests `16 * BLOCKS`
/// bytes at once, so that finding one match does not wait for the previous one.
#[derive(Clone, Debug)]
pub(crate) struct ByteMatches<const BLOCKS: usize> {
    /// The position of the first byte that has not been tested.
    next_block: usize,
    /// A bit for each match in the tested bytes that has not been returned yet.
    bits: u64,
}

impl<const BLOCKS: usize> ByteMatches<BLOCKS> {
    pub fn starting_at(start: usize) -> Self {
        Self { next_block: start, bits: 0 }
    }

    /// Returns the position of the next match. The end of the text counts as a match, and after it
    /// this must not be called again.
    #[inline(always)]
    pub fn next(&mut self, bytes: &[u8], mark: impl Fn(i8x16) -> i8x16 + Copy) -> usize {
        while self.bits == 0 {
            self.bits = match_bits::<BLOCKS>(bytes, self.next_block, mark);
            self.next_block += 16 * BLOCKS;
        }
        let place = self.next_block - 16 * BLOCKS + self.bits.trailing_zeros() as usize;
        self.bits &= self.bits - 1;
        place
    }
}

#[inline(always)]
fn match_bits<const BLOCKS: usize>(
    bytes: &[u8],
    from: usize,
    mark: impl Fn(i8x16) -> i8x16,
) -> u64 {
    let marks = |block: [u8; 16]| u64::from(mark(bytemuck::cast(block)).to_bitmask());
    let rest = bytes.get(from..).unwrap_or_default();
    let (blocks, _) = rest.as_chunks();
    if let Some(blocks) = blocks.first_chunk::<BLOCKS>() {
        return blocks.iter().rfold(0, |later, &block| later << 16 | marks(block));
    }
    let end = 1 << rest.len();
    let Some(&last) = bytes.last_chunk() else {
        return marks(load_padded(rest).to_array()) & (end - 1) | end;
    };
    // The text's last 16 bytes stand in for each block that is not whole.
    let tail = (marks(last) << 48) >> (63 - rest.len()) >> 1;
    (0..BLOCKS - 1).fold(tail | end, |bits, at| {
        let block = *blocks.get(at).unwrap_or(&last);
        bits | (marks(block) * u64::from(at < blocks.len())) << (16 * at)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_keeps_every_byte_in_place() {
        for len in 0..16 {
            let mut bytes = [0; 16];
            bytes.iter_mut().zip(0xf1..=0xff).take(len).for_each(|(byte, value)| *byte = value);
            assert_eq!(load_padded(&bytes[..len]).to_array(), bytes);
        }
    }

    #[test]
    fn any_one_byte_and_any_other_length_make_a_difference() {
        for len in 0..50 {
            let zeros = vec![0; len];
            assert!(bytes_equal(&zeros, &zeros.clone()) && !bytes_equal(&zeros, &vec![0; len + 1]));
            for at in 0..len {
                let mut other = zeros.clone();
                other[at] = 1;
                assert!(!bytes_equal(&zeros, &other), "{at} of {len}");
            }
        }
    }

    fn zeros<const BLOCKS: usize>(bytes: &[u8], from: usize) -> Vec<usize> {
        let (mut marks, mut found) = (ByteMatches::<BLOCKS>::starting_at(from), Vec::new());
        while found.last() != Some(&bytes.len()) {
            found.push(marks.next(bytes, |block| block.simd_eq(i8x16::splat(0))));
        }
        found
    }

    #[test]
    fn marks_are_found_wherever_they_and_the_search_start() {
        for (len, gap) in (0..150).flat_map(|len| [1, 2, 7, 33, 70].map(|gap| (len, gap))) {
            let bytes: Vec<u8> = (0..len).map(|index| u8::from(index % gap != gap - 1)).collect();
            for from in 0..=len {
                let expected: Vec<_> =
                    (from..len).filter(|&at| bytes[at] == 0).chain([len]).collect();
                assert_eq!(zeros::<2>(&bytes, from), expected);
                assert_eq!(zeros::<4>(&bytes, from), expected);
            }
        }
    }
}
