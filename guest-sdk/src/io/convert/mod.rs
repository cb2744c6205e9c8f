//! The one set of rules by which a value of CSV, JSON Lines or Parquet becomes a field.
//!
//! A reader wraps each value that nests nothing in a [`Converter`], and serde asks that for the
//! field's type. A conversion is exact or an error, except that a float takes the nearest value.

mod deserializer;
mod notation;
mod number;
mod rare;
mod scalar;
mod short_text;
mod time;

use std::borrow::Cow;

use wisk_abi::data::{find_column, hive};

pub(super) use self::deserializer::forward;
pub(super) use self::notation::Notation;
pub(super) use self::number::decimal_as_float;
pub(super) use self::rare::Rare;
pub(super) use self::scalar::Scalar;
pub use self::time::EpochUnit;
use super::bad::Problem;

/// What the job has said about how values are written.
#[derive(Clone, Debug, Default)]
pub(super) struct Rules {
    pub notation: Notation,
    pub date_formats: Vec<String>,
    pub epoch_unit: Option<EpochUnit>,
    pub null_values: Vec<String>,
    pub keeps_empty_strings: bool,
    /// The format has a type for bytes, so a text is not Base64.
    pub has_binary: bool,
}

pub(super) struct Converter<'de, 'r> {
    pub value: Scalar<'de>,
    pub rules: &'r Rules,
}

impl Converter<'_, '_> {
    /// The complaint that the value is not `wanted`, such as "a number".
    #[cold]
    pub fn not_a(&self, wanted: &str) -> Problem {
        let text = self.value.to_text().unwrap_or_default();
        let shown: String = text.chars().take(80).collect();
        Problem::new(match self.value {
            Scalar::Null => return Problem::null(),
            Scalar::Cell { .. } if shown.trim().is_empty() => {
                format!("it is empty, and {wanted} is needed; an `Option` would allow that")
            }
            Scalar::Cell { .. } | Scalar::Text(_) => format!("{shown:?} is not {wanted}"),
            Scalar::Compound(kind) => format!("{kind} is not {wanted}"),
            _ => format!("{shown} is {}, not {wanted}", self.value.kind()),
        })
    }
}

/// The `key=value` folders of a file, which count as its columns.
#[derive(Default)]
pub(super) struct Folders {
    pub keys: Vec<String>,
    values: Vec<Option<String>>,
    rules: Rules,
}

impl Folders {
    /// Those that are not among the file's own `columns`.
    pub fn of(path: &str, columns: &[impl AsRef<str>], rules: &Rules) -> Self {
        let mut folders = hive::folder_values(path);
        folders.retain(|(key, _)| find_column(key, columns) == Ok(None));
        Self::new(folders, rules)
    }

    pub fn new(folders: Vec<(String, Option<String>)>, rules: &Rules) -> Self {
        let (keys, values) = folders.into_iter().unzip();
        // Programs name these folders, and none writes a decimal comma.
        Self { keys, values, rules: Rules { notation: Notation::Point, ..rules.clone() } }
    }

    /// The text is a copy, since a record may borrow only from its own line.
    pub fn value<'de>(&self, index: usize) -> Rare<'de, '_> {
        let value = self.values[index].clone().map(Cow::from).map_or(Scalar::Null, Scalar::Text);
        Rare(Converter { value, rules: &self.rules })
    }
}
