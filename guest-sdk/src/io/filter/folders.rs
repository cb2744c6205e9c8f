//! Finding an input's files without listing the `key=value` folders that its filter rules out.

use wisk_abi::data::{DataRequest, FolderFilter, FoundFiles, InputFile, hive};
use wisk_abi::{FaultCode, Request};

use crate::io::Reader;
use crate::io::convert::{ColdConverter, FolderValues};
use crate::io::record_error::RecordError;
use crate::{Context, Error, Result, host};

/// Each level of folders takes one listing. Needing more than this means that new folders keep
/// appearing.
const MAX_LISTINGS: usize = 64;

pub(in crate::io) fn find(reader: &Reader, refuses_table_logs: bool) -> Result<Vec<InputFile>> {
    let pattern = reader.path.clone();
    let request = Request::Data(DataRequest::FindWhere { pattern, refuses_table_logs });
    let keys = reader.conditions.iter().map(|condition| condition.column.clone()).collect();
    let mut filter = FolderFilter { keys, ..FolderFilter::default() };
    for _ in 0..MAX_LISTINGS {
        let found: FoundFiles = host::call(&request, &serde_json::to_vec(&filter)?)?;
        if found.undecided.is_empty() {
            if found.skipped_folders > 0 {
                Context::new().counter("folders_skipped").add(found.skipped_folders as i64);
            }
            return keep_matching(reader, found.files);
        }
        for name in found.undecided {
            let is_wanted = may_hold_matches(reader, &name);
            filter.is_wanted.insert(name, is_wanted);
        }
    }
    let message = format!("`{}` had new folders each time that it was listed", reader.path);
    Err(Error::new(FaultCode::InputChanged, message))
}

fn matches(reader: &Reader, key: &str, value: Option<&str>) -> Result<bool, RecordError> {
    let folder = FolderValues::new(vec![(key.to_owned(), value.map(str::to_owned))], &reader.rules);
    for condition in reader.conditions.iter().filter(|condition| condition.is_on_column(key)) {
        let ColdConverter(value) = folder.value(0);
        if !condition.matches(value.value, value.rules)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn may_hold_matches(reader: &Reader, name: &str) -> bool {
    let Some((key, value)) = hive::folder_values(&format!("{name}/")).pop() else { return true };
    // Such a folder can stand for any of these values, and only its files' names say which.
    let values = match value.as_deref() {
        value if hive::is_null_like(value) => vec![None, Some(""), Some("NULL")],
        value => vec![value],
    };
    values.into_iter().any(|value| matches(reader, &key, value).unwrap_or(true))
}

/// The path itself may have named folders that do not match.
fn keep_matching(reader: &Reader, files: Vec<InputFile>) -> Result<Vec<InputFile>> {
    if reader.conditions.is_empty() {
        return Ok(files);
    }
    let mut kept = Vec::new();
    'files: for file in files {
        for (key, value) in hive::folder_values(&file.path) {
            let is_match = matches(reader, &key, value.as_deref()).map_err(|error| {
                let message =
                    format!("the filter does not fit a folder of `{}`: {error}", file.path);
                Error::new(FaultCode::BadRecord, message)
            })?;
            if !is_match {
                continue 'files;
            }
        }
        kept.push(file);
    }
    Ok(kept)
}
