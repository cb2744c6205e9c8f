//! A fast hash that is the same in every run, in a sandbox and natively.

use std::any::Any;
use std::hash::{Hash, Hasher};

use crate::Text;
use crate::simd::{load_padded, load_short};

/// 2⁶⁴ divided by the golden ratio.
pub(crate) const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

#[inline]
pub(crate) fn hash<K: Hash + ?Sized>(key: &K) -> u64 {
    let mut hasher = StableHasher::<false>(GOLDEN_RATIO);
    key.hash(&mut hasher);
    hasher.finish()
}

/// As [`hash`], but quicker for a [`Text`], whose `Hash` has to agree with `str`'s.
#[inline(always)]
pub(crate) fn key_hash<K: Hash + 'static>(key: &K) -> u64 {
    (key as &dyn Any).downcast_ref().map_or_else(|| hash(key), Text::fast_hash)
}

/// The hash for hash tables, which need not equal the one that partitions keys. It hashes a short
/// string in one step, with no branch on its length to mispredict.
#[inline(always)]
pub(crate) fn table_hash<K: Hash + 'static>(key: &K) -> u64 {
    if let Some(text) = (key as &dyn Any).downcast_ref() {
        return Text::fast_hash(text);
    }
    let mut hasher = StableHasher::<true>(GOLDEN_RATIO);
    key.hash(&mut hasher);
    hasher.finish()
}

/// Lets every bit affect every other. WebAssembly has no wide multiplication to do it in one step.
#[inline]
pub(crate) fn mix(mut bits: u64) -> u64 {
    for _ in 0..2 {
        bits = (bits ^ bits >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
    }
    bits ^ bits >> 32
}

struct StableHasher<const FOR_TABLES: bool>(u64);

macro_rules! widened {
    ($($method:ident($type:ty)),*) => {$(
        #[inline]
        fn $method(&mut self, value: $type) {
            self.write_u64(value as u64);
        }
    )*};
}

impl<const FOR_TABLES: bool> Hasher for StableHasher<FOR_TABLES> {
    // `usize` and `isize` are widened too, so that their size does not matter.
    widened!(write_u8(u8), write_u16(u16), write_u32(u32), write_usize(usize), write_isize(isize));

    #[inline]
    fn write_u64(&mut self, value: u64) {
        let product = (self.0 ^ value).wrapping_mul(GOLDEN_RATIO);
        self.0 = product ^ product >> 29;
    }

    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) {
        if FOR_TABLES && bytes.len() < 16 {
            let [low, high]: [u64; 2] = bytemuck::cast(load_padded(bytes));
            self.write_u64(low);
            return self.write_u64(high | (bytes.len() as u64) << 56);
        }
        let (words, tail) = bytes.as_chunks();
        words.iter().for_each(|&word| self.write_u64(u64::from_le_bytes(word)));
        self.write_u64(load_short(tail) | (bytes.len() as u64) << 56);
    }

    #[inline]
    fn finish(&self) -> u64 {
        mix(self.0)
    }
}
