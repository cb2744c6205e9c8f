//! Filters that a reader can inspect, and so use to skip folders, row groups and pages.

mod comparison;
pub(super) mod folders;

use std::fmt;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use wisk_abi::data::{find_column, hive};

pub use self::comparison::Comparable;
use self::comparison::{Predicate, ValueComparison};
use super::convert::{ConversionRules, Converter, Scalar};
use super::record_error::RecordError;

/// A top-level column or a `key=value` folder, for [`Reader::filter`](super::Reader::filter).
pub fn column(name: &str) -> FilterColumn {
    FilterColumn(name.to_owned())
}

/// Made by [`column`]. A null meets no condition but [`is_null`](Self::is_null).
#[derive(Clone, Debug)]
pub struct FilterColumn(String);

/// What [`Reader::filter`](super::Reader::filter) takes.
#[must_use = "a condition does nothing until a reader's `filter` is given it"]
#[derive(Clone)]
pub struct Condition {
    pub(super) column: String,
    kind: ConditionKind,
}

#[derive(Clone)]
enum ConditionKind {
    Null,
    NotNull,
    Compared(Arc<dyn Predicate>),
}

impl FilterColumn {
    /// `==`
    pub fn equals<V: ToOwned<Owned: Comparable> + ?Sized>(self, value: &V) -> Condition {
        self.is_in([value])
    }

    /// `!=`
    pub fn not_equals<V: ToOwned<Owned: Comparable> + ?Sized>(self, value: &V) -> Condition {
        self.compared(ValueComparison::NotEqual(value.to_owned()))
    }

    /// `<`
    pub fn less_than<V: ToOwned<Owned: Comparable> + ?Sized>(self, value: &V) -> Condition {
        self.compared(ValueComparison::Within(Bound::Unbounded, Bound::Excluded(value.to_owned())))
    }

    /// `<=`
    pub fn at_most<V: ToOwned<Owned: Comparable> + ?Sized>(self, value: &V) -> Condition {
        self.compared(ValueComparison::Within(Bound::Unbounded, Bound::Included(value.to_owned())))
    }

    /// `>`
    pub fn greater_than<V: ToOwned<Owned: Comparable> + ?Sized>(self, value: &V) -> Condition {
        self.compared(ValueComparison::Within(Bound::Excluded(value.to_owned()), Bound::Unbounded))
    }

    /// `>=`
    pub fn at_least<V: ToOwned<Owned: Comparable> + ?Sized>(self, value: &V) -> Condition {
        self.compared(ValueComparison::Within(Bound::Included(value.to_owned()), Bound::Unbounded))
    }

    /// In a range, such as `first..=last`.
    pub fn within<V: Comparable + Clone>(self, range: impl RangeBounds<V>) -> Condition {
        self.compared(ValueComparison::Within(
            range.start_bound().cloned(),
            range.end_bound().cloned(),
        ))
    }

    /// Equal to one of these.
    pub fn is_in<'a, V: ToOwned<Owned: Comparable> + ?Sized + 'a>(
        self,
        values: impl IntoIterator<Item = &'a V>,
    ) -> Condition {
        self.compared(ValueComparison::In(values.into_iter().map(V::to_owned).collect()))
    }

    /// What an `Option` would read as `None`.
    pub fn is_null(self) -> Condition {
        Condition { column: self.0, kind: ConditionKind::Null }
    }

    /// What an `Option` would read as `Some`.
    pub fn is_not_null(self) -> Condition {
        Condition { column: self.0, kind: ConditionKind::NotNull }
    }

    fn compared<V: Comparable>(self, comparison: ValueComparison<V>) -> Condition {
        Condition { column: self.0, kind: ConditionKind::Compared(comparison.into_predicate()) }
    }
}

impl Condition {
    pub(super) fn matches(
        &self,
        value: Scalar,
        rules: &ConversionRules,
    ) -> Result<bool, RecordError> {
        let value = Converter { value, rules };
        match &self.kind {
            ConditionKind::Compared(predicate) => predicate.matches(value),
            // A CSV cell is read as a `String`, since whether an empty one is null depends on the
            // type.
            kind => {
                let is_null = match value.value {
                    Scalar::Cell { .. } => Option::<String>::deserialize(value)?.is_none(),
                    _ => Option::<IgnoredAny>::deserialize(value)?.is_none(),
                };
                Ok(is_null == matches!(kind, ConditionKind::Null))
            }
        }
        .map_err(|error| error.in_column(&self.column))
    }

    /// Whether any of `rows` rows could match, given how many are null and the bounds of the
    /// others. True if in doubt.
    pub(super) fn may_match(
        &self,
        rows: u64,
        nulls: Option<u64>,
        bounds: Option<[Scalar; 2]>,
        rules: &ConversionRules,
    ) -> bool {
        match &self.kind {
            ConditionKind::Null => nulls != Some(0) || !rules.null_values.is_empty(),
            _ if nulls == Some(rows) => false,
            ConditionKind::NotNull => true,
            ConditionKind::Compared(predicate) => {
                bounds.is_none_or(|bounds| predicate.may_match(bounds, rules))
            }
        }
    }

    pub(super) fn is_on_column(&self, key: &str) -> bool {
        find_column(&self.column, &[key]) != Ok(None)
    }
}

/// The conditions that a file's folders have not decided.
pub(super) fn row_conditions(conditions: &[Condition], path: &str) -> Vec<Condition> {
    let folders = if conditions.is_empty() { Vec::new() } else { hive::folder_values(path) };
    let is_undecided =
        |condition: &&Condition| !folders.iter().any(|(key, _)| condition.is_on_column(key));
    conditions.iter().filter(is_undecided).cloned().collect()
}

/// Each condition with the index of its column, which a file may lack.
pub(super) struct RowFilter(Vec<(Condition, Option<usize>)>);

impl RowFilter {
    pub fn new(conditions: Vec<Condition>, names: &[impl AsRef<str>]) -> Result<Self, String> {
        let bind = |condition: Condition| {
            find_column(&condition.column, names).map(|index| (condition, index))
        };
        conditions.into_iter().map(bind).collect::<Result<_, _>>().map(Self)
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `cell` gives the row's value in a column.
    pub fn matches_row<'a>(
        &self,
        cell: &dyn Fn(usize) -> Result<Scalar<'a>, RecordError>,
        rules: &ConversionRules,
    ) -> Result<bool, RecordError> {
        for (condition, index) in &self.0 {
            let value = index.map_or(Ok(Scalar::Null), cell);
            if !condition.matches(value.map_err(|it| it.in_column(&condition.column))?, rules)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl fmt::Debug for Condition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Condition({:?})", self.column)
    }
}
