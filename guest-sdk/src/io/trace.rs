//! A Rust type's columns, learnt from what its `Deserialize` asks for.
//!
//! Each question is one run of `deserialize` that is steered down a path and then stopped, so no
//! value of the type ever has to be valid.

use std::fmt;

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};
use wisk_abi::data::{Column, DataType, MAX_NESTING};

use super::known::{Known, WIDE_INTEGER};
use super::time;

/// One spelling of a struct's field. Nested names are joined by dots, and lists add none.
pub(super) struct Field {
    pub parent: Option<String>,
    /// With the field's true name.
    pub path: String,
    /// With that name or an alias.
    pub spelling: String,
}

fn trace<T: DeserializeOwned>(keep_aliases: bool) -> (DataType, Vec<Field>) {
    let mut tracer = Tracer {
        ask: ask::<T>,
        path: Vec::new(),
        open: Vec::new(),
        keep_aliases,
        names: Some(Vec::new()),
        fields: Vec::new(),
    };
    (tracer.data_type(), tracer.fields)
}

/// With a column for each alias too, since a file may use any.
pub(super) fn for_reading<T: DeserializeOwned>() -> (DataType, Vec<Field>) {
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
enum Step {
    /// To a field, an item, a variant, or a map's key (0) or value (1).
    Into(usize),
    /// Gives a field twice, so that the complaint tells its true name.
    Twice(usize),
}

/// What was asked for at the path's end.
#[derive(Debug)]
enum Answer {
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

fn ask<T: DeserializeOwned>(path: &[Step]) -> Answer {
    T::deserialize(Probe(Some(path))).err().unwrap_or(Answer::Unknown)
}

struct Tracer {
    ask: fn(&[Step]) -> Answer,
    path: Vec<Step>,
    /// The structs around the path's end, to notice one that holds itself.
    open: Vec<&'static [&'static str]>,
    keep_aliases: bool,
    /// The fields around the path's end, unless a map or a tuple lies between them.
    names: Option<Vec<&'static str>>,
    fields: Vec<Field>,
}

impl Tracer {
    fn after<R>(&mut self, step: Step, look: impl FnOnce(&mut Self) -> R) -> R {
        self.path.push(step);
        let seen = look(self);
        self.path.pop();
        seen
    }

    fn answer(&mut self) -> Answer {
        (self.ask)(&self.path)
    }

    fn inner(&mut self, index: usize) -> DataType {
        self.after(Step::Into(index), Self::data_type)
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
        self.fields.push(Field { parent, path: path(name), spelling: path(spelling) });
        names.push(spelling);
        let data_type = self.inner(index);
        self.names.as_mut().map(Vec::pop);
        Column { name: spelling.to_owned(), data_type }
    }

    fn data_type(&mut self) -> DataType {
        match self.answer() {
            _ if self.path.len() > MAX_NESTING => DataType::Any,
            Answer::Scalar(data_type) => data_type,
            Answer::List => DataType::List(Box::new(self.inner(0))),
            // A flattened struct asks for a map too, but for no type of key.
            Answer::Map => match self.unnamed(0) {
                DataType::Any => DataType::Any,
                key => DataType::Map(Box::new(key), Box::new(self.unnamed(1))),
            },
            Answer::Tuple(length) => tuple((0..length).map(|index| self.unnamed(index))),
            Answer::Struct(names) if !self.open.contains(&names) => {
                self.open.push(names);
                let mut columns = Vec::new();
                for (index, &name) in names.iter().enumerate() {
                    let twice = self.after(Step::Twice(index), Self::answer);
                    let real = if let Answer::Duplicate(real) = twice { real } else { name };
                    if self.keep_aliases || real == name {
                        columns.push(self.field(index, name, real));
                    }
                }
                self.open.pop();
                DataType::Struct(columns)
            }
            Answer::Enum(variants) => {
                let is_unit = |index| {
                    matches!(self.after(Step::Into(index), Self::answer), Answer::UnitVariant)
                };
                if (0..variants).all(is_unit) { DataType::Text } else { DataType::Any }
            }
            _ => DataType::Any,
        }
    }
}

/// Follows a path. With none, it gives an empty value, to get past what lies before the path.
#[derive(Clone, Copy)]
struct Probe<'a>(Option<&'a [Step]>);

/// The parts of a compound value.
struct Parts<'a> {
    /// Each part's name, if it has one, and its probe.
    rest: std::vec::IntoIter<(&'static str, Probe<'a>)>,
    value: Probe<'a>,
}

