//! Records which variant an enum is. An untagged enum does not tell its serializer, so two of its
//! variants may write the same tokens.

use std::any::type_name;
use std::hash::{Hash, Hasher};
use std::mem::{Discriminant, discriminant};

/// Whether records of this type are followed by their discriminant. The compiler works it out, so
/// other types pay nothing.
#[inline(always)]
pub(super) fn is_written<T>() -> bool {
    // `Option` and `Result` name their variants, and a borrowed `Cow` rightly comes back owned.
    let is_standard = ["core::", "alloc::"].iter().any(|root| type_name::<T>().starts_with(root));
    // What is not an enum has a discriminant of one byte.
    size_of::<Discriminant<T>>() > 1 && !is_standard
}

#[inline(always)]
pub(super) fn low_bits<T>(record: &T) -> u16 {
    /// Hashing is the only way to get the number out of a `Discriminant`.
    struct LowBits(u16);
    impl Hasher for LowBits {
        #[inline(always)]
        fn write(&mut self, bytes: &[u8]) {
            self.0 = bytes.first_chunk().copied().map_or(0, u16::from_le_bytes);
        }

        fn finish(&self) -> u64 {
            self.0.into()
        }
    }
    let mut bits = LowBits(0);
    discriminant(record).hash(&mut bits);
    bits.0
}
