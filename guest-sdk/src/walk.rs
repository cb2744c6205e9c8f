//! Looks inside any serde value, to estimate its size or to guess where it sorts.

use std::fmt;
use std::ops::ControlFlow;

use serde::ser::{self, Serialize};

/// One piece of a value. A value's parts come in the order of its fields.
pub(crate) enum Part<'a> {
    /// The low `width` bytes of `rank` order as the numbers do.
    Number {
        rank: u64,
        width: u32,
    },
    Bytes(&'a [u8]),
    /// A collection or an entry of a map begins.
    Allocation,
}

/// Shows `visit` each part of `value`, until it breaks.
#[inline]
pub(crate) fn walk<T: Serialize>(value: &T, visit: impl FnMut(Part) -> ControlFlow<()>) {
    // A value that cannot be serialized is reported when it is encoded.
    value.serialize(&mut Walker(visit)).ok();
}

/// A walk has no use for the text of a value that is a number inside.
#[inline(always)]
pub(crate) fn is_walker<S>() -> bool {
    std::any::type_name::<S>().starts_with("&mut wisk_sdk::walk::Walker<")
}

/// Orders floats by the one rule: -0.0 is 0.0, and every NaN is the same, greatest, value.
#[inline]
pub(crate) fn float_rank(value: f64) -> u64 {
    match (value + 0.0).to_bits() {
        _ if value.is_nan() => u64::MAX,
        bits if value < 0.0 => !bits,
        bits => bits | 1 << 63,
    }
}

struct Walker<F>(F);

#[derive(Debug)]
struct Stop;

type Outcome<T = ()> = Result<T, Stop>;

impl fmt::Display for Stop {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the walk stopped")
    }
}

impl std::error::Error for Stop {}

impl ser::Error for Stop {
    fn custom<M>(_: M) -> Self {
        Self
    }
}

impl<F: FnMut(Part) -> ControlFlow<()>> Walker<F> {
    #[inline(always)]
    fn show(&mut self, part: Part) -> Outcome {
        self.0(part).continue_value().ok_or(Stop)
    }

    #[inline]
    fn variant(&mut self, index: u32) -> Outcome<&mut Self> {
        self.show(Part::Number { rank: index.into(), width: 4 }).map(|()| self)
    }
}

macro_rules! numbers {
    ($($method:ident($value:ident: $type:ty) => $rank:expr;)*) => {$(
        #[inline(always)]
        fn $method(self, $value: $type) -> Outcome {
            self.show(Part::Number { rank: $rank, width: size_of::<$type>() as u32 })
        }
    )*};
}

impl<F: FnMut(Part) -> ControlFlow<()>> ser::Serializer for &mut Walker<F> {
    type Ok = ();
    type Error = Stop;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    numbers! {
        serialize_bool(value: bool) => value.into();
        serialize_char(value: char) => value.into();
        serialize_u8(value: u8) => value.into();
        serialize_u16(value: u16) => value.into();
        serialize_u32(value: u32) => value.into();
        serialize_u64(value: u64) => value;
        serialize_i8(value: i8) => value.abs_diff(i8::MIN).into();
        serialize_i16(value: i16) => value.abs_diff(i16::MIN).into();
        serialize_i32(value: i32) => value.abs_diff(i32::MIN).into();
        serialize_i64(value: i64) => value.abs_diff(i64::MIN);
        serialize_f64(value: f64) => float_rank(value);
    }

    fn serialize_f32(self, value: f32) -> Outcome {
        self.serialize_f64(value.into())
    }

    fn serialize_u128(self, value: u128) -> Outcome {
        ((value >> 64) as u64, value as u64).serialize(self)
    }

    fn serialize_i128(self, value: i128) -> Outcome {
        self.serialize_u128(value.abs_diff(i128::MIN))
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Outcome {
        self.serialize_bytes(value.as_bytes())
    }

    #[inline]
    fn serialize_bytes(self, value: &[u8]) -> Outcome {
        self.show(Part::Bytes(value))
    }

    fn serialize_none(self) -> Outcome {
        self.variant(0).map(drop)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Outcome {
        value.serialize(self.variant(1)?)
    }

    fn serialize_unit(self) -> Outcome {
        Ok(())
    }

    fn serialize_unit_struct(self, _: &str) -> Outcome {
        Ok(())
    }

    fn serialize_unit_variant(self, _: &str, index: u32, _: &str) -> Outcome {
        self.variant(index).map(drop)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Outcome {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        index: u32,
        _: &str,
        value: &T,
    ) -> Outcome {
        value.serialize(self.variant(index)?)
    }

    fn serialize_seq(self, _: Option<usize>) -> Outcome<Self> {
        self.show(Part::Allocation).map(|()| self)
    }

    fn serialize_tuple(self, _: usize) -> Outcome<Self> {
        Ok(self)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Outcome<Self> {
        Ok(self)
    }

    fn serialize_tuple_variant(self, _: &str, index: u32, _: &str, _: usize) -> Outcome<Self> {
        self.variant(index)
    }

    fn serialize_map(self, len: Option<usize>) -> Outcome<Self> {
        self.serialize_seq(len)
    }

    fn serialize_struct(self, _: &str, _: usize) -> Outcome<Self> {
        Ok(self)
    }

    fn serialize_struct_variant(self, _: &str, index: u32, _: &str, _: usize) -> Outcome<Self> {
        self.variant(index)
    }
}

macro_rules! containers {
    ($($trait:ident { $($method:ident($($name:ty)?) $(after $part:expr)?),* })*) => {$(
        impl<F: FnMut(Part) -> ControlFlow<()>> ser::$trait for &mut Walker<F> {
            type Ok = ();
            type Error = Stop;

            $(#[inline(always)]
            fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? value: &T) -> Outcome {
                $(self.show($part)?;)?
                value.serialize(&mut **self)
            })*

            fn end(self) -> Outcome {
                Ok(())
            }
        }
    )*};
}

containers! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeStruct { serialize_field(&'static str) }
    SerializeStructVariant { serialize_field(&'static str) }
    SerializeMap { serialize_key() after Part::Allocation, serialize_value() }
}
