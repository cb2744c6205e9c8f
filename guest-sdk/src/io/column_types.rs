//! The Parquet types of an output's columns, where the job or the table that it adds to sets them.

use wisk_abi::data::decimal::MAX_PRECISION;
use wisk_abi::data::{Column, DataRequest, DataType, Entry, EntryKind, InputFile, TimeUnit};

use super::parquet;
use crate::host;

#[derive(Clone, Copy)]
pub(super) enum ColumnType {
    Decimal { precision: u32, scale: u32 },
    Nanoseconds,
    Text,
}

impl ColumnType {
    pub fn apply(self, columns: &mut [Column], path: &str) -> Result<(), String> {
        let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
        let (name, rest) = match path.split_once('.') {
            Some((outer, rest)) if !names.iter().any(|name| name == path) => (outer, Some(rest)),
            _ => (path, None),
        };
        let column = columns.iter_mut().find(|column| column.name == name);
        let mut data_type =
            &mut column.ok_or_else(|| format!("there is no `{name}` among {names:?}"))?.data_type;
        while let DataType::List(inner) | DataType::Map(_, inner) = data_type {
            data_type = inner;
        }
        let unit = TimeUnit::Nanos;
        *data_type = match (self, &mut *data_type, rest) {
            (_, DataType::Struct(fields) | DataType::Tuple(fields), Some(rest)) => {
                return self.apply(fields, rest);
            }
            (_, found @ (DataType::Struct(_) | DataType::Tuple(_)), _) | (_, found, Some(_)) => {
                return Err(format!("`{name}` is {found}"));
            }
            (Self::Decimal { precision, scale }, ..)
                if !(scale.max(1)..=MAX_PRECISION).contains(&precision) =>
            {
                return Err(format!(
                    "a precision is from 1 to {MAX_PRECISION}, and the scale no larger"
                ));
            }
            (Self::Decimal { precision, scale }, found, _) if *found != DataType::Bytes => {
                DataType::Decimal { precision, scale }
            }
            (Self::Text, ..) => DataType::Text,
            (Self::Nanoseconds, &mut DataType::Time { is_utc, .. }, _) => {
                DataType::Time { unit, is_utc }
            }
            (Self::Nanoseconds, &mut DataType::DateTime { is_utc, .. }, _) => {
                DataType::DateTime { unit, is_utc }
            }
            (Self::Nanoseconds, DataType::Timestamp, _) => {
                DataType::DateTime { unit, is_utc: true }
            }
            (_, found, _) => return Err(format!("it is {found}")),
        };
        Ok(())
    }
}

/// Gives decimals, times and UUIDs the types that they have in the table at `path`, since other
/// tools cannot read files that disagree. Release 0.1.0 saved them all as text. The `explicit`
/// columns keep the types that the job set, and the commit reports any conflict.
#[inline]
pub(super) fn match_existing_table(path: &str, columns: &mut [Column], explicit: &[&str]) {
    if columns.iter().any(|column| has_several_encodings(&column.data_type))
        && let Some(Ok(existing)) = first_file(path).map(|file| parquet::columns(&file))
    {
        match_existing_fields("", columns, &existing, explicit);
    }
}

fn has_several_encodings(data_type: &DataType) -> bool {
    use DataType::*;
    match data_type {
        List(item) => has_several_encodings(item),
        Map(key, value) => has_several_encodings(key) || has_several_encodings(value),
        Struct(fields) | Tuple(fields) => {
            fields.iter().any(|field| has_several_encodings(&field.data_type))
        }
        _ => matches!(
            data_type,
            Decimal { .. } | Date | Time { .. } | Timestamp | DateTime { .. } | Uuid
        ),
    }
}

/// Finds the table's first file without listing the whole table.
#[inline]
fn first_file(folder: &str) -> Option<InputFile> {
    let entries: Vec<Entry> =
        host::call_data(DataRequest::List { path: folder.to_owned() }).ok()?;
    let mut visible = entries.into_iter().filter(|entry| !entry.name.starts_with(['.', '_']));
    visible.find_map(|entry| match entry.kind {
        EntryKind::Folder => first_file(&entry.path),
        EntryKind::File if entry.size == 0 => None,
        EntryKind::File => {
            host::call_data::<Vec<InputFile>>(DataRequest::Find { pattern: entry.path }).ok()?.pop()
        }
    })
}

fn match_existing_fields(prefix: &str, new: &mut [Column], existing: &[Column], explicit: &[&str]) {
    for Column { name, data_type } in new {
        let path = format!("{prefix}{name}");
        if let Some(old) = existing.iter().find(|old| old.name == *name)
            && !explicit.contains(&path.as_str())
        {
            match_existing_type(&path, data_type, &old.data_type, explicit);
        }
    }
}

fn match_existing_type(path: &str, new: &mut DataType, existing: &DataType, explicit: &[&str]) {
    use DataType::*;
    let existing = existing.nullable();
    let fits = match (&mut *new, existing) {
        (Struct(new) | Tuple(new), Struct(old)) => {
            return match_existing_fields(&format!("{path}."), new, old, explicit);
        }
        (List(new), List(old)) => return match_existing_type(path, new, old, explicit),
        (Map(new_key, new), Map(old_key, old)) => {
            match_existing_type(path, new_key, old_key, explicit);
            return match_existing_type(path, new, old, explicit);
        }
        (Decimal { .. } | Date | Time { .. } | Timestamp | DateTime { .. } | Uuid, Text) => true,
        (Decimal { .. }, Decimal { .. }) | (Time { .. }, Time { .. }) => true,
        (DateTime { is_utc: new, .. }, DateTime { is_utc: old, .. }) => new == old,
        _ => false,
    };
    if fits {
        *new = existing.clone();
    }
}
