//! The one set of rules by which a value of CSV, JSON Lines or Parquet becomes a field.
//!
//! A reader wraps each scalar value in a [`Converter`], which is the `Deserializer` of the field. A
//! conversion is exact or an error, except that a float takes the nearest value.

mod cold;
mod converter;
mod deserializer;
mod folders;
mod notation;
mod number;
mod scalar;
mod short_text;
mod time;

pub(super) use self::cold::ColdConverter;
pub use self::converter::EpochUnit;
pub(super) use self::converter::{ConversionRules, Converter, forward};
pub(super) use self::folders::FolderValues;
pub(super) use self::notation::NumberNotation;
pub(super) use self::number::decimal_as_float;
pub(super) use self::scalar::Scalar;
pub(super) use self::time::iso_date;
