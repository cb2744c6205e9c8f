//! Wraps `serde_json`'s deserializer, so that each scalar reaches the shared rules as it is written.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt;

use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::io::bad::Problem;
use crate::io::convert::{Converter, Folders, Rules, Scalar, forward};
use crate::io::known::{self, Known};
use crate::io::time;

/// What all the values of one line share.
pub(super) struct Shared<'a> {
    rules: &'a Rules,
    folders: &'a Folders,
    /// `serde_json`'s error holds only a text, so the rest of a failure waits here.
    problem: RefCell<Option<Problem>>,
    /// The keys around the value that failed, innermost first.
    path: RefCell<Vec<String>>,
}

impl<'a> Shared<'a> {
    #[inline]
    pub fn new(rules: &'a Rules, folders: &'a Folders) -> Self {
        Self { rules, folders, problem: RefCell::default(), path: RefCell::default() }
    }

    #[cold]
    fn fail<E: de::Error>(&self, problem: Problem) -> E {
        let error = E::custom(&problem);
        self.problem.replace(Some(problem));
        error
    }

    #[cold]
    fn fail_in<E>(&self, key: &str, error: E) -> E {
        self.path.borrow_mut().push(key.to_owned());
        error
    }

    #[cold]
    pub fn problem(&self, line: &str, error: &serde_json::Error) -> Problem {
        let problem = self.problem.take().unwrap_or_else(|| describe(error));
        let path = self.path.take();
        if error.is_data() && !path.is_empty() {
            return path.iter().fold(problem, Problem::within);
        }
        let column = line.char_indices().take_while(|&(index, _)| index < error.column()).count();
        problem.in_column(column.max(1))
    }

    #[inline(always)]
    fn converter<'de>(&self, raw: &'de str) -> Result<Converter<'de, 'a>, Problem> {
        let value = match raw.as_bytes() {
            [b'"', inner @ .., _] if !inner.contains(&b'\\') => {
                Scalar::Text(raw[1..raw.len() - 1].into())
            }
            [b'"', ..] => Scalar::Text(unescape(raw)?.into()),
            [b'n', ..] => Scalar::Null,
            [first @ (b't' | b'f'), ..] => Scalar::Bool(*first == b't'),
            [b'[', ..] => Scalar::Compound("a list"),
            [b'{', ..] => Scalar::Compound("an object"),
            _ => Scalar::Digits(raw.into()),
        };
        Ok(Converter { value, rules: self.rules })
    }
}

fn unescape(quoted: &str) -> Result<String, Problem> {
    serde_json::from_str(quoted).map_err(|error| describe(&error))
}

#[cold]
fn describe(error: &serde_json::Error) -> Problem {
    let text = error.to_string();
    Problem::new(match text.rsplit_once(" at line ").map_or(&*text, |(reason, _)| reason) {
        reason if error.is_syntax() && reason.ends_with("hex escape") => {
            "a `\\u` escape is half a character; `replace_invalid` reads it as U+FFFD".to_owned()
        }
        reason if error.is_eof() => {
            format!("{reason}; JSON Lines has one whole value on each line")
        }
        reason if error.is_syntax() => format!("it is not valid JSON: {reason}"),
        reason => reason.to_owned(),
    })
}

/// Puts a deserializer, a visitor, a seed or a sequence under the shared rules.
pub(super) struct Json<'s, T> {
    pub inner: T,
    pub shared: &'s Shared<'s>,
    /// For a line's outermost object: the fields that folders fill unless it has them itself.
    pub folder_fields: &'s [(String, usize)],
}

impl<'s> Shared<'s> {
    #[inline(always)]
    fn wrap<T>(&'s self, inner: T) -> Json<'s, T> {
        Json { inner, shared: self, folder_fields: &[] }
    }
}

impl<'de, 's, D: Deserializer<'de>> Json<'s, D> {
    #[inline(always)]
    fn convert<R>(
        self,
        rule: impl FnOnce(Converter<'de, 's>) -> Result<R, Problem>,
    ) -> Result<R, D::Error> {
        let raw = <&RawValue>::deserialize(self.inner)?;
        self.shared.converter(raw.get()).and_then(rule).map_err(|problem| self.shared.fail(problem))
    }

    #[inline]
    pub fn visit_nested<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        let Self { inner, shared, folder_fields } = self;
        inner.deserialize_any(Json { inner: visitor, shared, folder_fields })
    }

    /// Bytes are Base64, or a list of numbers as serde writes them.
    fn visit_bytes<V: Visitor<'de>>(self, visitor: V, is_vec: bool) -> Result<V::Value, D::Error> {
        let raw = <&RawValue>::deserialize(self.inner)?.get();
        let value = match self.shared.converter(raw) {
            Ok(Converter { value: Scalar::Compound(_), rules }) => {
                super::nested(raw, rules, visitor)
            }
            Ok(text) if is_vec => text.deserialize_seq(visitor),
            text => text.and_then(|text| text.deserialize_bytes(visitor)),
        };
        value.map_err(|problem| self.shared.fail(problem))
    }
}

