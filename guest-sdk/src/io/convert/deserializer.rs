//! Maps each method of serde's `Deserializer` to a conversion.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserializer;
use serde::de::Visitor;
use serde::de::value::{SeqDeserializer, StrDeserializer};

use super::short_text::MAX_SHORT_TEXT_BYTES;
use super::{Converter, Scalar, forward};
use crate::Text;
use crate::io::json;
use crate::io::known_types::{self, KnownType};
use crate::io::record_error::RecordError;

impl<'de> Converter<'de, '_> {
    #[inline(always)]
    fn visit_text<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RecordError> {
        match self.value {
            Scalar::Cell { text, .. } | Scalar::Text(Cow::Borrowed(text)) => {
                visitor.visit_borrowed_str(text)
            }
            _ => self.visit_owned_text(visitor),
        }
    }

    #[inline(never)]
    fn visit_owned_text<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RecordError> {
        visitor.visit_string(self.into_string()?)
    }

    fn into_string(self) -> Result<String, RecordError> {
        let text = match self.value {
            Scalar::Text(text) => return Ok(text.into_owned()),
            Scalar::Bytes(_) => self.value.as_text().map(Cow::from),
            _ => self.value.to_text(),
        };
        text.map(Cow::into_owned).ok_or_else(|| self.type_error("text"))
    }

    /// The value as a text that the known type's own parser reads without loss.
    fn canonical_text(self, known: KnownType) -> Result<String, RecordError> {
        match (known, &self.value) {
            (KnownType::Decimal, _) => self.decimal_text(),
            (KnownType::Uuid, &Scalar::Bytes(bytes)) if let Ok(bytes) = bytes.try_into() => {
                Self { value: Scalar::Uuid(bytes), ..self }.into_string()
            }
            (KnownType::Uuid, Scalar::Uuid(_)) => self.into_string(),
            (KnownType::Uuid, value) => {
                let text = value.as_text().map(str::trim).filter(|text| !text.is_empty());
                text.map(str::to_owned).ok_or_else(|| self.type_error("a UUID"))
            }
            (KnownType::NaiveDate, _) => Ok(self.date()?.to_string()),
            (KnownType::NaiveTime, _) => Ok(self.time_of_day()?.to_string()),
            (KnownType::NaiveDateTime, _) => Ok(format!("{:?}", self.local_time()?)),
            (KnownType::DateTime, _) => Ok(self.instant()?.to_rfc3339()),
        }
    }

    pub(in crate::io) fn bytes(&self) -> Result<Cow<'de, [u8]>, RecordError> {
        match (&self.value, self.value.as_text()) {
            (&Scalar::Bytes(bytes), _) => Ok(bytes.into()),
            (&Scalar::Uuid(bytes), _) => Ok(bytes.into()),
            (_, Some(text)) if self.rules.has_binary => Ok(text.as_bytes().to_vec().into()),
            (_, Some(text)) => {
                BASE64_STANDARD.decode(text).map(Cow::from).map_err(|_| self.type_error("Base64"))
            }
            (_, None) => Err(self.type_error("binary")),
        }
    }

    /// A text for a list, a map or a struct is JSON, as the writer of CSV puts it.
    fn visit_nested<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RecordError> {
        let text = match self.value {
            Scalar::Cell { text, .. } | Scalar::Text(Cow::Borrowed(text)) => text,
            _ => return Err(self.type_error("a list, a map or a struct")),
        };
        json::deserialize_nested(text, self.rules, visitor).map_err(|error| {
            if error.is_skippable() {
                self.type_error(&format!("JSON of the field's type ({error})"))
            } else {
                error
            }
        })
    }
}

