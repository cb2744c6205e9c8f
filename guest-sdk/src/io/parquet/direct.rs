//! A field whose type is its column's own, read straight from the buffers. That is nearly every
//! field, and takes a fraction of the time. All else is declined, and left to the shared rules.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, DeserializeSeed, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};
use wisk_abi::data::buffers::{Buffers, Storage};
use wisk_abi::data::{DataType, TimeUnit};

use crate::Text;
use crate::io::convert::{Rules, decimal_as_float};
use crate::io::{Date, Timestamp, known, time};

/// One column of a batch. All but one kind of values are empty, so that a bounds check is also the
/// check of the type.
#[derive(Default)]
pub(super) struct DirectColumn<'a> {
    validity: &'a [u8],
    bools: &'a [u8],
    int32: &'a [[u8; 4]],
    int64: &'a [[u8; 8]],
    floats: Cow<'a, [[u8; 8]]>,
    days: &'a [[u8; 4]],
    micros: &'a [[u8; 8]],
    text: &'a str,
    text_ends: &'a [[u8; 4]],
}

/// None at all unless each has a float.
#[inline(never)]
fn decimals_as_floats<const N: usize>(
    values: &[u8],
    scale: u32,
    unscaled: impl Fn([u8; N]) -> i64,
) -> Vec<[u8; 8]> {
    let mut are_exact = true;
    let convert = |&stored: &[u8; N]| {
        let float = decimal_as_float(unscaled(stored), scale);
        are_exact &= float.is_some();
        float.unwrap_or_default().to_le_bytes()
    };
    let floats = values.as_chunks().0.iter().map(convert).collect();
    if are_exact { floats } else { Vec::new() }
}

impl<'a> DirectColumn<'a> {
    pub fn new(
        Buffers { validity, ends, values }: Buffers<'a>,
        (data_type, storage): (&DataType, Storage),
        wants_float: bool,
        rules: &Rules,
    ) -> Self {
        let mut column = Self { validity, ..Self::default() };
        match (storage, data_type) {
            (Storage::Bool, DataType::Bool) => column.bools = values,
            (Storage::Int32, DataType::Int32) => column.int32 = values.as_chunks().0,
            (Storage::Int64, DataType::Int64) => column.int64 = values.as_chunks().0,
            (Storage::Float64, DataType::Float64) => column.floats = values.as_chunks().0.into(),
            (Storage::Int32, DataType::Date) => column.days = values.as_chunks().0,
            (Storage::Int64, DataType::DateTime { unit: TimeUnit::Micros, .. }) => {
                column.micros = values.as_chunks().0;
            }
            (_, &DataType::Decimal { scale, .. }) if wants_float => {
                let narrow = |wide| i128::from_le_bytes(wide).try_into().unwrap_or(i64::MAX);
                column.floats = Cow::Owned(match storage {
                    Storage::Int32 => {
                        decimals_as_floats(values, scale, |it| i32::from_le_bytes(it).into())
                    }
                    Storage::Int64 => decimals_as_floats(values, scale, i64::from_le_bytes),
                    Storage::Int128 => decimals_as_floats(values, scale, narrow),
                    _ => Vec::new(),
                });
            }
            (Storage::Bytes, DataType::Text) if rules.null_values.is_empty() => {
                if let Ok(text) = simdutf8::basic::from_utf8(values) {
                    (column.text, column.text_ends) = (text, ends);
                }
            }
            _ => return Self::default(),
        }
        column
    }

    /// One row, which every type takes.
    pub fn example() -> Self {
        let (narrow, wide): (&[_], &[_]) = (&[[0; 4]], &[[0; 8]]);
        let (bools, floats) = (&[0], wide.into());
        Self {
            bools,
            int64: wide,
            floats,
            days: narrow,
            micros: wide,
            text_ends: narrow,
            ..Self::default()
        }
    }

    /// Only for types that are known to pass an error on. A job's own might take it for a bad value.
    #[inline(always)]
    pub fn read<'de, T: Deserialize<'de>>(&'de self, row: usize) -> Option<T> {
        macro_rules! is_one_of {
            ($($type:ty),*) => { $(known::is::<T, $type>() || known::is::<T, Option<$type>>())||* };
        }
        if !is_one_of!(bool, i32, i64, u32, u64, f64, String, Text, Date, Timestamp) {
            return None;
        }
        if self.validity.get(row) == Some(&0) {
            return T::deserialize(de::value::UnitDeserializer::<Declined>::new()).ok();
        }
        T::deserialize(Cell { column: self, row }).ok()
    }
}

