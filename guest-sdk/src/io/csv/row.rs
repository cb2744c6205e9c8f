//! A record's cells, as a struct, a tuple or a map.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt::Display;

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeSeed, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};
use wisk_abi::data::{DataType, code, find_column};

use super::cell::{Cell, Style};
use crate::io::bad::Problem;

/// Which of one file's columns go where.
pub(super) struct Binding {
    /// The header, then the keys of `key=value` folders.
    names: Vec<String>,
    /// Each field's name with its column.
    fields: Vec<(String, usize)>,
    /// Every field has a column, so they can be given in order, with no names to compare.
    is_in_order: bool,
}

impl Binding {
    /// The first `width` of the `names` are the file's own.
    pub fn new(names: Vec<String>, width: usize, wanted: &DataType) -> Result<Self, String> {
        let all = || names.iter().cloned().zip(0..);
        let (fields, is_in_order) = match wanted {
            DataType::Struct(columns) => {
                let mut fields: Vec<(String, usize)> = Vec::new();
                for column in columns {
                    // A field and its alias may both fit one column.
                    let index = find_column(&column.name, &names)?
                        .filter(|index| fields.iter().all(|(_, taken)| taken != index));
                    fields.extend(index.map(|index| (column.name.clone(), index)));
                }
                let is_complete = fields.len() == columns.len();
                (fields, is_complete)
            }
            DataType::Tuple(columns) => (all().take(columns.len().max(width)).collect(), true),
            DataType::List(_) => (all().take(width).collect(), true),
            _ => {
                let mut seen = HashSet::new();
                if let Some(name) = names.iter().find(|name| !seen.insert(*name)) {
                    return Err(format!(
                        "two columns are named `{name}`; read it into a tuple or a `Vec`"
                    ));
                }
                (all().collect(), false)
            }
        };
        Ok(Self { names, fields, is_in_order })
    }

    /// Adds the header to the complaint that it lacks a column.
    #[cold]
    pub fn explain(&self, problem: Problem) -> Problem {
        match problem.to_string() {
            reason if reason.starts_with(NO_COLUMN) => Problem::with_code(
                code::BAD_FILE,
                format!("{reason}; the header has {:?}", self.names),
            ),
            _ => problem,
        }
    }
}

const NO_COLUMN: &str = "there is no column";

impl de::Error for Problem {
    fn custom<T: Display>(reason: T) -> Self {
        Self::new(reason)
    }

    fn missing_field(name: &'static str) -> Self {
        Self::new(format!("{NO_COLUMN} `{name}`"))
    }

    fn invalid_length(length: usize, expected: &dyn de::Expected) -> Self {
        Self::new(format!("{NO_COLUMN} {}, which {expected} needs", length + 1))
    }
}

pub(super) struct RowDeserializer<'a> {
    pub cells: &'a [Cow<'a, str>],
    pub binding: &'a Binding,
    pub style: &'a Style,
}

struct Fields<'a> {
    row: RowDeserializer<'a>,
    rest: &'a [(String, usize)],
}

impl<'de> Deserializer<'de> for RowDeserializer<'de> {
    type Error = Problem;

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        let Binding { fields, is_in_order, .. } = self.binding;
        let fields = Fields { row: self, rest: fields };
        if *is_in_order { visitor.visit_seq(fields) } else { visitor.visit_map(fields) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        visitor.visit_newtype_struct(self)
    }
}

impl<'de> de::SeqAccess<'de> for Fields<'de> {
    type Error = Problem;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Problem> {
        let Some(&(_, index)) = self.rest.split_off_first() else { return Ok(None) };
        let RowDeserializer { cells, binding, style } = self.row;
        let value = seed.deserialize(Cell { text: &cells[index], style });
        value.map(Some).map_err(|problem| problem.in_column(&binding.names[index]))
    }
}

impl<'de> de::MapAccess<'de> for Fields<'de> {
    type Error = Problem;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Problem> {
        self.rest.first().map(|(name, _)| seed.deserialize(StrDeserializer::new(name))).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Problem> {
        de::SeqAccess::next_element_seed(self, seed)?
            .ok_or_else(|| Problem::new("a value is asked for before its key"))
    }
}
