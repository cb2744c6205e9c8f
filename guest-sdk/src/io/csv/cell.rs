//! One cell, as the type that its field asks for.

use std::str::FromStr;

use serde::de::Visitor;
use serde::de::value::StrDeserializer;
use serde::{Deserializer, forward_to_deserialize_any};

use super::Options;
use super::number::{Decimal, normalize};
use crate::io::bad::Problem;
use crate::io::time;

/// How one file writes its values.
pub(super) struct Style {
    decimal: Decimal,
    date_formats: Vec<String>,
    null_values: Vec<String>,
}

impl Style {
    pub fn new(options: &Options, delimiter: u8) -> Self {
        let usual = if delimiter == b',' { Decimal::ProbablyPoint } else { Decimal::Unknown };
        let Options { decimal, date_formats, null_values, .. } = options.clone();
        Self { decimal: decimal.unwrap_or(usual), date_formats, null_values }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Cell<'a> {
    pub text: &'a str,
    pub style: &'a Style,
}

impl Cell<'_> {
    #[cold]
    fn not_a(self, kind: &str) -> Problem {
        let shown: String = self.text.chars().take(80).collect();
        match shown.trim() {
            "" => Problem::new(format!(
                "it is empty, and {kind} is needed; an `Option` would allow that"
            )),
            _ => Problem::new(format!("{shown:?} is not {kind}")),
        }
    }

    #[inline]
    fn integer<N: FromStr>(self, kind: &str) -> Result<N, Problem> {
        self.text.parse().or_else(|_| {
            let number = normalize(self.text, self.style.decimal)?;
            // Tools that hold a column with gaps as floats write 12.0.
            let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
            let whole = whole.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'));
            whole.ok_or_else(|| self.not_a(kind))
        })
    }

    #[inline]
    fn float<N: FromStr>(self) -> Result<N, Problem> {
        if matches!(self.style.decimal, Decimal::Point | Decimal::ProbablyPoint)
            && let Ok(number) = self.text.trim_ascii().parse()
        {
            return Ok(number);
        }
        normalize(self.text, self.style.decimal)?.parse().map_err(|_| self.not_a("a number"))
    }
}

macro_rules! integers {
    ($($method:ident => $visit:ident($type:ty),)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
            visitor.$visit(self.integer(concat!("a whole number that fits ", stringify!($type)))?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Cell<'de> {
    type Error = Problem;

    integers! {
        deserialize_i8 => visit_i8(i8),
        deserialize_i16 => visit_i16(i16),
        deserialize_i32 => visit_i32(i32),
        deserialize_i64 => visit_i64(i64),
        deserialize_i128 => visit_i128(i128),
        deserialize_u8 => visit_u8(u8),
        deserialize_u16 => visit_u16(u16),
        deserialize_u32 => visit_u32(u32),
        deserialize_u64 => visit_u64(u64),
        deserialize_u128 => visit_u128(u128),
    }

    forward_to_deserialize_any!(char str string bytes byte_buf identifier ignored_any unit unit_struct tuple_struct);

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_borrowed_str(self.text)
    }

    #[inline]
    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_f32(self.float()?)
    }

    #[inline]
    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_f64(self.float()?)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        let text = self.text.trim();
        let is_any = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
        match (is_any(["true", "yes", "1", "t", "y"]), is_any(["false", "no", "0", "f", "n"])) {
            (false, false) => Err(self.not_a("true or false")),
            (value, _) => visitor.visit_bool(value),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        let text = self.text.trim_ascii();
        if text.is_empty() || self.style.null_values.iter().any(|null| null == text) {
            return visitor.visit_none();
        }
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        match name {
            time::DATE | time::TIMESTAMP => visitor
                .visit_i128(time::parse_number(name, self.text, &self.style.date_formats)?.into()),
            _ => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        let text = self.text.trim();
        let known = names
            .iter()
            .find(|name| **name == text)
            .or_else(|| names.iter().find(|name| name.eq_ignore_ascii_case(text)));
        visitor.visit_enum(StrDeserializer::new(known.unwrap_or(&text)))
    }

    /// A nested value is JSON, as the writer puts it.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        let mut json = serde_json::Deserializer::from_str(self.text);
        let value = json.deserialize_any(visitor).and_then(|value| json.end().map(|()| value));
        value.map_err(|error| self.not_a(&format!("JSON of the field's type ({error})")))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Problem> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        self.deserialize_seq(visitor)
    }
}
