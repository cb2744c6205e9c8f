//! A Rust type's columns, learnt from what its `Deserialize` asks for.
//!
//! Each step of the trace is one run of `deserialize` that is steered down a path and then stopped,
//! so no valid value of the type is ever needed.

use std::fmt;

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};
use wisk_abi::data::{Column, DataType, MAX_NESTING};

use super::known_types::{self, KnownType, WIDE_INTEGER};

/// One spelling of a struct's field. Nested names are joined by dots, and lists add none.
pub(super) struct TracedField {
    pub parent: Option<String>,
    /// The path that ends in the field's declared name.
    pub path: String,
    /// The path that ends in this spelling, which is the declared name or an alias.
    pub spelling: String,
}

fn trace<T: DeserializeOwned>(keep_aliases: bool) -> (DataType, Vec<TracedField>) {
    let mut tracer = Tracer {
        trace_path: trace_path::<T>,
        path: Vec::new(),
        enclosing_structs: Vec::new(),
        keep_aliases,
        names: Some(Vec::new()),
        fields: Vec::new(),
    };
    (tracer.data_type(), tracer.fields)
}

/// The type has a column for each alias too, since a file may use any of them.
pub(super) fn for_reading<T: DeserializeOwned>() -> (DataType, Vec<TracedField>) {
    trace::<T>(true)
}

pub(super) fn for_writing<T: DeserializeOwned>() -> DataType {
    trace::<T>(false).0
}

/// The columns `_1`, `_2`… of a tuple, as Spark names them.
pub(super) fn tuple(types: impl Iterator<Item = DataType>) -> DataType {
    let column = |(index, data_type)| Column { name: format!("_{}", index + 1), data_type };
    DataType::Tuple(types.enumerate().map(column).collect())
}

#[derive(Clone, Copy)]
enum TraceStep {
    /// Descends into a field, an item, a variant, or a map's key (0) or value (1).
    Into(usize),
    /// Supplies a field twice, so that serde's duplicate-field error reveals its declared name.
    Twice(usize),
}

/// What `deserialize` asked for at the end of the path. It is returned as the error that stops the
/// run.
#[derive(Debug)]
enum TraceResult {
    Scalar(DataType),
    List,
    Map,
    Tuple(usize),
    Struct(&'static [&'static str]),
    Enum(usize),
    UnitVariant,
    Duplicate(&'static str),
    Unknown,
}

fn trace_path<T: DeserializeOwned>(path: &[TraceStep]) -> TraceResult {
    T::deserialize(TraceDeserializer(Some(path))).err().unwrap_or(TraceResult::Unknown)
}

struct Tracer {
    trace_path: fn(&[TraceStep]) -> TraceResult,
    path: Vec<TraceStep>,
    /// The structs around the path's end, to notice one that holds itself.
    enclosing_structs: Vec<&'static [&'static str]>,
    keep_aliases: bool,
    /// The fields around the path's end, unless a map or a tuple lies between them.
    names: Option<Vec<&'static str>>,
    fields: Vec<TracedField>,
}

impl Tracer {
    fn with_step<R>(&mut self, step: TraceStep, look: impl FnOnce(&mut Self) -> R) -> R {
        self.path.push(step);
        let seen = look(self);
        self.path.pop();
        seen
    }

    fn trace_here(&mut self) -> TraceResult {
        (self.trace_path)(&self.path)
    }

    fn inner(&mut self, index: usize) -> DataType {
        self.with_step(TraceStep::Into(index), Self::data_type)
    }

    /// As [`Self::inner`], for a part that has no name.
    fn unnamed(&mut self, index: usize) -> DataType {
        let names = self.names.take();
        let data_type = self.inner(index);
        self.names = names;
        data_type
    }

    fn field(&mut self, index: usize, spelling: &'static str, name: &'static str) -> Column {
        let Some(names) = &mut self.names else {
            return Column { name: spelling.to_owned(), data_type: self.inner(index) };
        };
        let path = |last| [&names[..], &[last]].concat().join(".");
        let parent = (!names.is_empty()).then(|| names.join("."));
        self.fields.push(TracedField { parent, path: path(name), spelling: path(spelling) });
        names.push(spelling);
        let data_type = self.inner(index);
        self.names.as_mut().map(Vec::pop);
        Column { name: spelling.to_owned(), data_type }
    }