/// A record all of whose fields are direct. `columns` are in the fields' order.
#[inline(always)]
pub(super) fn record<'de, T: Deserialize<'de>>(
    columns: &[&'de DirectColumn<'de>],
    row: usize,
) -> Option<T> {
    // A `Deserialize` that is written by hand may hide an error.
    let mut is_whole = false;
    let record = T::deserialize(Row { columns, row, is_whole: &mut is_whole });
    record.ok().filter(|_| is_whole)
}

struct Row<'a, 'de> {
    columns: &'a [&'de DirectColumn<'de>],
    row: usize,
    is_whole: &'a mut bool,
}

impl<'de> Deserializer<'de> for Row<'_, 'de> {
    type Error = Declined;

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq map enum identifier ignored_any
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Declined> {
        Err(Declined)
    }

    #[inline(always)]
    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Outcome<V::Value> {
        let Self { mut columns, row, is_whole } = self;
        let record = visitor.visit_seq(Fields { rest: &mut columns, row })?;
        *is_whole = columns.is_empty();
        Ok(record)
    }

    #[inline(always)]
    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        length: usize,
        visitor: V,
    ) -> Outcome<V::Value> {
        self.deserialize_tuple(length, visitor)
    }

    #[inline(always)]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        names: &[&str],
        visitor: V,
    ) -> Outcome<V::Value> {
        self.deserialize_tuple(names.len(), visitor)
    }
}

struct Fields<'r, 'a, 'de> {
    rest: &'r mut &'a [&'de DirectColumn<'de>],
    row: usize,
}

impl<'de> de::SeqAccess<'de> for Fields<'_, '_, 'de> {
    type Error = Declined;

    /// A column that is declined stays, so the row is not whole.
    #[inline(always)]
    fn next_element<T: Deserialize<'de>>(&mut self) -> Outcome<Option<T>> {
        let (column, rest) = self.rest.split_first().ok_or(Declined)?;
        let value = column.read(self.row).ok_or(Declined)?;
        *self.rest = rest;
        Ok(Some(value))
    }

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, _: S) -> Outcome<Option<S::Value>> {
        Err(Declined)
    }
}

/// One that is not null.
#[derive(Clone, Copy)]
struct Cell<'a> {
    column: &'a DirectColumn<'a>,
    row: usize,
}

impl Cell<'_> {
    #[inline(always)]
    fn among<T: Copy>(self, values: &[T]) -> Outcome<T> {
        values.get(self.row).copied().ok_or(Declined)
    }

    #[inline(always)]
    fn integer<N: TryFrom<i64>>(self) -> Outcome<N> {
        let narrow = |_| self.among(self.column.int32).map(|it| i32::from_le_bytes(it).into());
        let number = self.among(self.column.int64).map(i64::from_le_bytes).or_else(narrow)?;
        number.try_into().map_err(|_| Declined)
    }
}

macro_rules! integers {
    ($($method:ident => $visit:ident),*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
            visitor.$visit(self.integer()?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Cell<'de> {
    type Error = Declined;

    forward_to_deserialize_any! {
        i8 i16 u8 u16 f32 char bytes byte_buf unit unit_struct seq tuple tuple_struct map struct
        enum identifier ignored_any
    }

    integers! {
        deserialize_i32 => visit_i32, deserialize_i64 => visit_i64,
        deserialize_u32 => visit_u32, deserialize_u64 => visit_u64
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Outcome<V::Value> {
        Err(Declined)
    }

    #[inline(always)]
    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        visitor.visit_bool(self.among(self.column.bools)? != 0)
    }

    #[inline(always)]
    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        visitor.visit_f64(f64::from_le_bytes(self.among(&self.column.floats)?))
    }

    #[inline(always)]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        let DirectColumn { text, text_ends, .. } = self.column;
        let start = text_ends.get(self.row.wrapping_sub(1)).copied().unwrap_or_default();
        let [start, end] =
            [start, self.among(text_ends)?].map(|at| u32::from_le_bytes(at) as usize);
        visitor.visit_borrowed_str(text.get(start..end).ok_or(Declined)?)
    }

    #[inline(always)]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        self.deserialize_str(visitor)
    }

    #[inline(always)]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        visitor.visit_some(self)
    }

    #[inline(always)]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Outcome<V::Value> {
        visitor.visit_i128(match name {
            time::DATE => i32::from_le_bytes(self.among(self.column.days)?).into(),
            time::TIMESTAMP => i64::from_le_bytes(self.among(self.column.micros)?).into(),
            _ => return Err(Declined),
        })
    }
}

#[derive(Debug)]
pub(super) struct Declined;

type Outcome<T> = Result<T, Declined>;

impl fmt::Display for Declined {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the value needs the shared rules")
    }
}

impl std::error::Error for Declined {}

impl de::Error for Declined {
    #[inline(always)]
    fn custom<M: fmt::Display>(_: M) -> Self {
        Self
    }
}
