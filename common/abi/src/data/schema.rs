//! The types of columns, and how columns are matched by name.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How deep lists, maps and structs may nest in a column.
pub const MAX_NESTING: usize = 24;

/// The most columns that an output may have, nested ones included.
pub const MAX_COLUMNS: usize = 10_000;

/// Any value may also be null, unless it is [`Required`](Self::Required).
///
/// A value crosses as Parquet stores it: a date or time as an integer, a text or UUID as bytes, and
/// a struct as an array. One that is written may also be in its usual text, such as `2026-03-04`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DataType {
    /// Not known from the Rust type, as for `serde_json::Value`.
    Any,
    Bool,
    Int8,
    Int16,
    Int32,
    Int64,
    UInt8,
    UInt16,
    UInt32,
    UInt64,
    Float32,
    Float64,
    /// Stored as the bytes of its unscaled value, in big-endian two's complement.
    Decimal {
        precision: u32,
        scale: u32,
    },
    Text,
    Bytes,
    FixedBytes(u32),
    Uuid,
    /// Days since 1970.
    Date,
    /// The time since midnight.
    Time {
        unit: TimeUnit,
        is_utc: bool,
    },
    /// The SDK's `Timestamp`: microseconds since 1970 in UTC. Finer digits of a text are dropped.
    Timestamp,
    /// The time since 1970. A text with finer digits than the unit is refused.
    DateTime {
        unit: TimeUnit,
        is_utc: bool,
    },
    /// Spark's and Impala's timestamp: nanoseconds of the day in 8 bytes, then the Julian day in 4.
    Int96,
    List(Box<DataType>),
    Map(Box<DataType>, Box<DataType>),
    Struct(Vec<Column>),
    /// A struct whose fields are matched by position.
    Tuple(Vec<Column>),
    /// A rarer type of Parquet's, with the type that stores it.
    Annotated(Annotation, Box<DataType>),
    /// Never null.
    Required(Box<DataType>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Annotation {
    Enum,
    Json,
    Bson,
    Float16,
    Interval,
    /// A column that has only nulls.
    Null,
    Variant,
    /// With its coordinate reference system.
    Geometry(Option<String>),
    /// An annotation that wisk does not know. Its column can be read as it is stored, but not
    /// written.
    Other(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TimeUnit {
    Millis,
    Micros,
    Nanos,
}

impl TimeUnit {
    pub fn nanos(self) -> i64 {
        match self {
            Self::Millis => 1_000_000,
            Self::Micros => 1_000,
            Self::Nanos => 1,
        }
    }
}

impl DataType {
    /// This type without its [`Required`](Self::Required) wrapper.
    #[inline]
    pub fn nullable(&self) -> &Self {
        if let Self::Required(inner) = self { inner } else { self }
    }

    /// This type without its [`Required`](Self::Required) wrapper and any annotation.
    pub fn stored(&self) -> &Self {
        match self {
            Self::Required(inner) | Self::Annotated(_, inner) => inner.stored(),
            plain => plain,
        }
    }
}

/// As SQL names it, for messages.
impl fmt::Display for DataType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let upper = |name: &dyn fmt::Debug| format!("{name:?}").to_uppercase();
        let time = |name, unit: &TimeUnit, is_utc: &bool| {
            let digits = 9 - unit.nanos().ilog10();
            format!("{name}({digits}){}", if *is_utc { " WITH TIME ZONE" } else { "" })
        };
        formatter.write_str(&match self {
            Self::Bool => "BOOLEAN".into(),
            Self::Float32 => "FLOAT".into(),
            Self::Float64 => "DOUBLE".into(),
            Self::Decimal { precision, scale } => format!("DECIMAL({precision},{scale})"),
            Self::Text | Self::Any => "VARCHAR".into(),
            Self::Bytes => "BINARY".into(),
            Self::FixedBytes(length) => format!("BINARY({length})"),
            Self::Time { unit, is_utc } => time("TIME", unit, is_utc),
            Self::Timestamp => time("TIMESTAMP", &TimeUnit::Micros, &true),
            Self::DateTime { unit, is_utc } => time("TIMESTAMP", unit, is_utc),
            Self::Int96 => "TIMESTAMP (INT96)".into(),
            Self::List(item) => format!("LIST({item})"),
            Self::Map(key, value) => format!("MAP({key}, {value})"),
            Self::Struct(columns) | Self::Tuple(columns) => {
                let fields =
                    columns.iter().map(|field| format!("{} {}", field.name, field.data_type));
                format!("STRUCT({})", fields.collect::<Vec<_>>().join(", "))
            }
            Self::Annotated(Annotation::Other(name), _) => name.clone(),
            Self::Annotated(Annotation::Geometry(_), _) => "GEOMETRY".into(),
            Self::Annotated(annotation, _) => upper(annotation),
            Self::Required(inner) => inner.to_string(),
            plain => upper(plain),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub data_type: DataType,
}

/// Which of a file's column `names` is `wanted`: the one spelled the same, or else the one that
/// differs only in letter case, spaces, `_` and `-`. If several fit equally, the error says so.
pub fn find_column(wanted: &str, names: &[impl AsRef<str>]) -> Result<Option<usize>, String> {
    fn normalized(name: &str) -> impl Iterator<Item = char> {
        let kept = name.chars().filter(|&c| !c.is_whitespace() && c != '_' && c != '-');
        kept.flat_map(char::to_lowercase)
    }
    // Computed only once, since even a short result may come from a very long name.
    let wanted_normalized = std::cell::LazyCell::new(|| normalized(wanted).collect::<String>());
    let tests: [&dyn Fn(&str) -> bool; 2] =
        [&|name| name == wanted, &|name| normalized(name).eq(wanted_normalized.chars())];
    for fits in tests {
        let mut found = (0..names.len()).filter(|&index| fits(names[index].as_ref()));
        match (found.next(), found.next()) {
            (None, _) => {}
            (only, None) => return Ok(only),
            (Some(first), Some(second)) => {
                return Err(format!(
                    "columns {} and {} both match `{wanted}`",
                    first + 1,
                    second + 1
                ));
            }
        }
    }
    Ok(None)
}
