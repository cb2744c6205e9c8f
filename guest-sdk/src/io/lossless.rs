//! Wraps a serializer for the values that it would change silently.
//!
//! JSON has no NaN or infinity, and `serde_json` writes them as null. MessagePack has no 128-bit
//! integer, and `rmp_serde` writes one as bytes.

use std::any::type_name;
use std::fmt::Display;

use serde::ser::{self, Serialize, Serializer};
use wisk_abi::data::DataType;

use super::known_types::{self, KnownType, WIDE_INTEGER};

/// An object with only this key stands for a value of the [`DataType`] that the key maps to.
pub(super) const TYPE_KEY: &str = "$wisk::type";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Encoding {
    Json,
    MessagePack,
    /// JSON that is used only to infer types. A type that JSON lacks is written under [`TYPE_KEY`].
    Types,
}

/// Wraps a value, a serializer or a serializer's state for a compound value.
pub(super) struct Lossless<T>(pub T, pub Encoding);

/// A value that `serde_json` writes with NaN and infinity as texts, as Spark does.
pub(crate) fn for_json<T: Serialize + ?Sized>(value: &T) -> impl Serialize {
    Lossless(value, Encoding::Json)
}

/// Appends a value as the host expects it for a column.
pub(super) fn push_message_pack<T: Serialize + ?Sized>(
    value: &T,
    bytes: &mut Vec<u8>,
) -> Result<(), rmp_serde::encode::Error> {
    let mut serializer = rmp_serde::Serializer::new(bytes).with_struct_map().with_human_readable();
    Lossless(value, Encoding::MessagePack).serialize(&mut serializer)
}

impl<T: Serialize + ?Sized> Serialize for Lossless<&T> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.1 == Encoding::Types
            && let Some(known) = KnownType::from_type_name(type_name::<T>().trim_start_matches('&'))
        {
            return serialize_type_marker(serializer, known.column_type());
        }
        self.0.serialize(Lossless(serializer, self.1))
    }
}

fn serialize_type_marker<S: Serializer>(
    serializer: S,
    data_type: DataType,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map([(TYPE_KEY, data_type)])
}

impl<S: Serializer> Lossless<S> {
    #[cold]
    fn non_finite(self, number: f64) -> Result<S::Ok, S::Error> {
        match (self.1, number) {
            (Encoding::Types, _) => serialize_type_marker(self.0, DataType::Float64),
            (_, f64::INFINITY) => self.0.serialize_str("Infinity"),
            (_, f64::NEG_INFINITY) => self.0.serialize_str("-Infinity"),
            _ => self.0.serialize_str("NaN"),
        }
    }
}

macro_rules! unchanged {
    ($($method:ident($($name:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method(self, $($name: $type),*) -> Result<S::Ok, S::Error> {
            self.0.$method($($name),*)
        }
    )*};
}

macro_rules! floats {
    ($($method:ident($type:ty))*) => {$(
        #[inline]
        fn $method(self, number: $type) -> Result<S::Ok, S::Error> {
            match number.is_finite() || self.1 == Encoding::MessagePack {
                true => self.0.$method(number),
                false => self.non_finite(number.into()),
            }
        }
    )*};
}

macro_rules! wide_integers {
    ($($method:ident($type:ty))*) => {$(
        fn $method(self, number: $type) -> Result<S::Ok, S::Error> {
            match self.1 {
                Encoding::Json => self.0.$method(number),
                Encoding::MessagePack => self.0.collect_str(&number),
                Encoding::Types => serialize_type_marker(self.0, WIDE_INTEGER),
            }
        }
    )*};
}

macro_rules! compounds {
    ($($state:ident = $method:ident($($name:ident: $type:ty),*))*) => {$(
        type $state = Lossless<S::$state>;

        #[inline]
        fn $method(self, $($name: $type),*) -> Result<Self::$state, S::Error> {
            Ok(Lossless(self.0.$method($($name),*)?, self.1))
        }
    )*};
}

type StaticName = &'static str;

impl<S: Serializer> Serializer for Lossless<S> {
    type Ok = S::Ok;
    type Error = S::Error;

    unchanged! {
        serialize_bool(value: bool) serialize_char(value: char) serialize_str(value: &str)
        serialize_i8(value: i8) serialize_i16(value: i16) serialize_i32(value: i32) serialize_i64(value: i64)
        serialize_u8(value: u8) serialize_u16(value: u16) serialize_u32(value: u32) serialize_u64(value: u64)
        serialize_none() serialize_unit() serialize_unit_struct(name: StaticName)
        serialize_unit_variant(name: StaticName, index: u32, variant: StaticName)
    }
    floats!(serialize_f32(f32) serialize_f64(f64));
    wide_integers!(serialize_i128(i128) serialize_u128(u128));
    compounds! {
        SerializeSeq = serialize_seq(length: Option<usize>)
        SerializeTuple = serialize_tuple(length: usize)
        SerializeTupleStruct = serialize_tuple_struct(name: StaticName, length: usize)
        SerializeTupleVariant = serialize_tuple_variant(name: StaticName, index: u32, variant: StaticName, length: usize)
        SerializeMap = serialize_map(length: Option<usize>)
        SerializeStruct = serialize_struct(name: StaticName, length: usize)
        SerializeStructVariant = serialize_struct_variant(name: StaticName, index: u32, variant: StaticName, length: usize)
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<S::Ok, S::Error> {
        if self.1 == Encoding::Types {
            serialize_type_marker(self.0, DataType::Bytes)
        } else {
            self.0.serialize_bytes(bytes)
        }
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        self.0.serialize_some(&Lossless(value, self.1))
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: StaticName,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        match (self.1, name) {
            (Encoding::Types, known_types::DATE_NEWTYPE) => {
                serialize_type_marker(self.0, DataType::Date)
            }
            (Encoding::Types, known_types::TIMESTAMP_NEWTYPE) => {
                serialize_type_marker(self.0, DataType::Timestamp)
            }
            _ => self.0.serialize_newtype_struct(name, &Lossless(value, self.1)),
        }
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: StaticName,
        index: u32,
        variant: StaticName,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        self.0.serialize_newtype_variant(name, index, variant, &Lossless(value, self.1))
    }

    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        self.0.collect_str(value)
    }
}

macro_rules! states {
    ($($state:ident::$method:ident($($key:ident)?) { $($other:tt)* })*) => {$(
        impl<S: ser::$state> ser::$state for Lossless<S> {
            type Ok = S::Ok;
            type Error = S::Error;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $($key: StaticName,)? value: &T) -> Result<(), S::Error> {
                self.0.$method($($key,)? &Lossless(value, self.1))
            }

            #[inline]
            fn end(self) -> Result<S::Ok, S::Error> {
                self.0.end()
            }

            $($other)*
        }
    )*};
}

states! {
    SerializeSeq::serialize_element() {}
    SerializeTuple::serialize_element() {}
    SerializeTupleStruct::serialize_field() {}
    SerializeTupleVariant::serialize_field() {}
    SerializeStruct::serialize_field(key) {}
    SerializeStructVariant::serialize_field(key) {}
    SerializeMap::serialize_value() {
        #[inline]
        fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), S::Error> {
            // A key in JSON is a text, whatever its type.
            self.0.serialize_key(&Lossless(key, if self.1 == Encoding::Types { Encoding::Json } else { self.1 }))
        }
    }
}
