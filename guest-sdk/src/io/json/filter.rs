//! Applies a reader's filter to one line of JSON.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::repair::repair_json;
use crate::io::convert::{ConversionRules, Scalar};
use crate::io::filter::Condition;
use crate::io::record_error::RecordError;

/// A JSON string, which is borrowed unless it has an escape.
#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct Quoted<'a>(#[serde(borrow)] Cow<'a, str>);

#[inline]
pub(super) fn matches_row(
    line: &str,
    conditions: &[Condition],
    rules: &ConversionRules,
    replace_invalid: bool,
) -> Result<bool, RecordError> {
    matches_valid_json(line, conditions, rules).or_else(|error| {
        let line = repair_json(line, replace_invalid).ok_or(error)?;
        matches_valid_json(&line, conditions, rules)
    })
}

#[inline]
fn matches_valid_json(
    line: &str,
    conditions: &[Condition],
    rules: &ConversionRules,
) -> Result<bool, RecordError> {
    let values: BTreeMap<Quoted, &RawValue> =
        serde_json::from_str(line).map_err(RecordError::new)?;
    for condition in conditions {
        let raw =
            values.get(&Quoted(condition.column.as_str().into())).map_or("null", |it| it.get());
        let value = match raw.as_bytes()[0] {
            b'n' => Scalar::Null,
            b't' | b'f' => Scalar::Bool(raw == "true"),
            b'"' => Scalar::Text(serde_json::from_str::<Quoted>(raw).map_err(RecordError::new)?.0),
            b'[' => Scalar::Compound("an array"),
            b'{' => Scalar::Compound("an object"),
            _ => Scalar::Digits(raw.into()),
        };
        if !condition.matches(value, rules)? {
            return Ok(false);
        }
    }
    Ok(true)
}
