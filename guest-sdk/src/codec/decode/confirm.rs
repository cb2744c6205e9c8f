//! Checks that a record whose type had to guess is the one that was written.

use super::{Decoder, Encoder, Outcome, Problem, Token, ambiguity, tag};
use crate::Data;
use crate::hash::{GOLDEN, hash};

#[cold]
pub(super) fn changed() -> Problem {
    Problem::new(
        "it is read back as a different value, as when an earlier variant of an untagged enum also \
         fits",
    )
}

#[derive(Default)]
struct Fingerprint {
    /// Of a record's tokens, in any order, since a hash map's may change.
    value: u64,
    /// Of only their tags and names, in order.
    shape: u64,
}

impl<'de> Decoder<'de> {
    /// `record` began at `start`, when `names` were known. It must give the same tokens again.
    #[inline(never)]
    pub(super) fn confirm<T: Data>(
        &mut self,
        record: &T,
        start: &'de [u8],
        names: usize,
        again: &mut Encoder,
    ) -> Outcome<()> {
        let (end, buffered) = (self.rest.len(), self.buffered);
        again.clear();
        again.write(record)?;
        self.go_back(start, names);
        let written = self.fingerprint(end)?;
        let read = Decoder::new(again.bytes()).fingerprint(0)?;
        if written.value != read.value {
            return Err(changed());
        }
        if buffered { ambiguity::check::<T>(again.bytes(), read.shape) } else { Ok(()) }
    }

    /// Of the tokens up to where `end` bytes are left.
    fn fingerprint(&mut self, end: usize) -> Outcome<Fingerprint> {
        let mut sums = Fingerprint::default();
        while self.rest.len() > end {
            let tag = self.rest[0];
            let value = match self.token()? {
                Token::Str(text) => hash(text),
                Token::Bytes(bytes) => hash(bytes),
                Token::Fixed(tag, bits) => hash(&(tag, bits)),
            };
            sums.value = sums.value.wrapping_add(value);
            let shape = if matches!(tag, tag::NAME | tag::NEW_NAME) { value } else { tag.into() };
            sums.shape = (sums.shape.rotate_left(5) ^ shape).wrapping_mul(GOLDEN);
        }
        Ok(sums)
    }
}
