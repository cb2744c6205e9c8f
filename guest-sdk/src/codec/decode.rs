mod ambiguity;
mod round_trip;
mod structs;

use std::any::type_name;

use serde::de::{self, DeserializeSeed, Deserializer, Visitor};

use super::{FrameEncoder, discriminant, numbers, tag};
use crate::Data;
use crate::text::TextVisitor;

use super::error::CodecError;
pub(crate) use structs::is_derived;

type CodecResult<T> = Result<T, CodecError>;

/// Appends all of a frame's records.
pub(crate) fn decode<T: Data>(frame: &[u8], records: &mut Vec<T>) -> crate::Result<()> {
    let for_record_type = |error: CodecError| error.for_type(type_name::<T>());
    let mut decoder = Decoder::new(frame);
    let mut reencoded = FrameEncoder::default();
    while !decoder.rest.is_empty() {
        let (start, names) = (decoder.rest, decoder.names.len());
        let record = T::deserialize(&mut decoder);
        if decoder.structs == StructMode::OutOfOrder {
            decoder.rewind(start, names);
            decoder.structs = StructMode::ByName;
            continue;
        }
        let record = record.map_err(for_record_type)?;
        if discriminant::is_written::<T>() {
            let written =
                decoder.take_if_tagged::<3, _>(tag::DISCRIMINANT).map_or(0, u16::from_le_bytes);
            // An enum that is written as a plain value may keep equal values in different variants.
            let is_named = matches!(start[0], tag::VARIANT | tag::NAME | tag::NEW_NAME);
            if is_named && written != discriminant::low_bits(&record) {
                return Err(for_record_type(changed_value()));
            }
        }
        if decoder.is_type_guessed || decoder.rest.len() == start.len() {
            decoder
                .check_round_trip(&record, start, names, &mut reencoded)
                .map_err(for_record_type)?;
        }
        records.push(record);
    }
    Ok(())
}

struct Decoder<'de> {
    rest: &'de [u8],
    names: Vec<&'de str>,
    /// The record's type accepted whatever came next. An untagged enum, for one, then takes the
    /// first variant that fits, which may not be the one that was written.
    is_type_guessed: bool,
    /// serde kept a part of the record to look at later, as it does for an untagged enum.
    is_buffered: bool,
    structs: StructMode,
}

/// How structs are read.
#[derive(Clone, Copy, PartialEq)]
enum StructMode {
    /// As sequences, for as long as each field's name is the expected one.
    InOrder,
    /// A field was out of order, so the record must be read again by name.
    OutOfOrder,
    ByName,
}

