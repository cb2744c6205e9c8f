//! Wraps a serializer for the values that it would change silently.
//!
//! JSON has no NaN or infinity, and `serde_json` writes them as null. MessagePack has no 128-bit
//! integer, and `rmp_serde` writes one as bytes.

use std::any::type_name;
use std::fmt::Display;

use serde::ser::{self, Serialize, Serializer};
use wisk_abi::data::DataType;

use super::known::{Known, WIDE_INTEGER};
use super::time;

/// The one key of an object that stands for a value of the [`DataType`] that it holds.
pub(super) const TYPE_KEY: &str = "$wisk::type";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Target {
    Json,
    MessagePack,
    /// JSON that is only looked at for its types. One that JSON lacks is under [`TYPE_KEY`].
    Types,
}

/// Wraps a value, a serializer or a serializer's state for a compound value.
pub(super) struct Exact<T>(pub T, pub Target);

/// A value that `serde_json` writes with NaN and infinity as texts, as Spark does.
pub(crate) fn for_json<T: Serialize + ?Sized>(value: &T) -> impl Serialize {
    Exact(value, Target::Json)
}

/// Appends a value as the host expects it for a column.
pub(super) fn push_message_pack<T: Serialize + ?Sized>(
    value: &T,
    bytes: &mut Vec<u8>,
) -> Result<(), rmp_serde::encode::Error> {
    let mut serializer = rmp_serde::Serializer::new(bytes).with_struct_map().with_human_readable();
    Exact(value, Target::MessagePack).serialize(&mut serializer)
}

impl<T: Serialize + ?Sized> Serialize for Exact<&T> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.1 == Target::Types
            && let Some(known) = Known::of_name(type_name::<T>().trim_start_matches('&'))
        {
            return stand_in(serializer, known.column_type());
        }
        self.0.serialize(Exact(serializer, self.1))
    }
}

fn stand_in<S: Serializer>(serializer: S, data_type: DataType) -> Result<S::Ok, S::Error> {
    serializer.collect_map([(TYPE_KEY, data_type)])
}

impl<S: Serializer> Exact<S> {
    #[cold]
    fn non_finite(self, number: f64) -> Result<S::Ok, S::Error> {
        match (self.1, number) {
            (Target::Types, _) => stand_in(self.0, DataType::Float64),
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
            match number.is_finite() || self.1 == Target::MessagePack {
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
                Target::Json => self.0.$method(number),
                Target::MessagePack => self.0.collect_str(&number),
                Target::Types => stand_in(self.0, WIDE_INTEGER),
            }
        }
    )*};
}

macro_rules! compounds {
    ($($state:ident = $method:ident($($name:ident: $type:ty),*))*) => {$(
        type $state = Exact<S::$state>;

        #[inline]
        fn $method(self, $($name: $type),*) -> Result<Self::$state, S::Error> {
            Ok(Exact(self.0.$method($($name),*)?, self.1))
        }
    )*};
}

type Name = &'static str;

impl<S: Serializer> Serializer for Exact<S> {
    type Ok = S::Ok;
    type Error = S::Error;

    unchanged! {
        serialize_bool(value: bool) serialize_char(value: char) serialize_str(value: &str)
        serialize_i8(value: i8) serialize_i16(value: i16) serialize_i32(value: i32) serialize_i64(value: i64)
        serialize_u8(value: u8) serialize_u16(value: u16) serialize_u32(value: u32) serialize_u64(value: u64)
        serialize_none() serialize_unit() serialize_unit_struct(name: Name)
        serialize_unit_variant(name: Name, index: u32, variant: Name)
    }
    floats!(serialize_f32(f32) serialize_f64(f64));
    wide_integers!(serialize_i128(i128) serialize_u128(u128));
    compounds! {
        SerializeSeq = serialize_seq(length: Option<usize>)
        SerializeTuple = serialize_tuple(length: usize)
        SerializeTupleStruct = serialize_tuple_struct(name: Name, length: usize)
        SerializeTupleVariant = serialize_tuple_variant(name: Name, index: u32, variant: Name, length: usize)
        SerializeMap = serialize_map(length: Option<usize>)
        SerializeStruct = serialize_struct(name: Name, length: usize)
        SerializeStructVariant = serialize_struct_variant(name: Name, index: u32, variant: Name, length: usize)
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<S::Ok, S::Error> {
        if self.1 == Target::Types {
            stand_in(self.0, DataType::Bytes)
        } else {
            self.0.serialize_bytes(bytes)
        }
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        self.0.serialize_some(&Exact(value, self.1))
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: Name,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        match (self.1, name) {
            (Target::Types, time::DATE) => stand_in(self.0, DataType::Date),
            (Target::Types, time::TIMESTAMP) => stand_in(self.0, DataType::Timestamp),
            _ => self.0.serialize_newtype_struct(name, &Exact(value, self.1)),
        }
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: Name,
        index: u32,
        variant: Name,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        self.0.serialize_newtype_variant(name, index, variant, &Exact(value, self.1))
    }

    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        self.0.collect_str(value)
    }
}

macro_rules! states {
    ($($state:ident::$method:ident($($key:ident)?) { $($other:tt)* })*) => {$(
        impl<S: ser::$state> ser::$state for Exact<S> {
            type Ok = S::Ok;
            type Error = S::Error;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $($key: Name,)? value: &T) -> Result<(), S::Error> {
                self.0.$method($($key,)? &Exact(value, self.1))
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
            self.0.serialize_key(&Exact(key, if self.1 == Target::Types { Target::Json } else { self.1 }))
        }
    }
}
