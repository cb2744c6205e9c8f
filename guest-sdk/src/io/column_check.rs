//! Looks in a sample of the files for fields and filtered columns that none of them has. A misspelt
//! `Option` field would be `None` in every record, and a misspelt filter would keep no record.

use std::collections::BTreeSet;

use serde_json::Value;
use wisk_abi::data::{Column, DataType, Framing, InputFile, Split, find_column, hive};

use super::text_chunks::TextChunks;
use super::trace::TracedField;
use super::{Reader, csv, json, lines, parquet};
use crate::{Error, Result};

/// The driver reads no more than this, and stops as soon as it has seen every field.
const MAX_SAMPLED_FILES: usize = 20;
const MAX_SAMPLED_LINES: usize = 1000;

/// A trait, so that a job's module has the code of only the formats that it reads.
pub(super) trait SampledFormat {
    /// Whether the names are the keys in a file's first lines, which must be spelt as the fields are.
    const HAS_KEYS: bool = false;

    fn add_names(&self, sample: &mut ColumnSample, reader: &Reader, file: &InputFile)
    -> Result<()>;
}

/// Holds the record type, which is needed to find the header.
#[derive(Clone, Copy)]
pub(super) struct Csv<'a>(pub &'a DataType);
#[derive(Clone, Copy)]
pub(super) struct JsonLines;
#[derive(Clone, Copy)]
pub(super) struct Parquet;

impl SampledFormat for Csv<'_> {
    fn add_names(
        &self,
        sample: &mut ColumnSample,
        reader: &Reader,
        file: &InputFile,
    ) -> Result<()> {
        sample.seen.extend(csv::column_names(file, reader, self.0)?);
        // A header does not say what the JSON in its cells holds.
        let nested = sample.fields.iter().filter(|field| field.parent.is_some());
        sample.seen.extend(nested.map(|field| field.spelling.clone()));
        Ok(())
    }
}

impl SampledFormat for JsonLines {
    const HAS_KEYS: bool = true;

    fn add_names(
        &self,
        sample: &mut ColumnSample,
        reader: &Reader,
        file: &InputFile,
    ) -> Result<()> {
        sample.add_lines(reader, file)
    }
}

impl SampledFormat for Parquet {
    fn add_names(&self, sample: &mut ColumnSample, _: &Reader, file: &InputFile) -> Result<()> {
        parquet::columns(file).map(|columns| sample.add_columns("", &columns))
    }
}

/// The names of columns, with those of nested ones as `outer.inner`.
pub(super) struct ColumnSample<'a> {
    fields: &'a [TracedField],
    seen: BTreeSet<String>,
    is_exact: bool,
}

/// Warns of a field that no file has, and of a filter on an absent JSON key. Fails for a filter on
/// an absent column.
pub(super) fn check<F: SampledFormat + Copy>(
    reader: &Reader,
    files: Result<Vec<InputFile>>,
    fields: &[TracedField],
    format: F,
) -> Result<Vec<InputFile>> {
    let files = files?;
    for warning in absent_fields(reader, &files, fields, format) {
        eprintln!("warning: {warning}");
    }
    let names = reader.conditions.iter().map(|condition| &condition.column);
    let filtered: Vec<TracedField> = names
        .map(|name| TracedField { parent: None, path: name.clone(), spelling: name.clone() })
        .collect();
    match absent_fields(reader, &files, &filtered, format).first() {
        // A key may well be too rare for the sample.
        Some(reason) if F::HAS_KEYS => {
            eprintln!("warning: the filter may keep nothing: {reason}");
            Ok(files)
        }
        Some(reason) => Err(Error::invalid(format!("the filter cannot be applied: {reason}"))),
        None => Ok(files),
    }
}

