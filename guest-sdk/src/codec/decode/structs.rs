//! Reading a struct as a sequence of its fields, which spares serde the search for each name.

use std::any::type_name;

use serde::de::{self, DeserializeSeed, Deserializer, Visitor};

use super::{CodecError, CodecResult, CodecToken, Decoder, StructMode, malformed, tag};

/// Whether serde derived the visitor. One written by hand may not read a sequence as the struct's
/// fields.
#[inline(always)]
pub(crate) fn is_derived<V>() -> bool {
    type_name::<V>().ends_with("::deserialize::__Visitor<'_>")
}

impl<'de> Decoder<'de> {
    #[inline(always)]
    pub(super) fn read_struct<V: Visitor<'de>>(
        &mut self,
        names: &'static [&'static str],
        visitor: V,
    ) -> CodecResult<V::Value> {
        match self.rest.split_first_chunk::<5>() {
            Some((&[tag::MAP, ref len @ ..], rest))
                if is_derived::<V>()
                    && self.structs == StructMode::InOrder
                    && *len == (names.len() as u32).to_le_bytes() =>
            {
                self.rest = rest;
                let mut fields = OrderedFields { decoder: self, names };
                let value = visitor.visit_seq(&mut fields);
                // Noted here, since a field's own deserializer may swallow the error.
                if value.is_err() || !fields.names.is_empty() {
                    self.structs = StructMode::OutOfOrder;
                }
                value
            }
            _ => self.deserialize_map(visitor),
        }
    }

    #[inline(always)]
    fn expect_name(&mut self, expected: &'static str) -> CodecResult<()> {
        let index =
            self.take_if_tagged::<3, _>(tag::NAME).map(|index| u16::from_le_bytes(index).into());
        match index.and_then(|index: usize| self.names.get(index)) {
            Some(&name) if std::ptr::eq(name, expected) => Ok(()),
            _ => self.compare_name(index, expected),
        }
    }

    /// A name that matches is replaced with `expected`, so that later checks need only compare
    /// addresses.
    #[cold]
    fn compare_name(&mut self, index: Option<usize>, expected: &'static str) -> CodecResult<()> {
        match index {
            Some(index) if self.name(index)? == expected => self.names[index] = expected,
            None if matches!(self.token()?, CodecToken::Str(name) if name == expected) => {}
            _ => return Err(malformed()),
        }
        Ok(())
    }
}

/// What is left of a struct that is read in order.
struct OrderedFields<'a, 'de> {
    decoder: &'a mut Decoder<'de>,
    names: &'static [&'static str],
}

impl<'de> de::SeqAccess<'de> for OrderedFields<'_, 'de> {
    type Error = CodecError;

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> CodecResult<Option<S::Value>> {
        let expected = self.names.split_off_first().ok_or_else(malformed)?;
        self.decoder.expect_name(expected)?;
        seed.deserialize(&mut *self.decoder).map(Some)
    }
}

#[cfg(test)]
mod tests {
    use serde::{Deserialize, Serialize};

    use super::*;
    use crate::codec::FrameEncoder;

    /// The fast path depends on the compiler's name for serde's visitor, which may change.
    #[test]
    fn a_derived_struct_is_read_in_order() {
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        struct Pair {
            left: u8,
            right: bool,
        }
        let (pair, mut frame) = (Pair { left: 1, right: true }, FrameEncoder::default());
        (0..2).for_each(|_| frame.push(&pair).unwrap());
        let mut decoder = Decoder::new(frame.bytes());
        (0..2).for_each(|_| assert_eq!(Pair::deserialize(&mut decoder).unwrap(), pair));
        let is_in_frame = |name: &&str| frame.bytes().as_ptr_range().contains(&name.as_ptr());
        assert!(decoder.names == ["left", "right"] && !decoder.names.iter().any(is_in_frame));
    }
}
