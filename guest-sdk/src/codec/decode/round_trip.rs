//! Checks that a record whose variant serde had to guess is the one that was written.

use super::{CodecResult, CodecToken, Decoder, FrameEncoder, ambiguity, changed_value, tag};
use crate::Data;
use crate::hash::{GOLDEN_RATIO, hash};

#[derive(Default)]
struct Fingerprint {
    /// A hash of the record's tokens. It ignores their order, since a hash map's order may change.
    value: u64,
    /// A hash of only the tags and names, in order.
    shape: u64,
}

impl<'de> Decoder<'de> {
    /// Encodes `record` again and compares the tokens. The record began at `start`, when `names`
    /// names had been read.
    #[inline(never)]
    pub(super) fn check_round_trip<T: Data>(
        &mut self,
        record: &T,
        start: &'de [u8],
        names: usize,
        reencoded: &mut FrameEncoder,
    ) -> CodecResult<()> {
        let (end, is_buffered) = (self.rest.len(), self.is_buffered);
        reencoded.clear();
        reencoded.write(record)?;
        self.rewind(start, names);
        let written = self.fingerprint(end)?;
        let read = Decoder::new(reencoded.bytes()).fingerprint(0)?;
        if written.value != read.value {
            return Err(changed_value());
        }
        if is_buffered { ambiguity::check::<T>(reencoded.bytes(), read.shape) } else { Ok(()) }
    }

    /// Hashes the next tokens, until only `end` bytes are left.
    fn fingerprint(&mut self, end: usize) -> CodecResult<Fingerprint> {
        let mut sums = Fingerprint::default();
        while self.rest.len() > end {
            let tag = self.rest[0];
            let value = match self.token()? {
                CodecToken::Str(text) => hash(text),
                CodecToken::Bytes(bytes) => hash(bytes),
                CodecToken::Fixed(tag, bits) => hash(&(tag, bits)),
            };
            sums.value = sums.value.wrapping_add(value);
            let shape = if matches!(tag, tag::NAME | tag::NEW_NAME) { value } else { tag.into() };
            sums.shape = (sums.shape.rotate_left(5) ^ shape).wrapping_mul(GOLDEN_RATIO);
        }
        Ok(sums)
    }
}