#[derive(Clone, Copy)]
enum CodecToken<'de> {
    Str(&'de str),
    Bytes(&'de [u8]),
    /// A tag and its payload, padded with zeros.
    Fixed(u8, u128),
}

/// The length of the payload that follows a tag.
#[inline]
fn payload_width(tag: u8) -> usize {
    use tag::*;
    match tag {
        UNIT | NONE | SOME | VARIANT => 0,
        BOOL | U8 | I8 | SHORT_STR | TUPLE => 1,
        U16 | I16 | NAME | DISCRIMINANT => 2,
        U64 | I64 | F64 => 8,
        U128 | I128 => 16,
        _ => 4,
    }
}

#[cold]
fn malformed() -> CodecError {
    CodecError::new("its `Deserialize` does not read what its `Serialize` writes")
}

#[cold]
fn changed_value() -> CodecError {
    CodecError::new(
        "it is read back as a different value, as when an earlier variant of an untagged enum also \
         fits",
    )
}

impl<'de> Decoder<'de> {
    fn new(frame: &'de [u8]) -> Self {
        Self {
            rest: frame,
            names: Vec::new(),
            is_type_guessed: false,
            is_buffered: false,
            structs: StructMode::InOrder,
        }
    }

    /// Goes back to the record that begins at `start`, when `names` names had been read.
    fn rewind(&mut self, start: &'de [u8], names: usize) {
        (self.rest, self.is_type_guessed, self.is_buffered) = (start, false, false);
        self.names.truncate(names);
    }

    /// The payload of the next token if it has this tag. `N` counts the tag too.
    #[inline(always)]
    fn take_if_tagged<const N: usize, const PAYLOAD: usize>(
        &mut self,
        tag: u8,
    ) -> Option<[u8; PAYLOAD]> {
        let (token, rest) =
            self.rest.split_first_chunk::<N>().filter(|(token, _)| token[0] == tag)?;
        self.rest = rest;
        token.last_chunk().copied()
    }

    #[inline(always)]
    fn take(&mut self, len: usize) -> CodecResult<&'de [u8]> {
        self.rest.split_off(..len).ok_or_else(malformed)
    }

    #[inline]
    fn text(&mut self, len: usize) -> CodecResult<&'de str> {
        simdutf8::basic::from_utf8(self.take(len)?).map_err(|_| malformed())
    }

    fn name(&self, index: usize) -> CodecResult<&'de str> {
        self.names.get(index).copied().ok_or_else(malformed)
    }

    fn token(&mut self) -> CodecResult<CodecToken<'de>> {
        use tag::*;
        let tag = self.take(1)?[0];
        let width = payload_width(tag);
        let payload = self.take(width)?.iter().rfold(0, |high, &byte| high << 8 | u128::from(byte));
        Ok(match tag {
            SHORT_STR | STR => CodecToken::Str(self.text(payload as usize)?),
            BYTES => CodecToken::Bytes(self.take(payload as usize)?),
            NAME => CodecToken::Str(self.name(payload as usize)?),
            NEW_NAME => {
                let name = self.text(payload as usize)?;
                self.names.push(name);
                CodecToken::Str(name)
            }
            _ => CodecToken::Fixed(tag, payload),
        })
    }

    /// Visits whatever comes next.
    #[inline(never)]
    fn visit<V: Visitor<'de>>(&mut self, visitor: V) -> CodecResult<V::Value> {
        let (tag, bits) = match self.token()? {
            CodecToken::Str(text) => return visitor.visit_borrowed_str(text),
            CodecToken::Bytes(bytes) => return visitor.visit_borrowed_bytes(bytes),
            CodecToken::Fixed(tag, bits) => (tag, bits),
        };
        match tag {
            tag::UNIT => visitor.visit_unit(),
            tag::NONE => visitor.visit_none(),
            tag::SOME => visitor.visit_some(self),
            tag::BOOL => visitor.visit_bool(bits != 0),
            tag::U8 => visitor.visit_u8(bits as u8),
            tag::U16 => visitor.visit_u16(bits as u16),
            tag::U32 => visitor.visit_u32(bits as u32),
            tag::U64 => visitor.visit_u64(bits as u64),
            tag::U128 => visitor.visit_u128(bits),
            tag::I8 => visitor.visit_i8(bits as i8),
            tag::I16 => visitor.visit_i16(bits as i16),
            tag::I32 => visitor.visit_i32(bits as i32),
            tag::I64 => visitor.visit_i64(bits as i64),
            tag::I128 => visitor.visit_i128(bits as i128),
            tag::F32 => visitor.visit_f32(f32::from_bits(bits as u32)),
            tag::F64 => visitor.visit_f64(f64::from_bits(bits as u64)),
            tag::CHAR => visitor.visit_char(char::from_u32(bits as u32).ok_or_else(malformed)?),
            tag::TUPLE | tag::SEQ => self.elements(bits as usize, |seq| visitor.visit_seq(seq)),
            tag::MAP => self.elements(bits as usize, |map| visitor.visit_map(map)),
            tag::VARIANT => self.elements(1, |map| visitor.visit_map(map)),
            _ => Err(malformed()),
        }
    }

    /// Visits a value whose kind the record's type did not ask for.
    #[cold]
    fn visit_unexpected<V: Visitor<'de>>(&mut self, visitor: V) -> CodecResult<V::Value> {
        self.is_type_guessed = true;
        self.is_buffered |= type_name::<V>().ends_with("::ContentVisitor<'_>");
        self.visit(visitor)
    }

    #[inline(always)]
    fn elements<R>(
        &mut self,
        left: usize,
        visit: impl FnOnce(&mut ElementAccess<'_, 'de>) -> CodecResult<R>,
    ) -> CodecResult<R> {
        let mut elements = ElementAccess { decoder: self, left };
        let value = visit(&mut elements)?;
        if elements.left == 0 { Ok(value) } else { Err(malformed()) }
    }
}

macro_rules! numbers {
    ($($method:ident => $visit:ident($type:ty), $tag:ident;)*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> CodecResult<V::Value> {
            match self.take_if_tagged::<{ size_of::<$type>() + 1 }, _>(tag::$tag) {
                Some(bytes) => visitor.$visit(<$type>::from_le_bytes(bytes)),
                None => self.visit_unexpected(visitor),
            }
        }
    )*};
}

