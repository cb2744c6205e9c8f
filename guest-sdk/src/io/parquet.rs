//! Parquet rows, which the host decodes and sends as MessagePack.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use wisk_abi::Request;
use wisk_abi::data::{self, DataRequest, DataType, Split, code};

use super::bad::{Origin, Problem};
use super::reader::Batches;
use crate::Result;
use crate::host::Stream;
use crate::task::{self, Input, Place};

pub(super) fn rows<T: DeserializeOwned>(split: &Split, wanted: &DataType) -> Result<Batches<T>> {
    let request = DataRequest::ReadParquet { split: split.clone(), wanted: wanted.clone() };
    let stream = Stream::open(&Request::Data(request))?;
    let (path, mut frame) = (Arc::<str>::from(split.file.path.as_str()), Vec::new());
    Ok(Box::new(move |_, batch, rejects| {
        stream.read(&mut frame)?;
        let Some((position, rows)) = frame.split_first_chunk() else { return Ok(false) };
        let first = u64::from_le_bytes(*position) + 1;
        let numbers = first..first + data::rows(rows).count() as u64;
        task::note_input(Input { path: path.clone(), place: Place::Rows(numbers.clone()) });
        for (number, row) in numbers.zip(data::rows(rows)) {
            let decoder = || rmp_serde::Deserializer::from_read_ref(row).with_human_readable();
            match T::deserialize(&mut decoder()) {
                Ok(record) => batch.push(record),
                Err(error) => {
                    // Tracking the path costs time, so only a row that failed is decoded with it.
                    let traced = serde_path_to_error::deserialize::<_, T>(&mut decoder()).err();
                    let column =
                        traced.map(|error| error.path().to_string()).filter(|path| path != ".");
                    let record = || {
                        rmp_serde::from_slice::<serde_json::Value>(row)
                            .map_or_else(|_| format!("{row:?}"), |row| row.to_string())
                    };
                    let origin = Origin {
                        file: &path,
                        byte: None,
                        line: &|_| Ok(Some(number)),
                        record: &record,
                    };
                    rejects.add(problem(&error, column), origin)?;
                }
            }
        }
        Ok(true)
    }))
}

#[cold]
fn problem(error: &rmp_serde::decode::Error, column: Option<String>) -> Problem {
    let reason = error.to_string();
    let problem = if let Some(name) = reason.strip_prefix("missing field ") {
        Problem::with_code(code::BAD_FILE, format!("there is no column {name}"))
    } else if reason.contains("marker Null") || reason.contains("unit value") {
        Problem::new("it is null, so the field must be an `Option`")
    } else if let rmp_serde::decode::Error::TypeMismatch(found) = error {
        Problem::new(format!("a value of the kind {found:?} does not fit the field's type"))
    } else {
        Problem::new(reason)
    };
    column.into_iter().fold(problem, Problem::in_column)
}
