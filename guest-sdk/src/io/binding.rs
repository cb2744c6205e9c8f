//! Which of a file's columns go to which of a Rust type's fields.

use std::collections::HashSet;
use std::marker::PhantomData;

use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, IgnoredAny, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};
use wisk_abi::data::{DataType, find_column};

use super::record_error::RecordError;

/// Returns each field's name, the index of its column and its type. A field that has no column is
/// left out, and serde then decides whether it is optional.
pub(super) fn bind<'a>(
    names: &[String],
    wanted: &'a DataType,
) -> Result<Vec<(String, usize, &'a DataType)>, String> {
    const ANY: &DataType = &DataType::Any;
    let all = |type_at: &dyn Fn(usize) -> &'a DataType| {
        names
            .iter()
            .enumerate()
            .map(|(index, name)| (name.clone(), index, type_at(index)))
            .collect()
    };
    match wanted {
        DataType::Struct(fields) => {
            let (mut bound, mut is_taken) = (Vec::new(), vec![false; names.len()]);
            for field in fields {
                // A field and its alias may both fit one column.
                if let Some(index) = find_column(&field.name, names)?
                    && !std::mem::replace(&mut is_taken[index], true)
                {
                    bound.push((field.name.clone(), index, &field.data_type));
                }
            }
            Ok(bound)
        }
        DataType::Tuple(fields) => {
            Ok(all(&|index| fields.get(index).map_or(ANY, |field| &field.data_type)))
        }
        DataType::List(item) => Ok(all(&|_| item)),
        _ => {
            let mut seen = HashSet::new();
            match names.iter().find(|name| !seen.insert(*name)) {
                Some(name) => {
                    Err(format!("two columns are named `{name}`; read it into a tuple or a `Vec`"))
                }
                None => {
                    Ok(all(&|_| if let DataType::Map(_, value) = wanted { value } else { ANY }))
                }
            }
        }
    }
}

/// The values of one row of CSV or Parquet.
pub(super) trait Cells<'de>: Copy {
    /// A fast path for `read`. Returns `None` if it does not apply to this value.
    #[inline(always)]
    fn read_direct<T: Deserialize<'de>>(self, _column: usize) -> Option<T> {
        None
    }

    /// An error names the column.
    fn read<S: DeserializeSeed<'de>>(self, column: usize, seed: S)
    -> Result<S::Value, RecordError>;
}

/// How a file's rows fill a struct, a tuple, a list or a map.
pub(super) struct Binding {
    /// Each field's name with its column.
    fields: Vec<(String, usize)>,
    order: FieldOrder,
    /// How many columns a tuple takes.
    tuple_length: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum FieldOrder {
    ByName,
    ByPosition,
    /// Every field of a struct has a column, so the values can be passed in order without comparing
    /// names.
    AsDeclared,
}

impl Binding {
    /// The first `file_columns` of the `names` are the file's own. The others are the keys of its
    /// folders.
    pub fn new(names: &[String], file_columns: usize, wanted: &DataType) -> Result<Self, String> {
        let mut fields: Vec<_> =
            bind(names, wanted)?.into_iter().map(|(field, index, _)| (field, index)).collect();
        let (order, tuple_length) = match wanted {
            DataType::Struct(columns) if fields.len() == columns.len() => {
                (FieldOrder::AsDeclared, 0)
            }
            DataType::Tuple(columns) => (FieldOrder::ByPosition, columns.len()),
            DataType::List(_) => {
                fields.truncate(file_columns);
                (FieldOrder::ByPosition, 0)
            }
            _ => (FieldOrder::ByName, 0),
        };
        Ok(Self { fields, order, tuple_length })
    }

    /// Each field's column, unless the fields must be read by name.
    pub fn columns_in_order(&self) -> Option<impl Iterator<Item = usize>> {
        (self.order != FieldOrder::ByName).then(|| self.fields.iter().map(|&(_, column)| column))
    }