macro_rules! scalars {
    ($($method:ident)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
            self.convert(|value| value.$method(visitor))
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Json<'_, D> {
    type Error = D::Error;

    scalars! {
        deserialize_bool deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128 deserialize_f32
        deserialize_f64 deserialize_char deserialize_str deserialize_string deserialize_identifier
    }

    forward!(deserialize_any: deserialize_unit() deserialize_unit_struct(&'static str));
    forward!(deserialize_bytes: deserialize_byte_buf());
    forward!(visit_nested: deserialize_tuple(usize) deserialize_tuple_struct(&'static str, usize));
    forward!(visit_nested: deserialize_map() deserialize_struct(&'static str, &'static [&'static str]));

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        match Known::of_visitor::<V>() {
            Some(_) => self.deserialize_str(visitor),
            None if self.folder_fields.is_empty() => self.inner.deserialize_any(visitor),
            None => self.visit_nested(visitor),
        }
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.visit_bytes(visitor, false)
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        if known::is::<V::Value, Vec<u8>>() {
            self.visit_bytes(visitor, true)
        } else {
            self.visit_nested(visitor)
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        let Self { inner, shared, folder_fields } = self;
        if shared.rules.null_values.is_empty() {
            return inner.deserialize_option(Json { inner: visitor, shared, folder_fields });
        }
        let raw = <&RawValue>::deserialize(inner)?;
        let is_listed = |text: String| shared.rules.null_values.contains(&text);
        if raw.get() == "null" || serde_json::from_str(raw.get()).is_ok_and(is_listed) {
            return visitor.visit_none();
        }
        let mut json = serde_json::Deserializer::from_str(raw.get());
        visitor
            .visit_some(Json { inner: &mut json, shared, folder_fields })
            .map_err(de::Error::custom)
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        match name {
            time::DATE | time::TIMESTAMP => {
                self.convert(|value| value.deserialize_newtype_struct(name, visitor))
            }
            _ if name.starts_with("$serde_json") => {
                self.inner.deserialize_newtype_struct(name, visitor)
            }
            _ => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        self.inner.deserialize_any(Variant { visitor, names, shared: self.shared })
    }

    #[inline]
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.inner.deserialize_ignored_any(visitor)
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Json<'_, V> {
    type Value = V::Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(formatter)
    }

    #[inline]
    fn visit_none<E: de::Error>(self) -> Result<V::Value, E> {
        self.inner.visit_none()
    }

    #[inline]
    fn visit_some<D: Deserializer<'de>>(self, inner: D) -> Result<V::Value, D::Error> {
        self.inner.visit_some(Json {
            inner,
            shared: self.shared,
            folder_fields: self.folder_fields,
        })
    }

    #[inline]
    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<V::Value, A::Error> {
        self.inner.visit_seq(self.shared.wrap(items))
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<V::Value, A::Error> {
        self.inner.visit_map(Entries::new(entries, self.shared, self.folder_fields))
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Json<'_, S> {
    type Value = S::Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, inner: D) -> Result<S::Value, D::Error> {
        self.inner.deserialize(self.shared.wrap(inner))
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Json<'_, A> {
    type Error = A::Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.inner.next_element_seed(self.shared.wrap(seed))
    }
}

/// An enum: a variant's name, or an object of that name and its value.
struct Variant<'s, V> {
    visitor: V,
    names: &'static [&'static str],
    shared: &'s Shared<'s>,
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Variant<'_, V> {
    type Value = V::Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.visitor.expecting(formatter)
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<V::Value, E> {
        let name =
            Converter { value: Scalar::Text(name.to_owned().into()), rules: self.shared.rules };
        name.deserialize_enum("", self.names, self.visitor).map_err(E::custom)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<V::Value, A::Error> {
        self.visitor.visit_enum(MapAccessDeserializer::new(Entries::new(entries, self.shared, &[])))
    }
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's entries, then those of folders.
struct Entries<'de, 's, A> {
    /// Gone after its last entry.
    own: Option<A>,
    shared: &'s Shared<'s>,
    /// Those that the object has not had.
    folder_fields: Vec<&'s (String, usize)>,
    key: Cow<'de, str>,
}

impl<'s, A> Entries<'_, 's, A> {
    #[inline]
    fn new(own: A, shared: &'s Shared<'s>, folder_fields: &'s [(String, usize)]) -> Self {
        Self {
            own: Some(own),
            shared,
            folder_fields: folder_fields.iter().rev().collect(),
            key: "".into(),
        }
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Entries<'de, '_, A> {
    type Error = A::Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        let Some(Key(key)) = self.own.as_mut().map_or(Ok(None), A::next_key)? else {
            self.own = None;
            let field = self.folder_fields.last();
            return field.map(|(name, _)| seed.deserialize(StrDeserializer::new(name))).transpose();
        };
        if !self.folder_fields.is_empty() {
            self.folder_fields.retain(|(name, _)| *name != key);
        }
        self.key = key.clone();
        let key =
            seed.deserialize(Converter { value: Scalar::Text(key), rules: self.shared.rules });
        key.map(Some).map_err(|problem| self.shared.fail(problem))
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        let shared = self.shared;
        if let Some(own) = &mut self.own {
            return own
                .next_value_seed(shared.wrap(seed))
                .map_err(|error| shared.fail_in(&self.key, error));
        }
        let (name, index) = self
            .folder_fields
            .pop()
            .ok_or_else(|| shared.fail::<A::Error>(Problem::out_of_turn()))?;
        seed.deserialize(shared.folders.value(*index))
            .map_err(|problem| shared.fail_in(name, shared.fail(problem)))
    }
}
