//! Wraps `serde_json`'s deserializer, so that each scalar reaches the conversion rules as it is
//! written.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt;

use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::io::convert::{ConversionRules, Converter, FolderValues, Scalar, forward};
use crate::io::known_types::{self, KnownType};
use crate::io::record_error::RecordError;

/// What all the values of one line share.
pub(super) struct LineContext<'a> {
    rules: &'a ConversionRules,
    folders: &'a FolderValues,
    /// `serde_json`'s error holds only a text, so the full error is kept here.
    error: RefCell<Option<RecordError>>,
    /// The keys around the value that failed, innermost first.
    path: RefCell<Vec<String>>,
}

impl<'a> LineContext<'a> {
    #[inline]
    pub fn new(rules: &'a ConversionRules, folders: &'a FolderValues) -> Self {
        Self { rules, folders, error: RefCell::default(), path: RefCell::default() }
    }

    #[cold]
    fn fail<E: de::Error>(&self, error: RecordError) -> E {
        let json_error = E::custom(&error);
        self.error.replace(Some(error));
        json_error
    }

    #[cold]
    fn fail_in<E>(&self, key: &str, json_error: E) -> E {
        self.path.borrow_mut().push(key.to_owned());
        json_error
    }

    #[cold]
    pub fn to_record_error(&self, line: &str, json_error: &serde_json::Error) -> RecordError {
        let error = self.error.take().unwrap_or_else(|| describe(json_error));
        let path = self.path.take();
        if json_error.is_data() && !path.is_empty() {
            return path.iter().fold(error, RecordError::within);
        }
        let column =
            line.char_indices().take_while(|&(index, _)| index < json_error.column()).count();
        error.in_column(column.max(1))
    }

    #[inline(always)]
    fn converter<'de>(&self, raw: &'de str) -> Result<Converter<'de, 'a>, RecordError> {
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

fn unescape(quoted: &str) -> Result<String, RecordError> {
    serde_json::from_str(quoted).map_err(|json_error| describe(&json_error))
}

#[cold]
fn describe(json_error: &serde_json::Error) -> RecordError {
    let text = json_error.to_string();
    RecordError::new(match text.rsplit_once(" at line ").map_or(&*text, |(reason, _)| reason) {
        reason if json_error.is_syntax() && reason.ends_with("hex escape") => {
            "a `\\u` escape is half a character; `replace_invalid` reads it as U+FFFD".to_owned()
        }
        reason if json_error.is_eof() => {
            format!("{reason}; JSON Lines has one whole value on each line")
        }
        reason if json_error.is_syntax() => format!("it is not valid JSON: {reason}"),
        reason => reason.to_owned(),
    })
}

/// Wraps a deserializer, a visitor, a seed or a sequence, so that its scalars go through a
/// [`Converter`].
pub(super) struct JsonAdapter<'s, T> {
    pub inner: T,
    pub context: &'s LineContext<'s>,
    /// For a line's outermost object: the fields that folders fill unless it has them itself.
    pub folder_fields: &'s [(String, usize)],
}

impl<'s> LineContext<'s> {
    #[inline(always)]
    fn wrap<T>(&'s self, inner: T) -> JsonAdapter<'s, T> {
        JsonAdapter { inner, context: self, folder_fields: &[] }
    }
}

impl<'de, 's, D: Deserializer<'de>> JsonAdapter<'s, D> {
    #[inline(always)]
    fn convert<R>(
        self,
        rule: impl FnOnce(Converter<'de, 's>) -> Result<R, RecordError>,
    ) -> Result<R, D::Error> {
        let raw = <&RawValue>::deserialize(self.inner)?;
        self.context.converter(raw.get()).and_then(rule).map_err(|error| self.context.fail(error))
    }

    #[inline]
    pub fn visit_nested<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        let Self { inner, context, folder_fields } = self;
        inner.deserialize_any(JsonAdapter { inner: visitor, context, folder_fields })
    }

