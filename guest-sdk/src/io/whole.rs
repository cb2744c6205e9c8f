//! Whole files.

use wisk_abi::data::{DataRequest, Framing, InputFile, Split};
use wisk_abi::{FaultCode, Request};

use super::bad::Rejects;
use super::reader::Open;
use super::text::Pieces;
use super::{Reader, ask};
use crate::host::Stream;
use crate::records::BATCH;
use crate::task::{self, Input, Place};
use crate::{Error, Result};

pub(super) fn only_file(path: &str) -> Result<InputFile> {
    let files: Vec<InputFile> = ask(DataRequest::Find { pattern: path.to_owned() })?;
    let [file] = files.try_into().map_err(|files: Vec<_>| {
        Error::new(
            FaultCode::PathConflict,
            format!("`{path}` names {} files, where one is needed", files.len()),
        )
    })?;
    Ok(file)
}

pub(super) fn bytes(file: &InputFile) -> Result<Vec<u8>> {
    let stream = Stream::open(&Request::Data(DataRequest::ReadBytes { file: file.clone() }))?;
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
    let mut pieces =
        Pieces::open(&split, reader, Framing { delimiter: None, origin: 0, max_record_bytes })?;
    let mut all = String::new();
    while pieces.next(BATCH, &mut Rejects::Fail, &mut |piece, _| {
        all.push_str(piece.text);
        Ok(())
    })? {}
    Ok(all)
}

/// One record for each file: its path, and what `read` makes of it.
pub(super) fn each<T: 'static>(read: fn(&InputFile, &Reader) -> Result<T>) -> Open<(String, T)> {
    Box::new(move |Split { file, .. }, reader| {
        let mut record = Some((file.path.clone(), read(file, reader)?));
        task::note_input(Input { path: file.path.as_str().into(), place: Place::Whole });
        Ok(Box::new(move |_, batch, _| {
            batch.extend(record.take());
            Ok(false)
        }))
    })
}
