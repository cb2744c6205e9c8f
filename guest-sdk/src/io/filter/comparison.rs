//! Comparing a column with values of one Rust type, row by row and by its bounds.

use std::any::{Any, type_name};
use std::cmp::Ordering;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::Text;
use crate::io::convert::{ConversionRules, Converter, Scalar};
use crate::io::known_types::{self, KnownType};
use crate::io::record_error::RecordError;
use crate::io::{Date, Timestamp};

/// A type that a column can be compared with. The column is read as a field of that type would be.
pub trait Comparable: DeserializeOwned + PartialOrd + Send + Sync + 'static {}

impl<V: DeserializeOwned + PartialOrd + Send + Sync + 'static> Comparable for V {}

pub(super) enum ValueComparison<V> {
    Within(Bound<V>, Bound<V>),
    /// Sorted, if the type has an [`OrderDomain`].
    In(Vec<V>),
    NotEqual(V),
}

/// A [`ValueComparison`] of any type.
pub(super) trait Predicate: Send + Sync {
    fn matches(&self, value: Converter) -> Result<bool, RecordError>;

    /// False only if no value between the bounds matches, nor NaN.
    fn may_match(&self, bounds: [Scalar; 2], rules: &ConversionRules) -> bool;
}

/// A family of types between which conversion keeps the order of values, so that a column's bounds
/// stay valid. Converting text to a number does not, and a job's own type may have any order.
#[derive(PartialEq)]
enum OrderDomain {
    Bool,
    Number,
    Text,
    Time,
}

impl OrderDomain {
    fn from_type<V>() -> Option<Self> {
        macro_rules! is_one_of {
            ($($type:ty),*) => { $(known_types::is_same_type::<V, $type>())||* };
        }
        Some(match KnownType::from_type_name(type_name::<V>()) {
            _ if type_name::<V>().starts_with("core::option::") => return None,
            Some(KnownType::Decimal) => Self::Number,
            Some(KnownType::NaiveDate | KnownType::NaiveDateTime | KnownType::DateTime) => {
                Self::Time
            }
            _ if is_one_of!(bool) => Self::Bool,
            _ if is_one_of!(i8, i16, i32, i64, i128, u8, u16, u32, u64, u128, f32, f64) => {
                Self::Number
            }
            _ if is_one_of!(String, Text) => Self::Text,
            _ if is_one_of!(Date, Timestamp) => Self::Time,
            _ => return None,
        })
    }

    fn from_value(value: &Scalar) -> Option<Self> {
        match value {
            Scalar::Bool(_) => Some(Self::Bool),
            Scalar::Text(_) => Some(Self::Text),
            Scalar::Date(_) | Scalar::DateTime { .. } => Some(Self::Time),
            _ => value.is_number().then_some(Self::Number),
        }
    }
}

impl<V: Comparable> ValueComparison<V> {
    pub fn into_predicate(mut self) -> Arc<dyn Predicate> {
        // A literal with no suffix is an `i32`, and should not refuse a column's larger numbers.
        if let Some(narrow) = (&self as &dyn Any).downcast_ref::<ValueComparison<i32>>() {
            let wide = |&number: &i32| i64::from(number);
            let wide = match narrow {
                ValueComparison::Within(start, end) => {
                    ValueComparison::Within(start.as_ref().map(wide), end.as_ref().map(wide))
                }
                ValueComparison::In(values) => {
                    ValueComparison::In(values.iter().map(wide).collect())
                }
                ValueComparison::NotEqual(value) => ValueComparison::NotEqual(wide(value)),
            };
            return wide.into_predicate();
        }
        if let Self::In(values) = &mut self
            && OrderDomain::from_type::<V>().is_some()
        {
            // NaN equals nothing.
            values.retain(|value| value.partial_cmp(value).is_some());
            values.sort_unstable_by(|a, b| a.partial_cmp(b).unwrap_or(Ordering::Equal));
        }
        Arc::new(self)
    }
}

fn has_any_between<V: PartialOrd>(sorted: &[V], min: &V, max: &V) -> bool {
    sorted.get(sorted.partition_point(|value| value < min)).is_some_and(|value| value <= max)
}

impl<V: Comparable> Predicate for ValueComparison<V> {
    fn matches(&self, value: Converter) -> Result<bool, RecordError> {
        let Some(value) = Option::<V>::deserialize(value)? else { return Ok(false) };
        Ok(match self {
            Self::Within(start, end) => (start.as_ref(), end.as_ref()).contains(&value),
            Self::In(values) if OrderDomain::from_type::<V>().is_none() => values.contains(&value),
            Self::In(sorted) => has_any_between(sorted, &value, &value),
            Self::NotEqual(other) => value != *other,
        })
    }

    fn may_match(&self, bounds: [Scalar; 2], rules: &ConversionRules) -> bool {
        let may_hide_nan = matches!(bounds[0], Scalar::Float32(_) | Scalar::Float64(_));
        let convert = |value: Scalar| {
            (OrderDomain::from_value(&value)? == OrderDomain::from_type::<V>()?).then_some(())?;
            V::deserialize(Converter { value, rules }).ok()
        };
        let [Some(min), Some(max)] = bounds.map(convert) else { return true };
        // A bound is NaN, or the writer was wrong.
        if min.partial_cmp(&max).is_none_or(Ordering::is_gt) {
            return true;
        }
        match self {
            Self::Within(start, end) => {
                (start.as_ref(), Bound::Unbounded).contains(&max)
                    && (Bound::Unbounded, end.as_ref()).contains(&min)
            }
            Self::In(sorted) => has_any_between(sorted, &min, &max),
            Self::NotEqual(other) => may_hide_nan || min != *other || max != *other,
        }
    }
}
