//! A column's value that came as MessagePack: a list, a map, a struct, or one of a rare type.

use std::any::type_name;

use serde::Deserializer;
use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{self, DeserializeSeed, Visitor};
use wisk_abi::data::{Column, DataType, MessagePackReader, MessagePackToken};

use super::scalar::scalar;
use crate::io::binding::bind;
use crate::io::convert::{ConversionRules, Converter, forward};
use crate::io::known_types::{self, KnownType, short_name};
use crate::io::record_error::RecordError;

/// A column, or a part of one.
pub(super) struct ColumnNode {
    /// The name in the file.
    name: String,
    /// The field or key that takes it, if any does.
    field: Option<String>,
    pub data_type: DataType,
    /// A struct's fields, a list's item, or a map's key and value.
    parts: Vec<ColumnNode>,
}

impl ColumnNode {
    pub fn new(data_type: &DataType, wanted: &DataType) -> Result<Self, String> {
        const ANY: &DataType = &DataType::Any;
        let parts = match (data_type.stored(), wanted) {
            (DataType::List(item), DataType::List(wanted)) => vec![Self::new(item, wanted)?],
            (DataType::List(item), _) => vec![Self::new(item, ANY)?],
            (DataType::Map(key, value), DataType::Map(wanted_key, wanted)) => {
                vec![Self::new(key, wanted_key)?, Self::new(value, wanted)?]
            }
            (DataType::Map(key, value), _) => vec![Self::new(key, ANY)?, Self::new(value, ANY)?],
            (DataType::Struct(columns), _) => Self::fields(columns, wanted)?,
            _ => Vec::new(),
        };
        Ok(Self {
            name: String::new(),
            field: None,
            data_type: data_type.nullable().clone(),
            parts,
        })
    }

    fn fields(columns: &[Column], wanted: &DataType) -> Result<Vec<Self>, String> {
        let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
        let mut fields = vec![None; names.len()];
        for (field, index, wanted) in bind(&names, wanted)? {
            fields[index] = Some((field, wanted));
        }
        let node = |(column, field): (&Column, Option<(String, &DataType)>)| {
            let (field, wanted) = field.unzip();
            let node = Self::new(&column.data_type, wanted.unwrap_or(&DataType::Any))?;
            Ok(Self { name: column.name.clone(), field, ..node })
        };
        columns.iter().zip(fields).map(node).collect()
    }

    pub fn read<'de, S: DeserializeSeed<'de>>(
        &'de self,
        value: &'de [u8],
        rules: &'de ConversionRules,
        seed: S,
    ) -> Result<S::Value, RecordError> {
        seed.deserialize(NestedDeserializer {
            node: self,
            tokens: &mut MessagePackReader(value),
            rules,
        })
    }

    #[cold]
    pub fn mismatch(&self, error: RecordError, field_type: &str) -> RecordError {
        error.with_types(|| format!("{} does not fit `{}`", self.data_type, short_name(field_type)))
    }
}

/// The value that `tokens` starts with.
struct NestedDeserializer<'de, 't> {
    node: &'de ColumnNode,
    tokens: &'t mut MessagePackReader<'de>,
    rules: &'de ConversionRules,
}

impl<'de> NestedDeserializer<'de, '_> {
    #[inline(always)]
    fn next(&mut self) -> Result<MessagePackToken<'de>, RecordError> {
        self.tokens.next().map_err(RecordError::new)
    }

    /// Converts a scalar value with `rule`.
    #[inline(always)]
    fn convert<R>(
        &self,
        token: MessagePackToken<'de>,
        field_type: &str,
        rule: impl FnOnce(Converter<'de, 'de>) -> Result<R, RecordError>,
    ) -> Result<R, RecordError> {
        let value = scalar(token, &self.node.data_type)?;
        rule(Converter { value, rules: self.rules })
            .map_err(|error| self.node.mismatch(error, field_type))
    }

    /// `rule` converts a scalar value. A struct is visited as a map, unless `by_position` is set.
    #[inline]
    fn visit<V: Visitor<'de>>(
        mut self,
        visitor: V,
        by_position: bool,
        rule: impl FnOnce(Converter<'de, 'de>, V) -> Result<V::Value, RecordError>,
    ) -> Result<V::Value, RecordError> {
        let (token, field_type) = (self.next()?, type_name::<V::Value>());
        let (MessagePackToken::Array(length) | MessagePackToken::Map(length)) = token else {
            return self.convert(token, field_type, |value| rule(value, visitor));
        };
        let node = self.node;
        let is_struct = matches!(node.data_type.stored(), DataType::Struct(_));
        let mut parts = NestedAccess { parent: self, is_struct, next: 0, length: length as usize };
        let is_map =
            if is_struct { !by_position } else { matches!(token, MessagePackToken::Map(_)) };
        let value =
            if is_map { visitor.visit_map(&mut parts) } else { visitor.visit_seq(&mut parts) };
        let is_complete = |value| match parts.next < parts.length {
            true => Err(RecordError::new(format!(
                "it has {length} values, and the type takes {}",
                parts.next
            ))),
            false => Ok(value),
        };
        value.and_then(is_complete).map_err(|error| node.mismatch(error, field_type))
    }
}

