//! JSON Lines. `serde_json` parses, and the conversion rules convert each value.

mod deserializer;
mod filter;
mod repair;

use std::cell::Cell;

use serde::de::DeserializeOwned;
use wisk_abi::data::{DataType, Split, find_column};

use self::deserializer::{JsonAdapter, LineContext};
pub(super) use self::deserializer::{deserialize_nested, value};
pub(super) use self::repair::repair_json;
use super::convert::{ConversionRules, FolderValues};
use super::record_error::RecordError;
use super::scan::SplitReader;
use super::{Reader, lines};
use crate::Result;

pub(super) fn rows<T: DeserializeOwned>(
    split: &Split,
    reader: &Reader,
    wanted: &DataType,
) -> Result<SplitReader<T>> {
    let rules = reader.rules.clone();
    let folders = FolderValues::from_path(&split.file.path, &[""; 0], &rules);
    let folder_fields = folder_fields(&folders.keys, wanted);
    let is_plain = Cell::new(
        needs_no_conversion(wanted) && folder_fields.is_empty() && rules.null_values.is_empty(),
    );
    let parser =
        LineParser { rules, folders, folder_fields, replace_invalid: reader.replace_invalid };
    let conditions = super::filter::row_conditions(&reader.conditions, &split.file.path);
    lines::each_line(split, reader, move |line, batch| {
        if !conditions.is_empty()
            && !line.trim_start().is_empty()
            && !filter::matches_row(line, &conditions, &parser.rules, parser.replace_invalid)?
        {
            return Ok(());
        }
        if is_plain.get()
            && let Ok(record) = serde_json::from_str(line)
        {
            batch.push(record);
        } else if !line.trim_start().is_empty() {
            batch.push(parser.parse(line).or_else(|error| parser.repair(line, error))?);
            // Other lines will need the rules too, and should not be parsed twice.
            is_plain.set(false);
        }
        Ok(())
    })
}

/// Reads one file's lines by the conversion rules.
struct LineParser {
    rules: ConversionRules,
    folders: FolderValues,
    folder_fields: Vec<(String, usize)>,
    replace_invalid: bool,
}

impl LineParser {
    #[inline(never)]
    fn parse<T: DeserializeOwned>(&self, line: &str) -> Result<T, RecordError> {
        let context = LineContext::new(&self.rules, &self.folders);
        let mut json = serde_json::Deserializer::from_str(line);
        let is_object = !self.folder_fields.is_empty() && line.trim_start().starts_with('{');
        let folder_fields = if is_object { &self.folder_fields[..] } else { &[] };
        let record =
            T::deserialize(JsonAdapter { inner: &mut json, context: &context, folder_fields });
        record
            .and_then(|record| json.end().map(|()| record))
            .map_err(|json_error| context.to_record_error(line, &json_error))
    }

    #[cold]
    fn repair<T: DeserializeOwned>(
        &self,
        line: &str,
        error: RecordError,
    ) -> Result<T, RecordError> {
        repair_json(line, self.replace_invalid).map_or(Err(error), |line| self.parse(&line))
    }
}

/// Whether `serde_json` alone, wherever it succeeds, gives the same record as the conversion rules.
/// It is faster, so it is then tried first.
fn needs_no_conversion(wanted: &DataType) -> bool {
    use DataType::*;
    match wanted {
        Bool | Int32 | Int64 | UInt64 | Float32 | Float64 | Text => true,
        List(item) => needs_no_conversion(item),
        Map(key, value) => needs_no_conversion(key) && needs_no_conversion(value),
        Struct(fields) | Tuple(fields) => {
            fields.iter().all(|field| needs_no_conversion(&field.data_type))
        }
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