macro_rules! numbers {
    ($($method:ident => $visit:ident($rule:ident),)*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RecordError> {
            visitor.$visit(self.$rule()?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Converter<'de, '_> {
    type Error = RecordError;

    numbers! {
        deserialize_i8 => visit_i8(integer),
        deserialize_i16 => visit_i16(integer),
        deserialize_i32 => visit_i32(integer),
        deserialize_i64 => visit_i64(integer),
        deserialize_i128 => visit_i128(integer),
        deserialize_u8 => visit_u8(integer),
        deserialize_u16 => visit_u16(integer),
        deserialize_u32 => visit_u32(integer),
        deserialize_u64 => visit_u64(integer),
        deserialize_u128 => visit_u128(integer),
        deserialize_f32 => visit_f32(float),
        deserialize_f64 => visit_f64(float),
    }

    forward!(visit_text: deserialize_char() deserialize_identifier());
    forward!(deserialize_str: deserialize_string());
    forward!(deserialize_bytes: deserialize_byte_buf());
    forward!(deserialize_any: deserialize_unit() deserialize_unit_struct(&'static str));
    forward!(deserialize_seq: deserialize_tuple(usize) deserialize_tuple_struct(&'static str, usize));
    forward!(visit_nested: deserialize_map() deserialize_struct(&'static str, &'static [&'static str]));

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RecordError> {
        if KnownType::from_visitor::<V>().is_some() {
            return self.deserialize_str(visitor);
        }
        // `serde_json::Value` would turn NaN and infinity into null.
        let holds = |float: f64| {
            float.is_finite() || !known_types::is_same_type::<V::Value, serde_json::Value>()
        };
        match self.value {
            Scalar::Null => visitor.visit_unit(),
            Scalar::Bool(value) => visitor.visit_bool(value),
            Scalar::Integer(number @ ..0) => visitor.visit_i64(number as i64),
            Scalar::Integer(number) => visitor.visit_u64(number as u64),
            // Widen it through its shortest text, so that 0.1 does not become 0.10000000149.
            Scalar::Float32(number) if holds(number.into()) => {
                visitor.visit_f64(number.to_string().parse().unwrap_or(number.into()))
            }
            Scalar::Float64(number) if holds(number) => visitor.visit_f64(number),
            Scalar::Bytes(bytes) => visitor.visit_string(BASE64_STANDARD.encode(bytes)),
            _ => self.visit_text(visitor),
        }
    }

    #[inline(always)]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RecordError> {
        match KnownType::from_visitor::<V>() {
            Some(known) => match self.short_text(known, &mut [0; MAX_SHORT_TEXT_BYTES]) {
                Some(text) => visitor.visit_str(text),
                None => visitor.visit_str(&self.canonical_text(known)?),
            },
            None => self.visit_text(visitor),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RecordError> {
        if let Scalar::Bool(value) = self.value {
            return visitor.visit_bool(value);
        }
        let text = self.value.to_text().unwrap_or_default();
        let is_any =
            |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text.trim()));
        match (is_any(["true", "yes", "1", "t", "y"]), is_any(["false", "no", "0", "f", "n"])) {
            (false, false) => Err(self.type_error("true or false")),
            (value, _) => visitor.visit_bool(value),
        }
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RecordError> {
        match self.bytes()? {
            Cow::Borrowed(bytes) => visitor.visit_borrowed_bytes(bytes),
            Cow::Owned(bytes) => visitor.visit_byte_buf(bytes),
        }
    }

    #[inline(always)]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RecordError> {
        let is_listed = |text: &str| self.rules.null_values.iter().any(|null| null == text);
        let is_null = match &self.value {
            Scalar::Null => true,
            Scalar::Cell { text, is_quoted } if text.trim_ascii().is_empty() => {
                let is_string = known_types::is_same_type::<V::Value, Option<String>>()
                    || known_types::is_same_type::<V::Value, Option<Text>>();
                !(is_string && self.rules.keeps_empty_strings && (*is_quoted || !text.is_empty()))
            }
            Scalar::Cell { text, .. } => is_listed(text.trim_ascii()),
            Scalar::Text(text) => is_listed(text),
            _ => false,
        };
        if is_null { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, RecordError> {
        match name {
            known_types::DATE_NEWTYPE => visitor.visit_i128(self.date()?.to_epoch_days().into()),
            known_types::TIMESTAMP_NEWTYPE => {
                visitor.visit_i128(self.instant()?.timestamp_micros().into())
            }
            _ => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, RecordError> {
        let text = self.into_string()?;
        let text = text.trim();
        let known = names
            .iter()
            .find(|name| **name == text)
            .or_else(|| names.iter().find(|name| name.eq_ignore_ascii_case(text)));
        visitor.visit_enum(StrDeserializer::new(known.unwrap_or(&text)))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RecordError> {
        let is_json =
            || self.value.as_text().is_some_and(|text| text.trim_start().starts_with('['));
        let is_binary = matches!(self.value, Scalar::Bytes(_) | Scalar::Uuid(_))
            || (known_types::is_same_type::<V::Value, Vec<u8>>() && !is_json());
        if !is_binary {
            return self.visit_nested(visitor);
        }
        SeqDeserializer::new(self.bytes()?.iter().copied()).deserialize_seq(visitor)
    }

    #[inline]
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RecordError> {
        visitor.visit_unit()
    }
}
