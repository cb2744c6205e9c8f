//! Looks inside any serde value, to estimate its size or to guess where it sorts.

use std::fmt;
use std::ops::ControlFlow;

use serde::ser::{self, Serialize};

/// One piece of a value. A value's parts come in the order of its fields.
pub(crate) enum ValuePart<'a> {
    /// The low `width` bytes of `sort_bits` sort in the same order as the numbers.
    Number {
        sort_bits: u64,
        width: u32,
    },
    Bytes(&'a [u8]),
    /// A collection or an entry of a map begins.
    Allocation,
}

/// Calls `visit` on each part of `value`, until it returns `Break`.
#[inline]
pub(crate) fn walk<T: Serialize>(value: &T, visit: impl FnMut(ValuePart) -> ControlFlow<()>) {
    // A value that cannot be serialized is reported when it is encoded.
    value.serialize(&mut Walker(visit)).ok();
}

/// Whether `S` is the walker. `Date` and `Timestamp` give it their number, and skip formatting
/// their text.
#[inline(always)]
pub(crate) fn is_walker<S>() -> bool {
    std::any::type_name::<S>().starts_with("&mut wisk_sdk::walk::Walker<")
}

/// Orders floats by the one rule: -0.0 is 0.0, and every NaN is the same, greatest, value.
#[inline]
pub(crate) fn float_sort_bits(value: f64) -> u64 {
    match (value + 0.0).to_bits() {
        _ if value.is_nan() => u64::MAX,
        bits if value < 0.0 => !bits,
        bits => bits | 1 << 63,
    }
}

struct Walker<F>(F);

#[derive(Debug)]
struct WalkStopped;

type WalkResult<T = ()> = Result<T, WalkStopped>;

impl fmt::Display for WalkStopped {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the walk stopped")
    }
}

impl std::error::Error for WalkStopped {}

impl ser::Error for WalkStopped {
    fn custom<M>(_: M) -> Self {
        Self
    }
}

impl<F: FnMut(ValuePart) -> ControlFlow<()>> Walker<F> {
    #[inline(always)]
    fn visit_part(&mut self, part: ValuePart) -> WalkResult {
        self.0(part).continue_value().ok_or(WalkStopped)
    }

    #[inline]
    fn variant(&mut self, index: u32) -> WalkResult<&mut Self> {
        self.visit_part(ValuePart::Number { sort_bits: index.into(), width: 4 }).map(|()| self)
    }
}

macro_rules! numbers {
    ($($method:ident($value:ident: $type:ty) => $rank:expr;)*) => {$(
        #[inline(always)]
        fn $method(self, $value: $type) -> WalkResult {
            self.visit_part(ValuePart::Number { sort_bits: $rank, width: size_of::<$type>() as u32 })
        }
    )*};
}

impl<F: FnMut(ValuePart) -> ControlFlow<()>> ser::Serializer for &mut Walker<F> {
    type Ok = ();
    type Error = WalkStopped;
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
        serialize_f64(value: f64) => float_sort_bits(value);
    }

    fn serialize_f32(self, value: f32) -> WalkResult {
        self.serialize_f64(value.into())
    }

    fn serialize_u128(self, value: u128) -> WalkResult {
        ((value >> 64) as u64, value as u64).serialize(self)
    }

    fn serialize_i128(self, value: i128) -> WalkResult {
        self.serialize_u128(value.abs_diff(i128::MIN))
    }

    #[inline]
    fn serialize_str(self, value: &str) -> WalkResult {
        self.serialize_bytes(value.as_bytes())
    }

    #[inline]
    fn serialize_bytes(self, value: &[u8]) -> WalkResult {
        self.visit_part(ValuePart::Bytes(value))
    }

    fn serialize_none(self) -> WalkResult {
        self.variant(0).map(drop)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> WalkResult {
        value.serialize(self.variant(1)?)
    }

    fn serialize_unit(self) -> WalkResult {
        Ok(())
    }

    fn serialize_unit_struct(self, _: &str) -> WalkResult {
        Ok(())
    }

    fn serialize_unit_variant(self, _: &str, index: u32, _: &str) -> WalkResult {
        self.variant(index).map(drop)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> WalkResult {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        index: u32,
        _: &str,
        value: &T,
    ) -> WalkResult {
        value.serialize(self.variant(index)?)
    }

    fn serialize_seq(self, _: Option<usize>) -> WalkResult<Self> {
        self.visit_part(ValuePart::Allocation).map(|()| self)
    }

    fn serialize_tuple(self, _: usize) -> WalkResult<Self> {
        Ok(self)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> WalkResult<Self> {
        Ok(self)
    }

    fn serialize_tuple_variant(self, _: &str, index: u32, _: &str, _: usize) -> WalkResult<Self> {
        self.variant(index)
    }

    fn serialize_map(self, len: Option<usize>) -> WalkResult<Self> {
        self.serialize_seq(len)
    }

    fn serialize_struct(self, _: &str, _: usize) -> WalkResult<Self> {
        Ok(self)
    }

    fn serialize_struct_variant(self, _: &str, index: u32, _: &str, _: usize) -> WalkResult<Self> {
        self.variant(index)
    }
}

macro_rules! containers {
    ($($trait:ident { $($method:ident($($name:ty)?) $(after $part:expr)?),* })*) => {$(
        impl<F: FnMut(ValuePart) -> ControlFlow<()>> ser::$trait for &mut Walker<F> {
            type Ok = ();
            type Error = WalkStopped;

            $(#[inline(always)]
            fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? value: &T) -> WalkResult {
                $(self.visit_part($part)?;)?
                value.serialize(&mut **self)
            })*

            fn end(self) -> WalkResult {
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
    SerializeMap { serialize_key() after ValuePart::Allocation, serialize_value() }
}
