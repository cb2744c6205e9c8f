use serde::ser::{self, Serialize};

use super::error::CodecError;
use super::{discriminant, tag};
use crate::simd::load_padded;

type CodecResult<T = ()> = Result<T, CodecError>;

/// Encodes records into one frame.
#[derive(Default)]
pub(crate) struct FrameEncoder {
    bytes: Vec<u8>,
    names: Vec<&'static str>,
    /// Names mostly recur in the order of their first use, so the search starts here.
    next_name: usize,
}

impl FrameEncoder {
    #[inline]
    pub fn push<T: Serialize>(&mut self, record: &T) -> crate::Result<()> {
        self.write(record).map_err(|error| error.for_type(std::any::type_name::<T>()))
    }

    #[inline(always)]
    pub(super) fn write<T: Serialize>(&mut self, record: &T) -> CodecResult {
        record.serialize(&mut *self)?;
        if discriminant::is_written::<T>() && discriminant::low_bits(record) != 0 {
            self.token::<3>(tag::DISCRIMINANT, &discriminant::low_bits(record).to_le_bytes());
        }
        Ok(())
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.names.clear();
    }

    /// `N` is one more than the payload's length, so that the token is a single append.
    #[inline(always)]
    fn token<const N: usize>(&mut self, tag: u8, payload: &[u8]) {
        let mut token = [tag; N];
        token[1..].copy_from_slice(payload);
        self.bytes.extend_from_slice(&token);
    }

    fn write_bytes(&mut self, tag: u8, bytes: &[u8]) -> CodecResult {
        let len = u32::try_from(bytes.len()).map_err(|_| CodecError::new("it is over 4 GiB"))?;
        self.token::<5>(tag, &len.to_le_bytes());
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    #[inline]
    fn name(&mut self, name: &'static str) -> CodecResult {
        let index = match self.names.get(self.next_name) {
            Some(&expected) if std::ptr::eq(expected, name) => self.next_name,
            _ => match self.names.iter().position(|&known| std::ptr::eq(known, name)) {
                Some(index) => index,
                None => return self.new_name(name),
            },
        };
        self.next_name = index + 1;
        self.token::<3>(tag::NAME, &(index as u16).to_le_bytes());
        Ok(())
    }

    #[cold]
    fn new_name(&mut self, name: &'static str) -> CodecResult {
        if self.names.len() <= usize::from(u16::MAX) {
            self.names.push(name);
        }
        self.write_bytes(tag::NEW_NAME, name.as_bytes())
    }

    #[inline]
    fn variant(&mut self, name: &'static str) -> CodecResult {
        self.bytes.push(tag::VARIANT);
        self.name(name)
    }

    /// Starts a container whose count is filled in at its end.
    #[inline]
    fn begin_counted(&mut self, tag: u8) -> CodecResult<CompoundEncoder<'_>> {
        self.token::<5>(tag, &[0; 4]);
        Ok(CompoundEncoder {
            head: LengthPrefix::CountBefore(self.bytes.len()),
            count: 0,
            encoder: self,
        })
    }
}

macro_rules! numbers {
    ($($method:ident($type:ty) => $tag:ident;)*) => {$(
        #[inline(always)]
        fn $method(self, value: $type) -> CodecResult {
            self.token::<{ size_of::<$type>() + 1 }>(tag::$tag, &value.to_le_bytes());
            Ok(())
        }
    )*};
}

impl<'a> ser::Serializer for &'a mut FrameEncoder {
    type Ok = ();
    type Error = CodecError;
    type SerializeSeq = CompoundEncoder<'a>;
    type SerializeTuple = CompoundEncoder<'a>;
    type SerializeTupleStruct = CompoundEncoder<'a>;
    type SerializeTupleVariant = CompoundEncoder<'a>;
    type SerializeMap = CompoundEncoder<'a>;
    type SerializeStruct = CompoundEncoder<'a>;
    type SerializeStructVariant = CompoundEncoder<'a>;

    numbers! {
        serialize_u8(u8) => U8;
        serialize_u16(u16) => U16;
        serialize_u32(u32) => U32;
        serialize_u64(u64) => U64;
        serialize_u128(u128) => U128;
        serialize_i8(i8) => I8;
        serialize_i16(i16) => I16;
        serialize_i32(i32) => I32;
        serialize_i64(i64) => I64;
        serialize_i128(i128) => I128;
        serialize_f32(f32) => F32;
        serialize_f64(f64) => F64;
    }

    #[inline]
    fn serialize_bool(self, value: bool) -> CodecResult {
        self.token::<2>(tag::BOOL, &[value.into()]);
        Ok(())
    }

    fn serialize_char(self, value: char) -> CodecResult {
        self.token::<5>(tag::CHAR, &u32::from(value).to_le_bytes());
        Ok(())
    }