impl<'a> Probe<'a> {
    /// The parts to give, of one that has `count` of them; or `here`, at the path's end.
    fn parts(
        self,
        here: Answer,
        names: &[&'static str],
        count: usize,
    ) -> Result<Parts<'a>, Answer> {
        let part =
            |index: usize, path| (names.get(index).copied().unwrap_or_default(), Probe(path));
        let parts = match self.0 {
            Some([]) => return Err(here),
            Some([Step::Twice(index), ..]) => vec![part(*index, None); 2],
            Some([Step::Into(index), path @ ..]) => {
                let before = if names.is_empty() { 0..*index } else { 0..0 };
                before.map(|index| part(index, None)).chain([part(*index, Some(path))]).collect()
            }
            None => (0..count).map(|index| part(index, None)).collect(),
        };
        Ok(Parts { rest: parts.into_iter(), value: Probe(None) })
    }

    fn scalar(self, data_type: DataType) -> Result<(), Answer> {
        self.0.map_or(Ok(()), |_| Err(Answer::Scalar(data_type)))
    }
}

macro_rules! scalars {
    ($($method:ident => $data_type:ident, $visit:ident($empty:expr);)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Answer> {
            self.scalar(DataType::$data_type).and_then(|()| visitor.$visit($empty))
        }
    )*};
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Answer;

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

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Answer> {
        match Known::of_visitor::<V>() {
            Some(_) => self.deserialize_str(visitor),
            None => self.scalar(DataType::Any).and_then(|()| visitor.visit_unit()),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Answer> {
        let Some(known) = Known::of_visitor::<V>() else { return self.deserialize_string(visitor) };
        self.scalar(known.column_type()).and_then(|()| visitor.visit_str(known.example()))
    }

    fn deserialize_i128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Answer> {
        self.scalar(WIDE_INTEGER).and_then(|()| visitor.visit_i128(1))
    }

    fn deserialize_u128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Answer> {
        self.deserialize_i128(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Answer> {
        if self.0.is_some() { visitor.visit_some(self) } else { visitor.visit_none() }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Answer> {
        let data_type = match name {
            time::DATE => DataType::Date,
            time::TIMESTAMP => DataType::Timestamp,
            _ => return visitor.visit_newtype_struct(self),
        };
        self.scalar(data_type).and_then(|()| visitor.visit_i128(0))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Answer> {
        visitor.visit_seq(self.parts(Answer::List, &[], 0)?)
    }

    fn deserialize_tuple<V: Visitor<'de>>(
        self,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Answer> {
        visitor.visit_seq(self.parts(Answer::Tuple(length), &[], length)?)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Answer> {
        self.deserialize_tuple(length, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Answer> {
        visitor.visit_map(self.parts(Answer::Map, &[], 0)?)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Answer> {
        let parts = self.parts(Answer::Struct(names), names, names.len())?;
        // In a sequence, aliases at the end are never asked for; in a map they would be duplicates.
        if self.0.is_some() { visitor.visit_map(parts) } else { visitor.visit_seq(parts) }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Answer> {
        let (name, probe) =
            self.parts(Answer::Enum(names.len()), names, 1)?.rest.next().ok_or(Answer::Unknown)?;
        // This gives only unit variants, and fails on any other.
        let value = visitor.visit_enum(StrDeserializer::new(name))?;
        if probe.0.is_some() { Err(Answer::UnitVariant) } else { Ok(value) }
    }
}

impl<'de> de::SeqAccess<'de> for Parts<'_> {
    type Error = Answer;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Answer> {
        self.rest.next().map(|(_, probe)| seed.deserialize(probe)).transpose()
    }
}

impl<'de> de::MapAccess<'de> for Parts<'_> {
    type Error = Answer;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Answer> {
        let Some((name, probe)) = self.rest.next() else { return Ok(None) };
        if name.is_empty() {
            self.value = self.rest.next().map_or(Probe(None), |(_, value)| value);
            return seed.deserialize(probe).map(Some);
        }
        self.value = probe;
        seed.deserialize(StrDeserializer::new(name)).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Answer> {
        seed.deserialize(self.value)
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

impl std::error::Error for Answer {}

impl de::Error for Answer {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self::Unknown
    }

    fn duplicate_field(name: &'static str) -> Self {
        Self::Duplicate(name)
    }
}