    /// Bytes are Base64, or a list of numbers as serde writes them.
    fn visit_bytes<V: Visitor<'de>>(self, visitor: V, is_vec: bool) -> Result<V::Value, D::Error> {
        let raw = <&RawValue>::deserialize(self.inner)?.get();
        let value = match self.context.converter(raw) {
            Ok(Converter { value: Scalar::Compound(_), rules }) => {
                deserialize_nested(raw, rules, visitor)
            }
            Ok(text) if is_vec => text.deserialize_seq(visitor),
            text => text.and_then(|text| text.deserialize_bytes(visitor)),
        };
        value.map_err(|error| self.context.fail(error))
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

impl<'de, D: Deserializer<'de>> Deserializer<'de> for JsonAdapter<'_, D> {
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
        match KnownType::from_visitor::<V>() {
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
        if known_types::is_same_type::<V::Value, Vec<u8>>() {
            self.visit_bytes(visitor, true)
        } else {
            self.visit_nested(visitor)
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        let Self { inner, context, folder_fields } = self;
        if context.rules.null_values.is_empty() {
            return inner.deserialize_option(JsonAdapter {
                inner: visitor,
                context,
                folder_fields,
            });
        }
        let raw = <&RawValue>::deserialize(inner)?;
        let is_listed = |text: String| context.rules.null_values.contains(&text);
        if raw.get() == "null" || serde_json::from_str(raw.get()).is_ok_and(is_listed) {
            return visitor.visit_none();
        }
        let mut json = serde_json::Deserializer::from_str(raw.get());
        visitor
            .visit_some(JsonAdapter { inner: &mut json, context, folder_fields })
            .map_err(de::Error::custom)
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        match name {
            known_types::DATE_NEWTYPE | known_types::TIMESTAMP_NEWTYPE => {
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
        self.inner.deserialize_any(EnumVisitor { visitor, names, context: self.context })
    }

    #[inline]
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.inner.deserialize_ignored_any(visitor)
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for JsonAdapter<'_, V> {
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
        self.inner.visit_some(JsonAdapter {
            inner,
            context: self.context,
            folder_fields: self.folder_fields,
        })
    }

    #[inline]
    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<V::Value, A::Error> {
        self.inner.visit_seq(self.context.wrap(items))
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<V::Value, A::Error> {
        self.inner.visit_map(ObjectEntries::new(entries, self.context, self.folder_fields))
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for JsonAdapter<'_, S> {
    type Value = S::Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, inner: D) -> Result<S::Value, D::Error> {
        self.inner.deserialize(self.context.wrap(inner))
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for JsonAdapter<'_, A> {
    type Error = A::Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.inner.next_element_seed(self.context.wrap(seed))
    }
}

/// An enum: a variant's name, or an object of that name and its value.
struct EnumVisitor<'s, V> {
    visitor: V,
    names: &'static [&'static str],
    context: &'s LineContext<'s>,
}

impl<'de, V: Visitor<'de>> Visitor<'de> for EnumVisitor<'_, V> {
    type Value = V::Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.visitor.expecting(formatter)
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<V::Value, E> {
        let name =
            Converter { value: Scalar::Text(name.to_owned().into()), rules: self.context.rules };
        name.deserialize_enum("", self.names, self.visitor).map_err(E::custom)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<V::Value, A::Error> {
        self.visitor.visit_enum(MapAccessDeserializer::new(ObjectEntries::new(
            entries,
            self.context,
            &[],
        )))
    }
}

#[derive(Deserialize)]
struct ObjectKey<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's entries, then those of folders.
struct ObjectEntries<'de, 's, A> {
    /// The object's own entries. `None` after the last of them.
    own: Option<A>,
    context: &'s LineContext<'s>,
    /// The folder fields that the object has not supplied itself.
    folder_fields: Vec<&'s (String, usize)>,
    key: Cow<'de, str>,
}

impl<'s, A> ObjectEntries<'_, 's, A> {
    #[inline]
    fn new(own: A, context: &'s LineContext<'s>, folder_fields: &'s [(String, usize)]) -> Self {
        Self {
            own: Some(own),
            context,
            folder_fields: folder_fields.iter().rev().collect(),
            key: "".into(),
        }
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for ObjectEntries<'de, '_, A> {
    type Error = A::Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        let Some(ObjectKey(key)) = self.own.as_mut().map_or(Ok(None), A::next_key)? else {
            self.own = None;
            let field = self.folder_fields.last();
            return field.map(|(name, _)| seed.deserialize(StrDeserializer::new(name))).transpose();
        };
        if !self.folder_fields.is_empty() {
            self.folder_fields.retain(|(name, _)| *name != key);
        }
        self.key = key.clone();
        let key =
            seed.deserialize(Converter { value: Scalar::Text(key), rules: self.context.rules });
        key.map(Some).map_err(|error| self.context.fail(error))
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        let context = self.context;
        if let Some(own) = &mut self.own {
            return own
                .next_value_seed(context.wrap(seed))
                .map_err(|json_error| context.fail_in(&self.key, json_error));
        }
        let (name, index) = self
            .folder_fields
            .pop()
            .ok_or_else(|| context.fail::<A::Error>(RecordError::value_before_key()))?;
        seed.deserialize(context.folders.value(*index))
            .map_err(|error| context.fail_in(name, context.fail(error)))
    }
}

/// Parses `text` as any JSON value.
pub(in crate::io) fn value<'de, S: DeserializeSeed<'de>>(
    text: &'de str,
    rules: &ConversionRules,
    seed: S,
) -> Result<S::Value, RecordError> {
    let (folders, mut json) = (FolderValues::default(), serde_json::Deserializer::from_str(text));
    let rules = ConversionRules { has_binary: false, ..rules.clone() };
    let context = LineContext::new(&rules, &folders);
    let value =
        seed.deserialize(JsonAdapter { inner: &mut json, context: &context, folder_fields: &[] });
    value.map_err(|json_error| context.to_record_error(text, &json_error))
}

/// Parses `text` as a JSON list or object.
pub(in crate::io) fn deserialize_nested<'de, V: Visitor<'de>>(
    text: &'de str,
    rules: &ConversionRules,
    visitor: V,
) -> Result<V::Value, RecordError> {
    let (folders, mut json) = (FolderValues::default(), serde_json::Deserializer::from_str(text));
    let context = LineContext::new(rules, &folders);
    let value = JsonAdapter { inner: &mut json, context: &context, folder_fields: &[] }
        .visit_nested(visitor);
    value
        .and_then(|value| json.end().map(|()| value))
        .map_err(|json_error| context.to_record_error(text, &json_error))
}
