//! Whole files.

use wisk_abi::data::{DataRequest, Framing, InputFile, Split};
use wisk_abi::{FaultCode, Request};

use super::Reader;
use super::bad_records::BadRecordHandler;
use super::scan::OpenSplit;
use super::text_chunks::TextChunks;
use crate::host::{self, HostStream};
use crate::records::BATCH_SIZE;
use crate::task::{self, FileRange, InputLocation};
use crate::{Error, Result};

pub(super) fn single_file(path: &str) -> Result<InputFile> {
    let files: Vec<InputFile> = host::call_data(DataRequest::Find { pattern: path.to_owned() })?;
    let [file] = files.try_into().map_err(|files: Vec<_>| {
        Error::new(
            FaultCode::PathConflict,
            format!("`{path}` names {} files, where one is needed", files.len()),
        )
    })?;
    Ok(file)
}

pub(super) fn bytes(file: &InputFile) -> Result<Vec<u8>> {
    let stream = HostStream::open(&Request::Data(DataRequest::ReadBytes { file: file.clone() }))?;
    let (mut all, mut frame) =
        (Vec::with_capacity(file.size.min(i32::MAX as u64) as usize), Vec::new());
    while stream.read(&mut frame)? {
        all.extend_from_slice(&frame);
    }
    Ok(all)
}

pub(super) fn text(file: &InputFile, reader: &Reader) -> Result<String> {
    let split = Split { file: file.clone(), start: 0, end: file.size };
    let max_record_bytes = reader.max_record_bytes.unwrap_or(1 << 30);
    let mut chunks =
        TextChunks::open(&split, reader, Framing { delimiter: None, origin: 0, max_record_bytes })?;
    let mut all = String::new();
    while chunks.next(BATCH_SIZE, &mut BadRecordHandler::Fail, &mut |chunk, _| {
        all.push_str(chunk.text);
        Ok(())
    })? {}
    Ok(all)
}

/// One record for each file: its path, and what `read` makes of it.
pub(super) fn one_record_per_file<T: 'static>(
    read: fn(&InputFile, &Reader) -> Result<T>,
) -> OpenSplit<(String, T)> {
    Box::new(move |Split { file, .. }, reader| {
        let mut record = Some((file.path.clone(), read(file, reader)?));
        task::set_input(InputLocation { path: file.path.as_str().into(), range: FileRange::Whole });
        Ok(Box::new(move |_, batch, _| {
            batch.extend(record.take());
            Ok(false)
        }))
    })
}
