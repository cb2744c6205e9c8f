//! The fast path for a field that has its column's own type: it is read straight from the buffers.
//! That covers nearly every field. Any other is left to a `Converter`.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, DeserializeSeed, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};
use wisk_abi::data::buffers::{Buffers, ColumnStorage};
use wisk_abi::data::{DataType, TimeUnit};

use crate::Text;
use crate::io::convert::{ConversionRules, decimal_as_float};
use crate::io::{Date, Timestamp, known_types};

/// One column of a batch. Only the slice for the column's type is filled, so a bounds check also
/// checks the type.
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

/// Returns nothing unless every decimal can be converted by `decimal_as_float`.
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
        (data_type, storage): (&DataType, ColumnStorage),
        wants_float: bool,
        rules: &ConversionRules,
    ) -> Self {
        let mut column = Self { validity, ..Self::default() };
        match (storage, data_type) {
            (ColumnStorage::Bool, DataType::Bool) => column.bools = values,
            (ColumnStorage::Int32, DataType::Int32) => column.int32 = values.as_chunks().0,
            (ColumnStorage::Int64, DataType::Int64) => column.int64 = values.as_chunks().0,
            (ColumnStorage::Float64, DataType::Float64) => {
                column.floats = values.as_chunks().0.into()
            }
            (ColumnStorage::Int32, DataType::Date) => column.days = values.as_chunks().0,
            (ColumnStorage::Int64, DataType::DateTime { unit: TimeUnit::Micros, .. }) => {
                column.micros = values.as_chunks().0;
            }
            (_, &DataType::Decimal { scale, .. }) if wants_float => {
                let narrow = |wide| i128::from_le_bytes(wide).try_into().unwrap_or(i64::MAX);
                column.floats = Cow::Owned(match storage {
                    ColumnStorage::Int32 => {
                        decimals_as_floats(values, scale, |it| i32::from_le_bytes(it).into())
                    }
                    ColumnStorage::Int64 => decimals_as_floats(values, scale, i64::from_le_bytes),
                    ColumnStorage::Int128 => decimals_as_floats(values, scale, narrow),
                    _ => Vec::new(),
                });
            }
            (ColumnStorage::Bytes, DataType::Text) if rules.null_values.is_empty() => {
                if let Ok(text) = simdutf8::basic::from_utf8(values) {
                    (column.text, column.text_ends) = (text, ends);
                }
            }
            _ => return Self::default(),
        }
        column
    }

    /// A column of one row that can be read as every supported type.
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

    /// Reads only types that are known to pass an error on. A job's own type might mistake
    /// [`NeedsConversion`] for a bad value.
    #[inline(always)]
    pub fn read<'de, T: Deserialize<'de>>(&'de self, row: usize) -> Option<T> {
        macro_rules! is_one_of {
            ($($type:ty),*) => { $(known_types::is_same_type::<T, $type>() || known_types::is_same_type::<T, Option<$type>>())||* };
        }
        if !is_one_of!(bool, i32, i64, u32, u64, f64, String, Text, Date, Timestamp) {
            return None;
        }
        if self.validity.get(row) == Some(&0) {
            return T::deserialize(de::value::UnitDeserializer::<NeedsConversion>::new()).ok();
        }
        T::deserialize(DirectCell { column: self, row }).ok()
    }
}

/// Reads a record if all its fields can be read directly. `columns` are in the fields' order.
#[inline(always)]
pub(super) fn record<'de, T: Deserialize<'de>>(
    columns: &[&'de DirectColumn<'de>],
    row: usize,
) -> Option<T> {
    // A `Deserialize` that is written by hand may hide an error.
    let mut is_complete = false;
    let record = T::deserialize(DirectRow { columns, row, is_complete: &mut is_complete });
    record.ok().filter(|_| is_complete)
}

struct DirectRow<'a, 'de> {
    columns: &'a [&'de DirectColumn<'de>],
    row: usize,
    is_complete: &'a mut bool,
}

impl<'de> Deserializer<'de> for DirectRow<'_, 'de> {
    type Error = NeedsConversion;

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq map enum identifier ignored_any
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, NeedsConversion> {
        Err(NeedsConversion)
    }

    #[inline(always)]
    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> DirectResult<V::Value> {
        let Self { mut columns, row, is_complete } = self;
        let record = visitor.visit_seq(DirectFields { rest: &mut columns, row })?;
        *is_complete = columns.is_empty();
        Ok(record)
    }