    fn data_type(&mut self) -> DataType {
        match self.trace_here() {
            _ if self.path.len() > MAX_NESTING => DataType::Any,
            TraceResult::Scalar(data_type) => data_type,
            TraceResult::List => DataType::List(Box::new(self.inner(0))),
            // A flattened struct asks for a map too, but for no type of key.
            TraceResult::Map => match self.unnamed(0) {
                DataType::Any => DataType::Any,
                key => DataType::Map(Box::new(key), Box::new(self.unnamed(1))),
            },
            TraceResult::Tuple(length) => tuple((0..length).map(|index| self.unnamed(index))),
            TraceResult::Struct(names) if !self.enclosing_structs.contains(&names) => {
                self.enclosing_structs.push(names);
                let mut columns = Vec::new();
                for (index, &name) in names.iter().enumerate() {
                    let twice = self.with_step(TraceStep::Twice(index), Self::trace_here);
                    let real = if let TraceResult::Duplicate(real) = twice { real } else { name };
                    if self.keep_aliases || real == name {
                        columns.push(self.field(index, name, real));
                    }
                }
                self.enclosing_structs.pop();
                DataType::Struct(columns)
            }
            TraceResult::Enum(variants) => {
                let is_unit = |index| {
                    matches!(
                        self.with_step(TraceStep::Into(index), Self::trace_here),
                        TraceResult::UnitVariant
                    )
                };
                if (0..variants).all(is_unit) { DataType::Text } else { DataType::Any }
            }
            _ => DataType::Any,
        }
    }
}

/// Follows a path. With no path it supplies a placeholder value, to get past the fields before the
/// one that is traced.
#[derive(Clone, Copy)]
struct TraceDeserializer<'a>(Option<&'a [TraceStep]>);

/// The parts of a compound value.
struct TraceAccess<'a> {
    /// Each part's name, if it has one, and its probe.
    rest: std::vec::IntoIter<(&'static str, TraceDeserializer<'a>)>,
    value: TraceDeserializer<'a>,
}

impl<'a> TraceDeserializer<'a> {
    /// The parts to supply for a compound value that has `count` parts. At the end of the path,
    /// fails with `here`.
    fn parts(
        self,
        here: TraceResult,
        names: &[&'static str],
        count: usize,
    ) -> Result<TraceAccess<'a>, TraceResult> {
        let part = |index: usize, path| {
            (names.get(index).copied().unwrap_or_default(), TraceDeserializer(path))
        };
        let parts = match self.0 {
            Some([]) => return Err(here),
            Some([TraceStep::Twice(index), ..]) => vec![part(*index, None); 2],
            Some([TraceStep::Into(index), path @ ..]) => {
                let before = if names.is_empty() { 0..*index } else { 0..0 };
                before.map(|index| part(index, None)).chain([part(*index, Some(path))]).collect()
            }
            None => (0..count).map(|index| part(index, None)).collect(),
        };
        Ok(TraceAccess { rest: parts.into_iter(), value: TraceDeserializer(None) })
    }

    fn scalar(self, data_type: DataType) -> Result<(), TraceResult> {
        self.0.map_or(Ok(()), |_| Err(TraceResult::Scalar(data_type)))
    }
}

macro_rules! scalars {
    ($($method:ident => $data_type:ident, $visit:ident($empty:expr);)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TraceResult> {
            self.scalar(DataType::$data_type).and_then(|()| visitor.$visit($empty))
        }
    )*};
}