pub(super) fn absent_fields<F: SampledFormat>(
    reader: &Reader,
    files: &[InputFile],
    fields: &[TracedField],
    format: F,
) -> Vec<String> {
    let mut sample = ColumnSample { fields, seen: BTreeSet::new(), is_exact: F::HAS_KEYS };
    let files: Vec<&InputFile> = files.iter().filter(|file| file.size > 0).collect();
    // Spread the sample from the first file to the last, since a column that was added or dropped
    // is in one of those.
    let count = files.len().min(MAX_SAMPLED_FILES);
    for step in 0..count {
        let file =
            files[(step as u64 * (files.len() as u64 - 1) / (count as u64 - 1).max(1)) as usize];
        sample.add_folders(file);
        // An unreadable file is left for the task that reads it to report.
        if sample.is_complete() || format.add_names(&mut sample, reader, file).is_err() {
            return Vec::new();
        }
    }
    let mut extent = format!("{count} of its {} files", files.len());
    if F::HAS_KEYS {
        extent = format!("the first {MAX_SAMPLED_LINES} lines of {extent}");
    }
    let warning = |field: &TracedField| {
        let distance = |name: &&String| {
            strsim::damerau_levenshtein(&name.to_lowercase(), &field.path.to_lowercase())
        };
        let nearest = sample.seen.iter().min_by_key(distance)?;
        Some(format!(
            "`{}` has no column for the field `{}`, going by {extent}; the nearest is `{nearest}`",
            reader.path, field.path
        ))
    };
    let has_parent = |field: &&TracedField| {
        field.parent.as_ref().is_none_or(|parent| {
            sample.seen.iter().any(|name| {
                name.rsplit_once('.').is_some_and(|(outer, _)| sample.matches(parent, outer))
            })
        })
    };
    fields
        .iter()
        .filter(|field| !sample.has(&field.path))
        .filter(|field| field.spelling == field.path)
        .filter(has_parent)
        .filter_map(warning)
        .collect()
}

impl ColumnSample<'_> {
    fn matches(&self, wanted: &str, name: &str) -> bool {
        if self.is_exact { wanted == name } else { find_column(wanted, &[name]) != Ok(None) }
    }

    /// Whether the field at `path` has been seen, by its name or by an alias.
    fn has(&self, path: &str) -> bool {
        let mut spellings =
            self.fields.iter().filter(|field| field.path == path).map(|field| &field.spelling);
        spellings.any(|wanted| {
            self.seen.contains(wanted) || self.seen.iter().any(|name| self.matches(wanted, name))
        })
    }

    fn is_complete(&self) -> bool {
        self.fields.iter().all(|field| self.has(&field.path))
    }

    fn add_folders(&mut self, file: &InputFile) {
        for (key, _) in hive::folder_values(&file.path) {
            let field =
                self.fields.iter().find(|field| find_column(&field.spelling, &[&key]) != Ok(None));
            self.seen.insert(field.map_or(key, |field| field.spelling.clone()));
        }
    }

    fn add_columns(&mut self, prefix: &str, columns: &[Column]) {
        for column in columns {
            let (name, mut data_type) =
                (format!("{prefix}{}", column.name), column.data_type.stored());
            while let DataType::List(item) = data_type {
                data_type = item.stored();
            }
            let is_named = |field: &TracedField| {
                field.parent.as_ref().is_some_and(|it| self.matches(it, &name))
            };
            if let DataType::Struct(fields) = data_type
                && self.fields.iter().any(is_named)
            {
                self.add_columns(&format!("{name}."), fields);
            }
            self.seen.insert(name);
        }
    }

    fn add_lines(&mut self, reader: &Reader, file: &InputFile) -> Result<()> {
        let split = Split { file: file.clone(), start: 0, end: file.size };
        let framing =
            Framing { delimiter: None, origin: 0, max_record_bytes: lines::max_bytes(reader) };
        let mut chunks = TextChunks::open(&split, reader, framing)?;
        for _ in 0..MAX_SAMPLED_LINES {
            let known = self.seen.len();
            let Some((_, line)) = chunks.next_bytes(0)? else { break };
            let line = String::from_utf8_lossy(line);
            let value = serde_json::from_str(&line).ok().or_else(|| {
                serde_json::from_str(&json::repair_json(&line, reader.replace_invalid)?).ok()
            });
            self.add_value("", &value.unwrap_or_default());
            if self.seen.len() > known && self.is_complete() {
                break;
            }
        }
        Ok(())
    }

    fn add_value(&mut self, prefix: &str, value: &Value) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.add_value(prefix, item)),
            Value::Object(entries) => {
                for (key, value) in entries {
                    let name = format!("{prefix}{key}");
                    // Only a struct's keys are names; a map may have any number.
                    if self.fields.iter().any(|field| field.parent.as_ref() == Some(&name)) {
                        self.add_value(&format!("{name}."), value);
                    }
                    self.seen.insert(name);
                }
            }
            _ => {}
        }
    }
}
