//! A [`Converter`] under another type, for a reader's rarely used paths.
//!
//! The optimiser inlines a field's `deserialize` only if it has one caller. Once inlined, it knows
//! which kind of [`Scalar`](super::Scalar) comes, and drops the code for all others. A second type
//! keeps the rare paths from being a second caller.

use serde::Deserializer;
use serde::de::Visitor;

use super::Converter;
use crate::io::record_error::RecordError;

pub(in crate::io) struct ColdConverter<'de, 'r>(pub Converter<'de, 'r>);

type StaticName = &'static str;

macro_rules! delegate {
    ($($method:ident($($name:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($name: $type,)* visitor: V) -> Result<V::Value, RecordError> {
            self.0.$method($($name,)* visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for ColdConverter<'de, '_> {
    type Error = RecordError;

    delegate! {
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_f32() deserialize_f64() deserialize_bool() deserialize_char() deserialize_str()
        deserialize_string() deserialize_bytes() deserialize_byte_buf() deserialize_identifier()
        deserialize_any() deserialize_ignored_any() deserialize_option() deserialize_unit()
        deserialize_seq() deserialize_map() deserialize_tuple(length: usize)
        deserialize_unit_struct(name: StaticName) deserialize_newtype_struct(name: StaticName)
        deserialize_tuple_struct(name: StaticName, length: usize)
        deserialize_struct(name: StaticName, fields: &'static [StaticName])
        deserialize_enum(name: StaticName, variants: &'static [StaticName])
    }
}
