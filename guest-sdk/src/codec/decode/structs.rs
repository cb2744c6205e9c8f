//! Reading a struct as a sequence of its fields, which spares serde the search for each name.

use std::any::type_name;

use serde::de::{self, DeserializeSeed, Deserializer, Visitor};

use super::{Decoder, Outcome, Problem, Token, malformed, tag};

/// How structs are read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Structs {
    /// As sequences, while each name proves to be the one that is due.
    InOrder,
    /// That has failed, so the record must be read again.
    OutOfOrder,
    ByName,
}

/// A visitor written by hand may take a sequence to mean something else than its fields.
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
    ) -> Outcome<V::Value> {
        match self.rest.split_first_chunk::<5>() {
            Some((&[tag::MAP, ref len @ ..], rest))
                if is_derived::<V>()
                    && self.structs == Structs::InOrder
                    && *len == (names.len() as u32).to_le_bytes() =>
            {
                self.rest = rest;
                let mut fields = Fields { decoder: self, names };
                let value = visitor.visit_seq(&mut fields);
                // Noted here, since a field's own deserializer may swallow the error.
                if value.is_err() || !fields.names.is_empty() {
                    self.structs = Structs::OutOfOrder;
                }
                value
            }
            _ => self.deserialize_map(visitor),
        }
    }

    #[inline(always)]
    fn expect_name(&mut self, due: &'static str) -> Outcome<()> {
        let index = self.tagged::<3, _>(tag::NAME).map(|index| u16::from_le_bytes(index).into());
        match index.and_then(|index: usize| self.names.get(index)) {
            Some(&name) if std::ptr::eq(name, due) => Ok(()),
            _ => self.compare_name(index, due),
        }
    }

    /// A name that matches is replaced with `due`, so that its address will do from then on.
    #[cold]
    fn compare_name(&mut self, index: Option<usize>, due: &'static str) -> Outcome<()> {
        match index {
            Some(index) if self.name(index)? == due => self.names[index] = due,
            None if matches!(self.token()?, Token::Str(name) if name == due) => {}
            _ => return Err(malformed()),
        }
        Ok(())
    }
}

/// What is left of a struct that is read in order.
struct Fields<'a, 'de> {
    decoder: &'a mut Decoder<'de>,
    names: &'static [&'static str],
}

impl<'de> de::SeqAccess<'de> for Fields<'_, 'de> {
    type Error = Problem;

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Outcome<Option<S::Value>> {
        let due = self.names.split_off_first().ok_or_else(malformed)?;
        self.decoder.expect_name(due)?;
        seed.deserialize(&mut *self.decoder).map(Some)
    }
}

#[cfg(test)]
mod tests {
    use serde::{Deserialize, Serialize};

    use super::*;
    use crate::codec::Encoder;

    /// It rests on what the compiler calls serde's visitor, which may change.
    #[test]
    fn a_derived_struct_is_read_in_order() {
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        struct Pair {
            left: u8,
            right: bool,
        }
        let (pair, mut frame) = (Pair { left: 1, right: true }, Encoder::default());
        (0..2).for_each(|_| frame.push(&pair).unwrap());
        let mut decoder = Decoder::new(frame.bytes());
        (0..2).for_each(|_| assert_eq!(Pair::deserialize(&mut decoder).unwrap(), pair));
        let is_in_frame = |name: &&str| frame.bytes().as_ptr_range().contains(&name.as_ptr());
        assert!(decoder.names == ["left", "right"] && !decoder.names.iter().any(is_in_frame));
    }
}
