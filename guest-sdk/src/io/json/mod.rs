//! JSON Lines. `serde_json` parses, and the shared rules convert each value.

mod deserializer;
mod filter;
mod repair;

use std::cell::Cell;

use serde::de::{DeserializeOwned, DeserializeSeed, Visitor};
use wisk_abi::data::{DataType, Split, find_column};

use self::deserializer::{Json, Shared};
pub(super) use self::repair::repaired;
use super::bad::Problem;
use super::convert::{Folders, Rules};
use super::reader::Batches;
use super::{Reader, lines};
use crate::Result;

pub(super) fn rows<T: DeserializeOwned>(
    split: &Split,
    reader: &Reader,
    wanted: &DataType,
) -> Result<Batches<T>> {
    let rules = reader.rules.clone();
    let folders = Folders::of(&split.file.path, &[""; 0], &rules);
    let folder_fields = folder_fields(&folders.keys, wanted);
    let is_plain =
        Cell::new(is_plain(wanted) && folder_fields.is_empty() && rules.null_values.is_empty());
    let parser =
        LineParser { rules, folders, folder_fields, replace_invalid: reader.replace_invalid };
    let conditions = super::filter::for_rows(&reader.conditions, &split.file.path);
    lines::each_line(split, reader, move |line, batch| {
        if !conditions.is_empty()
            && !line.trim_start().is_empty()
            && !filter::keeps(line, &conditions, &parser.rules, parser.replace_invalid)?
        {
            return Ok(());
        }
        if is_plain.get()
            && let Ok(record) = serde_json::from_str(line)
        {
            batch.push(record);
        } else if !line.trim_start().is_empty() {
            batch.push(parser.parse(line).or_else(|problem| parser.repair(line, problem))?);
            // Other lines will need the rules too, and should not be parsed twice.
            is_plain.set(false);
        }
        Ok(())
    })
}

/// Reads one file's lines by the shared rules.
struct LineParser {
    rules: Rules,
    folders: Folders,
    folder_fields: Vec<(String, usize)>,
    replace_invalid: bool,
}

impl LineParser {
    #[inline(never)]
    fn parse<T: DeserializeOwned>(&self, line: &str) -> Result<T, Problem> {
        let shared = Shared::new(&self.rules, &self.folders);
        let mut json = serde_json::Deserializer::from_str(line);
        let is_object = !self.folder_fields.is_empty() && line.trim_start().starts_with('{');
        let folder_fields = if is_object { &self.folder_fields[..] } else { &[] };
        let record = T::deserialize(Json { inner: &mut json, shared: &shared, folder_fields });
        record
            .and_then(|record| json.end().map(|()| record))
            .map_err(|error| shared.problem(line, &error))
    }

    #[cold]
    fn repair<T: DeserializeOwned>(&self, line: &str, problem: Problem) -> Result<T, Problem> {
        repaired(line, self.replace_invalid).map_or(Err(problem), |line| self.parse(&line))
    }
}

/// Whether the shared rules give just what `serde_json` alone does, wherever that succeeds. It is
/// the quicker.
fn is_plain(wanted: &DataType) -> bool {
    use DataType::*;
    match wanted {
        Bool | Int32 | Int64 | UInt64 | Float32 | Float64 | Text => true,
        List(item) => is_plain(item),
        Map(key, value) => is_plain(key) && is_plain(value),
        Struct(fields) | Tuple(fields) => fields.iter().all(|field| is_plain(&field.data_type)),
        _ => false,
    }
}

/// The fields that `key=value` folders fill, each with its folder's index.
fn folder_fields(keys: &[String], wanted: &DataType) -> Vec<(String, usize)> {
    match wanted {
        DataType::Struct(fields) => {
            let names: Vec<&str> = fields.iter().map(|field| field.name.as_str()).collect();
            let field = |(index, key): (usize, &String)| {
                Some((names[find_column(key, &names).ok()??].to_owned(), index))
            };
            keys.iter().enumerate().filter_map(field).collect()
        }
        // A map of numbers has no place for a folder's text.
        DataType::Map(key, value)
            if **key != DataType::Text || !matches!(**value, DataType::Any | DataType::Text) =>
        {
            Vec::new()
        }
        _ => keys.iter().cloned().zip(0..).collect(),
    }
}

/// Any value that a text holds.
pub(super) fn value<'de, S: DeserializeSeed<'de>>(
    text: &'de str,
    rules: &Rules,
    seed: S,
) -> Result<S::Value, Problem> {
    let (folders, mut json) = (Folders::default(), serde_json::Deserializer::from_str(text));
    let rules = Rules { has_binary: false, ..rules.clone() };
    let shared = Shared::new(&rules, &folders);
    let value = seed.deserialize(Json { inner: &mut json, shared: &shared, folder_fields: &[] });
    value.map_err(|error| shared.problem(text, &error))
}

/// The list or object that a text holds.
pub(super) fn nested<'de, V: Visitor<'de>>(
    text: &'de str,
    rules: &Rules,
    visitor: V,
) -> Result<V::Value, Problem> {
    let (folders, mut json) = (Folders::default(), serde_json::Deserializer::from_str(text));
    let shared = Shared::new(rules, &folders);
    let value =
        Json { inner: &mut json, shared: &shared, folder_fields: &[] }.visit_nested(visitor);
    value.and_then(|value| json.end().map(|()| value)).map_err(|error| shared.problem(text, &error))
}
