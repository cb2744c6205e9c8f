//! A value, together with the rules for converting it.

use super::notation::NumberNotation;
use super::scalar::Scalar;
use crate::io::record_error::RecordError;

/// What the job has said about how values are written.
#[derive(Clone, Debug, Default)]
pub(in crate::io) struct ConversionRules {
    pub notation: NumberNotation,
    pub date_formats: Vec<String>,
    pub epoch_unit: Option<EpochUnit>,
    pub null_values: Vec<String>,
    pub keeps_empty_strings: bool,
    /// The format has a type for bytes, so a text is not Base64.
    pub has_binary: bool,
}

/// What a number since 1970 counts. See [`Reader::epoch_unit`](crate::io::Reader::epoch_unit).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum EpochUnit {
    Days,
    Seconds,
    Millis,
    Micros,
    Nanos,
}

pub(in crate::io) struct Converter<'de, 'r> {
    pub value: Scalar<'de>,
    pub rules: &'r ConversionRules,
}

impl Converter<'_, '_> {
    /// The error that the value is not `wanted`, such as "a number".
    #[cold]
    pub fn type_error(&self, wanted: &str) -> RecordError {
        let text = self.value.to_text().unwrap_or_default();
        let shown: String = text.chars().take(80).collect();
        RecordError::new(match self.value {
            Scalar::Null => return RecordError::null(),
            Scalar::Cell { .. } if shown.trim().is_empty() => {
                format!("it is empty, and {wanted} is needed; an `Option` would allow that")
            }
            Scalar::Cell { .. } | Scalar::Text(_) => format!("{shown:?} is not {wanted}"),
            Scalar::Compound(kind) => format!("{kind} is not {wanted}"),
            _ => format!("{shown} is {}, not {wanted}", self.value.kind()),
        })
    }
}

/// Implements methods of `Deserializer` by calling another with the visitor alone.
macro_rules! forward {
    ($target:ident: $($method:ident($($unused:ty),*))*) => {$(
        #[inline(always)]
        fn $method<V: serde::de::Visitor<'de>>(self, $(_: $unused,)* visitor: V) -> Result<V::Value, Self::Error> {
            self.$target(visitor)
        }
    )*};
}

pub(in crate::io) use forward;