    #[inline]
    fn serialize_str(self, value: &str) -> CodecResult {
        let Ok(len) = u8::try_from(value.len()) else {
            return self.write_bytes(tag::STR, value.as_bytes());
        };
        self.token::<2>(tag::SHORT_STR, &[len]);
        if len < 16 {
            // In a sandbox, a copy of no fixed length is a call to the host.
            let end = self.bytes.len() + value.len();
            self.bytes.extend_from_slice(&load_padded(value.as_bytes()).to_array());
            self.bytes.truncate(end);
        } else {
            self.bytes.extend_from_slice(value.as_bytes());
        }
        Ok(())
    }

    fn serialize_bytes(self, value: &[u8]) -> CodecResult {
        self.write_bytes(tag::BYTES, value)
    }

    #[inline]
    fn serialize_none(self) -> CodecResult {
        self.bytes.push(tag::NONE);
        Ok(())
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> CodecResult {
        self.bytes.push(tag::SOME);
        value.serialize(self)
    }

    #[inline]
    fn serialize_unit(self) -> CodecResult {
        self.bytes.push(tag::UNIT);
        Ok(())
    }

    fn serialize_unit_struct(self, _: &'static str) -> CodecResult {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, name: &'static str) -> CodecResult {
        self.name(name)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> CodecResult {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        name: &'static str,
        value: &T,
    ) -> CodecResult {
        self.variant(name)?;
        value.serialize(self)
    }

    #[inline]
    fn serialize_seq(self, _: Option<usize>) -> CodecResult<CompoundEncoder<'a>> {
        self.begin_counted(tag::SEQ)
    }

    #[inline(always)]
    fn serialize_tuple(self, len: usize) -> CodecResult<CompoundEncoder<'a>> {
        let Ok(len) = u8::try_from(len) else { return self.begin_counted(tag::SEQ) };
        self.token::<2>(tag::TUPLE, &[len]);
        Ok(CompoundEncoder { head: LengthPrefix::Declared(len), count: 0, encoder: self })
    }

    #[inline]
    fn serialize_tuple_struct(
        self,
        _: &'static str,
        len: usize,
    ) -> CodecResult<CompoundEncoder<'a>> {
        self.serialize_tuple(len)
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        name: &'static str,
        len: usize,
    ) -> CodecResult<CompoundEncoder<'a>> {
        self.variant(name)?;
        self.serialize_tuple(len)
    }

    fn serialize_map(self, _: Option<usize>) -> CodecResult<CompoundEncoder<'a>> {
        self.begin_counted(tag::MAP)
    }

    #[inline]
    fn serialize_struct(self, _: &'static str, _: usize) -> CodecResult<CompoundEncoder<'a>> {
        self.begin_counted(tag::MAP)
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        name: &'static str,
        _: usize,
    ) -> CodecResult<CompoundEncoder<'a>> {
        self.variant(name)?;
        self.begin_counted(tag::MAP)
    }
}

pub(crate) struct CompoundEncoder<'a> {
    encoder: &'a mut FrameEncoder,
    head: LengthPrefix,
    count: u32,
}

enum LengthPrefix {
    /// The count is in the four bytes before this offset.
    CountBefore(usize),
    Declared(u8),
}

impl CompoundEncoder<'_> {
    #[inline(always)]
    fn element<T: Serialize + ?Sized>(&mut self, value: &T) -> CodecResult {
        self.count += 1;
        value.serialize(&mut *self.encoder)
    }

    #[inline(always)]
    fn close(self) -> CodecResult {
        match self.head {
            LengthPrefix::CountBefore(end) => {
                self.encoder.bytes[end - 4..end].copy_from_slice(&self.count.to_le_bytes());
            }
            LengthPrefix::Declared(len) if u32::from(len) == self.count => {}
            LengthPrefix::Declared(_) => {
                return Err(CodecError::new("a tuple misstates its length"));
            }
        }
        Ok(())
    }
}

macro_rules! containers {
    ($($trait:ident::$method:ident($($name:ident)?);)*) => {$(
        impl ser::$trait for CompoundEncoder<'_> {
            type Ok = ();
            type Error = CodecError;

            #[inline(always)]
            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? value: &T) -> CodecResult {
                $(self.encoder.name($name)?;)?
                self.element(value)
            }

            #[inline(always)]
            fn end(self) -> CodecResult {
                self.close()
            }
        }
    )*};
}

containers! {
    SerializeSeq::serialize_element();
    SerializeTuple::serialize_element();
    SerializeTupleStruct::serialize_field();
    SerializeTupleVariant::serialize_field();
    SerializeStruct::serialize_field(name);
    SerializeStructVariant::serialize_field(name);
}

impl ser::SerializeMap for CompoundEncoder<'_> {
    type Ok = ();
    type Error = CodecError;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> CodecResult {
        key.serialize(&mut *self.encoder)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> CodecResult {
        self.element(value)
    }

    fn end(self) -> CodecResult {
        self.close()
    }
}