    #[inline(always)]
    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        length: usize,
        visitor: V,
    ) -> DirectResult<V::Value> {
        self.deserialize_tuple(length, visitor)
    }

    #[inline(always)]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        names: &[&str],
        visitor: V,
    ) -> DirectResult<V::Value> {
        self.deserialize_tuple(names.len(), visitor)
    }
}

struct DirectFields<'r, 'a, 'de> {
    rest: &'r mut &'a [&'de DirectColumn<'de>],
    row: usize,
}

impl<'de> de::SeqAccess<'de> for DirectFields<'_, '_, 'de> {
    type Error = NeedsConversion;

    /// A column that cannot be read directly stays in `rest`, which marks the row as incomplete.
    #[inline(always)]
    fn next_element<T: Deserialize<'de>>(&mut self) -> DirectResult<Option<T>> {
        let (column, rest) = self.rest.split_first().ok_or(NeedsConversion)?;
        let value = column.read(self.row).ok_or(NeedsConversion)?;
        *self.rest = rest;
        Ok(Some(value))
    }

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        _: S,
    ) -> DirectResult<Option<S::Value>> {
        Err(NeedsConversion)
    }
}

/// A value that is not null.
#[derive(Clone, Copy)]
struct DirectCell<'a> {
    column: &'a DirectColumn<'a>,
    row: usize,
}

impl DirectCell<'_> {
    #[inline(always)]
    fn value_in<T: Copy>(self, values: &[T]) -> DirectResult<T> {
        values.get(self.row).copied().ok_or(NeedsConversion)
    }

    #[inline(always)]
    fn integer<N: TryFrom<i64>>(self) -> DirectResult<N> {
        let narrow = |_| self.value_in(self.column.int32).map(|it| i32::from_le_bytes(it).into());
        let number = self.value_in(self.column.int64).map(i64::from_le_bytes).or_else(narrow)?;
        number.try_into().map_err(|_| NeedsConversion)
    }
}

macro_rules! integers {
    ($($method:ident => $visit:ident),*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> DirectResult<V::Value> {
            visitor.$visit(self.integer()?)
        }
    )*};
}

impl<'de> Deserializer<'de> for DirectCell<'de> {
    type Error = NeedsConversion;

    forward_to_deserialize_any! {
        i8 i16 u8 u16 f32 char bytes byte_buf unit unit_struct seq tuple tuple_struct map struct
        enum identifier ignored_any
    }

    integers! {
        deserialize_i32 => visit_i32, deserialize_i64 => visit_i64,
        deserialize_u32 => visit_u32, deserialize_u64 => visit_u64
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> DirectResult<V::Value> {
        Err(NeedsConversion)
    }

    #[inline(always)]
    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> DirectResult<V::Value> {
        visitor.visit_bool(self.value_in(self.column.bools)? != 0)
    }

    #[inline(always)]
    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> DirectResult<V::Value> {
        visitor.visit_f64(f64::from_le_bytes(self.value_in(&self.column.floats)?))
    }

    #[inline(always)]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> DirectResult<V::Value> {
        let DirectColumn { text, text_ends, .. } = self.column;
        let start = text_ends.get(self.row.wrapping_sub(1)).copied().unwrap_or_default();
        let [start, end] =
            [start, self.value_in(text_ends)?].map(|at| u32::from_le_bytes(at) as usize);
        visitor.visit_borrowed_str(text.get(start..end).ok_or(NeedsConversion)?)
    }

    #[inline(always)]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> DirectResult<V::Value> {
        self.deserialize_str(visitor)
    }

    #[inline(always)]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> DirectResult<V::Value> {
        visitor.visit_some(self)
    }

    #[inline(always)]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> DirectResult<V::Value> {
        visitor.visit_i128(match name {
            known_types::DATE_NEWTYPE => {
                i32::from_le_bytes(self.value_in(self.column.days)?).into()
            }
            known_types::TIMESTAMP_NEWTYPE => {
                i64::from_le_bytes(self.value_in(self.column.micros)?).into()
            }
            _ => return Err(NeedsConversion),
        })
    }
}

#[derive(Debug)]
pub(super) struct NeedsConversion;

type DirectResult<T> = Result<T, NeedsConversion>;

impl fmt::Display for NeedsConversion {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the value needs the shared rules")
    }
}

impl std::error::Error for NeedsConversion {}

impl de::Error for NeedsConversion {
    #[inline(always)]
    fn custom<M: fmt::Display>(_: M) -> Self {
        Self
    }
}