impl<'de> Deserializer<'de> for TraceDeserializer<'_> {
    type Error = TraceResult;

    scalars! {
        deserialize_bool => Bool, visit_bool(false);
        deserialize_i8 => Int32, visit_i8(1);
        deserialize_i16 => Int32, visit_i16(1);
        deserialize_i32 => Int32, visit_i32(1);
        deserialize_i64 => Int64, visit_i64(1);
        deserialize_u8 => Int32, visit_u8(1);
        deserialize_u16 => Int32, visit_u16(1);
        deserialize_u32 => Int64, visit_u32(1);
        deserialize_u64 => UInt64, visit_u64(1);
        deserialize_f32 => Float32, visit_f32(0.0);
        deserialize_f64 => Float64, visit_f64(0.0);
        deserialize_char => Text, visit_char(' ');
        deserialize_string => Text, visit_str("");
        deserialize_bytes => Bytes, visit_bytes(&[]);
        deserialize_byte_buf => Bytes, visit_bytes(&[]);
    }

    forward_to_deserialize_any!(unit unit_struct identifier ignored_any);

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TraceResult> {
        match KnownType::from_visitor::<V>() {
            Some(_) => self.deserialize_str(visitor),
            None => self.scalar(DataType::Any).and_then(|()| visitor.visit_unit()),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TraceResult> {
        let Some(known) = KnownType::from_visitor::<V>() else {
            return self.deserialize_string(visitor);
        };
        self.scalar(known.column_type()).and_then(|()| visitor.visit_str(known.example()))
    }

    fn deserialize_i128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TraceResult> {
        self.scalar(WIDE_INTEGER).and_then(|()| visitor.visit_i128(1))
    }

    fn deserialize_u128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TraceResult> {
        self.deserialize_i128(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TraceResult> {
        if self.0.is_some() { visitor.visit_some(self) } else { visitor.visit_none() }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, TraceResult> {
        let data_type = match name {
            known_types::DATE_NEWTYPE => DataType::Date,
            known_types::TIMESTAMP_NEWTYPE => DataType::Timestamp,
            _ => return visitor.visit_newtype_struct(self),
        };
        self.scalar(data_type).and_then(|()| visitor.visit_i128(0))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TraceResult> {
        visitor.visit_seq(self.parts(TraceResult::List, &[], 0)?)
    }

    fn deserialize_tuple<V: Visitor<'de>>(
        self,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, TraceResult> {
        visitor.visit_seq(self.parts(TraceResult::Tuple(length), &[], length)?)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, TraceResult> {
        self.deserialize_tuple(length, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TraceResult> {
        visitor.visit_map(self.parts(TraceResult::Map, &[], 0)?)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, TraceResult> {
        let parts = self.parts(TraceResult::Struct(names), names, names.len())?;
        // In a sequence, aliases at the end are never asked for; in a map they would be duplicates.
        if self.0.is_some() { visitor.visit_map(parts) } else { visitor.visit_seq(parts) }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, TraceResult> {
        let (name, probe) = self
            .parts(TraceResult::Enum(names.len()), names, 1)?
            .rest
            .next()
            .ok_or(TraceResult::Unknown)?;
        // This gives only unit variants, and fails on any other.
        let value = visitor.visit_enum(StrDeserializer::new(name))?;
        if probe.0.is_some() { Err(TraceResult::UnitVariant) } else { Ok(value) }
    }
}

impl<'de> de::SeqAccess<'de> for TraceAccess<'_> {
    type Error = TraceResult;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, TraceResult> {
        self.rest.next().map(|(_, probe)| seed.deserialize(probe)).transpose()
    }
}

impl<'de> de::MapAccess<'de> for TraceAccess<'_> {
    type Error = TraceResult;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, TraceResult> {
        let Some((name, probe)) = self.rest.next() else { return Ok(None) };
        if name.is_empty() {
            self.value = self.rest.next().map_or(TraceDeserializer(None), |(_, value)| value);
            return seed.deserialize(probe).map(Some);
        }
        self.value = probe;
        seed.deserialize(StrDeserializer::new(name)).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<S::Value, TraceResult> {
        seed.deserialize(self.value)
    }
}

impl fmt::Display for TraceResult {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

impl std::error::Error for TraceResult {}

impl de::Error for TraceResult {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self::Unknown
    }

    fn duplicate_field(name: &'static str) -> Self {
        Self::Duplicate(name)
    }
}
