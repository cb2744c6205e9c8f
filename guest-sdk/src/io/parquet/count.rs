//! Counts rows from the footer. A column is decoded only if one of its values could fail to fit its
//! field. In any doubtful case the rows are read in the usual way.

use std::any::type_name;

use serde::de::{self, DeserializeOwned, DeserializeSeed, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};
use wisk_abi::data::{Column, DataType, Selection, Split, SplitStatistics, find_column};

use super::direct::{DirectColumn, NeedsConversion};
use super::footer;
use super::stream::ColumnBatchStream;
use crate::codec::is_derived;
use crate::io::convert::{ColdConverter, ConversionRules, FolderValues};
use crate::io::{Date, Reader, Row, Timestamp, filter, known_types};
use crate::{Result, Text};

/// The columns that a record type needs from a file.
pub(in crate::io) enum RequiredColumns {
    /// A derived struct, all of whose fields have types that are known here.
    Fields(Vec<(&'static str, FieldType)>),
    /// A dynamic row.
    AllColumns,
}

#[derive(Clone, Copy)]
pub(in crate::io) struct FieldType {
    is_optional: bool,
    /// Whether every non-null value of a column of this type fits the field.
    always_fits: fn(&DataType) -> bool,
    fits_row: fn(&DirectColumn, usize) -> bool,
    fits_folder: fn(ColdConverter) -> bool,
}

impl FieldType {
    fn new<F: DeserializeOwned>(always_fits: fn(&DataType) -> bool) -> Self {
        Self {
            is_optional: type_name::<F>().starts_with("core::option::"),
            always_fits,
            fits_row: |column, row| column.read::<F>(row).is_some(),
            fits_folder: |value| F::deserialize(value).is_ok(),
        }
    }

    fn for_type<F>() -> Option<Self> {
        use DataType::*;
        // A `Text` takes what a `String` does, and mostly needs no allocation.
        macro_rules! types {
            ($($type:ty as $read:ty: $fits:expr;)*) => {$(
                if known_types::is_same_type::<F, $type>() {
                    return Some(Self::new::<$read>($fits));
                }
                if known_types::is_same_type::<F, Option<$type>>() {
                    return Some(Self::new::<Option<$read>>($fits));
                }
            )*};
        }
        types! {
            bool as bool: |it| *it == Bool;
            i32 as i32: |it| *it == Int32;
            i64 as i64: |it| matches!(it, Int32 | Int64);
            u32 as u32: |it| *it == UInt32;
            u64 as u64: |it| matches!(it, UInt32 | UInt64);
            f64 as f64: is_number;
            String as crate::Text: |_| false;
            crate::Text as crate::Text: |_| false;
            crate::io::Date as crate::io::Date: |_| false;
            crate::io::Timestamp as crate::io::Timestamp: |_| false;
        }
        None
    }

    /// The field type that a dynamic row uses for this column.
    #[inline]
    fn for_column(data_type: &DataType) -> Option<Self> {
        match data_type.nullable() {
            DataType::Text => Self::for_type::<Option<Text>>(),
            DataType::Date => Self::for_type::<Option<Date>>(),
            DataType::DateTime { .. } => Self::for_type::<Option<Timestamp>>(),
            DataType::Bool => Self::for_type::<Option<bool>>(),
            other => Self::for_type::<Option<f64>>().filter(|_| is_number(other)),
        }
    }
}

fn is_number(data_type: &DataType) -> bool {
    use DataType::*;
    matches!(data_type, Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32 | UInt64)
        || matches!(data_type, Float32 | Float64 | Decimal { precision: ..=38, scale: ..=38 })
}

impl RequiredColumns {
    pub fn for_type<T: DeserializeOwned>() -> Option<Self> {
        if known_types::is_same_type::<T, Row>()
            || known_types::is_same_type::<T, serde_json::Value>()
        {
            return Some(Self::AllColumns);
        }
        let (example, mut fields) = (DirectColumn::example(), Vec::new());
        let probe = FieldTypeProbe {
            record: type_name::<T>(),
            example: &example,
            names: &[],
            fields: &mut fields,
        };
        T::deserialize(probe).ok()?;
        (!fields.is_empty()).then_some(Self::Fields(fields))
    }

    /// `None` if the rows must be read.
    #[inline]
    pub fn count(&self, split: &Split, reader: &Reader) -> Result<Option<u64>> {
        if !filter::row_conditions(&reader.conditions, &split.file.path).is_empty() {
            return Ok(None);
        }
        let asked = match self {
            Self::Fields(fields) => fields.iter().map(|(name, _)| (*name).to_owned()).collect(),
            Self::AllColumns => Vec::new(),
        };
        let footer = footer::statistics(split, asked, None)?;
        let rules = ConversionRules { has_binary: true, ..reader.rules.clone() };
        let Some(to_decode) = self.columns_to_decode(&footer, &split.file.path, &rules) else {
            return Ok(None);
        };
        let all_fit = to_decode.is_empty() || all_fit(split, &footer.columns, &to_decode, &rules)?;
        Ok(all_fit.then(|| footer.groups.iter().map(|rows| rows.end - rows.start).sum()))
    }

    /// The columns that must be decoded, in ascending order of index. `None` if the rows must be
    /// read.
    #[inline]
    fn columns_to_decode(
        &self,
        footer: &SplitStatistics,
        path: &str,
        rules: &ConversionRules,
    ) -> Option<Vec<(usize, FieldType)>> {
        let names: Vec<&str> = footer.columns.iter().map(|column| column.name.as_str()).collect();
        let mut checks = Vec::new();
        match self {
            Self::AllColumns => {
                for (index, column) in footer.columns.iter().enumerate() {
                    checks.push((index, FieldType::for_column(&column.data_type)?, false));
                }
                let distinct: std::collections::BTreeSet<_> = names.iter().collect();
                (distinct.len() == names.len()).then_some(())?;
            }
            Self::Fields(fields) => {
                let folders = FolderValues::from_path(path, &names, rules);
                let all: Vec<&str> =
                    names.iter().copied().chain(folders.keys.iter().map(String::as_str)).collect();
                let mut taken = std::collections::BTreeSet::new();
                for ((name, field), statistics) in fields.iter().zip(&footer.statistics) {
                    match find_column(name, &all).ok()? {
                        None => field.is_optional.then_some(())?,
                        Some(index) if !taken.insert(index) => return None,
                        Some(index) if index >= names.len() => {
                            (field.fits_folder)(folders.value(index - names.len())).then_some(())?;
                        }
                        Some(index) => {
                            let has_no_null = statistics.iter().all(|it| it.nulls == Some(0));
                            checks.push((index, *field, has_no_null));
                        }
                    }
                }
            }
        }
        checks.retain(|&(index, field, has_no_null)| {
            let data_type = &footer.columns[index].data_type;
            let is_required = matches!(data_type, DataType::Required(_));
            !((field.always_fits)(data_type.nullable())
                && (field.is_optional || is_required || has_no_null))
        });
        checks.sort_unstable_by_key(|&(index, ..)| index);
        Some(checks.into_iter().map(|(index, field, _)| (index, field)).collect())
    }
}

#[inline]
fn all_fit(
    split: &Split,
    columns: &[Column],
    to_decode: &[(usize, FieldType)],
    rules: &ConversionRules,
) -> Result<bool> {
    let wanted = to_decode.iter().map(|&(index, _)| columns[index].clone()).collect();
    let mut rows = ColumnBatchStream::open(
        split,
        Selection { columns: Some(wanted), ..Selection::default() },
    )?;
    let selected = rows.header.selected.clone();
    while let Some((numbers, buffers)) = rows.next()? {
        for ((buffers, &(index, storage)), (_, field)) in
            buffers.into_iter().zip(&selected).zip(to_decode)
        {
            let stored = (columns[index].data_type.nullable(), storage);
            let column = DirectColumn::new(buffers, stored, true, rules);
            if !(0..numbers.clone().count()).all(|row| (field.fits_row)(&column, row)) {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// Learns the types of a struct's fields, by giving it one example of each.
struct FieldTypeProbe<'a, 'de> {
    record: &'static str,
    example: &'de DirectColumn<'de>,
    names: &'static [&'static str],
    fields: &'a mut Vec<(&'static str, FieldType)>,
}

impl<'de> Deserializer<'de> for FieldTypeProbe<'_, 'de> {
    type Error = NeedsConversion;

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, NeedsConversion> {
        Err(NeedsConversion)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        mut self,
        _: &str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, NeedsConversion> {
        // Any `Deserialize` but a derived one may refuse a record for reasons of its own.
        let is_whole_impl = is_derived::<V>() && type_name::<V>().contains("::de::Deserialize");
        if !is_whole_impl || type_name::<V::Value>() != self.record {
            return Err(NeedsConversion);
        }
        self.names = names;
        let record = visitor.visit_seq(&mut self)?;
        // Names are left over if a field has an alias.
        if self.names.is_empty() { Ok(record) } else { Err(NeedsConversion) }
    }
}

impl<'de> de::SeqAccess<'de> for FieldTypeProbe<'_, 'de> {
    type Error = NeedsConversion;

    fn next_element<F: Deserialize<'de>>(&mut self) -> Result<Option<F>, NeedsConversion> {
        let name = self.names.split_off_first().ok_or(NeedsConversion)?;
        self.fields.push((name, FieldType::for_type::<F>().ok_or(NeedsConversion)?));
        self.example.read(0).map(Some).ok_or(NeedsConversion)
    }

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        _: S,
    ) -> Result<Option<S::Value>, NeedsConversion> {
        Err(NeedsConversion)
    }
}