macro_rules! aliases {
    ($($method:ident($($ignored:ty),*) => $target:ident;)*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'de>>(self, $(_: $ignored,)* visitor: V) -> CodecResult<V::Value> {
            self.$target(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Decoder<'de> {
    type Error = CodecError;

    numbers! {
        deserialize_u8 => visit_u8(u8), U8;
        deserialize_u16 => visit_u16(u16), U16;
        deserialize_u32 => visit_u32(u32), U32;
        deserialize_u64 => visit_u64(u64), U64;
        deserialize_u128 => visit_u128(u128), U128;
        deserialize_i8 => visit_i8(i8), I8;
        deserialize_i16 => visit_i16(i16), I16;
        deserialize_i32 => visit_i32(i32), I32;
        deserialize_i64 => visit_i64(i64), I64;
        deserialize_i128 => visit_i128(i128), I128;
        deserialize_f32 => visit_f32(f32), F32;
        deserialize_f64 => visit_f64(f64), F64;
    }

    aliases! {
        deserialize_any() => visit_unexpected;
        deserialize_ignored_any() => visit_unexpected;
        deserialize_char() => visit;
        deserialize_bytes() => visit;
        deserialize_byte_buf() => visit;
        deserialize_string() => deserialize_str;
        deserialize_unit_struct(&'static str) => deserialize_unit;
    }

    #[inline(always)]
    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> CodecResult<V::Value> {
        match self.take_if_tagged::<2, _>(tag::BOOL) {
            Some([byte]) => visitor.visit_bool(byte != 0),
            None => self.visit(visitor),
        }
    }

    #[inline(always)]
    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> CodecResult<V::Value> {
        match self.take_if_tagged::<1, 0>(tag::UNIT) {
            Some([]) => visitor.visit_unit(),
            None => self.visit_unexpected(visitor),
        }
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> CodecResult<V::Value> {
        match self.take_if_tagged::<2, _>(tag::SHORT_STR) {
            Some([len]) if type_name::<V>() == type_name::<TextVisitor>() => {
                visitor.visit_bytes(self.take(len.into())?)
            }
            Some([len]) => visitor.visit_borrowed_str(self.text(len.into())?),
            None => self.visit(visitor),
        }
    }

    #[inline]
    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> CodecResult<V::Value> {
        match self.take_if_tagged::<3, _>(tag::NAME) {
            Some(index) => visitor.visit_borrowed_str(self.name(u16::from_le_bytes(index).into())?),
            None => self.visit(visitor),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> CodecResult<V::Value> {
        if self.take_if_tagged::<1, 0>(tag::NONE).is_some() {
            return visitor.visit_none();
        }
        // A field's own serializer may write `Some(x)` as `x`.
        self.is_type_guessed |= self.take_if_tagged::<1, 0>(tag::SOME).is_none();
        visitor.visit_some(self)
    }

    #[inline(always)]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> CodecResult<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> CodecResult<V::Value> {
        let Some(len) = self.take_if_tagged::<5, _>(tag::SEQ).map(u32::from_le_bytes) else {
            return self.visit_unexpected(visitor);
        };
        match numbers::read_vector::<V>(&mut self.rest, len as usize) {
            Some(numbers) => Ok(numbers),
            None => self.elements(len as usize, |seq| visitor.visit_seq(seq)),
        }
    }

    #[inline(always)]
    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> CodecResult<V::Value> {
        match self.rest {
            // With the length a constant, the visitor's loop unrolls.
            [tag::TUPLE, found, rest @ ..] if usize::from(*found) == len => {
                self.rest = rest;
                self.elements(len, |seq| visitor.visit_seq(seq))
            }
            _ => self.visit_unexpected(visitor),
        }
    }

    #[inline(always)]
    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        len: usize,
        visitor: V,
    ) -> CodecResult<V::Value> {
        self.deserialize_tuple(len, visitor)
    }

    #[inline]
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> CodecResult<V::Value> {
        match self.take_if_tagged::<5, _>(tag::MAP).map(u32::from_le_bytes) {
            Some(len) => self.elements(len as usize, |map| visitor.visit_map(map)),
            None => self.visit_unexpected(visitor),
        }
    }

    #[inline(always)]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> CodecResult<V::Value> {
        self.read_struct(names, visitor)
    }

    #[inline]
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> CodecResult<V::Value> {
        let left = self.take_if_tagged::<1, 0>(tag::VARIANT).is_some().into();
        self.elements(left, |variant| visitor.visit_enum(variant))
    }
}

/// What is left of a sequence, a map or a variant's data.
struct ElementAccess<'a, 'de> {
    decoder: &'a mut Decoder<'de>,
    left: usize,
}

impl<'de> ElementAccess<'_, 'de> {
    #[inline(always)]
    fn next(&mut self) -> CodecResult<&mut Decoder<'de>> {
        self.left = self.left.checked_sub(1).ok_or_else(malformed)?;
        Ok(self.decoder)
    }
}

impl<'de> de::SeqAccess<'de> for ElementAccess<'_, 'de> {
    type Error = CodecError;

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> CodecResult<Option<S::Value>> {
        if self.left == 0 { Ok(None) } else { seed.deserialize(self.next()?).map(Some) }
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left)
    }
}

impl<'de> de::MapAccess<'de> for ElementAccess<'_, 'de> {
    type Error = CodecError;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> CodecResult<Option<S::Value>> {
        if self.left == 0 { Ok(None) } else { seed.deserialize(&mut *self.decoder).map(Some) }
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> CodecResult<S::Value> {
        seed.deserialize(self.next()?)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left)
    }
}

impl<'de> de::EnumAccess<'de> for &mut ElementAccess<'_, 'de> {
    type Error = CodecError;
    type Variant = Self;

    #[inline]
    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> CodecResult<(S::Value, Self)> {
        Ok((seed.deserialize(&mut *self.decoder)?, self))
    }
}

impl<'de> de::VariantAccess<'de> for &mut ElementAccess<'_, 'de> {
    type Error = CodecError;

    fn unit_variant(self) -> CodecResult<()> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> CodecResult<S::Value> {
        seed.deserialize(self.next()?)
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> CodecResult<V::Value> {
        self.next()?.deserialize_tuple(len, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        _: &'static [&str],
        visitor: V,
    ) -> CodecResult<V::Value> {
        self.next()?.deserialize_map(visitor)
    }
}
