//! The columns of an output: from its Rust type, and from its records where the type does not say.

use serde::Deserialize;
use serde_json::Value;
use wisk_abi::FaultCode;
use wisk_abi::data::{Annotation, Column, DataType, MAX_COLUMNS};

use super::lossless::{Encoding, Lossless, TYPE_KEY};
use super::{known_types, trace};
use crate::{Data, Rdd, Result};

/// How records become rows.
pub(super) struct OutputSchema {
    pub columns: Vec<Column>,
    /// The record is not a struct or a tuple, so it is saved as the single column `value`.
    pub is_wrapped: bool,
}

/// Runs an action of its own if the Rust type does not determine the columns' names or, with
/// `with_types`, their types. Where that is safe, it then replaces `rdd` with a cached RDD, so that
/// the records are computed only once.
#[track_caller]
pub(super) fn output_schema<T: Data>(rdd: &mut Rdd<T>, with_types: bool) -> Result<OutputSchema> {
    let mut row = match trace::for_writing::<T>() {
        // When the whole record is a map or a list, its keys or positions are the columns.
        DataType::Map(..) => DataType::Any,
        DataType::List(_) => DataType::Tuple(Vec::new()),
        row => row,
    };
    if row == DataType::Any
        || row == DataType::Tuple(Vec::new())
        || (with_types && has_unknown_type(&row))
    {
        let can_cache = known_types::has_only_standard_types::<T>() && !rdd.is_cached();
        let cached =
            can_cache.then(|| rdd.derive(rdd.child_lineage("cache"), |_, records| records).cache());
        let seen = match infer_from_records(cached.as_ref().unwrap_or(rdd), &row) {
            Err(error) if can_cache && *error.fault_code() == FaultCode::CacheLimit => {
                drop(cached);
                infer_from_records(rdd, &row)?
            }
            seen => {
                cached.into_iter().for_each(|cached| *rdd = cached);
                seen?
            }
        };
        seen.into_iter().for_each(|seen| merge(&mut row, seen));
        resolve_undecided(&mut row);
    }
    Ok(match row {
        DataType::Struct(columns) | DataType::Tuple(columns) if !columns.is_empty() => {
            OutputSchema { columns, is_wrapped: false }
        }
        DataType::Struct(_) | DataType::Tuple(_) => single_column(DataType::Any),
        other => single_column(other),
    })
}

/// Returns, for each partition, the type `row` widened by that partition's records.
#[track_caller]
fn infer_from_records<T: Data>(rdd: &Rdd<T>, row: &DataType) -> Result<Vec<DataType>> {
    rdd.run_action("infer_columns", |_, records| {
        let mut seen = row.clone();
        for record in records {
            let found = type_of(&serde_json::to_value(Lossless(&record, Encoding::Types))?, &seen);
            merge(&mut seen, found);
        }
        Ok([seen])
    })
}

/// A dynamic row holds NaN and infinity as these texts. They are floats in a column that has numbers.
const NON_FINITE: [&str; 5] = ["NaN", "inf", "-inf", "Infinity", "-Infinity"];

/// The type of a column that has had only [`NON_FINITE`] texts, until [`resolve_undecided`] makes
/// it text.
fn undecided() -> DataType {
    DataType::Annotated(Annotation::Null, Box::new(DataType::Text))
}

fn resolve_undecided(data_type: &mut DataType) {
    match data_type {
        DataType::Annotated(..) => *data_type = DataType::Text,
        DataType::List(inner) | DataType::Map(_, inner) => resolve_undecided(inner),
        DataType::Struct(columns) | DataType::Tuple(columns) => {
            columns.iter_mut().for_each(|column| resolve_undecided(&mut column.data_type))
        }
        _ => {}
    }
}

fn single_column(data_type: DataType) -> OutputSchema {
    OutputSchema { columns: vec![Column { name: "value".to_owned(), data_type }], is_wrapped: true }
}

fn has_unknown_type(data_type: &DataType) -> bool {
    match data_type {
        DataType::Any => true,
        DataType::List(inner) | DataType::Map(_, inner) => has_unknown_type(inner),
        DataType::Struct(columns) | DataType::Tuple(columns) => {
            columns.iter().any(|column| has_unknown_type(&column.data_type))
        }
        _ => false,
    }
}

/// `known` tells a tuple from a list and a map from a struct, which look alike in JSON.
#[inline]
fn type_of(value: &Value, known: &DataType) -> DataType {
    const ANY: &DataType = &DataType::Any;
    fn common<'a>(values: impl Iterator<Item = &'a Value>, known: &DataType) -> Box<DataType> {
        let mut common = DataType::Any;
        values.for_each(|value| merge(&mut common, type_of(value, known)));
        Box::new(common)
    }
    match (value, known) {
        (Value::Null, _) => DataType::Any,
        (Value::Bool(_), _) => DataType::Bool,
        (Value::String(text), _) if NON_FINITE.contains(&text.as_str()) => undecided(),
        (Value::Object(fields), _) if let Some(marked_type) = fields.get(TYPE_KEY) => {
            DataType::deserialize(marked_type).unwrap_or(DataType::Any)
        }
        (Value::String(_), _) => DataType::Text,
        (Value::Number(number), _) if number.is_i64() => DataType::Int64,
        (Value::Number(number), _) if number.is_u64() => DataType::UInt64,
        (Value::Number(_), _) => DataType::Float64,
        (Value::Array(items), DataType::Tuple(columns)) => {
            let known =
                columns.iter().map(|column| &column.data_type).chain(std::iter::repeat(ANY));
            trace::tuple(items.iter().zip(known).map(|(item, known)| type_of(item, known)))
        }
        (Value::Array(items), DataType::List(known)) => DataType::List(common(items.iter(), known)),
        (Value::Array(items), _) => DataType::List(common(items.iter(), ANY)),
        (Value::Object(fields), DataType::Map(key, known)) => {
            DataType::Map(key.clone(), common(fields.values(), known))
        }
        (Value::Object(fields), _) => {
            let columns = if let DataType::Struct(columns) = known { &columns[..] } else { &[] };
            let column = |(name, field): (&String, &Value)| {
                let known = columns
                    .iter()
                    .find(|column| column.name == *name)
                    .map_or(ANY, |column| &column.data_type);
                Column { name: name.clone(), data_type: type_of(field, known) }
            };
            DataType::Struct(fields.iter().map(column).collect())
        }
    }
}

/// Widens `known` to hold `found` too. If no type holds both, the host refuses the record later.
fn merge(known: &mut DataType, found: DataType) {
    use DataType::{Annotated, Any, Float64, Int64, List, Map, Struct, Text, Tuple, UInt64};
    match (known, found) {
        (known @ Any, found)
        | (known @ Int64, found @ (UInt64 | Float64))
        | (known @ UInt64, found @ Float64)
        | (known @ Annotated(..), found @ Text) => *known = found,
        (known @ Annotated(..), Int64 | UInt64 | Float64)
        | (known @ (Int64 | UInt64), Annotated(..)) => *known = Float64,
        (List(known), List(found)) | (Map(_, known), Map(_, found)) => merge(known, *found),
        (Struct(known), Struct(found)) | (Tuple(known), Tuple(found)) => {
            for column in found {
                match known.iter().position(|other| other.name == column.name) {
                    Some(index) => merge(&mut known[index].data_type, column.data_type),
                    // One column over the limit is enough for the host to report it.
                    None if known.len() <= MAX_COLUMNS => known.push(column),
                    None => {}
                }
            }
        }
        _ => {}
    }
}