    #[inline(always)]
    pub fn read<'de, T: DeserializeOwned>(&self, cells: impl Cells<'de>) -> Result<T, RecordError> {
        let mut order = self.order;
        loop {
            match T::deserialize(RowDeserializer { cells, rest: &self.fields, order }) {
                // A `Deserialize` that is written by hand may take only a map.
                Err(_) if order == FieldOrder::AsDeclared => order = FieldOrder::ByName,
                Err(_) if self.fields.len() < self.tuple_length => {
                    let missing = self.fields.len() + 1;
                    return Err(RecordError::missing_column(format!(
                        "{missing}, which the tuple needs"
                    )));
                }
                record => return record,
            }
        }
    }
}

struct RowDeserializer<'a, C> {
    cells: C,
    rest: &'a [(String, usize)],
    order: FieldOrder,
}

impl<'de, C: Cells<'de>> RowDeserializer<'_, C> {
    /// A function of its own, so that reading by position can keep the fields in registers.
    #[inline(never)]
    fn visit_by_name<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, RecordError> {
        visitor.visit_map(&mut self)
    }

    #[inline(always)]
    fn next<T: Deserialize<'de>>(&mut self) -> Result<Option<T>, RecordError> {
        let Some(&(_, column)) = self.rest.split_off_first() else { return Ok(None) };
        match self.cells.read_direct(column) {
            None => self.cells.read(column, PhantomData).map(Some),
            value => Ok(value),
        }
    }
}

impl<'de, C: Cells<'de>> Deserializer<'de> for RowDeserializer<'_, C> {
    type Error = RecordError;

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit
        unit_struct seq tuple tuple_struct map struct identifier ignored_any
    }

    #[inline(always)]
    fn deserialize_any<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, RecordError> {
        if self.order == FieldOrder::ByName {
            return RowDeserializer { ..self }.visit_by_name(visitor);
        }
        let record = visitor.visit_seq(RowSeqAccess(&mut self))?;
        // A field and its alias each have a column, so the values have gone to the wrong fields.
        if self.order == FieldOrder::AsDeclared && !self.rest.is_empty() {
            return Err(RecordError::value_before_key());
        }
        Ok(record)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RecordError> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, RecordError> {
        visitor.visit_newtype_struct(self)
    }

    /// An enum that holds values is saved with a column for each variant.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, RecordError> {
        let mut filled = self.rest.iter().filter(|(name, column)| {
            let value = || self.cells.read(*column, PhantomData::<Option<IgnoredAny>>);
            variants.contains(&name.as_str()) && !matches!(value(), Ok(None))
        });
        let (Some(only), None) = (filled.next(), filled.next()) else {
            let reason = format!("exactly one of the columns {variants:?} must have a value");
            return Err(RecordError::new(reason));
        };
        let mut variant = RowDeserializer { rest: std::slice::from_ref(only), ..self };
        visitor.visit_enum(MapAccessDeserializer::new(&mut variant))
    }
}

/// serde's own forwarding of `&mut` would not be inlined.
struct RowSeqAccess<'f, 'a, C>(&'f mut RowDeserializer<'a, C>);

impl<'de, C: Cells<'de>> de::SeqAccess<'de> for RowSeqAccess<'_, '_, C> {
    type Error = RecordError;

    #[inline(always)]
    fn next_element<T: Deserialize<'de>>(&mut self) -> Result<Option<T>, RecordError> {
        self.0.next()
    }

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, RecordError> {
        let Some(&(_, column)) = self.0.rest.split_off_first() else { return Ok(None) };
        self.0.cells.read(column, seed).map(Some)
    }
}

impl<'de, C: Cells<'de>> de::MapAccess<'de> for RowDeserializer<'_, C> {
    type Error = RecordError;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, RecordError> {
        self.rest.first().map(|(name, _)| seed.deserialize(StrDeserializer::new(name))).transpose()
    }

    fn next_value<T: Deserialize<'de>>(&mut self) -> Result<T, RecordError> {
        self.next()?.ok_or_else(RecordError::value_before_key)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<S::Value, RecordError> {
        de::SeqAccess::next_element_seed(&mut RowSeqAccess(self), seed)?
            .ok_or_else(RecordError::value_before_key)
    }
}