macro_rules! scalars {
    ($($method:ident)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, RecordError> {
            let token = self.next()?;
            self.convert(token, type_name::<V::Value>(), |value| value.$method(visitor))
        }
    )*};
}

impl<'de> Deserializer<'de> for NestedDeserializer<'de, '_> {
    type Error = RecordError;

    scalars! {
        deserialize_bool deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128 deserialize_f32
        deserialize_f64 deserialize_char deserialize_str deserialize_string deserialize_identifier
    }

    forward!(deserialize_any: deserialize_unit() deserialize_unit_struct(&'static str));
    forward!(deserialize_bytes: deserialize_byte_buf());
    forward!(deserialize_seq: deserialize_tuple(usize) deserialize_tuple_struct(&'static str, usize));
    forward!(deserialize_map: deserialize_struct(&'static str, &'static [&'static str]));

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RecordError> {
        match KnownType::from_visitor::<V>() {
            Some(_) => self.deserialize_str(visitor),
            None => self.visit(visitor, false, Converter::deserialize_any),
        }
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RecordError> {
        self.visit(visitor, true, Converter::deserialize_bytes)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RecordError> {
        self.visit(visitor, true, Converter::deserialize_seq)
    }

    #[inline]
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RecordError> {
        self.visit(visitor, false, Converter::deserialize_map)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RecordError> {
        let mut after = MessagePackReader(self.tokens.0);
        let is_null = match after.next() {
            Ok(MessagePackToken::Bytes(bytes)) if matches!(self.node.data_type, DataType::Text) => {
                self.rules.null_values.iter().any(|null| null.as_bytes() == bytes)
            }
            token => matches!(token, Ok(MessagePackToken::Null)),
        };
        if !is_null {
            return visitor.visit_some(self);
        }
        *self.tokens = after;
        visitor.visit_none()
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        mut self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, RecordError> {
        if name != known_types::DATE_NEWTYPE && name != known_types::TIMESTAMP_NEWTYPE {
            return visitor.visit_newtype_struct(self);
        }
        let token = self.next()?;
        self.convert(token, &name[1..], |value| value.deserialize_newtype_struct(name, visitor))
    }

    /// An enum that holds values is saved as a struct with a field for each variant.
    fn deserialize_enum<V: Visitor<'de>>(
        mut self,
        name: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, RecordError> {
        let token = self.next()?;
        let (MessagePackToken::Array(length), DataType::Struct(_)) = (token, &self.node.data_type)
        else {
            return self.convert(token, name, |value| value.deserialize_enum(name, names, visitor));
        };
        let mut filled = Vec::new();
        for next in 0..length as usize {
            let value = self.tokens.skip().map_err(RecordError::new)?;
            filled.extend(
                (MessagePackReader(value).next() != Ok(MessagePackToken::Null))
                    .then_some((next, value)),
            );
        }
        let [(next, value)] = filled[..] else {
            return Err(self
                .node
                .mismatch(RecordError::new("exactly one field must have a value"), name));
        };
        let parent = NestedDeserializer {
            tokens: &mut MessagePackReader(value),
            node: self.node,
            rules: self.rules,
        };
        let mut parts = NestedAccess { parent, is_struct: true, next, length: next + 1 };
        visitor.visit_enum(MapAccessDeserializer::new(&mut parts))
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RecordError> {
        self.tokens.skip().map_err(RecordError::new)?;
        visitor.visit_unit()
    }
}

/// The fields, items or entries of a value.
struct NestedAccess<'de, 't> {
    parent: NestedDeserializer<'de, 't>,
    is_struct: bool,
    next: usize,
    length: usize,
}

impl<'de> NestedAccess<'de, '_> {
    #[inline(always)]
    fn read<S: DeserializeSeed<'de>>(
        &mut self,
        node: &'de ColumnNode,
        seed: S,
    ) -> Result<S::Value, RecordError> {
        seed.deserialize(NestedDeserializer {
            node,
            tokens: self.parent.tokens,
            rules: self.parent.rules,
        })
    }

    /// The next field or item, or the value of the current entry.
    #[inline(always)]
    fn value<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, RecordError> {
        let (index, parts) = (self.next, &self.parent.node.parts);
        self.next += 1;
        let node = if self.is_struct { parts.get(index) } else { parts.last() };
        let node = node.ok_or_else(RecordError::value_before_key)?;
        self.read(node, seed).map_err(|error| match self.is_struct {
            true => error.within(&node.name),
            false => error,
        })
    }
}

impl<'de> de::SeqAccess<'de> for NestedAccess<'de, '_> {
    type Error = RecordError;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, RecordError> {
        if self.next < self.length { self.value(seed).map(Some) } else { Ok(None) }
    }
}

impl<'de> de::MapAccess<'de> for NestedAccess<'de, '_> {
    type Error = RecordError;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, RecordError> {
        let parts = &self.parent.node.parts;
        if !self.is_struct {
            return (self.next < self.length).then(|| self.read(&parts[0], seed)).transpose();
        }
        while let Some(node) = parts.get(self.next) {
            if let Some(field) = &node.field {
                return seed.deserialize(StrDeserializer::new(field)).map(Some);
            }
            self.parent.tokens.skip().map_err(RecordError::new)?;
            self.next += 1;
        }
        Ok(None)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<S::Value, RecordError> {
        self.value(seed)
    }
}
