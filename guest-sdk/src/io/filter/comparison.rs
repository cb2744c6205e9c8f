//! Comparing a column with values of one Rust type, row by row and by its bounds.

use std::any::{Any, type_name};
use std::cmp::Ordering;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use serde::Deserialize;

use super::Comparable;
use crate::Text;
use crate::io::bad::Problem;
use crate::io::convert::{Converter, Rules, Scalar};
use crate::io::known::{self, Known};
use crate::io::{Date, Timestamp};

pub(super) enum Comparison<V> {
    Within(Bound<V>, Bound<V>),
    /// Sorted, if the type has a [`Domain`].
    In(Vec<V>),
    NotEqual(V),
}

/// A [`Comparison`] of any type.
pub(super) trait Test: Send + Sync {
    fn matches(&self, value: Converter) -> Result<bool, Problem>;

    /// False only if no value between the bounds matches, nor NaN.
    fn may_match(&self, bounds: [Scalar; 2], rules: &Rules) -> bool;
}

/// Values keep their order when they become a type of their own domain. Texts that become numbers
/// do not, and a job's own type may order as it likes.
#[derive(PartialEq)]
enum Domain {
    Bool,
    Number,
    Text,
    Time,
}

impl Domain {
    fn of_type<V>() -> Option<Self> {
        macro_rules! is_one_of {
            ($($type:ty),*) => { $(known::is::<V, $type>())||* };
        }
        Some(match Known::of_name(type_name::<V>()) {
            _ if type_name::<V>().starts_with("core::option::") => return None,
            Some(Known::Decimal) => Self::Number,
            Some(Known::NaiveDate | Known::NaiveDateTime | Known::DateTime) => Self::Time,
            _ if is_one_of!(bool) => Self::Bool,
            _ if is_one_of!(i8, i16, i32, i64, i128, u8, u16, u32, u64, u128, f32, f64) => {
                Self::Number
            }
            _ if is_one_of!(String, Text) => Self::Text,
            _ if is_one_of!(Date, Timestamp) => Self::Time,
            _ => return None,
        })
    }

    fn of_value(value: &Scalar) -> Option<Self> {
        match value {
            Scalar::Bool(_) => Some(Self::Bool),
            Scalar::Text(_) => Some(Self::Text),
            Scalar::Date(_) | Scalar::DateTime { .. } => Some(Self::Time),
            _ => value.is_number().then_some(Self::Number),
        }
    }
}

impl<V: Comparable> Comparison<V> {
    pub fn into_test(mut self) -> Arc<dyn Test> {
        // A literal with no suffix is an `i32`, and should not refuse a column's larger numbers.
        if let Some(narrow) = (&self as &dyn Any).downcast_ref::<Comparison<i32>>() {
            let wide = |&number: &i32| i64::from(number);
            let wide = match narrow {
                Comparison::Within(start, end) => {
                    Comparison::Within(start.as_ref().map(wide), end.as_ref().map(wide))
                }
                Comparison::In(values) => Comparison::In(values.iter().map(wide).collect()),
                Comparison::NotEqual(value) => Comparison::NotEqual(wide(value)),
            };
            return wide.into_test();
        }
        if let Self::In(values) = &mut self
            && Domain::of_type::<V>().is_some()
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

impl<V: Comparable> Test for Comparison<V> {
    fn matches(&self, value: Converter) -> Result<bool, Problem> {
        let Some(value) = Option::<V>::deserialize(value)? else { return Ok(false) };
        Ok(match self {
            Self::Within(start, end) => (start.as_ref(), end.as_ref()).contains(&value),
            Self::In(values) if Domain::of_type::<V>().is_none() => values.contains(&value),
            Self::In(sorted) => has_any_between(sorted, &value, &value),
            Self::NotEqual(other) => value != *other,
        })
    }

    fn may_match(&self, bounds: [Scalar; 2], rules: &Rules) -> bool {
        let may_hide_nan = matches!(bounds[0], Scalar::Float32(_) | Scalar::Float64(_));
        let convert = |value: Scalar| {
            (Domain::of_value(&value)? == Domain::of_type::<V>()?).then_some(())?;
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
