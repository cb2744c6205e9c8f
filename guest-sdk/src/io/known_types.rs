//! Types that serde describes only as text or as "anything", recognised by their Rust names.
//!
//! Going by name spares every job a dependency on their crates. A name is a constant, so the
//! optimiser removes these tests.

use std::any::type_name;

use serde::de::Visitor;
use wisk_abi::data::decimal::MAX_PRECISION;
use wisk_abi::data::{DataType, TimeUnit};

/// The names by which the SDK's deserializers recognise `Date` and `Timestamp`.
pub(super) const DATE_NEWTYPE: &str = "$wisk::Date";
pub(super) const TIMESTAMP_NEWTYPE: &str = "$wisk::Timestamp";

/// Spark's choice for a decimal of unknown scale.
const DEFAULT_SCALE: u32 = 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum KnownType {
    Decimal,
    NaiveDate,
    NaiveTime,
    NaiveDateTime,
    DateTime,
    Uuid,
}

impl KnownType {
    #[inline(always)]
    pub fn from_type_name(name: &str) -> Option<Self> {
        let name = match name.strip_prefix("core::option::Option<") {
            Some(inner) => inner.strip_suffix(">")?,
            None => name,
        };
        let is_chrono = name.starts_with("chrono::");
        Some(match name {
            _ if name.starts_with("rust_decimal::") && name.ends_with("::Decimal") => Self::Decimal,
            _ if is_chrono && name.ends_with("::NaiveDate") => Self::NaiveDate,
            _ if is_chrono && name.ends_with("::NaiveTime") => Self::NaiveTime,
            _ if is_chrono && name.ends_with("::NaiveDateTime") => Self::NaiveDateTime,
            _ if name.starts_with("chrono::datetime::DateTime<") => Self::DateTime,
            "uuid::Uuid" => Self::Uuid,
            _ => return None,
        })
    }

    /// The known type that `V` produces, if `V` is that type's own visitor. A job's visitor may
    /// expect another format.
    #[inline(always)]
    pub fn from_visitor<'de, V: Visitor<'de>>() -> Option<Self> {
        let name = type_name::<V>();
        let is_own = name.starts_with("chrono::")
            || name.starts_with("rust_decimal::")
            || name.starts_with("uuid::");
        if is_own { Self::from_type_name(type_name::<V::Value>()) } else { None }
    }

    pub fn column_type(self) -> DataType {
        let unit = TimeUnit::Micros;
        match self {
            Self::Decimal => DataType::Decimal { precision: MAX_PRECISION, scale: DEFAULT_SCALE },
            Self::NaiveDate => DataType::Date,
            Self::NaiveTime => DataType::Time { unit, is_utc: false },
            Self::NaiveDateTime => DataType::DateTime { unit, is_utc: false },
            Self::DateTime => DataType::DateTime { unit, is_utc: true },
            Self::Uuid => DataType::Uuid,
        }
    }

    /// The text of some valid value.
    pub fn example(self) -> &'static str {
        match self {
            Self::Decimal => "1",
            Self::NaiveDate => "1970-01-01",
            Self::NaiveTime => "00:00:00",
            Self::NaiveDateTime => "1970-01-01T00:00:00",
            Self::DateTime => "1970-01-01T00:00:00Z",
            Self::Uuid => "00000000-0000-0000-0000-000000000001",
        }
    }
}

/// The column type of `i128` and `u128`.
pub(super) const WIDE_INTEGER: DataType = DataType::Decimal { precision: MAX_PRECISION, scale: 0 };

#[inline(always)]
pub(super) fn is_same_type<T, Other>() -> bool {
    type_name::<T>() == type_name::<Other>()
}

/// Whether `T` is made only of the standard library's and `serde_json`'s types, which serde gives
/// back unchanged. A job's own type may skip fields.
pub(super) fn has_only_standard_types<T>() -> bool {
    let mut paths = type_name::<T>().split(|c: char| !c.is_alphanumeric() && c != '_' && c != ':');
    paths.all(|path| {
        path.split_once("::")
            .is_none_or(|(krate, _)| ["alloc", "core", "std", "serde_json"].contains(&krate))
    })
}

/// A type's name as a job writes it: `Vec<String>`.
pub(super) fn short_name(name: &str) -> String {
    let parts = name.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_' && c != ':');
    parts.map(|part| part.rsplit("::").next().unwrap_or(part)).collect()
}
